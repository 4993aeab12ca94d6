"""Watching a run from outside: events for whoever streams it, and callbacks."""
