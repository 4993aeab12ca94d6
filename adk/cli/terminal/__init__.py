"""What the commands show, and what they ask."""
