"""Storing what a model was asked, as references to what the journal holds already.

A request is a field of the record that ends its attempt, so it costs no commit. It names its
*base*, an earlier request, and says what has changed. Whatever is new to the journal, such as an
instruction or a tool, goes into a "sent" record just before. An agent's usual turn only adds the
last reply and its tools' results, which are known by identity, and so is described without
looking at the rest of the history or at any message's content.

A *place* says where a message or a setup is stored: see `Place`. A request's *setup* is its model,
tools and options.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count, repeat
from operator import is_, ne
from typing import Any

from graphflow.journal.address import parent_of, unnumbered
from graphflow.journal.contents import MIN_TEXT, Contents, key_of
from graphflow.journal.records import Piece, Record, StoredRequest
from graphflow.journal.requests import (
    MESSAGE_CODEC,
    CallUsage,
    Place,
    RequestReader,
    conversation_index,
    conversation_places,
    position_of,
    quote,
)
from graphflow.journal.writer import Journal
from graphflow.messages.history import History, shared_start
from graphflow.messages.message import Message
from graphflow.messages.private import PRIVATE_TO, marked, private_to
from graphflow.values.delta import Data

logger = logging.getLogger("graphflow")

# A new message may quote an earlier result or update. Those are indexed only once a request has
# such a message. Until then they are held in memory, even in a run that asks no model, so only the
# latest few are kept, and none from before a large one.
_MAX_RECENT = 32
_LARGE_RECORD = 1 << 20  # bytes


@dataclass(slots=True)
class _Base:
    """A stored request. One that an earlier process stored has no `messages` or `setup` here."""

    position: int
    """That of its record, or 0 if it has none."""
    places: list[Place]
    """One for each of its messages."""
    setup_place: Place | None
    messages: Sequence[Message] = ()
    setup: tuple[Any, ...] = ()


class RequestSeries:
    """The requests of one run of an agent, each of which is stored as a change to the last."""

    last: _Base | None = None


@dataclass(slots=True)
class SentRequest:
    """A request that has yet to be stored."""

    messages: Sequence[Message]
    setup: tuple[Any, ...]
    """The model, its tools and its options."""
    describe: Callable[..., dict[str, Any]]
    """Gives the items of `setup` as data."""
    series: RequestSeries | None = None


class RequestWriter:
    """Adds requests to the records of one run, whose `stored` records `journal` continues."""

    def __init__(
        self, stored: Sequence[Record], journal: Journal, conversation: Sequence[Message]
    ) -> None:
        self._stored, self._journal, self._conversation = stored, journal, conversation
        self._results: dict[int, int] = {}
        """The places of the messages that steps have returned, by their identities."""
        self._kept: list[Message] = []
        """Those messages. They are kept alive so that no other object takes one's id."""
        self._indexed = 0
        """How many of them are in `_contents`."""
        self._recent: list[tuple[Data, tuple[int | str, ...]]] = []
        """The latest other results and updates that are not yet in `_contents`, with places."""
        self._latest: dict[str, _Base] = {}
        """By unnumbered address: the last request of the same step, in any round of a loop."""
        self._new: list[Data] = []
        """The items of the "sent" record that is about to be appended."""
        self._has_indexed_conversation = False
        """Whether the conversation's texts are in `_contents`."""
        self.model_calls: list[CallUsage] = []
        """One for each request that has been appended."""

    def note_result(self, result: object, data: Data) -> None:
        """Say that the record which was just appended holds this result, as `data`."""
        if type(result) is Message and "role" in data:  # Under `Any`, it is tagged.
            self._results[id(result)] = self._journal.length - 1
            self._kept.append(result)
        elif data:
            self.note_data(data, "value")

    def note_data(self, data: Data, field: str) -> None:
        """Say that the record which was just appended has `data` in this field."""
        if len(self._journal.pending[-1]) > _LARGE_RECORD:
            self._recent.clear()
        self._recent.append((data, (self._journal.length - 1, field)))
        del self._recent[:-_MAX_RECENT]

    def note_replayed(self, message: Message, record: Any) -> None:
        """Say that a message was loaded from this record."""
        position = self._positions.get(id(record))
        if position is not None and "role" in record["value"]:
            self._results[id(message)] = position
            self._kept.append(message)

    def append(
        self, record: Any, request: SentRequest, address: str, append: Callable[[Any], None]
    ) -> None:
        """Have `append` add the record of the step at `address`, with its request if possible."""
        model = request.setup[0]
        name, provider = getattr(model, "name", ""), getattr(model, "provider", "")
        self.model_calls.append(CallUsage.of(name, provider, record))
        base = request.series.last if request.series else None
        if base is not None and (added := self._added_to(base, request)) is not None:
            record["request"] = {"base": base.position, "added": added}
            append(record)
            base.position, base.messages = self._journal.length - 1, request.messages
            base.places += added
            return
        try:
            record["request"], new = self._describe(request, base or self._base_for(address))
        except Exception as error:  # Users' tools, options and metadata may hold anything.
            logger.warning("The request of step %r is not stored: %r", address, type(error))
            self._forget_new()
            append(record)
            return
        append(record)
        new.position, self._latest[unnumbered(address)] = self._journal.length - 1, new
        if request.series is not None:
            request.series.last = new

    def _added_to(self, base: _Base, request: SentRequest) -> list[Any] | None:
        """The places of the new messages, if all that has changed is that results were added."""
        if request.setup != base.setup or (added := _appended(request.messages, base)) is None:
            return None
        places = list(map(self._results.get, map(id, added)))
        return None if None in places else places

    # Any request but an agent's usual turn.

    def _describe(self, request: SentRequest, base: _Base) -> tuple[StoredRequest, _Base]:
        """Store what is new in a request. Return the rest, and the base that it makes."""
        setup_place = base.setup_place
        if setup_place is None or request.series is None or request.setup != base.setup:
            setup = request.describe(*request.setup)
            setup["tools"] = list(map(self._place_of_tool, setup["tools"]))
            setup_place = self._place_of_setup(setup)
        now = request.messages
        stored: StoredRequest = {"base": base.position} if base.position else {}
        if (added := _appended(now, base)) is not None:
            stored["added"] = new_places = self._places_of(added, _NO_BASE)
            # Another series may still go on from its own base, so that list is left alone.
            is_own = request.series is not None and request.series.last is base
            places = base.places if is_own else base.places.copy()
        elif not base.places and (head := self._head_before_conversation(now)) is not None:
            stop = len(self._conversation)
            first, last = now[:head], now[head + stop :]
            places = self._places_of(first, _NO_BASE, in_conversation=False)
            new_places = self._places_of(last, _NO_BASE, in_conversation=False)
            stored["messages"] = [*places, {"joined": (0, stop)}, *new_places]
            places += conversation_places(0, stop)
        else:
            places, new_places = self._places_of(now, base), []
            stored["messages"] = list(self._pieces(places, base.places))
        if setup_place != base.setup_place:
            stored["setup"] = setup_place
        if self._new:
            self._journal.append({"type": "sent", "value": self._new})
            self._new = []
        places += new_places
        return stored, _Base(0, places, setup_place, now, request.setup)

    def _head_before_conversation(self, messages: Sequence[Message]) -> int | None:
        """How many system messages come before the whole conversation, if the messages hold it.

        A turn's first request usually does, and then no message of it has to be looked up.
        """
        conversation = self._conversation
        for head, message in enumerate(messages if conversation else ()):
            if message is conversation[0]:
                is_whole = shared_start(conversation, list(messages)[head:]) == len(conversation)
                return head if is_whole else None
            if message.role != "system":
                break
        return None

    def _places_of(
        self, messages: Sequence[Message], base: _Base, *, in_conversation: bool = True
    ) -> list[Place]:
        """Find each message by its identity in the base, the results or the conversation.

        The others are stored. A history may be very long, so the look-ups are `map`s, each of
        which gives the default for the next.
        """
        messages, before = list(messages), list(base.messages)
        in_base = dict(zip(map(id, before), base.places, strict=False))
        conversation = self._in_conversation if in_conversation else {}
        ids = list(map(id, messages))
        places: list[Any] = list(
            map(in_base.get, ids, map(self._results.get, ids, map(conversation.get, ids)))
        )
        is_unknown = list(map(is_, places, repeat(None)))
        for index in compress(count(), is_unknown):
            # A team and a graph's state make new, equal messages for each call.
            is_same = index < len(before) and messages[index] == before[index]
            places[index] = base.places[index] if is_same else self._store(messages[index])
        return places

    def _store(self, message: Message) -> Place:
        """The place of a message that is not known by its identity."""
        if (passed_on := self._as_passed_on(message)) is not None:
            return passed_on
        data, contents = MESSAGE_CODEC.dump(message), self._contents
        if (key := key_of(data)) not in contents.items:
            self._index_results()
        if key not in contents.items:
            pieces = self._split(message) if data.get("text") == message.text else []
            if not all(isinstance(piece, str) for piece in pieces):
                data = {**data, "text": pieces}
            place = contents.items[key] = self._add(data)
            if pieces:
                contents.add_text(message.text, (*place, "text"))
        return contents.items[key]

    def _as_passed_on(self, message: Message) -> Place | None:
        """The place of a message of the conversation that a team has quoted, or kept private."""
        is_private = PRIVATE_TO in message.metadata
        if not (is_private or (message.name and message.role == "user")):
            return None
        if (index := self._indexes_by_id.get(message.id)) is None:
            return None
        said = self._conversation[index]
        if private_to(said):
            return (-1 - index,) if marked(said) == message else None
        prefix = message.text.removesuffix(said.text)
        is_quoted = said.role == "assistant" and quote(said, prefix) == message
        return (-1 - index, prefix) if is_quoted else None

    def _split(self, message: Message) -> list[str | Place]:
        """A message's text as new pieces and the places of texts that are stored already."""
        pieces = self._contents.split(message.text)
        has_new_text = any(isinstance(piece, str) and len(piece) >= MIN_TEXT for piece in pieces)
        # Indexing a long conversation is costly, so it waits for a message that may quote it.
        if has_new_text and message.role != "system" and not self._has_indexed_conversation:
            self._has_indexed_conversation = True
            for said, place in zip(self._conversation, count(-1, -1)):
                self._contents.add_text(said.text, place)
            return self._contents.split(message.text)
        return pieces

    def _place_of_tool(self, data: Data) -> Place:
        if (place := self._contents.find_tool(data)) is None:
            self._contents.add_sent(data, place := self._add(data))
        return place

    def _place_of_setup(self, data: Data) -> Place:
        items = self._contents.items
        if (key := key_of(data)) not in items:
            items[key] = self._add(data)
        return items[key]

    def _add(self, data: Data) -> tuple[int | str, ...]:
        """Put data in the "sent" record that is about to be appended."""
        self._new.append(data)
        return self._journal.length, "value", len(self._new) - 1

    def _forget_new(self) -> None:
        """The "sent" record was not appended, so nothing may refer to it."""
        if self._new:
            self._contents.forget(self._journal.length)
            self._new = []

    def _index_results(self) -> None:
        """Add the results and updates since the last call to `_contents`."""
        new, self._indexed = self._kept[self._indexed :], len(self._kept)
        for message in new:
            path = self._results[id(message)], "value"
            self._contents.add_all_in(MESSAGE_CODEC.dump(message), path)
        for data, place in self._recent:
            self._contents.add_all_in(data, place)
        self._recent.clear()

    def _pieces(self, places: list[Place], base: list[Place]) -> Iterator[Piece]:
        """The places, with each stretch of the base or of the conversation as one piece."""
        # Reversed, so that a place which occurs twice gets its first index.
        starts = dict(zip(reversed(base), reversed(range(len(base))), strict=True))
        index = 0
        while index < len(places):
            place, length = places[index], 1
            if (start := starts.get(place)) is not None:
                length = _common_length(places, index, base, start)
                yield {"base": (start, start + length)}
            elif position_of(place) < 0:
                piece, length = self._conversation_piece(places, index)
                yield piece
            else:
                yield place
            index += length

    def _conversation_piece(self, places: list[Place], index: int) -> tuple[Piece, int]:
        """The longest slice of the conversation that the places have from `index` on.

        It comes with the number of places that it stands for.
        """
        conversation, start = self._conversation, conversation_index(places[index])
        length = _common_length(places, index, conversation_places(0, len(conversation)), start)
        stop, after = start + length, index + length
        following = conversation_index(places[after]) if after < len(places) else -1
        # In a team, the slice may go on with a quoted reply, or past others' private messages.
        if following == stop or (
            following > stop and private_to(conversation[stop]) != private_to(conversation[start])
        ):
            piece, longer = _members_piece(conversation, places[index:])
            if longer > length:
                return piece, longer
        return {"joined": (start, stop)}, length

    @cached_property
    def _indexes_by_id(self) -> dict[str, int]:
        return {said.id: index for index, said in enumerate(self._conversation)}

    @cached_property
    def _in_conversation(self) -> dict[int, Place]:
        return dict(zip(map(id, self._conversation), count(-1, -1)))

    # What earlier segments stored.

    def _base_for(self, address: str) -> _Base:
        """The agent's own last request, if it is resumed, or else the last of a step like this."""
        path, positions = unnumbered(address), self._stored_requests
        own = positions.pop(f"{parent_of(address)}/", None)
        if own is None and path in self._latest:
            return self._latest[path]
        if (position := own or positions.get(path)) is None:
            return _NO_BASE
        reader = RequestReader(self._stored, lambda: self._conversation)
        setup_place, places = reader.places(position)
        for place in places:
            # The others are replayed or in the conversation, and so are known without their data.
            if not isinstance(place, int) and position_of(place) >= 0:
                self._contents.items[key_of(reader.message_data_at(place))] = place
        return _Base(position, places, setup_place)

    @cached_property
    def _stored_requests(self) -> dict[str, int]:
        """The last request's position, by unnumbered address and by its parent's address."""
        positions = {}
        record: Any
        for position, record in enumerate(self._stored):
            if "request" in record and record["type"] != "end":
                address = record.get("step") or record["address"]
                positions[unnumbered(address)] = positions[f"{parent_of(address)}/"] = position
        return positions

    @cached_property
    def _positions(self) -> dict[int, int]:
        """The position of each stored record, by its identity."""
        return dict(zip(map(id, self._stored), count()))

    @cached_property
    def _contents(self) -> Contents:
        """An index of the journal's data and texts. Making it also fills `_recent`."""
        contents, recent = Contents(), []
        record: Any
        for position, record in enumerate(self._stored):
            if record["type"] == "start":
                contents.add_all_in(record["input"], (position, "input"))
            elif record["type"] == "sent":
                for index, data in enumerate(record["value"]):
                    contents.add_sent(data, (position, "value", index))
            elif field := _INDEXED_FIELDS.get(record["type"]):
                recent.append((record[field], (position, field)))
        self._recent = [*recent, *self._recent][-_MAX_RECENT:]
        return contents


