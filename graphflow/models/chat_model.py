"""The chat model: what it is asked, what it must implement, and how a call runs as a step."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import aclosing
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeVar, get_args

from pydantic_core import to_json
from typing_extensions import TypeForm

from graphflow.errors import DefinitionError, InvalidValueError, UnstorableValueError
from graphflow.journal.address import FALLBACK
from graphflow.journal.request_writer import RequestSeries, SentRequest
from graphflow.journal.requests import RecordedTool
from graphflow.messages.chunks import CallAssembler, concat_messages
from graphflow.messages.history import as_messages
from graphflow.messages.message import Message, new_id
from graphflow.models.answer_tool import FINAL_ANSWER, with_answers_as_text
from graphflow.models.errors import (
    BadRequestError,
    ContextTooLongError,
    IncompleteStreamError,
    refuse_cut_off,
)
from graphflow.models.hosted_tools import (
    HostedTool,
    checked_hosted_tools,
    merged_hosted_tools,
    split_hosted_tools,
)
from graphflow.models.recording import describe_setup
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe import events
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.works.forwarding import forward_chunks
from graphflow.tools.tool import AnyTool, Tool, tools_by_name
from graphflow.values.classes import register_own_types
from graphflow.values.fast import quick_init

if TYPE_CHECKING:
    from graphflow.models.typed_reply import TypedReply

In = TypeVar("In")
Out = TypeVar("Out")
Prompt = str | Message | Sequence[Message]
Effort = Literal["none", "low", "medium", "high", "xhigh", "max"]
_EFFORTS = get_args(Effort)


class ToolDescription(Protocol):
    """What a model is told about a tool."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def parameters(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelOptions:
    """Settings of a model call. `None` leaves a setting to the model's defaults."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    seed: int | None = None
    tool_choice: str | None = None
    """"auto", "none", "required", or the name of a tool."""
    reasoning: Effort | None = None
    """How much the model thinks before it answers."""
    hosted_tools: Sequence[HostedTool] | None = None
    """Tools that the vendor runs. They join those of the model's own options, unless empty."""
    extra: Mapping[str, Any] | None = None
    """Further fields for the provider's request body."""

    def __post_init__(self) -> None:
        if self.stop is not None:  # A lone string is one sequence, not one for each character.
            stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)
            object.__setattr__(self, "stop", stop)
        if self.hosted_tools is not None:
            object.__setattr__(self, "hosted_tools", checked_hosted_tools(self.hosted_tools))
        if self.reasoning is not None and self.reasoning not in _EFFORTS:
            raise DefinitionError(f"reasoning= takes one of {_EFFORTS}, not {self.reasoning!r}.")

    def __step_input__(self) -> None:
        """Options are configuration, which a deploy may change."""

    def __or__(self, other: Self) -> Self:
        """These options, overridden by those that `other` sets."""
        merged = {
            name: getattr(self if getattr(other, name) is None else other, name)
            for name in self.__dataclass_fields__
        }
        if self.hosted_tools and other.hosted_tools:
            merged["hosted_tools"] = merged_hosted_tools(*self.hosted_tools, *other.hosted_tools)
        if self.extra and other.extra:
            merged["extra"] = {**self.extra, **other.extra}
        return type(self)(**merged)


NO_OPTIONS = ModelOptions()


def checked_options(options: object) -> ModelOptions:
    """Refuse what is no ModelOptions, such as a dict, now and not at the first model call."""
    if not isinstance(options, ModelOptions):
        raise DefinitionError(
            f"options= takes a ModelOptions(temperature=...), not a {type(options).__name__}."
        )
    return options


@quick_init
@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One call of a model. A handler changes it with `dataclasses.replace`."""

    messages: Sequence[Message]
    _: KW_ONLY
    tools: Sequence[ToolDescription] = ()
    options: ModelOptions = NO_OPTIONS
    model: "ChatModel | None" = None
    """In an agent, the model that will be asked."""
    data: MutableMapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """In an agent, its handlers' data for this run: the same mapping as `state.data`."""

    def __step_input__(self) -> object:
        return self.messages  # The model, its tools and its options are configuration.

    def __stored__(self) -> "ModelRequest":
        """A step's result keeps only what the model is told about each tool."""
        if self.model is not None or self.options.extra:
            raise UnstorableValueError(
                "A ModelRequest with model= or ModelOptions(extra=) cannot be stored, since those "
                "may hold keys. Make the model the next node, and put the extra in its options=."
            )
        tools = (RecordedTool(t.name, t.description, dict(t.parameters)) for t in self.tools)
        return replace(self, tools=tuple(tools))


