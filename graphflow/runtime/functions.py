"""Any callable as a step's work: sync, async or generator, with or without a Context."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from types import AsyncGeneratorType
from typing import TYPE_CHECKING, Any, get_args

from graphflow.base.concurrency import is_stray_cancel, stray_cancel_in
from graphflow.base.hints import listed
from graphflow.errors import DefinitionError, UsageError
from graphflow.runtime.caller import Caller
from graphflow.runtime.past import Past
from graphflow.runtime.pipe import NOT_KEPT
from graphflow.runtime.pouring import pour, result_is_needed
from graphflow.runtime.replay import mismatch
from graphflow.runtime.step import Step
from graphflow.runtime.streams import Reader, as_stream
from graphflow.runtime.threads import in_thread, iterate_in_threads, iterate_inline
from graphflow.runtime.work import Component, Work
from graphflow.typecheck import Unresolved, arguments_as, class_of, signature_of

if TYPE_CHECKING:
    from graphflow.runtime.context import Context


@cache
def _context_class() -> "type[Context]":
    # A Context runs functions, and functions take a Context, so one of the two imports late.
    from graphflow.runtime.context import Context

    return Context


def is_context(parameter: inspect.Parameter) -> bool:
    """Whether a first parameter asks for the Context: by its type, or else by the name `ctx`."""
    annotation = parameter.annotation
    if isinstance(annotation, Unresolved):
        return annotation.text.partition("[")[0].endswith("Context")
    return class_of(annotation) is _context_class() or (
        annotation is Any and parameter.name == "ctx"
    )


def name_of(fn: Any) -> str:
    """The name that a callable's steps get by default."""
    name = getattr(fn, "__name__", None) or getattr(fn, "name", None)
    if isinstance(name, str):
        return name.strip("<>")
    return name_of(fn.func) if isinstance(fn, partial) else type(fn).__name__


def as_work(target: Any, kind: str = "node", *, inline: bool = False) -> Work[Any, Any]:
    """The work of a component, or of a callable that takes at most one value."""
    if isinstance(target, Component):
        return target.__work__()
    if not callable(target):
        raise DefinitionError(_why_not_callable(target))
    if isinstance(target, type) and _has_nodes_for_instances(target):
        name = target.__name__
        raise DefinitionError(f"{name} is a class. Pass an instance of it, as in {name}(...).")
    work = Function(target, kind, inline=inline)
    if required := [each for each in work.parameters[work.takes_value :] if is_required(each)]:
        hint = (
            "Make the Context its first parameter."
            if any(map(is_context, required))
            else "Take one dataclass with those fields, bind the rest with functools.partial, or "
            "read it from ctx.deps."
        )
        raise DefinitionError(
            f"{work.name}() is given one value, after an optional Context, but also needs "
            f"{', '.join(each.name for each in required)}. {hint}"
        )
    if work.takes_stream and work.never_awaits:
        raise DefinitionError(
            f"{work.name}() takes an AsyncIterator, which only an async function can read. "
            "Make it one, or take the chunks joined."
        )
    return work


def _has_nodes_for_instances(cls: type) -> bool:
    return issubclass(cls, Component) or any(
        inspect.isfunction(vars(base).get("__call__")) for base in cls.__mro__
    )


def _why_not_callable(target: Any) -> str:
    cls = type(target)
    methods = [name for name in dir(cls) if inspect.isfunction(getattr(cls, name, None))]
    methods = [name for name in methods if not name.startswith("_")]
    if not methods:
        return f"{target!r:.80} is neither callable nor a component."
    hint = f"Pass one of its methods, which are {listed(methods)}."
    hint = "Call its compile() first." if "compile" in methods else hint
    return f"A {cls.__name__} is neither callable nor a component. {hint}"


def is_required(parameter: inspect.Parameter) -> bool:
    """Whether a call has to give this parameter."""
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic


