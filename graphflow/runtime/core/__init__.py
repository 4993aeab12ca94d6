"""The run, the step and replay: the one mechanism under graphs, agents and functions."""
