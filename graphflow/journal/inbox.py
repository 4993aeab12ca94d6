"""A run's inbox: the events and the requests to cancel that are sent to it from outside."""

from collections.abc import Awaitable, Callable, Container
from functools import partial

from graphflow.journal.blobs import BlobSource, LongTexts, with_blobs
from graphflow.journal.framing import decode
from graphflow.journal.records import AskedRecord, CancelMessage, EventMessage


class Inbox:
    """The messages fetched so far. Only the owner writes a journal, but anyone may post here."""

    def __init__(self, source: BlobSource, read: Callable[[int], Awaitable[list[bytes]]]) -> None:
        self._source, self._read = source, read
        self.length = 0
        self.events: dict[int, EventMessage] = {}
        """By their index in the inbox, as are `cancels`."""
        self.cancels: dict[int, CancelMessage] = {}

    async def refresh(self) -> None:
        """Fetch the messages that have come since the last call."""
        start = self.length
        read = partial(self._read, start)
        stored, blobs = await with_blobs(self._source, await read(), read)
        texts = LongTexts(blobs)
        for index in range(self.length, start + len(stored)):  # Another call may have been quicker.
            where = f"Message {index} of the run's inbox"
            message = decode(stored[index - start], where=where, texts=texts)
            (self.cancels if "cancel" in message else self.events)[index] = message
            self.length = index + 1

    def find_event(self, asked: AskedRecord, taken: Container[int]) -> int | None:
        """The index of the first event for an interrupt: not taken, and sent by its deadline."""
        if asked["kind"] != "event":
            return None
        for index, message in self.events.items():
            if (
                index not in taken
                and message["event"] == asked["info"]["event"]
                and message["at"] <= asked.get("wake_at", message["at"])
            ):
                return index
        return None
