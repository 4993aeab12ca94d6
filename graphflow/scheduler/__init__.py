"""Runs a compiled plan."""
