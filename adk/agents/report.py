"""What an agent tells the Runner, or its team, besides its output."""

from graphflow.journal.address import escape, numbered
from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.runtime.core.step import Step


def file_stop_reason(step: Step, stop_reason: str) -> None:
    """Keep an unusual reason for the step's caller. It commits together with the step."""
    if step.parent is not None and stop_reason != "completed":
        step.write_cell(f"{step.address}:stop_reason", stop_reason)


def last_stop_reason(caller: Step, name: str) -> str:
    """Why the agent of this name ended when `caller` last called it, live and replayed alike."""
    child = numbered(escape(name), caller.count(escape(name)))
    return caller.run.cells.latest(f"{caller.address}/{child}:stop_reason") or "completed"


class Transcript:
    """What was said in a run. Hooks can edit what has just been said, but not what came before."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._before: History | None = None

    def open(self, history: History) -> None:
        """Count what follows this history as said."""
        self._before = history

    def close(self, history: History) -> None:
        """Take in what has been said since `open`."""
        before, self._before = self._before, None
        if before is None:
            return
        said = history.added_since(before)
        self.messages += _tail(before, history) if said is None else said


def _tail(before: History, now: History) -> list[Message]:
    """What follows the last of the earlier messages, less any instructions that hooks put in."""
    earlier = {message.id or id(message) for message in before}
    starts = (at + 1 for at in reversed(range(len(now))) if (now[at].id or id(now[at])) in earlier)
    start = next(starts, len(now) - 1 if before else 0)
    return [message for message in now[start:] if message.role != "system"]
