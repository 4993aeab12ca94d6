"""Taking back the text that an earlier segment streamed for a reply that it never stored."""

from collections.abc import Iterable

from graphflow.journal.address import nearest_in
from graphflow.journal.log import RunLog
from graphflow.runtime.observe.events import (
    AttemptDiscarded,
    Cited,
    Event,
    HostedToolCalled,
    HostedToolReturned,
    OutputDelta,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
)
from graphflow.runtime.observe.feed import EventFeed

_STREAMED = (
    TextDelta,
    ReasoningDelta,
    ToolCallDelta,
    OutputDelta,
    HostedToolCalled,
    HostedToolReturned,
    Cited,
)
ATTEMPT_KINDS = tuple(cls.kind for cls in (*_STREAMED, AttemptDiscarded))
"""The kinds of event that `discard_cut_off` looks at."""


def discard_cut_off(feed: EventFeed, earlier: Iterable[Event], log: RunLog) -> None:
    """Discard each attempt among the `earlier` events whose model will be called again."""
    attempts: dict[str, str] = {}
    for event in earlier:
        if isinstance(event, _STREAMED):
            attempts[event.attempt_id] = event.address
        elif isinstance(event, AttemptDiscarded):
            attempts.pop(event.attempt_id, None)
    # A child run stores its own replies, and discards its own.
    done = log.returned_addresses() | log.placed_addresses()
    for id, address in attempts.items():
        if not nearest_in(done, address):
            feed.emit(AttemptDiscarded, address, id)
