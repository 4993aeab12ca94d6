"""HTTP to a model server, through the vendor's SDK."""
