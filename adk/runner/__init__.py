"""Starting, resuming and inspecting stored runs."""
