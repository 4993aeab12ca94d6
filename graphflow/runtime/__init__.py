"""The step runtime, which graphs, agents and durable functions all run on."""
