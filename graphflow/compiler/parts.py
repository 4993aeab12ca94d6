"""Turning what a node was given into work: its action, its `pre` and `post`, and its options."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

from graphflow.base.hints import suggest
from graphflow.compiler.blueprint import INFERRED, PASS, NodeSpec
from graphflow.compiler.problems import ProblemReport, Site
from graphflow.compiler.structure import Vertex
from graphflow.errors import DefinitionError
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.spec import require_result
from graphflow.runtime.core.step import Work
from graphflow.runtime.observe.callbacks import CallbackHandler, checked_callbacks
from graphflow.runtime.user_code.functions import as_work, name_of
from graphflow.runtime.works.fan_out import ForEachWork
from graphflow.runtime.works.policies import Policies, PolicyWork, with_policies
from graphflow.scheduler.graph_work import GraphWork
from graphflow.scheduler.works import StateUpdateWork
from graphflow.typecheck import arguments_as, class_of, signature_of, substitute

WRAPPERS = (ForEachWork, PolicyWork)
"""The kinds of work that run another, which is their `inner`."""
PlacedWork = tuple[Vertex, Site, Work[Any, Any]]
"""A work, with its node and the line that added it."""
_DATA_OPTIONS = ("merge", "input_key", "output_key", "pre", "post")
_EXECUTION_OPTIONS = ("inline", "concat", "callbacks", *Policies.__annotations__)


@dataclass(frozen=True, slots=True)
class PlainFunction:
    """A user's function, such as `merge=`, that is called directly and is not a step."""

    fn: Callable[..., Any]
    name: str
    takes: tuple[Any, ...]
    returns: Any

    def __call__(self, value: Any, /) -> Any:
        if (result := self.fn(value)) is None:
            require_result(self.name, self.returns)
        return result


@dataclass(slots=True)
class NodeParts:
    """What a node is made of. A `broken` one has been reported, and is not checked further."""

    title: str
    """How an error names it."""
    work: Work[Any, Any] | None = None
    pre: Work[Any, Any] | None = None
    post: Work[Any, Any] | None = None
    merge: PlainFunction | None = None
    input_key: str | None = None
    output_key: str | None = None
    observers: tuple[CallbackHandler, ...] = ()
    broken: bool = False
    layers: tuple[Work[Any, Any], ...] = ()
    """`work` and the works that it wraps, from the outermost to the innermost."""
    is_for_each: bool = False
    """It runs its action on each item of a list."""


def prepare(spec: NodeSpec, report: ProblemReport) -> NodeParts:
    """Make a node's parts."""
    try:
        return _parts(spec)
    except DefinitionError as error:
        message = f"The node {spec.name!r} cannot be set up."
        report.add("bad-node", spec.site, message, str(error), [spec.name])
        return NodeParts(repr(spec.name), broken=True)


def works_of(vertices: Sequence[Vertex], parts: Sequence[NodeParts]) -> Iterator[PlacedWork]:
    """All that runs at these nodes."""
    for vertex, node in zip(vertices, parts, strict=True):
        for work in (node.pre, node.work, node.post):
            if work is not None:
                yield vertex, vertex.spec.site, work
        for wrapper in node.layers[:-1]:
            if isinstance(wrapper, PolicyWork) and wrapper.fallback is not None:
                yield vertex, vertex.spec.site, wrapper.fallback
        for branch in vertex.branches:
            if branch.work is not None:
                yield vertex, branch.site, branch.work


def plain_function(
    fn: Any, role: str, *arguments: str, may_be_async: bool = False
) -> PlainFunction:
    """Check that `fn` can be called with these arguments. `role` names it in errors."""
    if not callable(fn):
        raise DefinitionError(f"{role} takes a function, not {fn!r}.")
    signature, name = signature_of(fn), name_of(fn)
    try:
        inspect.Signature(signature.parameters).bind(*arguments)
    except TypeError:
        raise DefinitionError(
            f"{role} is called as {name}({', '.join(arguments)}), which {name}() does not allow."
        ) from None
    if signature.style != "sync" and not (may_be_async and signature.style == "async"):
        raise DefinitionError(f"{role} takes a plain function. Do what {name}() does in a node.")
    takes = [parameter.annotation for parameter in signature.parameters]
    returns = signature.returns
    if may_be_async and class_of(returns) is Awaitable:
        returns = (arguments_as(returns, Awaitable) or (Any,))[0]
    takes += takes[-1:] * (len(arguments) - len(takes))  # `*args` takes all the rest.
    return PlainFunction(fn, name, tuple(takes[: len(arguments)]), returns)


