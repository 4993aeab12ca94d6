"""What the stock observers share."""
