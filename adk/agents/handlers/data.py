"""Where handlers and tools keep data during a run, so that a resume finds it again."""

from collections.abc import Iterator, MutableMapping
from functools import cached_property
from typing import Any

from graphflow.errors import UnstorableValueError
from graphflow.journal.address import escape
from graphflow.messages.message import Message
from graphflow.runtime.core.replay import load
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort
from graphflow.values.codec import codec_for

_CODEC = codec_for(Any)
_ELAPSED = ":elapsed"
UNREPORTED = ":unreported"
"""The key of the tokens that were estimated, since a server reported none."""
SPENT = ":spent"
"""The key of the counters of what each model has used."""


class HandlerData(MutableMapping[str, Any]):
    """`state.data`, stored in a cell. It notes which keys were used, and saves only those."""

    def __init__(self, step: Step) -> None:
        self._cell = f"{step.address}:data"
        stored = step.run.cells.latest(self._cell)
        self._values = {key: load(_CODEC, data, step.address) for key, data in stored.items()}
        self._used: dict[str, None] = {}
        """Reading a key counts as using it, since a value can be changed in place."""
        self._step = step
        self._began = step.run.now() - self._values.get(_ELAPSED, 0)

    def elapsed(self) -> float:
        """The seconds that the agent has run. The reading is stored, and a resume counts on."""
        self[_ELAPSED] = millis = self._step.run.now() - self._began
        return float(millis / 1000)

    @cached_property
    def cache(self) -> "MessageCache":
        """Messages that handlers keep for the rest of the run."""
        return MessageCache(self._step)

    def save(self, step: Step, *, early: bool = False) -> bool:
        """Let the changes so far commit together with `step`. Say whether there were any.

        An `early` save is made while `wrap_model` hooks may yet run again. It takes only the keys
        that start with a colon, by which a handler says that it is safe to set them twice.
        """
        keys = [key for key in self._used if key.startswith(":")] if early else self._used
        if not keys or not step.keeps_records:
            return False
        stored = dict(step.run.cells.latest(self._cell))
        for key in keys:
            try:
                stored[key] = _CODEC.dump(self._values[key], f"state.data[{key!r}]")
            except KeyError:
                stored.pop(key, None)
            except UnstorableValueError as error:
                raise Abort(error) from None
        return step.write_cell(self._cell, stored)

    def mark_saved(self) -> None:
        """Forget which keys were used. Call it only between hooks, which may hold a value."""
        self._used.clear()

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        self._used[key] = None
        return value

    def get(self, key: str, default: Any = None) -> Any:
        """As a Mapping's, but without an exception for each of the many keys that are unset."""
        return self[key] if key in self._values else default

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise UnstorableValueError(f"The keys of state.data are text, and {key!r} is not.")
        self._used[key] = None
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        self._used[key] = None
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class StoredMessageWork(Work[Message, Message]):
    """Stores the message that it is given, and on replay returns the stored one."""

    kind = "attempt"
    commit = "later"
    observed = False
    output_type = Message

    async def perform(self, step: Step, message: Message, /) -> Message:
        return message


STORED_MESSAGE = StoredMessageWork()


class MessageCache:
    """Messages by key, kept for the rest of an agent's run. Keeping a tool's result adds no copy.

    All the agent's handlers share it, so put the handler's `data_key` in each key.
    """

    # Each entry is a step, since the journal stores a step's result as a reference to a recent
    # equal one. In a cell, the text would be stored again.

    def __init__(self, agent: Step) -> None:
        self._group = agent.group(":memo")
        self._group.keep_for_retry()

    async def get(self, key: str) -> Message | None:
        """The message under `key`, if there is one."""
        name = escape(key)
        return await self._execute(name, None) if self._group.replay.has_finished(name) else None

    async def put(self, key: str, message: Message) -> None:
        """Keep a message, unless the key already has one."""
        await self._execute(escape(key), message)

    async def _execute(self, name: str, message: Message | None) -> Message:
        step = self._group.child(name, STORED_MESSAGE)
        self._group.release(name, step)
        stored: Message = await step.execute(message)
        return stored
