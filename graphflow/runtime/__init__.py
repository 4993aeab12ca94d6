"""Running steps. Each part builds only on those listed before it.

signals     how a step ends other than by a result or a failure
streams/    chunks on their way from a producer to its readers
observe/    events and callbacks
core/       the run, the step, and replay
works/      what steps do: update cells, wait for an answer, fan out, apply policies
user_code/  users' functions as steps, and the Context that they get
"""