register_own_types(ModelRequest=ModelRequest, RecordedTool=RecordedTool)


class ChatModel(Component[Prompt | ModelRequest, Message]):
    """A language model. Implement `generate`, and `stream` if it can answer in chunks."""

    name: str = "model"
    provider: str = "custom"
    """Who serves it. This chooses its price list."""
    server: tuple[str, int] | None = None
    """The host and the port that it calls, for spans."""

    @abstractmethod
    async def generate(self, request: ModelRequest) -> Message:
        """Return the whole reply."""

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Message, None]:
        """Yield the reply in chunks."""
        yield await self.generate(request)

    def constrain(self, request: ModelRequest, schema: Mapping[str, Any]) -> ModelRequest | None:
        """The request with its reply's text held to a JSON Schema, or None if the model cannot."""
        return None

    def with_tools(
        self, tools: Iterable[AnyTool | HostedTool], /
    ) -> Component[Prompt | ModelRequest, Message]:
        """A node that offers these tools to the model. A ToolsNode can run its reply's calls."""
        if not isinstance(tools, Iterable):
            raise DefinitionError("with_tools() takes a list of tools, or a ToolsNode's `tools`.")
        own, hosted = split_hosted_tools(tools)
        return _ModelNode(ModelCallWork(self, tuple(tools_by_name(own).values()), hosted))

    def with_output(
        self, output_type: TypeForm[Out], /, *, max_output_retries: int = 2
    ) -> Component[Prompt, Out]:
        """A node that asks the model for a value of this type, and again if it is not valid."""
        from graphflow.models.typed_call import TypedCallWork

        call = partial(ModelCallWork, self, (), ())
        return _ModelNode(TypedCallWork(call, output_type, max_output_retries))

    def __work__(self) -> Work[Prompt | ModelRequest, Message]:
        return ModelCallWork(self)


class _ModelNode(Component[In, Out]):
    def __init__(self, work: Work[In, Out]) -> None:
        self._work = work

    def __work__(self) -> Work[In, Out]:
        return self._work


def model_at(step: Step, model: ChatModel) -> ChatModel:
    """The model that the run's caller chose for this step, or else `model`.

    A fallback keeps its own, since it is there for when the chosen one fails.
    """
    chosen = [option for option in step.scope.options if isinstance(option, ChatModel)]
    return chosen[-1] if chosen and FALLBACK not in step.address.split("/") else model


def for_sub_agents(options: Iterable[Any]) -> tuple[Any, ...]:
    """An agent's call options, less its model and its `tool_choice`, which are for it alone."""
    return tuple(
        replace(option, tool_choice=None) if isinstance(option, ModelOptions) else option
        for option in options
        if not isinstance(option, ChatModel)
    )


def options_at(step: Step, options: ModelOptions = NO_OPTIONS) -> ModelOptions:
    """`options`, overridden by the ModelOptions that the run's caller gave for this step."""
    for override in step.scope.options:
        if isinstance(override, ModelOptions):
            options |= override
    return options


def as_sent(
    model: ChatModel | None, request: ModelRequest, series: RequestSeries | None = None
) -> SentRequest:
    """A request as it is now, to be stored once its attempt has ended."""
    messages = request.messages
    if isinstance(messages, list):
        messages = messages.copy()
    setup = model, tuple(request.tools), request.options
    return SentRequest(messages, setup, describe_setup, series)


@dataclass(frozen=True, slots=True)
class OnReply:
    """A call option, which is told of each model's reply beneath its step, even a broken one."""

    tell: Callable[[ChatModel, ModelRequest, Message], None]


def _tell_of_reply(step: Step, model: ChatModel, request: ModelRequest, reply: Message) -> None:
    for option in step.scope.options:
        if type(option) is OnReply:
            option.tell(model, request, reply)


