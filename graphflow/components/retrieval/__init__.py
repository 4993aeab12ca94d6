"""Keeping documents, and finding them again."""
