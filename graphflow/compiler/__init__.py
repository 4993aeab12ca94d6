"""From a builder's blueprint to a checked plan."""
