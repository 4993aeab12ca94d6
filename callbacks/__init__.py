"""Observers of runs: tracing and console output."""
