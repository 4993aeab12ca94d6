"""Letters sent to a run from outside: events, and requests to cancel."""

from collections.abc import Awaitable, Callable, Sequence

from graphflow.journal.records import Record, decode


class Inbox:
    """A run's letters. Each event is taken by one wait, once."""

    def __init__(self, read: Callable[[], Awaitable[Sequence[bytes]]]) -> None:
        self.letters: list[Record] = []
        self.taken: set[int] = set()
        self._read = read

    async def refresh(self) -> None:
        """Fetch the letters that have come since the last look."""
        stored = await self._read()
        for index in range(len(self.letters), len(stored)):
            self.letters.append(decode(stored[index], where=f"Letter {index} of the run's inbox"))

    def find(self, question: Record) -> int | None:
        """The index of the first event that a wait can take: one sent before its deadline."""
        if question["kind"] != "event":
            return None
        for index, letter in enumerate(self.letters):
            if (
                index not in self.taken
                and letter.get("event") == question["info"]["event"]
                and letter["at"] <= question.get("wake_at", letter["at"])
            ):
                return index
        return None
