"""Small helpers that know nothing of steps, values or messages."""
