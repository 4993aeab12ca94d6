"""A conversation, made from its entries: one for each turn that ended, and one for each rewind.

Entries are only ever appended. A turn that stopped and was then resumed has several, of which the
last counts.

Two things keep the cost of a turn flat, however many came before it. A process caches the
conversations that it has read lately, and fetches only their new entries. Without a cached one, it
starts from the last *snapshot*: an entry that holds the whole condensed history and the lasting
cells. A snapshot is of no use once a later entry refers back to it or past it, as a rewind may.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from adk.runner.recent import RecentValues
from adk.stores.store import Store
from adk.turn_records import MESSAGES_CODEC
from graphflow.errors import StoreError
from graphflow.journal.blobs import Blobs, LongTexts, with_blobs
from graphflow.journal.framing import checksum_of, decode
from graphflow.journal.log import RunLog
from graphflow.journal.records import ConversationEntry, JoinedRecord
from graphflow.messages.history import Splice, unsplice
from graphflow.messages.message import Message
from graphflow.messages.private import PRIVATE_TO, without_private
from graphflow.values.codec import codec_for
from graphflow.values.copying import copy_data
from graphflow.values.delta import Data, Delta, patch
from graphflow.values.schema import explain

SPLICE_CODEC = codec_for(Splice)

_FIRST_PAGE = 32  # entries
recent_conversations: "RecentValues[Conversation]" = RecentValues(256, 64 * 1024 * 1024)

Cells = dict[str, Data]


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """What one run has added."""

    index: int
    """The index of its entry."""
    run: str
    """The run's key."""
    checkpoint_id: str | None
    """The run's id. Format 1 did not store it."""
    is_stopped: bool
    messages: list[Message]
    context: Splice | None
    """The condensed history, if it has one that counts."""
    initial_cells: Cells
    """The lasting cells that it started from."""
    changes: dict[str, Delta]
    """Its changes to those cells."""


