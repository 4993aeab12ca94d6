"""Placement: an agent or tool that belongs in another pool runs there as a child run.

`placement` decides which steps do, `child` drives one, and `relay` carries its interrupts, events
and changes to the session over to the parent.
"""
