"""What a run stores: the types of its records, and the code that writes and reads them."""
