"""What all requests and responses pass through."""
