"""A branch's route: how many targets it picks, and whether its answers are those targets."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from graphflow.base.hints import listed, suggest
from graphflow.compiler.blueprint import Link
from graphflow.compiler.problems import Report, Site
from graphflow.errors import DefinitionError
from graphflow.runtime.functions import as_work
from graphflow.runtime.work import Work
from graphflow.typecheck import arguments_as, class_of, describe, members, misfit

_COLLECTIONS = (set, frozenset, list, tuple, Set, Sequence)


@dataclass(frozen=True, slots=True)
class Router:
    """A branch. It has no work if its route is unusable, which has been reported."""

    site: Site
    labels: Mapping[Any, str]
    work: Work[Any, Any] | None
    many: bool


def prepare_route(link: Link, report: Report, *, check_answers: bool) -> Router:
    """Read a branch's route."""
    try:
        work = as_work(link.route, "route", inline=link.inline)
    except DefinitionError as error:
        message = f"The route from {link.source!r} cannot be used."
        report.add("bad-node", link.site, message, str(error), [link.source])
        return Router(link.site, link.targets, None, many=False)
    answers: list[Any] = []
    many = False
    for member in members(work.output_type):
        if class_of(member) in _COLLECTIONS:
            many = True
            answers += members((arguments_as(member, Iterable) or (Any,))[0])
        else:
            answers.append(member)
    if check_answers:
        _check_answers(link, work, answers, report)
    return Router(link.site, link.targets, work, many)


def _check_answers(link: Link, work: Work[Any, Any], answers: list[Any], report: Report) -> None:
    def refuse(what: str, hint: str) -> None:
        message = f"The route {work.name}() from {link.source!r} {what}."
        report.add("route-mismatch", link.site, message, hint, [link.source], [work.output_type])

    known = [value for answer in answers for value in _values_of(answer)]
    open_types = [answer for answer in answers if not _values_of(answer)]
    strays = [value for value in known if value not in link.targets]
    for value in strays:
        hint = suggest(value, link.targets, "Add it, or return only")
        refuse(f"may return {value!r}, which is none of its targets", hint)
    unused = [
        label
        for label in link.targets
        if label not in known and all(misfit(label, answer) for answer in open_types)
    ]
    if unused and not strays:
        hint = "Add that to its return type, or remove the target."
        refuse(f"returns {describe(work.output_type)}, so it never picks {listed(unused)}", hint)


def _values_of(tp: Any) -> Sequence[Any]:
    """All the values of a type that has few."""
    if get_origin(tp) is Literal:
        return get_args(tp)
    if isinstance(tp, type) and issubclass(tp, Enum):
        return list(tp)
    return (True, False) if tp is bool else (None,) if tp is type(None) else ()
