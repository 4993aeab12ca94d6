"""Finding the recorded call that a step of a rehearsal is to get.

A *group* is the calls that differ only in their input, such as all those of one tool. Within it, a
call is found by its *key*, which stands for that input: its arguments, its digest or, for a node,
its address.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from adk.runner.call_order import CallOrder
from adk.runner.recording import INTERRUPTS, RecordedCall, comparable
from graphflow.journal.address import nearest_in, parent_of, unnumbered, without_root
from graphflow.runtime.core.step import Step
from graphflow.tools.errors import ToolArgumentsError
from graphflow.tools.execution import ToolExecutionWork
from graphflow.values.display import to_display_json


class RecordedCalls:
    """The recorded calls. Each goes to one step, and again to a retry of that step."""

    def __init__(self, calls: Sequence[RecordedCall]) -> None:
        self.order = CallOrder(calls)
        self._groups: dict[str, list[RecordedCall]] = defaultdict(list)
        for call in calls:
            self._groups[group_of(call.kind, call.name, call.arguments, call.address)].append(call)
        self._free: dict[tuple[str, object], dict[str, dict[str, list[RecordedCall]]]] = {}
        """The calls that no step has got: by group and validating tool, by key, and by address."""
        self._given: dict[tuple[str, str], RecordedCall] = {}
        """The call that each step has got, by its address and the key."""
        self._taken: set[int] = set()
        self._kept: set[int] = set()

    def __contains__(self, path: str) -> bool:
        return bool(self._groups.get(path))

    def take_tool_call(
        self, step: Step, name: str, arguments: Any, tool: ToolExecutionWork | None
    ) -> RecordedCall | None:
        """A model's call with these arguments, once `tool` has validated both."""
        return self.take(step, group_of("tool", name, {}, ""), _validated(arguments, tool), tool)

    def take(
        self, step: Step, group: str, key: str, tool: ToolExecutionWork | None = None
    ) -> RecordedCall | None:
        """The first free call of a group that has this key, preferring those of the same agent."""
        if (call := self._given.get((step.address, key))) is not None:
            return call
        if (index := self._free.get((group, tool))) is None:
            index = self._free[group, tool] = defaultdict(dict)
            for call in self._groups[group]:
                index[_key_of(call, tool)].setdefault(without_root(call.address), []).append(call)
        places, own = index[key], without_root(step.address).removesuffix("/run" if tool else "")
        same_path = (place for place in places if unnumbered(place) == unnumbered(own))
        for place in chain([own], same_path, places):
            for call in places.get(place, ()):
                if id(call) not in self._taken:
                    self._taken.add(id(call))
                    self.order.note(step, call)
                    self._given[step.address, key] = call
                    if call is places[place][-1]:
                        del places[place]
                    return call
        return None

    def next_in(self, group: str) -> RecordedCall | None:
        """The next call of a group that no step has got, whatever its input."""
        for call in self._groups[group]:
            if id(call) not in self._taken and id(call) not in self._kept:
                self._kept.add(id(call))
                return call
        return None

    def not_made(
        self, served: Iterable[RecordedCall], tried: Collection[str]
    ) -> dict[str, list[RecordedCall]]:
        """By group, the calls that were not made, without those within a call that did not run."""
        untaken = {
            group: [call for call in calls if id(call) not in self._taken and call.kind != "timer"]
            for group, calls in self._groups.items()
            if group not in tried
        }
        closed = {call.address for calls in (served, *untaken.values()) for call in calls}
        return defaultdict(
            list,
            {
                group: [c for c in calls if not nearest_in(closed, parent_of(c.address))]
                for group, calls in untaken.items()
            },
        )


def path_of(address: str) -> str:
    """What a step has in common with the others that the same code starts."""
    return unnumbered(without_root(address))


def group_of(kind: str, name: str, arguments: Any, address: str) -> str:
    """Calls that differ only in their input. A model's tool calls go by name, others by path."""
    if kind == "tool" and arguments is not None:
        return f"/{name}"
    return "/:approval" if kind == "approval" else path_of(address)


def _key_of(call: RecordedCall, tool: ToolExecutionWork | None) -> str:
    if call.kind in INTERRUPTS or call.arguments is not None:
        return _validated(call.arguments, tool)
    if call.fingerprint is not None:
        return str(call.fingerprint)
    return call.digest or f"{without_root(call.address)} {call.state or ''}"


def _validated(arguments: Any, tool: ToolExecutionWork | None) -> str:
    if tool is not None and not isinstance(arguments, str):
        with suppress(ToolArgumentsError):
            arguments = tool.shown(arguments)
    return comparable(to_display_json(arguments))
