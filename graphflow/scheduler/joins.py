"""Stages that make one input of `{source name: value}`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphflow.errors import InvalidValueError
from graphflow.runtime.streams.readers import Interleaved, Stream, as_stream
from graphflow.scheduler.stages import Stage

if TYPE_CHECKING:
    from graphflow.scheduler.walk import Walk

Path = tuple[str, ...]
ABSENT: Any = object()
"""What is read from a key that its TypedDict does not require, and the value lacks."""


class Wholes:
    """Joins each stream among the values, for the node's own merge function."""

    async def run(self, walk: "Walk", values: dict[str, Any], /) -> Any:
        return {source: await walk.whole(value) for source, value in values.items()}


@dataclass(frozen=True, slots=True)
class MergeByKey:
    """Joins dicts that share no key. Streams of them are interleaved."""

    node: str

    async def run(self, walk: "Walk", values: dict[str, Any], /) -> Any:
        if any(isinstance(value, Stream) for value in values.values()):
            streams = {source: as_stream(value) for source, value in values.items()}
            return Interleaved(streams, self._merge)
        return self._merge(values)

    def _merge(self, values: dict[str, Any]) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        for source, value in values.items():
            if not isinstance(value, Mapping):
                raise InvalidValueError(
                    f"{self.node!r} merges its inputs by key, but {source!r} sent a "
                    f"{type(value).__name__}. Give {source!r} an output_key=, or give "
                    f"{self.node!r} a merge= function."
                )
            for key in value:
                if key in merged:
                    first = next(name for name, other in values.items() if key in other)
                    raise InvalidValueError(
                        f"{first!r} and {source!r} both sent the key {key!r} to {self.node!r}. "
                        f"Rename one, or give {self.node!r} a merge= function."
                    )
            merged.update(value)
        return merged


@dataclass(slots=True)
class Piece:
    """One input of a Workflow node. With no source, it is the constant `value`."""

    source: str | None
    target: Path
    stages: Sequence[Stage] = ()
    value: Any = None
    direct: bool = False
    """It is the whole input and comes along an edge, so it can stay a stream."""


@dataclass(slots=True)
class Assemble:
    """Builds a Workflow node's input. A source that was skipped adds nothing."""

    pieces: Sequence[Piece]
    makers: Mapping[Path, Callable[[dict[str, Any]], Any]]
    """Makes the record at each path, of its fields. A path with no maker holds a dict."""

    async def run(self, walk: "Walk", arrived: dict[str, Any], /) -> Any:
        direct = {piece.source for piece in self.pieces if piece.direct}
        for source, value in arrived.items():
            if source not in direct:
                await walk.settle(value)
        root = _Fields()
        for piece in self.pieces:
            values = arrived if piece.direct else walk.kept
            if piece.source is None:
                value = _fresh(piece.value)
            elif piece.source not in values:
                continue
            else:
                value = values[piece.source]
            if not piece.direct:
                value = await walk.whole(value)
            for stage in piece.stages:
                if value is not ABSENT:
                    value = await stage.run(walk, value)
            if not piece.target:
                return value
            if value is not ABSENT:
                root.put(piece.target, value)
        return self._make(root, ())

    def _make(self, fields: "_Fields", path: Path) -> Any:
        values = {
            name: self._make(value, (*path, name)) if type(value) is _Fields else value
            for name, value in fields.items()
        }
        return self.makers[path](values) if path in self.makers else values


def _fresh(value: Any) -> Any:
    """A static value's own lists, dicts and sets, so that one run's edits do not reach the next."""
    if type(value) is dict:
        return {key: _fresh(each) for key, each in value.items()}
    return type(value)(map(_fresh, value)) if type(value) in (list, set) else value


class _Fields(dict[str, Any]):
    """A record that is being put together, as opposed to a dict that is one of its values."""

    def put(self, path: Path, value: Any) -> None:
        fields = self
        for name in path[:-1]:
            fields = fields.setdefault(name, _Fields())
        fields[path[-1]] = value
