"""What has become of an interrupt, as JSON."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from graphflow.base.clock import from_millis
from graphflow.journal.log import RunLog

_TIMED_OUT = {"time_is_up": True}


@dataclass(frozen=True)
class InterruptStateJson:
    """Whether an interrupt is open, and if it has its answer, who gave which and when.

    A "queued" one has an answer that no worker has taken yet. A cancel has "withdrawn" it, and it
    is "dropped" if the run has gone on without it, or asks something else there now.
    """

    status: Literal["open", "queued", "answered", "timed_out", "withdrawn", "dropped"]
    answer: Any = None
    actor: str | None = None
    at: datetime | None = None


def state_of(log: RunLog, id: str) -> InterruptStateJson:
    """The state of an interrupt that the run has had."""
    if id in log.queued_answers:
        return InterruptStateJson("queued")
    if id in log.open_interrupts:
        return InterruptStateJson("open")
    if (done := log.closed_interrupts.get(id)) is None:
        return InterruptStateJson("withdrawn" if id in log.withdrawn_interrupts else "dropped")
    answer, at = log.shown(done, "value"), from_millis(done["at"] + done.get("ms", 0))
    if answer == _TIMED_OUT:
        return InterruptStateJson("timed_out", at=at)
    return InterruptStateJson("answered", answer, done.get("actor"), at)
