"""The general kinds of work that a step can do."""