_NO_BASE = _Base(0, [], None)
_INDEXED_FIELDS = {"done": "value", "update": "delta"}


def _appended(messages: Sequence[Message], base: _Base) -> Sequence[Message] | None:
    """The messages after those of the base, if both are histories and one has grown the other."""
    before = base.messages
    if type(messages) is History and type(before) is History:
        return messages.added_since(before)
    return None


def _members_piece(conversation: Sequence[Message], places: list[Place]) -> tuple[Piece, int]:
    """The longest slice that the places begin with, as a member of a team gets it, and its length.

    Within one slice, each speaker's replies are quoted with one prefix or not at all, and each
    owner's private messages are all included or all left out. Shared messages have the owner `()`.
    """
    start = stop = conversation_index(places[0])
    prefixes: dict[str, Any] = {}
    included: set[tuple[str, ...]] = set()
    left_out: set[tuple[str, ...]] = set()
    length = 0
    for place in places:
        if (at := conversation_index(place)) < stop:
            break
        said, skipped = conversation[at], set(map(private_to, conversation[stop:at]))
        owner = private_to(said)
        is_inconsistent = owner in left_out | skipped or included & skipped
        # A slice stands for private messages only in the form that their member gets.
        if is_inconsistent or (owner and isinstance(place, int)):
            break
        if said.role == "assistant" and not owner:
            prefix = None if isinstance(place, int) else place[1]
            if prefixes.setdefault(said.name, prefix) != prefix:
                break
        included.add(owner)
        left_out |= skipped
        stop, length = at + 1, length + 1
    piece: dict[str, Any] = {"joined": (start, stop)}
    if quoted := {name: prefix for name, prefix in prefixes.items() if prefix is not None}:
        piece["quoted"] = quoted
    if included | left_out != {()}:
        piece["private_to"] = sorted(map(list, included))
    return piece, length


def _common_length(first: Sequence[Place], start: int, second: Sequence[Place], other: int) -> int:
    """How many places are the same in both, from `start` and from `other` on."""
    left = map(first.__getitem__, range(start, len(first)))
    right = map(second.__getitem__, range(other, len(second)))
    most = min(len(first) - start, len(second) - other)
    return next(compress(count(), map(ne, left, right)), most)
