"""The objects in a run's `deps`, which its steps share with the application.

They are clients and configuration, and steps may change them. So a step is not given a copy of one,
and its input counts one by its place in `deps`, whatever it holds at the time.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from graphflow.values.copying import IMMUTABLE, copy_data
from graphflow.values.parts import SCALARS, is_record, walk

_CONTAINERS = (list, dict, set, deque, bytearray)


class Shared:
    """The members that `deps` had when a run began or was resumed."""

    def __init__(self, deps: Any) -> None:
        self._members = members_of(deps)  # Kept, so that no other object takes one's id.
        self.paths = {id(member): path for path, member in self._members.items()}
        """Each member's place in `deps`, by its id."""
        holders = (member for member in self._members.values() if is_record(member))
        parts = [*_top_level(deps), *(part for held in holders for part in _attributes(held))]
        self._clients = {id(part): part for _, part in parts if type(part) not in SCALARS}

    def holds(self, value: Any) -> bool:
        """Whether this very object is `deps`, a member, or a client that one of those holds."""
        return id(value) in self.paths or id(value) in self._clients

    def detach(self, result: Any) -> Any:
        """A step's result, or a copy of it if it holds a member.

        A replay gives a copy, and both must count alike as the input of a later step.
        """
        has_member = any(id(part) in self.paths for part in walk(result, IMMUTABLE))
        return copy_data(result) if has_member else result


def members_of(deps: Any) -> dict[str, Any]:
    """`deps`, the records and containers in it, and those in its records in turn, by path."""
    if deps is None:
        return {}
    members, seen = {"": deps}, {id(deps)}
    pending = deque([("", _top_level(deps))])
    while pending:
        path, parts = pending.popleft()
        for name, part in parts:
            if type(part) in SCALARS or id(part) in seen:
                continue
            seen.add(id(part))
            if is_record(part):
                pending.append((f"{path}.{name}", _attributes(part)))
            if is_record(part) or isinstance(part, _CONTAINERS):
                members[f"{path}.{name}"] = part
    return members


def _top_level(deps: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(deps, Mapping):
        return deps.items()
    return enumerate(deps) if isinstance(deps, tuple) else _attributes(deps)


def _attributes(value: Any) -> Iterable[tuple[str, Any]]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    slots = {field.name: getattr(value, field.name, None) for field in fields}
    return {**slots, **getattr(value, "__dict__", {})}.items()
