"""The `graphflow` command."""
