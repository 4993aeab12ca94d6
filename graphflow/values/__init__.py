"""Values as data: how they are stored, compared and loaded."""
