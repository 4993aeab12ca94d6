"""Stock handlers for agents."""
