"""What a run stores, and the only code that knows its format."""