def specialise(work: Work[Any, Any], bindings: Mapping[Any, Any]) -> Work[Any, Any]:
    """A copy of generic work with its type variables filled in, to store results by type."""
    work = copy.copy(work)
    for cached in ("codec", "chunk_codec"):
        vars(work).pop(cached, None)
    work.input_type = substitute(work.input_type, bindings)
    work.output_type = substitute(work.output_type, bindings)
    if isinstance(work, WRAPPERS):
        work.inner = specialise(work.inner, bindings)
    return work


def node_work(action: Any, options: Mapping[str, Any], name: str | None = None) -> Work[Any, Any]:
    """The work of a callable or component, under the options that say how it runs."""
    inline = options.get("inline", False)
    work = as_work(action, inline=inline)
    if type(action) is not FunctionType:
        work = copy.copy(work)  # A component may be a node elsewhere too.
    if name is not None and work.kind == "node":
        work.name = name
    elif isinstance(work, GraphWork):
        work.node_name = name
    if not options:
        return work
    if (concat := options.get("concat")) is not None:
        plain_function(concat, "concat=", "chunks")
        if not work.streams:
            raise DefinitionError(f"concat= joins chunks, but {work.name}() does not stream.")
        work.concat = concat
    policies: Any = {
        option: value
        for option, value in options.items()
        if option in Policies.__annotations__ and value is not None
    }
    return with_policies(work, policies, partial(as_work, inline=inline)) if policies else work


def refuse_unknown_options(options: Mapping[str, Any], known: tuple[str, ...]) -> None:
    """Raise for an unknown option, which would otherwise be ignored."""
    for option in options:
        if option not in known:
            hint = suggest(option, known, "The options are")
            raise DefinitionError(f"{option}= is no option here. {hint}")


def _parts(spec: NodeSpec) -> NodeParts:
    options = spec.options
    parts = NodeParts(repr(spec.name))
    if spec.declared is not INFERRED and _is_action(spec.declared):
        raise DefinitionError(
            f"It takes a type, as in Chain(str), but was given {name_of(spec.declared)}. "
            "Add that as a node."
        )
    if options:
        known = _DATA_OPTIONS if spec.inputs is None else ("pre", "post")
        refuse_unknown_options(
            options, known if spec.action is PASS else known + _EXECUTION_OPTIONS
        )
        for key in ("input_key", "output_key"):
            if not isinstance(options.get(key), str | None):
                raise DefinitionError(f"{key}= takes a string, not {options[key]!r}.")
        parts.input_key, parts.output_key = options.get("input_key"), options.get("output_key")
        parts.pre, parts.post = _handler(options, "pre"), _handler(options, "post")
        if options.get("merge") is not None:
            parts.merge = plain_function(options["merge"], "merge=", "values")
        if not isinstance(callbacks := options.get("callbacks", ()), list | tuple):
            raise DefinitionError("callbacks= takes a list of handlers.")
        parts.observers = checked_callbacks(callbacks)
    if spec.action is not PASS:
        parts.work = work = node_work(spec.action, options, spec.name)
        parts.layers = (work,)
        while isinstance(work, WRAPPERS):
            if isinstance(work, ForEachWork):  # Its types differ from those of its function.
                parts.is_for_each, parts.title = True, f"{spec.name!r}, a for_each,"
            work = work.inner
            parts.layers += (work,)
    return parts


def _handler(options: Mapping[str, Any], side: str) -> Work[Any, Any] | None:
    if options.get(side) is None:
        return None
    function = plain_function(options[side], f"{side}=", "value", "state", may_be_async=True)
    work = StateUpdateWork(function.fn, function.name)
    (work.input_type, work.state_type), work.output_type = function.takes, function.returns
    return work


def _is_action(declared: Any) -> bool:
    return inspect.isroutine(declared) or isinstance(declared, Component | partial)
