"""Reading back what a model was asked. docs/storage-format.md describes the stored form."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from graphflow.errors import StoreError
from graphflow.journal.records import Piece, StoredRequest
from graphflow.messages.message import Message
from graphflow.messages.private import marked, private_to
from graphflow.values.codec import codec_for
from graphflow.values.copying import copy_data
from graphflow.values.delta import Data
from graphflow.values.schema import explain

MESSAGE_CODEC = codec_for(Message)

Place = int | tuple[int | str, ...]
"""Where something is stored. It has one of these forms:

- `7`: the value of the record at that position.
- `(7, "value", 2)`: what that path leads to in the record.
- `-1`: the conversation's first message, and so on downwards.
- `(-1, prefix)`: that message as a team quotes it. See `quote`.
- `(-1,)`: that private message as its member gets it.
"""


@dataclass(frozen=True, slots=True)
class RecordedTool:
    """What a model was told about a tool."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedRequest:
    """A request as the model got it, after all handlers."""

    model: str
    provider: str
    messages: list[Message]
    """All of them. An agent's instruction is the first."""
    tools: list[RecordedTool]
    options: dict[str, Any]
    """The fields of `ModelOptions` that were set. Text in `extra` that may be a key is `***`."""

    @property
    def instruction(self) -> str:
        """The text of the system message that the request starts with, if it does."""
        return self.messages[0].text if self.messages and self.messages[0].role == "system" else ""


class CallUsage(NamedTuple):
    """What one request to a model cost, and how it ended."""

    model: str
    provider: str
    status: str
    usage: Sequence[int] | None

    @classmethod
    def of(cls, model: str, provider: str, record: Any) -> "CallUsage":
        """From the record that holds the request."""
        return cls(model, provider, record.get("status", "completed"), record.get("usage"))


def model_calls_in(records: Sequence[Any], *, with_copied: bool = False) -> Iterator[CallUsage]:
    """The calls that a run has made, and `with_copied` those that a fork has from its origin."""
    forks = (position for position, record in enumerate(records) if record["type"] == "fork")
    first_own, reader = max(forks, default=0), RequestReader(records, tuple)
    models: dict[int, tuple[str, str]] = {}
    for position, record in enumerate(records):
        if "request" in record and record["type"] != "end":
            request = record["request"]
            if "setup" in request:
                setup = reader.data_at(request["setup"])
                models[position] = setup["model"], setup["provider"]
            else:
                models[position] = models[request["base"]]
            if with_copied or position >= first_own:
                yield CallUsage.of(*models[position], record)


def conversation_places(start: int, stop: int) -> range:
    """The places of a slice of the conversation."""
    return range(-1 - start, -1 - stop, -1)


def position_of(place: Place) -> int:
    """The position of the record that a place is in. It is negative for the conversation."""
    return place if isinstance(place, int) else int(place[0])


def conversation_index(place: Place) -> int:
    """The index in the conversation of the message at a place. It is negative for a record."""
    return -1 - position_of(place)


def quote(reply: Message, prefix: str) -> Message:
    """A reply as a team passes it to another of its members."""
    return replace(reply, role="user", text=prefix + reply.text)


def as_place(stored: int | Sequence[int | str]) -> Place:
    """A place as JSON gives it back."""
    return stored if isinstance(stored, int) else tuple(stored)


class RequestReader:
    """Rebuilds the requests in a run's records. `conversation` gives what the run started from."""

    def __init__(
        self, records: Sequence[Any], conversation: Callable[[], Sequence[Message]]
    ) -> None:
        self._records, self._read_conversation = records, conversation
        self._loaded: dict[Place, Message] = {}

    def read(self, position: int) -> RecordedRequest:
        """The request of the record at this position."""
        setup_place, places = self.places(position)
        setup = self.data_at(setup_place)
        return RecordedRequest(
            model=setup["model"],
            provider=setup["provider"],
            messages=[self._message_at(place) for place in places],
            tools=[RecordedTool(**copy_data(self.data_at(tool))) for tool in setup["tools"]],
            options=copy_data(setup["options"]),
        )

    def last_message(self, position: int) -> Message | None:
        """The last message of a request, unless it is or quotes one of the conversation."""
        request = self._records[position]["request"]
        pieces = request.get("added") or request.get("messages") or [{}]
        if isinstance(last := pieces[-1], dict):
            if "base" not in request or "joined" in last:
                return None
            last = self.places(position)[1][-1]
        try:
            return None if position_of(place := as_place(last)) < 0 else self._message_at(place)
        except IndexError:  # A list of steps is read without the conversation.
            return None

    def places(self, position: int) -> tuple[Place, list[Place]]:
        """Where a request's setup and each of its messages are stored."""
        chain: list[StoredRequest] = [self._records[position]["request"]]
        while "base" in chain[-1]:
            chain.append(self._records[chain[-1]["base"]]["request"])
        setup = next(request["setup"] for request in chain if "setup" in request)
        places: list[Place] = []
        for request in reversed(chain):
            if "added" in request:
                places += map(as_place, request["added"])
            else:
                places = [at for piece in request["messages"] for at in self._in(piece, places)]
        return as_place(setup), places

    def data_at(self, place: int | Sequence[int | str]) -> Data:
        """What is stored at a place in the journal."""
        data: Data = self._records
        for key in (place, "value") if isinstance(place, int) else place:
            data = data[key]
        return data

    def message_data_at(self, place: Place) -> Data:
        """A message of the journal as data, with its whole text."""
        data = self.data_at(place)
        if isinstance(data.get("text"), list):
            return {**data, "text": self._join(data["text"])}
        return data

    @cached_property
    def _conversation(self) -> Sequence[Message]:
        return self._read_conversation()

    def _in(self, piece: Piece, base: list[Place]) -> Sequence[Place]:
        if not isinstance(piece, dict):
            return [as_place(piece)]
        if "base" in piece:
            return base[slice(*piece["base"])]
        places = conversation_places(*piece["joined"])
        quoted, heard = piece.get("quoted", {}), piece.get("private_to")
        if not quoted and heard is None:
            return places
        found: list[Place] = []
        for place, said in zip(places, self._conversation[slice(*piece["joined"])], strict=True):
            if heard is not None and list(private_to(said)) not in heard:
                continue
            if private_to(said):
                found.append((place,))
            elif said.role == "assistant" and said.name in quoted:
                found.append((place, quoted[said.name]))
            else:
                found.append(place)
        return found

    def _message_at(self, place: Place) -> Message:
        match place:
            case int() if place < 0:
                return self._conversation[-1 - place]
            case (int(number), str(prefix)) if number < 0:
                return quote(self._conversation[-1 - number], prefix)
            case (int(number),):
                return marked(self._conversation[-1 - number])
        if place not in self._loaded:
            try:
                self._loaded[place] = MESSAGE_CODEC.load(self.message_data_at(place))
            except ValueError as error:  # Its metadata has a class that this process lacks.
                raise StoreError(f"A request cannot be loaded: {explain(error)}.") from None
        return self._loaded[place]

    def _join(self, pieces: list[Any]) -> str:
        """Without recursion, since a prompt that grows may refer to each of its predecessors."""
        texts, left = [], pieces[::-1]
        while left:
            piece = left.pop()
            if isinstance(piece, int):
                piece = self._message_at(piece).text
            elif not isinstance(piece, str):
                piece = self.data_at(piece)
            if isinstance(piece, str):
                texts.append(piece)
            else:
                left += reversed(piece)
        return "".join(texts)
