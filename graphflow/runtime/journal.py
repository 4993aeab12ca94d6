"""A run's append-only journal."""

from collections.abc import Awaitable, Callable, Sequence

import anyio

from graphflow.journal.address import lineage
from graphflow.journal.records import Record, decode, encode
from graphflow.runtime.signals import Abort
from graphflow.values.delta import Data, diff, patch

Writer = Callable[[int, Sequence[bytes]], Awaitable[None]]

SAID = ("reply", "result")
_WORTH_A_DELTA = 384  # bytes


class Journal:
    """Collects records, and commits all that have gathered in one write."""

    write: Writer
    """Set by whoever owns the run."""

    def __init__(self) -> None:
        self.committed = 0
        self.pending: list[bytes] = []
        self.said: list[Data] = []
        """The stored replies and tool results, which a run's last record refers to. Those that
        this process made are messages, and the rest still data."""
        self._lock = anyio.Lock(fast_acquire=True)
        self._bases: dict[str, tuple[int, Data]] = {}

    def load(self, checkpoint_id: str, stored: Sequence[bytes]) -> list[Record]:
        """Take up a stored journal, and return its records with their values whole."""
        records: list[Record] = []
        for position, raw in enumerate(stored):
            record = decode(raw, position, where=f"Record {position} of run {checkpoint_id!r}")
            if "base" in record:
                value, delta = records[record["base"]]["value"], record["delta"]
                record["value"] = patch(value, delta) if delta else value
            if "value" in record:
                self._note(record, position, "base" in record or len(raw) > _WORTH_A_DELTA)
            records.append(record)
        self.committed = len(records)
        return records

    def append(self, record: Record) -> None:
        """Add a record to the next commit."""
        position = self.committed + len(self.pending)
        raw = encode(record, position)
        if "value" in record:
            large = len(raw) > _WORTH_A_DELTA
            if large:
                raw = self._shortest(record, position, raw)
            self._note(record, position, large)
        self.pending.append(raw)

    async def commit(self) -> None:
        """Return once all records so far are durable."""
        goal = self.committed + len(self.pending)
        async with self._lock:
            if self.committed >= goal:
                return
            batch = self.pending[:]
            try:
                await self.write(self.committed, batch)
            except Exception as error:
                raise Abort(error) from None
            self.committed += len(batch)
            del self.pending[: len(batch)]

    def _note(self, record: Record, position: int, large: bool) -> None:
        if large:
            for key in _kin_of(record):
                self._bases[key] = position, record["value"]
        if record["kind"] in SAID:
            self.said.append(record["value"])

    def _shortest(self, record: Record, position: int, raw: bytes) -> bytes:
        bases = dict(filter(None, map(self._bases.get, _kin_of(record))))
        header = {key: value for key, value in record.items() if key != "value"}
        for base, value in bases.items():
            delta = diff(value, record["value"])
            raw = min(raw, encode({**header, "base": base, "delta": delta}, position), key=len)
        return raw


def _kin_of(record: Record) -> tuple[str, ...]:
    """A large value most likely repeats the last one, or its step's in the last round.

    A tool's result repeats the value of the step beneath it, which may not be the last.
    """
    address = lineage(record["address"])
    if record["kind"] == "tool":
        return "", address, record["address"].rpartition("/")[0]
    return ("", address, record["address"]) if record["kind"] == "result" else ("", address)
