"""What a fleet shares through PostgreSQL, besides its journals."""
