"""The commands. Each takes the parsed arguments and returns an exit code."""