class ModelAttempt:
    """One request to one model. A call that is retried, or fails over, makes several.

    The events for its chunks carry its id, so that a client can take back the text of an attempt
    that is discarded. A `silent` attempt does not stream, and emits no events.
    """

    _calls: CallAssembler | None = None
    _sent: SentRequest | None = None

    def __init__(self, typed: "TypedReply | None" = None, *, silent: bool = False) -> None:
        self.id, self.typed, self._silent = new_id(), typed, silent
        self._chunks: list[Message] = []
        self.texts: list[str] = []
        """The pieces of text that have been streamed."""

    @property
    def has_streamed_calls(self) -> bool:
        """Whether clients were sent pieces of tool calls."""
        return self._calls is not None

    def track(self, sent: SentRequest) -> SentRequest:
        """Keep a request that is to be stored the same as the one that this attempt sends."""
        self._sent = sent
        return sent

    async def make(self, step: Step, model: ChatModel, request: ModelRequest) -> Message:
        """Ask the model. The reply is streamed if anything is there to read it."""
        try:
            if self.typed is None:
                reply = await self._ask(step, model, request)
            else:
                reply = await self._ask_typed(step, model, request, self.typed)
        except BaseException as error:
            if self._chunks or isinstance(error, IncompleteStreamError):  # It is billed anyway.
                _tell_of_reply(step, model, request, self._broken_reply())
            raise
        if self.typed is not None:
            reply = self.typed.with_answer_as_call(reply)
            if self._chunks:  # What was held back may have turned out to be no answer.
                self._send_text(step, reply.text[sum(map(len, self.texts)) :])
        if reply.usage is not None:
            step.spend(reply.usage)
        if step.scope.options:
            _tell_of_reply(step, model, request, reply)
        return reply if reply.id else replace(reply, id=self.id)

    def discard(self, step: Step) -> None:
        """Emit the event that tells clients to drop this attempt's chunks."""
        if step.run.events is not None and not self._silent:
            step.run.events.emit(events.AttemptDiscarded, step.address, self.id)
            if self.typed is not None:
                self.typed.discard()

    def _broken_reply(self) -> Message:
        """All that had come, as one text. The chunks may not join into whole tool calls."""
        pieces: list[str] = []
        for chunk in self._chunks:
            pieces += chunk.reasoning, chunk.text
            pieces += (fragment.arguments for fragment in chunk.tool_call_fragments)
            pieces += (str(call.arguments) for call in chunk.tool_calls)
        return Message.assistant("".join(pieces))

    async def _ask(self, step: Step, model: ChatModel, request: ModelRequest) -> Message:
        if self._silent or (step.run.events is None and step.sink is None):
            reply = await model.generate(request)
        else:
            await forward_chunks(step, self._stream(step, model, request), keep=False)
            reply = concat_messages(self._chunks)
        if not isinstance(reply, Message):
            raise InvalidValueError(
                f"The model {model.name!r} replied with a {type(reply).__name__}, not a Message."
            )
        return reply

    async def _ask_typed(
        self, step: Step, model: ChatModel, request: ModelRequest, typed: "TypedReply"
    ) -> Message:
        """Ask in the vendor's JSON Schema mode if that fits, and if it is refused ask without."""
        key, refused = (model.provider, model.name), typed.output.refused_by
        constrained = None if key in refused else _constrained(model, request, typed)
        if constrained is None:
            return await self._ask(step, model, request)
        typed.in_schema_mode = True
        self._note_sent(model, constrained, request.options)
        try:
            return await self._ask(step, model, constrained)
        except BadRequestError as error:
            # Vendors have limits that they do not publish, and gateways may lack the mode.
            if self._chunks or isinstance(error, ContextTooLongError):
                raise
        typed.in_schema_mode = False
        self._note_sent(model, request, request.options)
        reply = await self._ask(step, model, request)
        refused.add(key)  # Only now is it known that the mode was the cause.
        return reply

    def _note_sent(self, model: ChatModel, request: ModelRequest, given: ModelOptions) -> None:
        if self._sent is not None:
            now = as_sent(model, request)
            self._sent.messages, self._sent.setup = now.messages, (*now.setup, given)

    async def _stream(
        self, step: Step, model: ChatModel, request: ModelRequest
    ) -> AsyncGenerator[Message, None]:
        feed, address = step.run.events, step.address
        async with aclosing(model.stream(request)) as chunks:
            async for chunk in chunks:
                self._chunks.append(chunk)
                if feed is not None and chunk.reasoning:
                    feed.emit(events.ReasoningDelta, address, chunk.reasoning, self.id)
                if text := chunk.text:
                    self._send_text(step, self.typed.read_text(text) if self.typed else text)
                if feed is not None:
                    if chunk.tool_call_fragments or chunk.tool_calls:
                        self._send_calls(feed, address, chunk)
                    if chunk.hosted_calls or chunk.hosted_results or chunk.citations:
                        feed.emit_hosted(address, chunk, self.id)
                yield chunk

    def _send_text(self, step: Step, text: str) -> None:
        if text:
            self.texts.append(text)
            if step.run.events is not None:
                step.run.events.emit(events.TextDelta, step.address, text, self.id)

    def _send_calls(self, feed: EventFeed, address: str, chunk: Message) -> None:
        typed = self.typed
        for fragment in chunk.tool_call_fragments:
            self._calls = self._calls or CallAssembler()
            if not (call := self._calls.add(fragment)).name:
                continue
            text, call.sent = "".join(call.pieces[call.sent :]), len(call.pieces)
            if typed is not None and call.name == FINAL_ANSWER:
                typed.read_json(call, text)
            elif text or fragment.name:
                fields = call.number, call.id, call.name[:64], text, self.id
                feed.emit(events.ToolCallDelta, address, *fields)
        for whole in chunk.tool_calls:
            if typed is not None and whole.name == FINAL_ANSWER:
                typed.read_json(whole, to_json(whole.arguments).decode())


