"""The handlers' data of one run, kept in a cell."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from graphflow.errors import UnstorableValueError
from graphflow.runtime.replay import load
from graphflow.runtime.signals import Abort
from graphflow.runtime.step import Step
from graphflow.values.codec import codec_for

_CODEC = codec_for(Any)


class RunData(MutableMapping[str, Any]):
    """A dict that notes which keys were used, so that saving it looks only at those."""

    def __init__(self, step: Step) -> None:
        self._cell = f"{step.address}:data"
        stored = step.run.updates.latest(self._cell)
        self._values = {key: load(_CODEC, data, step.address) for key, data in stored.items()}
        self.used: dict[str, None] = {}
        """Reading counts too, since a value can be changed in place."""

    def save(self, step: Step) -> bool:
        """Let the changes so far commit together with `step`. Say whether there were any."""
        if not self.used or (step.run.journal is None and step.past is None):
            return False
        updates = step.run.updates
        version, stored = updates.version, dict(updates.latest(self._cell))
        for key in self.used:
            try:
                stored[key] = _CODEC.dump(self._values[key], f"state.data[{key!r}]")
            except KeyError:
                stored.pop(key, None)
            except UnstorableValueError as error:
                raise Abort(error) from None
        step.update(self._cell, stored)
        return updates.version != version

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
