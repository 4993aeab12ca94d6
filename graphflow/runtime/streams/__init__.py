"""Chunks on their way from a producer to its readers."""
