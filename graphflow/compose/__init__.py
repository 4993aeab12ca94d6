"""The three builders, and the Runnable that they compile to."""
