"""Finding the model of a stored step in today's code. A journal has only the model's name."""

import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from adk.agents.chat_model_agent import LoopWork
from adk.server.errors import ApiError
from graphflow.journal.address import FALLBACK, escape, parent_of, unnumbered, without_root
from graphflow.journal.requests import RecordedRequest
from graphflow.models.chat_model import NO_OPTIONS, ChatModel, ModelOptions, ModelWork
from graphflow.models.typed_call import TypedCallWork
from graphflow.runtime.core.component import WrapperWork
from graphflow.runtime.core.step import Work
from graphflow.values.parts import SCALARS
from graphflow.values.schema_parts import Schema

_MAX_OBJECTS = 50_000
_OWN_PACKAGES = {"graphflow", "adk", "middleware"}
_STANDARD_LIBRARY = sys.stdlib_module_names - {"types"}
"""An event loop or a logger leads to everything in the process. A SimpleNamespace does not."""


class FoundModel(NamedTuple):
    """A model, with the options that an agent gives it, and what may be shown of its answers."""

    model: ChatModel
    options: ModelOptions = NO_OPTIONS
    shown_by: Schema | None = None


def model_of(work: Work[Any, Any], deps: Any, address: str, request: RecordedRequest) -> FoundModel:
    """The model that was sent a request or, if the code no longer has it, that step's model now."""

    def is_same(found: FoundModel) -> bool:
        return (found.model.name, found.model.provider) == (request.model, request.provider)

    path = unnumbered(address)
    declared = _declared_at(work, without_root(path))
    if declared is not None and is_same(declared):
        return declared
    # It may be a backup, or belong to an agent that a function calls.
    held = list(_held_by([work, deps]))
    agents = [agent for agent in held if isinstance(agent, LoopWork)]
    named = [agent for agent in agents if f"/{parent_of(path)}".endswith(f"/{escape(agent.name)}")]
    same = [*filter(is_same, map(_of_agent, named))] or [
        *filter(is_same, (FoundModel(model) for model in held if isinstance(model, ChatModel)))
    ]
    candidates = {id(found.model): found for found in same or map(_of_agent, named)}
    if len(candidates) == 1 and (same or declared is None):
        return next(iter(candidates.values()))
    if declared is not None and not same:
        return declared
    # A guess could send one customer's messages to another's account.
    problem = f"several models named {request.model!r}" if same else f"no model {request.model!r}"
    raise ApiError(
        409,
        "UnknownModel",
        f"The code of {work.name!r} has {problem}, so it is not clear which to ask. Give the "
        "step's model to an agent or a node that is made once, outside any function.",
    )


def _of_agent(agent: LoopWork) -> FoundModel:
    answer = agent.config.answer
    schema = answer.shown_by if answer and answer.output.hides_parts else None
    return FoundModel(agent.config.model, agent.config.options, schema)


def _declared_at(work: Work[Any, Any], path: str) -> FoundModel | None:
    """The model of the step at a path beneath a work, if that is known before it runs."""
    parts = [*work.parts(), *((address, callee) for _, address, callee in work.callees())]
    if (fallback := getattr(work, "fallback", None)) is not None:
        parts.append((FALLBACK, fallback))
    for name, part in parts:
        if f"{path}/".startswith(f"{name}/"):
            return _declared_at(part, path[len(name) + 1 :])
    while isinstance(work, WrapperWork):
        work = work.inner
    if isinstance(work, TypedCallWork) and path == "model":
        work, path = work.call(None), ""
    if isinstance(work, ModelWork) and not path:
        return FoundModel(work.model)
    return _of_agent(work) if isinstance(work, LoopWork) and path == "model" else None


def _held_by(roots: Iterable[Any]) -> Iterator[Any]:
    """The objects that these refer to, the nearest first."""
    pending, seen = deque(roots), dict[int, Any]()
    while pending and len(seen) < _MAX_OBJECTS:
        if type(thing := pending.popleft()) not in SCALARS and id(thing) not in seen:
            seen[id(thing)] = thing
            yield thing
            if not isinstance(thing, ChatModel | type | ModuleType):
                pending += _members_of(thing)


def _members_of(thing: Any) -> Iterable[Any]:
    if isinstance(thing, dict | list | tuple):
        return list(thing.values() if isinstance(thing, Mapping) else thing)
    if isinstance(thing, partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, MethodType):
        return thing.__self__, thing.__func__
    if isinstance(thing, FunctionType):
        return _variables_of(thing)
    if _package_of(type(thing)) in _STANDARD_LIBRARY:
        return ()
    return gc.get_referents(thing)  # Unlike getattr, it runs none of the object's code.


def _variables_of(fn: FunctionType) -> Iterator[Any]:
    for cell in fn.__closure__ or ():
        with suppress(ValueError):  # It has no value yet.
            yield cell.cell_contents
    if _package_of(fn) not in _OWN_PACKAGES | _STANDARD_LIBRARY:
        yield from map(fn.__globals__.get, _names_in(fn.__code__))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _package_of(thing: Any) -> str:
    return str(thing.__module__).partition(".")[0]
