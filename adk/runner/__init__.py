"""Starting, resuming and inspecting stored runs.

Each module imports only from those that are listed before it:

- `namespaces`, `recent`: helpers for a store's items, and for what was lately read from it.
- `options`, `call_options`, `result`, `answers`: what goes into a run and comes out.
- `cut_off`: takes back the text that was streamed for a reply which was never stored.
- `conversation`: a conversation, made from its entries. `turn` reads a turn that has not completed.
- `memory`: a user's memories. `items` gives a run those, and its offloaded texts.
- `feedback`: what people think of a run.
- `entries`: what a run adds to its conversation. `erasure` deletes a user or a conversation.
- `target`: what a Runner runs.
- `transcript`: all that was said in a conversation, and rewinding it.
- `replay`: from a journal back to a root step, or to a result.
- `lease`: owning a run, and releasing it. `keeper` renews the lease and reads the inbox.
- `unknown_outcomes`: answering those of stopped turns, and keeping later turns from repeating them.
- `check`: a replay that runs nothing, and says whether a resume would be refused.
- `segment`: one stretch of a run under one lease.
- `client`: what can be done with stored runs without their code.
- `opener`: stores or claims a run, and makes its next segment.
- `stream`, `handle`: how a caller follows a run.
- `worker`: runs in the background, and how they are drained.
- `executor`: the interface of whatever drives segments. `local` does that in this process, and
  `adk.temporal` on other machines.
- `runner`: the public class, which is a client with an opener and an executor.
"""
