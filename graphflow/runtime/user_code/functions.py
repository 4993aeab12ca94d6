"""Any callable as a step's work: sync, async or generator, with or without a Context."""

import copy
import inspect
import re
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from functools import cached_property, lru_cache, partial
from types import AsyncGeneratorType, CoroutineType, FunctionType, NoneType
from typing import Any

from graphflow.base.concurrency import is_stray_cancel, stray_cancel_in
from graphflow.base.hints import listed
from graphflow.errors import DefinitionError, UnstorableValueError, UsageError
from graphflow.journal.address import is_reserved
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.deps import members_of
from graphflow.runtime.core.replay import mismatch
from graphflow.runtime.core.spec import StepKind, require_result
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort
from graphflow.runtime.streams.pipe import NOT_KEPT
from graphflow.runtime.streams.readers import Reader, as_stream
from graphflow.runtime.user_code.bound_edits import BoundData, bound_data
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.runtime.user_code.langchain import LangChainRetriever, is_langchain
from graphflow.runtime.user_code.object_edits import ObjectEdits
from graphflow.runtime.user_code.side_effects import watched
from graphflow.runtime.user_code.threads import SyncCall, iterate_inline
from graphflow.runtime.works.forwarding import forward_chunks, result_is_needed
from graphflow.typecheck import (
    Unresolved,
    arguments_as,
    class_of,
    signature_of,
    unbound_method,
    unresolved_in,
)
from graphflow.values.copying import Copier
from graphflow.values.parts import SCALARS


def is_context(parameter: inspect.Parameter) -> bool:
    """Whether a first parameter asks for the Context: by its type, or else by the name `ctx`."""
    annotation = parameter.annotation
    if isinstance(annotation, Unresolved):  # Such as one imported under TYPE_CHECKING.
        class_name = annotation.text.partition("[")[0].removeprefix("graphflow.")
        return class_name == "Context" or parameter.name == "ctx"
    return class_of(annotation) is Context or (annotation is Any and parameter.name == "ctx")


def new_context(
    guard: ReplayGuard, *, is_sync: bool = False, never_awaits: bool = False
) -> Context:
    """The Context for the user's code that `guard` supervises."""
    if is_sync:
        from graphflow.runtime.user_code.sync_context import SyncContext

        return SyncContext(guard, _Works(guard), never_awaits=never_awaits)
    return Context(guard, _Works(guard))


def name_of(fn: Any) -> str:
    """The name that a callable's steps get by default."""
    name = getattr(fn, "__name__", None) or getattr(fn, "name", None)
    if isinstance(name, str):
        return name.strip("<>")
    return name_of(fn.func) if isinstance(fn, partial) else type(fn).__name__


def as_work(target: Any, kind: StepKind = "node", *, inline: bool = False) -> Work[Any, Any]:
    """The work of a component, or of a callable that takes at most one value."""
    if type(target) is not FunctionType:
        if isinstance(target, Component):
            return target.__work__()
        target = _as_callable(target)
    work = FunctionWork(target, kind, inline=inline)
    if len(work.parameters) > work.takes_value:
        _refuse_further_parameters(work)
    if isinstance(unknown := work.input_type, Unresolved) and _STREAM_NAME.match(unknown.text):
        raise DefinitionError(f"{work.name}() takes {unknown.problem}")
    if work.takes_stream and work.never_awaits:
        raise DefinitionError(
            f"{work.name}() takes an AsyncIterator, which only an async function can read. "
            "Make it one, or take the chunks joined."
        )
    return work


def step_name(child: object) -> str:
    """The name of a function, agent, graph or tool. Raises DefinitionError if it cannot be run.

    It can be run if `ctx.call(child, value)` would accept it.
    """
    return as_work(child, "function").name


def _as_callable(target: Any) -> Any:
    if not callable(target):
        if not is_langchain(target, "BaseRetriever"):
            raise DefinitionError(_why_not_callable(target))
        return LangChainRetriever(target)
    if isinstance(target, type) and _instances_are_callable(target):
        name = target.__name__
        raise DefinitionError(f"{name} is a class. Pass an instance of it, as in {name}(...).")
    return target


