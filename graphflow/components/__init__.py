"""The interfaces of parts other than models and tools."""
