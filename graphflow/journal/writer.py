"""Appending to a run's journal.

Commit order. `append` only adds a record to a list, and `commit` writes all that are on the list
in one atomic write, in order. So what is stored is always a prefix of what was appended, and two
things follow. Records that are appended with no `await` between them are stored together or not
at all; a cell's update and the result of the step that made it rely on that. And once a step has
waited for its commit, all that it was built on is stored too, so a crash never leaves a result
whose inputs would be computed anew.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled

from graphflow.base.concurrency import Notifier
from graphflow.journal.address import parent_of, unnumbered
from graphflow.journal.blobs import Blobs, has_blobs
from graphflow.journal.cells import SESSION_KEY
from graphflow.journal.framing import FORMAT, encode, frame, to_json
from graphflow.journal.id_lists import IdLists
from graphflow.journal.log import RunLog
from graphflow.journal.records import (
    DoneRecord,
    EndFields,
    Record,
    StartRecord,
    Status,
    StoredOption,
)
from graphflow.journal.shown import add_shown
from graphflow.values.codec import Codec
from graphflow.values.delta import Data, diff

Write = Callable[[int, Sequence[bytes], Blobs], Awaitable[None]]
"""Durably stores records from the given position on, and the new blobs that they refer to."""

_WORTH_A_DELTA = 384  # bytes
_LONG = 4096
"""Once a run has had a result of this many bytes, the next are measured before they are written as
JSON. One that only extends an earlier result then need not be written whole."""

_Base = tuple[int, DoneRecord]
"""The record of a large value, and its position."""


def first_records(
    target: str,
    kind: str,
    input: Any,
    *,
    codec: Codec,
    at: int,
    conversation_id: str | None,
    options: list[StoredOption],
    parent: str | None,
    session: Data,
    key: str,
    further: Sequence[Record] = (),
) -> tuple[list[bytes], Blobs]:
    """The journal that a new run is stored with, and its blobs."""
    start: StartRecord = {
        "type": "start",
        "format": FORMAT,
        "key": key,
        "at": at,
        "target": target,
        "kind": kind,
        "input": codec.dump(input, "The input"),
    }
    add_shown(start, codec, input, start["input"])
    if conversation_id:
        start["conversation"] = conversation_id
    if options:
        start["options"] = options
    if parent is not None:
        start["parent"] = parent
    blobs: dict[str, bytes] = {}
    records = [encode(start, 0, blobs)]
    if session is not None:
        update = {"type": "update", "cell": SESSION_KEY, "delta": ["=", session]}
        records.append(encode(update, 1, blobs))
    records += [encode(record, at, blobs) for at, record in enumerate(further, len(records))]
    return records, blobs


class Journal:
    """Continues the journal that `log` was read from. Only the run's owner has one."""

    def __init__(self, log: RunLog, write: Write) -> None:
        self.committed = len(log.raw)
        self.pending: list[bytes] = []
        self.pending_blobs: dict[str, bytes] = {}
        self._stored_blobs = set(log.texts.digests())
        self._write = write
        # Every step commits, and this costs less than a lock when no other write is under way.
        self._writing, self._written = False, Notifier()
        self._bases, self._id_lists = _DeltaBases(), IdLists()
        self._has_long_values = False
        for position, record in enumerate(log.records):
            if record["type"] == "done":
                raw = log.raw[position]
                if "base" in record or len(raw) > _WORTH_A_DELTA or has_blobs(raw):
                    self._bases.add(record, position)
            elif record["type"] in IdLists.FIELDS:
                self._id_lists.note(record)

    @property
    def length(self) -> int:
        """How many records there are, committed or not."""
        return self.committed + len(self.pending)

    def append(self, record: Record) -> None:
        """Add a record to the next commit."""
        position = self.committed + len(self.pending)
        if record["type"] in IdLists.FIELDS:
            record = self._id_lists.shorten(record)
        if (
            self._has_long_values
            and record["type"] == "done"
            and _is_longer(record["value"], _LONG)
        ):
            self._append_large(record, None)
        elif len(body := to_json(record)) > _WORTH_A_DELTA and record["type"] == "done":
            self._append_large(record, body)
        else:
            self.pending.append(frame(record, body, position, self.pending_blobs))

    def _append_large(self, record: DoneRecord, whole: bytes | None) -> None:
        """Add a result in its shortest form. `whole` is its JSON, if that has been made."""
        # The delta is chosen first, or each state of a growing text would be a new blob.
        shortest: Mapping[str, Any] = record
        body = whole
        for base, old in self._bases.candidates(record).items():
            as_delta = {**record, "base": base, "delta": diff(old["value"], record["value"])}
            del as_delta["value"]
            if "shown" in record:
                as_delta["shown"] = diff(old.get("shown"), record["shown"])
            delta_body = to_json(as_delta)
            if body is None and not _is_longer(record["value"], len(delta_body)):
                body = to_json(record)
            if body is None or len(delta_body) < len(body):
                shortest, body = as_delta, delta_body
        position = self.length
        self.pending.append(frame(shortest, body or to_json(record), position, self.pending_blobs))
        self._bases.add(record, position)
        self._has_long_values |= len(whole or b"") > _LONG

    def append_end(self, status: Status, at: int, fields: EndFields) -> None:
        """Add the record with which an owner releases the run."""
        self.append({"type": "end", "status": status, "at": at, **fields})

    def append_adoption(self, count: int) -> None:
        """Add that workers have now adopted the run this many times in a row."""
        self.append({"type": "adopted", "count": count})

    def withdrawn_adoption(self) -> bytes:
        """A record that sets that count back, to be stored in place of all that are pending."""
        return encode({"type": "adopted", "count": 0}, self.committed)

    def new_blobs(self) -> Blobs:
        """Those of `pending_blobs` that the run does not hold yet."""
        pending = self.pending_blobs.items()
        return {digest: data for digest, data in pending if digest not in self._stored_blobs}

    async def commit(self) -> None:
        """Return once all records so far are durable. Callers that wait together share a write."""
        goal = self.committed + len(self.pending)
        await checkpoint_if_cancelled()  # A step that never awaits is cancelled here.
        while self._writing and self.committed < goal:
            await self._written.wait()
        if self.committed >= goal:
            return
        batch, self._writing = self.pending[:], True
        blobs = self.new_blobs() if self.pending_blobs else {}
        try:
            await self._write(self.committed, batch, blobs)
            self.committed += len(batch)
            del self.pending[: len(batch)]
            if self.pending_blobs:
                self._stored_blobs.update(blobs)
                self.pending_blobs = dict(self.new_blobs())
        finally:
            self._writing = False
            self._written.notify()


