"""Agents, and the Runner that makes any run durable."""
