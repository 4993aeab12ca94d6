"""Placement: an agent or tool that belongs in another pool runs there as a child run."""
