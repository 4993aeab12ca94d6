"""The JSON that the command and the server both take and give. Fields are only ever added."""
