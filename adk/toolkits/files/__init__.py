"""The file tools, and the two places where their files can be."""
