"""The handlers' data of one run, kept in a cell."""

from collections.abc import Iterator, MutableMapping
from functools import cached_property
from typing import Any

from graphflow.errors import UnstorableValueError
from graphflow.messages.message import Message
from graphflow.runtime.core.replay import load
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort
from graphflow.values.codec import codec_for

_CODEC = codec_for(Any)
_ELAPSED = ":elapsed"


class RunData(MutableMapping[str, Any]):
    """A dict that notes which keys were used, so that saving it looks only at those."""

    def __init__(self, step: Step) -> None:
        self._cell = f"{step.address}:data"
        stored = step.run.cells.latest(self._cell)
        self._values = {key: load(_CODEC, data, step.address) for key, data in stored.items()}
        self.used: dict[str, None] = {}
        """Reading counts too, since a value can be changed in place."""
        self._step = step
        self._began = step.run.now() - self._values.get(_ELAPSED, 0)

    def elapsed(self) -> float:
        """The seconds that the agent has run. The reading is stored, and a resume counts on."""
        self[_ELAPSED] = millis = self._step.run.now() - self._began
        return float(millis / 1000)

    @cached_property
    def memo(self) -> "Memo":
        """Messages that handlers keep for the rest of the run."""
        return Memo(self._step)

    def save(self, step: Step, *, early: bool = False) -> bool:
        """Let the changes so far commit together with `step`. Say whether there were any.

        An `early` save is made while hooks may yet run again. It takes only the keys that start
        with a colon, which are ours, and which it is safe to set twice.
        """
        keys = [key for key in self.used if key.startswith(":")] if early else self.used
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

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        self.used[key] = None
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise UnstorableValueError(f"The keys of state.data are text, and {key!r} is not.")
        self.used[key] = None
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        self.used[key] = None
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class Kept(Work[Message, Message]):
    """Stores the message that it is given, and on replay answers with the stored one."""

    kind = "attempt"
    commit = "later"
    observed = False
    output_type = Message

    async def perform(self, step: Step, message: Message, /) -> Message:
        return message


KEPT = Kept()


class Memo:
    """Messages by key. Each is a step of its own, so one more costs the same however many it has.

    In the cell a tool's result would be stored again. As a step it refers to the tool's record.
    """

    def __init__(self, agent: Step) -> None:
        self._group = agent.group(":memo")
        self._group.keep_for_retry()

    async def get(self, key: str) -> Message | None:
        """The message that was kept under `key`, if any."""
        return await self._execute(key, None) if self._group.replay.has_finished(key) else None

    async def keep(self, key: str, message: Message) -> None:
        """Keep a message, unless the key has one."""
        await self._execute(key, message)

    async def _execute(self, key: str, message: Message | None) -> Message:
        step = self._group.child(key, KEPT)
        self._group.release(key, step)
        kept: Message = await step.execute(message)
        return kept
