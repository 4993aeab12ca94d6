"""A run's inbox: the events, answers and requests to cancel that are sent to it from outside."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Container
from functools import partial

from graphflow.base.concurrency import Notifier
from graphflow.journal.blobs import BlobSource, LongTexts, with_blobs
from graphflow.journal.framing import decode
from graphflow.journal.records import (
    AnswerMessage,
    AskedRecord,
    CancelMessage,
    ContinuedRecord,
    EventMessage,
)
from graphflow.values.delta import Data
from graphflow.values.display import untagged


class Inbox:
    """The messages fetched so far. Only the owner writes a journal, but anyone may post here."""

    def __init__(
        self,
        source: BlobSource,
        read: Callable[[int], Awaitable[list[bytes]]],
        continued: ContinuedRecord | None = None,
    ) -> None:
        self._source, self._read = source, read
        self.length = continued["letters"] if continued else 0
        self.events: dict[int, EventMessage] = (
            dict(continued.get("events", ())) if continued else {}
        )
        """By their index in the inbox, as are `cancels`."""
        self.cancels: dict[int, CancelMessage] = {}
        self.answers: list[AnswerMessage] = []
        self.changed = Notifier()
        """Is notified when an interrupt may have become due."""

    async def refresh(self) -> None:
        """Fetch the messages that have come since the last call."""
        start = self.length
        read = partial(self._read, start)
        stored, blobs = await with_blobs(self._source, await read(), read)
        texts = LongTexts(blobs)
        for index in range(self.length, start + len(stored)):  # Another call may have been quicker.
            where = f"Message {index} of the run's inbox"
            message = decode(stored[index - start], where=where, texts=texts)
            if "answers" in message:
                self.answers.append(message)
            else:
                (self.cancels if "cancel" in message else self.events)[index] = message
            self.length = index + 1
            self.changed.notify()

    def find_event(self, asked: AskedRecord, *passed: Container[int]) -> int | None:
        """The index of the first event for an interrupt: not passed, and sent by its deadline."""
        if asked["kind"] != "event":
            return None
        for index, message in self.events.items():
            if (
                message["event"] == asked["info"]["event"]
                and not any(index in indexes for indexes in passed)
                and message["at"] <= asked.get("wake_at", message["at"])
            ):
                return index
        return None


def digest_answer(data: Data, salt: str) -> str:
    """The same for an answer and its JSON form, whatever the order of their keys."""
    text = json.dumps([salt, untagged(data)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
