"""Following a value's type through a node, and noting the stages that the value needs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Never

from graphflow.compiler.dicts import as_plain_dict, has_typed_dict, is_made, judge
from graphflow.compiler.problems import Report, Site
from graphflow.errors import InvalidValueError
from graphflow.messages.message import Message
from graphflow.runtime.streams import Converted, ConvertedWhole
from graphflow.runtime.work import Work
from graphflow.scheduler.stages import Convert, Stage
from graphflow.typecheck import (
    Fit,
    bind,
    class_of,
    describe,
    fields_of,
    is_generic,
    members,
    misfit,
    substitute,
)


@dataclass(slots=True)
class Flow:
    """A value on its way. `giver` names where it comes from, as the subject of a sentence."""

    report: Report
    site: Site
    nodes: tuple[str, ...]
    giver: str
    type: Any
    stages: list[Stage] = field(default_factory=list)
    checked: bool = False

    def require(self, wanted: Any, taker: str, *, by_chunk: bool = False) -> bool:
        """Refuse a type that cannot fit, and check each value of one that may not."""
        fit, detail = judge(self.type, wanted)
        if fit is Fit.YES:
            return True
        clash = f"{self.giver} gives {describe(self.type)}, but {taker} takes {describe(wanted)}"
        message, types = f"{clash}: {detail}." if detail else f"{clash}.", (self.type, wanted)
        if fit is Fit.NO:
            hint = _hint(self.type, wanted)
            self.report.add("type-mismatch", self.site, message, hint, self.nodes, types)
            self.type = Never  # So that one mistake is one problem.
            return False
        self.doubt(message, types)
        subject = f"{taker} cannot take what {self.giver} gave"
        self.stages.append(check(substitute(wanted, {}), subject, self.type, by_chunk=by_chunk))
        return True

    def consult(self, work: Work[Any, Any], taker: str) -> None:
        """Refuse a type that fits, but that the work says it cannot use."""
        if self.type is not Never and (reason := work.input_problem(self.type)):
            message = f"{taker} cannot use what {self.giver} gives."
            self.report.add("unfit-input", self.site, message, reason, self.nodes, [self.type])

    def doubt(self, message: str, types: tuple[Any, ...]) -> None:
        """Note that only a look at each value can tell. A strict compile refuses that."""
        self.checked = True
        if self.report.strict:
            hint = "strict=True allows no check at run time. Annotate or narrow the type given."
            self.report.add("unchecked-edge", self.site, message, hint, self.nodes, types)

    def bindings(self, wanted: Any) -> Mapping[Any, Any]:
        """What the type variables of `wanted` stand for here."""
        return bind(as_plain_dict(self.type, wanted), wanted) if is_generic(wanted) else {}


def check(wanted: Any, subject: str, source: Any = Any, *, by_chunk: bool = False) -> Convert:
    """The stage that refuses a value of another type, with an error that starts with `subject`."""
    lazily = Converted if by_chunk or not has_typed_dict(wanted) else ConvertedWhole
    return Convert(partial(_checked, wanted, subject, source), lazily)


def _checked(wanted: Any, subject: str, source: Any, value: Any) -> Any:
    if reason := misfit(value, wanted, source=source):
        raise InvalidValueError(f"{subject}: {reason}.")
    return value


def _hint(source: Any, wanted: Any) -> str:
    if is_made(source) and fields_of(wanted) is not None and not has_typed_dict(wanted):
        return f"Build the {describe(wanted)} with merge=, with into=, or in a Workflow."
    if source is Message:
        return "Take the Message and read its .text, or put a MessageParser(the type) between them."
    if Message in members(wanted):
        return "Put a ChatPrompt between them, to make messages of it."
    if class_of(wanted) is Iterator:
        return "To read a stream chunk by chunk, take an AsyncIterator in an async function."
    return "Correct one of the two annotations, or put a node that converts between them."