class Function(Work[Any, Any]):
    """Calls a user's function with the step's input."""

    strict = True
    """The steps that it starts have to be those in the journal."""

    def __init__(
        self, fn: Callable[..., Any], kind: str, *, inline: bool = False, context: bool = False
    ) -> None:
        signature = signature_of(fn)
        parameters, returns = signature.parameters, signature.returns
        self.fn, self.kind, self.name = fn, kind, name_of(fn)
        self.takes_context = context or bool(parameters and is_context(parameters[0]))
        self.parameters = parameters[self.takes_context :]
        self.reruns = kind in ("node", "route") or (kind == "function" and self.takes_context)
        self._threaded = not inline and signature.style in ("sync", "generator")
        self._generator = signature.style == "generator" or class_of(returns) is Iterator

        if self.takes_context and parameters:
            self.state_type = (*get_args(parameters[0].annotation), Any, Any)[1]
        self.takes_value = bool(self.parameters) and self.parameters[0].kind in _POSITIONAL
        if self.takes_value:
            self.takes_stream, self.input_type = _unwrap(
                self.parameters[0].annotation, AsyncIterable
            )
        is_awaited, returns = _unwrap(returns, Awaitable)
        self.streams, self.output_type = _unwrap(
            returns, Iterable if self._generator else AsyncIterable
        )
        self.streams |= signature.style.endswith("generator")
        may_hand_on = is_awaited or self.streams or returns is Any
        self.never_awaits = self._generator or (signature.style == "sync" and not may_hand_on)
        self._plain = signature.style == "async" and self.takes_value
        self._plain &= not (self.takes_context or self.takes_stream or self.streams)

    def perform(self, step: Step, value: Any, /) -> Awaitable[Any]:
        if self._plain:
            return self._awaited(self.fn(value))
        if self.takes_stream:
            value = Reader(as_stream(value))
        return self.call(step, (value,) if self.takes_value else (), {})

    async def call(self, step: Step, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Call the function with these arguments, after its Context if it takes one."""
        if not self.takes_context:
            return await self._awaited(self._result(step, partial(self.fn, *args, **kwargs)))
        caller = Caller(step, strict=self.strict)
        call = partial(self.fn, _context_class()(caller), *args, **kwargs)
        result = await caller.supervise(self._awaited(self._result(step, call)))
        if self.kind == "function" and self.output_type is Any and step.parent is not None:
            step.passes_on = result is caller.last_result
        return result

    def verify(self, address: str, past: Past) -> None:
        if self.kind == "function" and not self.takes_context:  # So no Caller would notice.
            for name in past.children:
                if not name.startswith(":"):
                    raise mismatch(f"{address}/{name}", f"{self.name}() takes no steps")

    async def _awaited(self, body: Awaitable[Any]) -> Any:
        try:
            result = await body
        except BaseException as error:
            if is_stray_cancel(error):  # Here already, so that a retry or a fallback sees it.
                raise stray_cancel_in(f"{self.name}()") from error
            raise
        if type(result) in _STREAMS and self.kind == "node":
            raise UsageError(
                f"{self.name}() returned a stream, but is not declared to. Annotate it as "
                "returning an AsyncIterator, or yield the chunks."
            )
        return result

    async def _result(self, step: Step, call: Callable[[], Any]) -> Any:
        result = await in_thread(call) if self._threaded else call()
        if inspect.isawaitable(result):
            result = await result
        if not self.streams:
            return result
        iterate = iterate_in_threads if self._threaded else iterate_inline
        source = iterate(iter(result)) if self._generator else result
        keep = result_is_needed(step)
        chunks = await pour(step, source, keep=keep)
        if (sink := step.sink) is not None:
            sink.used = True  # An empty stream stays empty, though its result is "".
            if not chunks and (sink.wanted.cancel_called or not keep):
                return NOT_KEPT
        return self.result_of(chunks)


class Spread(Function):
    """Calls a function with any arguments: the step's input is `(args, kwargs)`."""

    def perform(self, step: Step, value: Any, /) -> Awaitable[Any]:
        return self.call(step, *value)


_STREAMS = (AsyncGeneratorType, Reader)
_POSITIONAL = (
    inspect.Parameter.POSITIONAL_ONLY,
    inspect.Parameter.POSITIONAL_OR_KEYWORD,
    inspect.Parameter.VAR_POSITIONAL,
)


def _unwrap(annotation: Any, wrapper: type) -> tuple[bool, Any]:
    cls = class_of(annotation)
    if cls is not None and cls.__module__ == "collections.abc" and issubclass(cls, wrapper):
        return True, (arguments_as(annotation, wrapper) or (Any,))[0]
    return False, annotation
