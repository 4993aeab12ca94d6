"""The Model Context Protocol, which makes the targets tools for other agents."""