def _refuse_further_parameters(work: "FunctionWork") -> None:
    if required := [p for p in work.parameters if is_required(p) and p is not work.value_parameter]:
        hint = (
            "Make the Context its first parameter."
            if any(map(is_context, required))
            else "Take one dataclass with those fields, bind the rest with functools.partial, or "
            "read it from ctx.deps."
        )
        raise DefinitionError(
            f"{work.name}() is given one value, after an optional Context, but also needs "
            f"{', '.join(parameter.name for parameter in required)}. {hint}"
        )


def _instances_are_callable(cls: type) -> bool:
    return issubclass(cls, Component) or any(
        inspect.isfunction(vars(base).get("__call__")) for base in cls.__mro__
    )


def _why_not_callable(target: Any) -> str:
    cls = type(target)
    if is_langchain(target, "BaseTool"):
        return f"To run the LangChain tool {target.name!r} here, wrap it in graphflow.tool()."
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


class FunctionWork(Work[Any, Any]):
    """Calls a user's function with the step's input."""

    fn: Callable[..., Any]
    records_a_childs_result = True
    strict = True
    """The function has to start the steps that the journal has, in their order."""
    bound_data: BoundData | None = None
    """What the function shares with the code that starts it, and must leave as it is."""
    object_edits: ObjectEdits | None = None

    def __init__(
        self,
        fn: Callable[..., Any],
        kind: StepKind,
        *,
        name: str | None = None,
        inline: bool = False,
        context: bool = False,
    ) -> None:
        """A sync function runs in a thread unless `inline`. With `context` it gets a Context."""
        signature = signature_of(fn)
        parameters, returns, style = signature.parameters, signature.returns, signature.style
        self.fn, self.kind, self.name = fn, kind, name_of(fn) if name is None else name
        self.is_named = self.name != "lambda"
        self.takes_context = context or bool(parameters and is_context(parameters[0]))
        self.reaches_context = self.takes_context
        self.parameters = parameters[1:] if self.takes_context else parameters
        self.reruns = kind in ("node", "route") or (kind == "function" and self.takes_context)
        self._is_sync = style in ("sync", "generator")
        self._threaded = self._is_sync and not inline
        # A decorator's wrapper usually hands on the generator or coroutine of what it wraps.
        inner_style = _wrapped_style(fn) or style
        self._generator = "generator" in (style, inner_style) and style != "async_generator"
        self._may_not_stream = returns is Any and style not in _GENERATOR_STYLES
        self.streams = style in _GENERATOR_STYLES or inner_style in _GENERATOR_STYLES

        if self.takes_context and parameters:
            deps, self.state_type = arguments_as(parameters[0].annotation, Context) or (Any, Any)
            # `Context[None, State]` names a state, and asks nothing of the deps.
            self.deps_types = () if deps in (Any, None, NoneType) else (deps,)
        self.value_parameter = taker = _value_parameter(self.parameters)
        self.takes_value = taker is not None
        self._keyword = taker.name if taker and taker.kind is taker.KEYWORD_ONLY else None
        if taker is not None:
            self.takes_stream, self.input_type = _unwrap(taken := taker.annotation, AsyncIterable)
            if kind != "step" and taken is Any and (method := unbound_method(fn)):
                self.input_type, returns = method
        self.output_type, self._may_be_lazy = returns, False
        is_awaited = _abstract_class_of(returns) is not None and self._unwrap_result(returns)
        may_return_an_awaitable = is_awaited or self.streams or returns is Any
        self.never_awaits = self._generator or (
            style == inner_style == "sync" and not may_return_an_awaitable
        )
        self._plain = (style == "async" and self.takes_value and not self._keyword) and not (
            self.takes_context or self.takes_stream or self.streams or self._may_be_lazy
        )

    def _unwrap_result(self, returns: Any) -> bool:
        """Take in a result such as `Iterator[str]`, and say whether it is an awaitable."""
        self._generator |= class_of(returns) in (Iterator, Generator)
        is_awaited, returns = _unwrap(returns, Awaitable)
        streams, self.output_type = _unwrap(returns, Iterable if self._generator else AsyncIterable)
        self.streams |= streams
        self._may_be_lazy = not self.streams and class_of(self.output_type) is Iterable
        return is_awaited

    def perform(self, step: Step, value: Any, /) -> Awaitable[Any]:
        if self.kind == "function" and step.parent and self.takes_value and not self.takes_stream:
            return self.call_on_copies(step, *self._arguments(value))
        if self._plain and self.bound_data is None:
            return self._awaited(self.fn(value))
        if self.takes_stream:
            step.hand_to_code(stream := as_stream(value))
            value = Reader(
                stream, step.span.chunk_reporter("on_input_chunk") if step.span else None
            )
        return self.call(step, *self._arguments(value))

    def _arguments(self, value: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.takes_value:
            return ((), {self._keyword: value}) if self._keyword else ((value,), {})
        if self.kind == "function" and (reason := self.input_problem(type(value))):
            raise UsageError(reason)
        return (), {}

    def input_problem(self, source_type: Any) -> str | None:
        """A function with no parameters plainly ignores its input. One with some must take it."""
        if self.takes_value or source_type in (None, NoneType):
            return None
        bound = self.fn.keywords if isinstance(self.fn, partial) else ()
        if not (unused := [p.name for p in self.parameters if p.name not in bound]):
            return None
        if hasattr(self.fn, "model_validate"):
            fix = f"To make one of a dict, use {name_of(self.fn)}.model_validate."
        else:
            fix = f"Pass it by name, as in `lambda value: {name_of(self.fn)}({unused[0]}=value)`."
        return (
            f"{name_of(self.fn)}() would drop its input, since it takes {listed(unused)} only by "
            f"keyword, and requires none. {fix} To ignore the input, call it in a lambda that has "
            "no parameter."
        )

    async def call_on_copies(
        self, step: Step, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        """Like `call`, for a step whose caller goes on with the arguments afterwards."""
        if SCALARS.issuperset(map(type, (*args, *kwargs.values()))):
            return await self.call(step, args, kwargs)
        copier = Copier(shared=members_of(step.run.deps).values())
        copies = {name: copier.copy(value) for name, value in kwargs.items()}
        result = await self.call(step, copier.copy(args), copies)
        if copier.has_lost_edits(result):
            raise Abort(UsageError(_LOST_EDIT.format(step.address)))
        return result

    def call(self, step: Step, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Awaitable[Any]:
        """Call the function with these arguments, after its Context if it takes one."""
        call: Callable[[], Awaitable[Any]] = partial(self._call, step, args, kwargs)
        if self.object_edits is not None:
            given = (*args, *kwargs.values())
            if self.bound_data is not None or not SCALARS.issuperset(map(type, given)):
                call = partial(self.object_edits.watch, step, self.fn, given, call)
        return call() if self.bound_data is None else self.bound_data.watch(step.address, call)

    async def _call(self, step: Step, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        threads = SyncCall(step, self.fn, (args, kwargs)) if self._threaded else None
        if not self.takes_context:
            call = partial(self.fn, *args, **kwargs)
            body = self._awaited(self._result(step, call, threads))
            # A stream's reader pauses when its producer does.
            return await (body if step.upstream is None else watched(step, body))
        guard = ReplayGuard(step, strict=self.strict)
        ctx = new_context(guard, is_sync=self._is_sync, never_awaits=self.never_awaits)
        call = partial(self.fn, ctx, *args, **kwargs)
        result = await guard.supervise(self._awaited(self._result(step, call, threads)))
        is_untyped = self.kind == "function" and self.output_type is Any
        if is_untyped and step.parent is not None and guard.is_last_result(result):
            step.pass_through(record=self.records_a_childs_result)
        return result

    def restore_moved(self, step: Step, value: Any, moved: Mapping[str, int | None]) -> None:
        if self.object_edits is not None:
            args, kwargs = self._arguments(value)
            self.object_edits.restore(step, self.fn, (*args, *kwargs.values()), moved)

    def verify(self, address: str, stored: ReplayNode) -> None:
        # A function with no Context has no ReplayGuard to notice the steps that it used to take.
        if self.kind == "function" and not self.takes_context:
            taken = next((name for name in stored.children if not is_reserved(name)), None)
            if taken is not None:
                raise mismatch(f"{address}/{taken}", f"{self.name}() takes no steps")

    def definition(self) -> object:
        fn = self.fn.func if isinstance(self.fn, partial) else self.fn
        origin = getattr(fn, "__module__", ""), getattr(fn, "__qualname__", self.name)
        if self.is_named or (code := getattr(fn, "__code__", None)) is None:
            return origin
        return [origin, code.co_firstlineno, code.co_names, code.co_freevars, code.co_consts]

    def for_retries(self) -> Work[Any, Any]:
        lenient = copy.copy(self)
        lenient.strict = False
        return lenient

    async def _awaited(self, body: Awaitable[Any]) -> Any:
        try:
            result = await body
        except BaseException as error:
            if is_stray_cancel(error):  # Here already, so that a retry or a fallback sees it.
                raise stray_cancel_in(f"{self.name}()") from error
            raise
        if result is None and self.kind == "node" and not self.streams:
            require_result(self.name, self.output_type)
        if type(result) in _UNFINISHED and self.kind == "node":
            if inspect.iscoroutine(result):
                result.close()
                raise UsageError(f"{self.name}() returned a coroutine. Add the missing await.")
            raise UsageError(
                f"{self.name}() returned a stream, but is not declared to. Annotate it as "
                "returning an AsyncIterator, or yield the chunks."
            )
        return result

    async def _result(self, step: Step, call: Callable[[], Any], threads: SyncCall | None) -> Any:
        result = await threads.start(call) if threads else call()
        if inspect.isawaitable(result):
            result = await result
        if self._may_be_lazy and self.kind == "node" and isinstance(result, Iterator):
            # It can be read only once, so a second reader or a retry would find it empty.
            return [item async for item in (threads.iterate if threads else iterate_inline)(result)]
        if not self.streams:
            return result
        if self._may_not_stream and not isinstance(result, Iterator | AsyncIterable):
            result = [result] if self._generator else _only(result)  # Its decorator has read it.
        iterate = threads.iterate if threads else iterate_inline
        source = iterate(iter(result)) if self._generator else result
        keep = result_is_needed(step)
        chunks = await forward_chunks(step, source, keep=keep)
        if step.sink is not None and not chunks and (step.sink.wanted.cancel_called or not keep):
            return NOT_KEPT
        return self.result_of(chunks)


class _AnyArgumentsWork(FunctionWork):
    """Calls a function with any arguments: the step's input is `(args, kwargs)`."""

    def perform(self, step: Step, value: Any, /) -> Awaitable[Any]:
        return self.call_on_copies(step, *value)

    def _arguments(self, value: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = value
        return args, kwargs


class _ArmWork(FunctionWork):
    """Passes only the Context, so that `lambda ctx, name=name: ...` keeps its default."""

    def perform(self, step: Step, value: Any, /) -> Awaitable[Any]:
        return self.call(step, (), {})


class _LambdaArmWork(_ArmWork):
    """An arm such as `lambda ctx: ctx.call(agent, "text")`, which only starts another step.

    Its code holds that step's input, where no digest sees it. So it is entered on every replay,
    and the step within is matched as any other.
    """

    records_a_childs_result = False


class _Works:
    _last_step: FunctionWork | None = None
    """A loop starts one function again and again, and reading its signature is slow."""

    def __init__(self, guard: ReplayGuard) -> None:
        self._guard = guard

    @cached_property
    def _object_edits(self) -> ObjectEdits | None:
        return ObjectEdits(self._guard) if self._guard.step.keeps_records else None

    def for_step(self, name: str, fn: Callable[..., Any], *arguments: Any) -> Work[Any, Any]:
        last = self._last_step
        if last is None or last.fn is not fn or last.name != name:
            last = self._last_step = _AnyArgumentsWork(fn, "step", name=name)
        return self._watched(last, *arguments)

    def for_call(self, child: Any, *arguments: Any) -> Work[Any, Any]:
        work = as_work(child, "function")
        if isinstance(work, FunctionWork) and work.fn is child:
            return self._watched(work, *arguments)
        return work

    def for_items(self, fn: Any) -> tuple[Work[Any, Any], BoundData | None]:
        work = as_work(fn, "function")
        if not (isinstance(work, FunctionWork) and work.fn is fn):
            return work, None
        self._refuse_unknown_result(work)
        work.bound_data = bound_data(self._guard, fn, is_map=True)
        work.object_edits = self._object_edits
        return work, work.bound_data

    def for_arm(self, arm: Callable[..., Any]) -> Work[Any, Any]:
        work = _LambdaArmWork if name_of(arm) == "lambda" else _ArmWork
        return self._watched(work(arm, "function", inline=True, context=True))

    def _watched(self, work: FunctionWork, *arguments: Any) -> FunctionWork:
        self._refuse_unknown_result(work)
        work.bound_data = bound_data(self._guard, work.fn, *arguments)
        work.object_edits = self._object_edits
        return work

    def _refuse_unknown_result(self, work: FunctionWork) -> None:
        if self._guard.step.run.durability is not None:
            try:
                _require_known(work.output_type, work.name)
            except TypeError:  # Annotated metadata need not be hashable.
                _require_known.__wrapped__(work.output_type, work.name)


_LOST_EDIT = (
    "The step {!r} changed its argument. A step gets a copy of lists, dicts, dataclasses and "
    "models, since a replay would not make the change again. Return the changed value, or change a "
    "copy of your own, as sorted() makes one. Put what steps share in deps."
)
_STREAM_NAME = re.compile(r"(\w+\.)*Async(Iterator|Iterable|Generator)\b")
_UNFINISHED = (AsyncGeneratorType, Reader, CoroutineType)
_GENERATOR_STYLES = ("generator", "async_generator")
_POSITIONAL = (
    inspect.Parameter.POSITIONAL_ONLY,
    inspect.Parameter.POSITIONAL_OR_KEYWORD,
    inspect.Parameter.VAR_POSITIONAL,
)


@lru_cache(maxsize=1024)
def _require_known(result_type: Any, step: str) -> None:
    """End the run before a step that could not be stored afterwards."""
    if unknown := unresolved_in(result_type):
        raise Abort(UnstorableValueError(f"The result of {step!r} has {unknown.problem}"))


def _value_parameter(parameters: Sequence[inspect.Parameter]) -> inspect.Parameter | None:
    """The parameter that gets the input: the first by position, or else the first required."""
    if parameters and parameters[0].kind in _POSITIONAL:
        return parameters[0]
    return next((p for p in parameters if is_required(p) and not is_context(p)), None)


def _wrapped_style(fn: Any) -> str | None:
    """How the function beneath a decorator runs, or None if there is no decorator."""
    fn = fn.func if isinstance(fn, partial) else fn
    if not hasattr(fn, "__wrapped__") or not inspect.isroutine(fn):
        return None
    return signature_of(inspect.unwrap(fn)).style


async def _only(chunk: Any) -> AsyncIterator[Any]:
    yield chunk


def _abstract_class_of(annotation: Any) -> type | None:
    cls = class_of(annotation)
    return cls if cls is not None and cls.__module__ == "collections.abc" else None


def _unwrap(annotation: Any, wrapper: type) -> tuple[bool, Any]:
    if (cls := _abstract_class_of(annotation)) is not None and issubclass(cls, wrapper):
        return True, (arguments_as(annotation, wrapper) or (Any,))[0]
    return False, annotation
