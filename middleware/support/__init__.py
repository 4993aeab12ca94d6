"""What the stock handlers share."""
