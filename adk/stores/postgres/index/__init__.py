"""A document index in a PostgreSQL store."""
