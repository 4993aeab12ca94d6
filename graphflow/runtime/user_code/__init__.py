"""Users' functions as steps, and the Context through which they start more."""
