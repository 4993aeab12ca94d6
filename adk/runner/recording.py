"""A run as plain data, which a rehearsal needs no store for. docs/evals.md lists what it holds."""

import hashlib
import json
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from graphflow.journal.records import Source, Status
from graphflow.messages.as_data import is_message
from graphflow.messages.usage import Usage
from graphflow.values.delta import Data
from graphflow.values.display import untagged

VERSION = 1
INTERRUPTS = ("input", "approval", "event", "timer")

_INCIDENTAL = ("id", "tool_call_id", "usage", "provider_data", "reasoning", "finish_reason")
"""The fields in which two messages may differ, and still say the same."""


class _Data(BaseModel):
    """Leaves out the fields that are at their defaults, so that a file is short enough to read."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants")

    @model_serializer(mode="wrap")
    def _without_defaults(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        data = {
            name: part
            for name, part in dump(self).items()
            if fields[name].is_required() or getattr(self, name) != fields[name].default
        }
        if "usage" in data:
            data["usage"] = {name: count for name, count in data["usage"].items() if count}
        return data


class RecordedCall(_Data):
    """A tool call, a step, a node or an interrupt, and what came of it."""

    kind: str
    name: str
    address: str
    arguments: Any = None
    """What a model gave a tool, or what an interrupt showed. A function's are never stored."""
    digest: str | None = None
    """The digest of its input, if it is a step that code started."""
    fingerprint: int | None = None
    """What a run of format 1 has in place of that."""
    status: Literal["completed", "failed", "unfinished"] = "completed"
    result: Any = None
    """As it was stored. For a model's tool call, it is the message that the tool answered with."""
    error: dict[str, Any] | None = None
    chunks: Any = None
    """How a streamed result splits into its chunks."""
    updates: list[tuple[int, str, Any]] = []
    """What it changed in the session, a state or shared data: an order, a key and a delta."""
    state: str | None = None
    """A checksum of the session and the state, if it is a node that has read either."""
    tokens: int = 0
    """The tokens that the model calls in it spent."""


class Recording(_Data):
    """All that it takes to rehearse a run, as data for a JSON or YAML file."""

    version: int
    checkpoint_id: str
    target: str
    kind: str
    input: Any
    """As it was stored."""
    user: str | None = None
    session: Any = {}
    """The first values of `ctx.session`."""
    options: list[dict[str, Any]] = []
    """The call options. One that may hold a secret has only the name of its class."""
    conversation: list[Any] | None = None
    """The messages that the run started from, or None if it was no turn."""
    shared_data: dict[str, Any] = {}
    """What earlier turns had left, such as an agent's files."""
    memories: dict[str, str] = {}
    """The user's memories that a model was shown, by key."""
    calls: list[RecordedCall] = []
    """Those that ran one after the other are in that order."""
    tools: list[str] = []
    """The names of the tools that its models were offered."""
    durable: list[str] = []
    """The addresses of the functions and agents that started steps."""
    sources: dict[str, Source] = {}
    """By a node's address, the steps whose results were its input."""
    checksums: dict[str, str] = {}
    """By address, the checksums of the results that nodes may have got as input."""
    digests: dict[str, str] = {}
    """By address, the input digests of those nodes and the steps above, where they have any."""
    salts: dict[str, str] = {}
    """The salt of the digests, by the address of the run or of a child run."""
    status: Status
    stop_reason: str | None = None
    output: Any = None
    """As JSON data, without what its type hides."""
    last_session: Any = None
    """The last values of `ctx.session`, unless they are the first."""
    model_calls: int = 0
    usage: Usage = Usage()
    cost: float | None = None
    """In US dollars, or None if a model has no price."""

    @property
    def session_at_end(self) -> Any:
        """The last values of `ctx.session`, as they were stored."""
        return self.session if self.last_session is None else self.last_session

    @field_validator("version")
    @classmethod
    def _refuse_newer(cls, version: int) -> int:
        if version > VERSION:
            raise ValueError(f"a newer release made this recording (version {version}). Upgrade")
        return version


def comparable(data: Data) -> str:
    """JSON data as text that is the same for the same content, whatever its messages' ids."""
    return json.dumps(_content(data), sort_keys=True)


def checksum(*stored: Data) -> str:
    """Stands for the content of some stored values."""
    return hashlib.sha256(comparable([*map(untagged, stored)]).encode()).hexdigest()[:16]


def _content(data: Data) -> Data:
    if isinstance(data, list | tuple):
        return [*map(_content, data)]
    if not isinstance(data, dict):
        return data
    if is_message(data):
        data = {key: part for key, part in data.items() if key not in _INCIDENTAL}
        if "tool_calls" in data:
            data["tool_calls"] = [{**call, "id": ""} for call in data["tool_calls"]]
    return {key: _content(part) for key, part in data.items()}
