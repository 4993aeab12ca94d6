"""What all requests and replies pass through."""
