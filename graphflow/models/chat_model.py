"""What a chat model is asked, and what it must offer."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping, MutableMapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from graphflow.errors import DefinitionError
from graphflow.messages.message import Message
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.step import Work

if TYPE_CHECKING:
    from typing import Self

Prompt = str | Message | Sequence[Message]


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
    extra: Mapping[str, Any] | None = None
    """Further fields for the provider's request body."""

    def __post_init__(self) -> None:
        if self.stop is not None:  # A lone string is one sequence, not one for each letter.
            stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)
            object.__setattr__(self, "stop", stop)

    def __or__(self, other: "Self") -> "Self":
        """These options, overridden by those that `other` sets."""
        merged = {
            name: getattr(self if getattr(other, name) is None else other, name)
            for name in self.__dataclass_fields__
        }
        if self.extra and other.extra:
            merged["extra"] = {**self.extra, **other.extra}
        return type(self)(**merged)


NO_OPTIONS = ModelOptions()


def checked_options(options: object) -> ModelOptions:
    """Refuse anything else, such as a dict, where it is given and not at the first call."""
    if not isinstance(options, ModelOptions):
        raise DefinitionError(
            f"options= takes a ModelOptions(temperature=...), not a {type(options).__name__}."
        )
    return options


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


class ChatModel(Component[Prompt | ModelRequest, Message]):
    """A language model. Implement `generate`, and `stream` if it can answer piece by piece."""

    name: str = "model"
    provider: str = "custom"

    @abstractmethod
    async def generate(self, request: ModelRequest) -> Message:
        """Return the whole reply."""

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Message, None]:
        """Yield the reply in chunks."""
        yield await self.generate(request)

    def __work__(self) -> Work[Prompt | ModelRequest, Message]:
        from graphflow.models.call import ModelNode

        return ModelNode(self)