def _is_longer(data: Data, size: int) -> bool:
    """Whether the JSON of the data is sure to take more bytes than this. It looks no further."""
    pending = [data]
    while pending and size >= 0:
        if type(part := pending.pop()) in (str, list, dict):
            size -= len(part)
            if type(part) is not str and size >= 0:
                pending += part.values() if type(part) is dict else part
    return size < 0


class _DeltaBases:
    """The earlier values that a large value most likely repeats, or extends.

    Those are the last large value of the run, the same step's in the last round of a loop, and
    that of the step's own last child, which is not the run's last if steps run side by side.
    """

    def __init__(self) -> None:
        self._last: _Base | None = None
        self._by_step: dict[str, _Base] = {}
        self._by_parent: dict[str, _Base] = {}

    def add(self, record: DoneRecord, position: int) -> None:
        address = record["address"]
        self._last = base = position, record
        self._by_step[unnumbered(address)] = self._by_parent[parent_of(address)] = base
        self._by_parent.pop(address, None)

    def candidates(self, record: DoneRecord) -> dict[int, DoneRecord]:
        child = self._by_parent.get(address := record["address"])
        if record["kind"] == "reply":  # What a model says is new.
            return dict([child]) if child else {}
        return dict(filter(None, (self._last, self._by_step.get(unnumbered(address)), child)))
