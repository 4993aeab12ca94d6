"""The worker side: the workflow, its activity, and the process that serves them."""
