"""The runs behind the server, whatever protocol asks for them."""
