"""Python's typing rules, applied at run time."""
