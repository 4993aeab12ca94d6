"""The JSON that the command and the server both take and give. It is kept across releases."""