def _constrained(
    model: ChatModel, request: ModelRequest, typed: "TypedReply"
) -> ModelRequest | None:
    """The request in the vendor's JSON Schema mode, which takes the place of the answer's tool."""
    if type(model).constrain is ChatModel.constrain or "properties" not in typed.schema:
        return None
    if typed.tool is not None:
        tools = tuple(tool for tool in request.tools if tool is not typed.tool)
        if len(tools) == len(request.tools):  # A handler has withheld or replaced it.
            return None
        request = replace(request, messages=with_answers_as_text(request.messages), tools=tools)
    return model.constrain(request, typed.schema)


def details_of(model: ChatModel) -> dict[str, Any]:
    """What callbacks are told about a model."""
    return {"provider": model.provider, **({"server": model.server} if model.server else {})}


class ModelWork(Work[Any, Message]):
    """The base of the works that call a model. It gives callbacks the model's name and provider."""

    kind = "model"
    reaches_context = False
    output_type = Message

    def __init__(self, model: ChatModel) -> None:
        self.model, self.name = model, model.name
        self.details = details_of(model)


class ModelCallWork(ModelWork):
    """Calls a model outside an agent: as a graph's node, or through `ctx.call`."""

    input_type = Prompt | ModelRequest
    streams = True

    def __init__(
        self,
        model: ChatModel,
        tools: tuple[Tool, ...] = (),
        hosted: Sequence[HostedTool] = (),
        typed: "TypedReply | None" = None,
    ) -> None:
        super().__init__(model)
        self._tools, self._typed = tools, typed
        self._options = ModelOptions(hosted_tools=hosted) if hosted else None

    def observed_as(self, step: Step) -> tuple[str, Mapping[str, Any]] | None:
        model = model_at(step, self.model)
        return None if model is self.model else (model.name, details_of(model))

    async def perform(self, step: Step, prompt: Prompt | ModelRequest, /) -> Message:
        request = prompt if isinstance(prompt, ModelRequest) else ModelRequest(as_messages(prompt))
        if self._tools:
            tools = {tool.name: tool for tool in (*self._tools, *request.tools)}
            request = replace(request, tools=tuple(tools.values()))
        if self._options:
            request = replace(request, options=self._options | request.options)
        model = self.model
        if step.scope.options:
            model = model_at(step, model)
            request = replace(request, options=options_at(step, request.options))
        attempt = ModelAttempt(self._typed)
        step.note_request(attempt.track(as_sent(model, request)))
        try:
            reply = await attempt.make(step, model, request)
            refuse_cut_off(reply, model.name)
        except Exception:
            attempt.discard(step)
            raise
        return reply