class Conversation:
    """The first `length` entries of a conversation. A run that is in none has one with no id.

    Runs share it, so nothing in it may be edited.
    """

    def __init__(self, id: str | None = None, first: int = 0, cells: Cells | None = None) -> None:
        self.id, self.length = id, first
        self.turns: list[Turn] = []
        """Those not rewound or replaced, oldest first. It has all only if it was read `whole`."""
        self.context: list[Message] = []
        """What the next run starts from: all that was said, unless a handler has condensed it."""
        self.cells = self._first_cells = cells or {}
        """The lasting cells, such as an agent's files."""
        self.size = 0
        """How many stored bytes it was made from."""
        self.first = first
        """The index of the first entry that was read."""
        self.last_snapshot = 0
        """The index of the last snapshot from which a reader can start, or 0."""
        self.last_entry = b""
        """As it is stored. It tells this conversation from a later one with the same id."""
        self._cells_before: list[Cells] = []
        """The cells as they were before each entry, from the `first` on."""
        self._has_private = False
        self._dicts: list[Mapping[str, Any]] = []
        self._dicts_as_loaded: list[Mapping[str, Any]] = []

    @property
    def is_edited(self) -> bool:
        """Whether users' code has changed a dict in one of the messages, which it is handed.

        Comparing these costs far less than copying the messages for each turn.
        """
        return self._dicts != self._dicts_as_loaded

    @property
    def shared(self) -> list[Message]:
        """The `context`, without what the members of a team keep to themselves."""
        return without_private(self.context) if self._has_private else self.context

    @property
    def joined_record(self) -> JoinedRecord:
        """Says in a run's journal what the run starts from."""
        record: JoinedRecord = {"type": "joined", "entries": self.length}
        return {**record, "last": checksum_of(self.last_entry)} if self.length else record

    @classmethod
    async def read(
        cls, store: Store, id: str | None, length: int | None = None, *, whole: bool = False
    ) -> "Conversation":
        """Fetch a conversation, as it was when it had `length` entries.

        With `whole`, it is read from its first entry, and not from its last snapshot.
        """
        if id is None:
            return _NO_CONVERSATION
        if length == 0:
            return cls(id)
        cached, found = recent_conversations.get(store, id), None
        if cached and cached.is_edited:
            recent_conversations.forget(store, id)
        elif cached and _can_grow_into(cached, length, whole):
            found = await _updated(store, cached, length)
            if found is None:
                recent_conversations.forget(store, id)
        while found is None:
            found = await _read_anew(store, id, length, whole)
        cached = recent_conversations.get(store, id)  # Another run may have cached a longer one.
        if found.length > 0 and (cached is None or found.length >= cached.length):
            recent_conversations.keep(store, id, found, found.size)
        return found

    @classmethod
    async def of(cls, store: Store, log: RunLog) -> "Conversation":
        """Fetch what a run starts from."""
        joined = log.joined
        length = joined["entries"] if joined else None
        found = await cls.read(store, log.start.get("conversation"), length)
        if joined is not None and joined != found.joined_record:
            raise StoreError(
                f"Run {log.checkpoint_id!r} starts from the conversation {found.id!r}, which "
                "has been deleted. Delete the run too."
            )
        return found

    def copy(self) -> "Conversation":
        """A copy that can be extended, while runs go on with this one."""
        new = object.__new__(Conversation)
        vars(new).update({name: copy.copy(value) for name, value in vars(self).items()})
        return new

    def extend(self, stored: list[bytes], entries: Sequence[Any], blobs: Blobs) -> None:
        """Add the next entries, given as they are stored and as `decode_entries` returns them."""
        texts, self.last_entry = LongTexts(blobs), stored[-1]
        self.size += sum(map(len, [*stored, *blobs.values()]))
        for entry in entries:
            where = _where(str(self.id), self.length)
            if "blobs" in entry:
                texts.attach(entry, where)
            try:
                self._add(entry)
            except ValueError as error:  # Its metadata has a class that this process lacks.
                raise StoreError(f"{where} cannot be loaded: {explain(error)}.") from None

    def _add(self, entry: ConversationEntry) -> None:
        index, self.length = self.length, self.length + 1
        self._cells_before.append(self.cells)
        if any(earlier <= self.last_snapshot for earlier in _needed_entries(entry)):
            self.last_snapshot = 0
        if "rewind" in entry:
            self._rewind(*entry["rewind"])
            return
        if "replaces" in entry:
            self._remove(entry["replaces"])
        is_condensed = "context" in entry and _ran_alone(index, entry)
        if _is_snapshot(index, entry):
            self.last_snapshot = index
        after = entry["after"] if "cells" in entry else index
        turn = Turn(
            index=index,
            run=entry.get("run", ""),
            checkpoint_id=entry.get("checkpoint_id"),
            is_stopped="stopped" in entry,
            messages=MESSAGES_CODEC.load(entry["messages"]),
            context=SPLICE_CODEC.load(entry["context"]) if is_condensed else None,
            initial_cells=self._cells_before[max(after - self.first, 0)],
            changes=entry.get("cells", {}),
        )
        self._append(turn)
        dicts = list(_dicts_in(turn))
        self._dicts += dicts
        self._dicts_as_loaded += map(copy_data, dicts)

    def _append(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.context += turn.messages
        if turn.context is not None:
            self.context = unsplice(self.context, turn.context)
        if not self._has_private:
            new = turn.messages if turn.context is None else self.context
            self._has_private = any(PRIVATE_TO in message.metadata for message in new)
        if turn.changes:
            self.cells = _merged(self.cells, turn.initial_cells, turn.changes)

    def _remove(self, indexes: Sequence[int]) -> None:
        """Take out a stopped turn, and with it any later summary, which would cover it."""
        if removed := [turn.index for turn in self.turns if turn.index in indexes]:
            kept = (turn for turn in self.turns if turn.index not in indexes)
            self._rebuild(
                [turn if turn.index < removed[0] else replace(turn, context=None) for turn in kept]
            )

    def _rewind(self, index: int, count: int) -> None:
        """Keep the turns before the one at `index`, and the first `count` of its messages."""
        turns = [turn for turn in self.turns if (turn.index, 0) < (index, count)]
        if turns and turns[-1].index == index:
            messages = turns[-1].messages[:count]
            has_acted = any(message.role == "tool" for message in messages)
            changes = turns[-1].changes if has_acted else {}
            turns[-1] = replace(turns[-1], messages=messages, context=None, changes=changes)
        self._rebuild(turns)

    def _rebuild(self, turns: list[Turn]) -> None:
        self.turns, self.context, self.cells = [], [], self._first_cells
        for turn in turns:
            self._append(turn)


_NO_CONVERSATION = Conversation()


def _dicts_in(turn: Turn) -> Iterator[Mapping[str, Any]]:
    """The parts of its messages that can be edited."""
    for message in (*turn.messages, *(turn.context or ())):
        if isinstance(message, Message):
            yield from (message.metadata, message.provider_data)
            yield from (call.arguments for call in message.tool_calls + message.hosted_calls)


def _can_grow_into(cached: Conversation, length: int | None, whole: bool) -> bool:
    is_too_long = length is not None and cached.length > length
    lacks_its_start = whole and cached.first > 0
    return not (is_too_long or lacks_its_start)


async def _read_anew(store: Store, id: str, length: int | None, whole: bool) -> Conversation | None:
    """Read back in growing pages to a snapshot or the start. None if it is deleted meanwhile."""
    if length is None and not whole:
        length = sum(info.length for info in await store.conversations(conversation_id=id))
    if length == 0:
        return Conversation(id)
    count = _FIRST_PAGE
    while True:
        start = 0 if whole or length is None else max(length - count, 0)
        stored = await _fetch(store, id, start, length)
        entries = decode_entries(id, start, stored)
        if not whole and (first := _last_usable_snapshot(start, entries)) is not None:
            stored, entries = stored[first - start :], entries[first - start :]
            empty = Conversation(id, first, entries[0]["found"])
            return await _extended(store, empty, stored, entries)
        if start == 0:
            return await _extended(store, Conversation(id), stored, entries)
        count *= 8


async def _updated(store: Store, known: Conversation, length: int | None) -> Conversation | None:
    """Add the new entries. None if it was deleted, or they need entries that it has not read."""
    id = str(known.id)
    # The last known entry is fetched again, to see that this is still the same conversation.
    last, *stored = await _fetch(store, id, known.length - 1, length) or [b""]
    if last != known.last_entry:
        return None
    entries = decode_entries(id, known.length, stored)
    if known.first and any(
        index <= known.first for entry in entries for index in _needed_entries(entry)
    ):
        return None
    return await _extended(store, known, stored, entries)


async def _extended(
    store: Store, known: Conversation, stored: list[bytes], entries: list[ConversationEntry]
) -> Conversation | None:
    """A copy with these entries and their blobs. None if it is deleted meanwhile."""
    if not entries:
        return known
    read_again = partial(store.conversation, str(known.id), known.length)
    read, blobs = await with_blobs(store, stored, read_again)
    if read is not stored:
        return None
    (new := known.copy()).extend(stored, entries, blobs)
    return new


def decode_entries(id: str, start: int, stored: Sequence[bytes]) -> list[ConversationEntry]:
    """Decode the entries from index `start` on, without their long texts."""
    return [decode(entry, where=_where(id, index)) for index, entry in enumerate(stored, start)]


def _where(id: str, index: int) -> str:
    return f"Entry {index} of conversation {id!r}"


async def _fetch(store: Store, id: str, start: int, stop: int | None) -> list[bytes]:
    return (await store.conversation(id, start))[: None if stop is None else stop - start]


def _ran_alone(index: int, entry: ConversationEntry) -> bool:
    """Whether no other run ended while this one ran. A condensed history would lack that."""
    return index == entry["after"] + len(entry.get("replaces", ()))


def _is_snapshot(index: int, entry: ConversationEntry) -> bool:
    return "found" in entry and _ran_alone(index, entry)


def _needed_entries(entry: ConversationEntry) -> list[int]:
    """The indexes of the earlier entries that this one cannot be applied without."""
    needed = [*entry.get("replaces", ()), *entry.get("rewind", ())[:1]]
    return [*needed, entry["after"]] if "cells" in entry else needed


def _last_usable_snapshot(start: int, entries: Sequence[ConversationEntry]) -> int | None:
    """The index of the last snapshot that no later entry refers back to or past."""
    earliest_needed = start + len(entries)
    for index, entry in reversed(list(enumerate(entries, start))):
        if index < earliest_needed and _is_snapshot(index, entry):
            return index
        earliest_needed = min([earliest_needed, *_needed_entries(entry)])
    return None


def _merged(cells: Cells, initial: Cells, changes: dict[str, Delta]) -> Cells:
    """The cells, with the changes that a run made to its `initial` ones.

    Another run may have ended meanwhile. Its changes stand, except to a key that both changed.
    """
    cells = dict(cells)
    for name, delta in changes.items():
        old, latest = initial.get(name, {}), cells.get(name, {})
        cells[name] = new = patch(old, delta)
        if latest != old:
            changed = {key: value for key, value in new.items() if (key, value) not in old.items()}
            kept = {key: value for key, value in latest.items() if key in new or key not in old}
            cells[name] = kept | changed
    return cells


async def context_reader(store: Store, log: RunLog) -> Callable[[], Sequence[Message]]:
    """Return a function that gives the messages which a run started from.

    A fork outlives its conversation, so only calling the function raises if that is lost.
    """
    try:
        context = (await Conversation.of(store, log)).context
    except StoreError as error:
        return partial(_raise, error)
    return context.copy


def _raise(error: Exception) -> NoReturn:
    raise error
