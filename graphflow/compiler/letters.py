"""Refusing a stream of text for an `Iterable[str]`, which would get its joined letters."""

from collections.abc import Collection, Iterable, Reversible, Sequence
from functools import partial
from typing import Any

from graphflow.compiler.flow import TypeFlow
from graphflow.compiler.parts import NodeParts
from graphflow.compiler.structure import Structure, Vertex
from graphflow.errors import InvalidValueError
from graphflow.scheduler.stages import ConvertStage
from graphflow.typecheck import Fit, class_of, describe, fits, is_any, members

_COLLECTIONS = frozenset({Iterable, Collection, Reversible, Sequence})
_BY_LETTER_HINT = (
    "To read the chunks, take an AsyncIterator in an async function. To get them as a list, "
    "yield each in a list. To get the whole text, take a str."
)


def is_fed_by_a_stream(vertex: Vertex, structure: Structure, parts: Sequence[NodeParts]) -> bool:
    """Whether a source streams, directly or through nodes that only pass values on."""
    pending, seen = [*vertex.sources], set(vertex.sources)
    while pending:
        index = pending.pop()
        if (work := parts[index].work) is None:
            pending += (new := structure.vertices[index].sources.keys() - seen)
            seen |= new
        elif work.streams:
            return True
    return False


def takes_letters(wanted: Any) -> bool:
    """Whether a text fits this type only as a collection of its letters."""
    if _COLLECTIONS.isdisjoint(map(class_of, members(wanted))):
        return False
    takers = [member for member in members(wanted) if fits(str, member) is not Fit.NO]
    return bool(takers) and all(class_of(member) in _COLLECTIONS for member in takers)


def refuse_reading_by_letter(flow: TypeFlow, wanted: Any, consumer: str) -> None:
    """Report a stream of text, and check one of an unknown type when it runs."""
    message = (
        f"{flow.producer} streams text, which is joined, so {consumer} would read it letter by "
        f"letter as {describe(wanted)}."
    )
    if class_of(flow.type) is str:
        types = (flow.type, wanted)
        flow.report.add("unfit-input", flow.site, message, _BY_LETTER_HINT, flow.nodes, types)
    elif is_any(flow.type):
        flow.stages.append(ConvertStage(partial(_refuse_text, f"{message} {_BY_LETTER_HINT}")))


def _refuse_text(message: str, value: Any) -> Any:
    if isinstance(value, str):
        raise InvalidValueError(message)
    return value
