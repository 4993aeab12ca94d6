"""Starting, resuming and inspecting stored runs.

Each module imports only from those that are listed before it:

- `options`, `call_options`, `result`, `answers`, `conversation`, `target`: what goes into a run
  and comes out.
- `replay`: from a journal back to a root step, or to a result.
- `check`: a replay that runs nothing, and says whether a resume would be refused.
- `lease`: owning a run, and releasing it. `keeper` renews the lease and reads the inbox.
- `segment`: one stretch of a run under one lease.
- `client`: what can be done with stored runs without their code.
- `opener`: stores or claims a run, and makes its next segment.
- `stream`, `handle`: how a caller follows a run.
- `worker`: runs in the background, and how they are drained.
- `executor`: the interface of whatever drives segments. `local` does that in this process, and
  `adk.temporal` on other machines.
- `runner`: the public class, which is a client with an opener and an executor.
"""
