"""Turning to another model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Self

from adk.agents.handler import Handler, ModelCall
from graphflow.base.concurrency import maybe_await
from graphflow.base.validate import check_counts
from graphflow.errors import DefinitionError, GraphflowError, InvalidValueError
from graphflow.messages.message import Message
from graphflow.models.chat_model import ChatModel, ModelRequest
from graphflow.models.errors import ModelError
from graphflow.runtime.user_code.context import Context
from middleware.retry import Retry, RetryExhaustedError

Spare = ChatModel | ModelRequest | None
_KEY = ":failover"


@dataclass(frozen=True, slots=True, kw_only=True)
class FailoverAttempt:
    """A request for spare number `number`, counted from 1."""

    number: int
    request: ModelRequest
    """The original request."""
    error: Exception | None
    """The last failure. It is None when a run returns to the spare that worked before."""


class Failover(Handler):
    """Turns to spare models, and for the rest of the run stays with the one that worked.

    Args:
        should_failover: Whether to go on after an error. With Retry, each model has had its
            retries by then, and the error is a RetryExhaustedError.
        get_failover_model: Returns the spare, or None if there is no more. To change the input
            too, it returns `replace(attempt.request, model=spare, messages=...)`.
        max_failovers: The most spares that one call tries.
    """

    encloses = (Retry,)

    def __init__(
        self,
        *,
        should_failover: Callable[[Exception], bool | Awaitable[bool]],
        get_failover_model: Callable[[FailoverAttempt], Spare | Awaitable[Spare]],
        max_failovers: int = 3,
    ) -> None:
        if not (callable(should_failover) and callable(get_failover_model)):
            raise DefinitionError(
                "Failover needs the functions should_failover= and get_failover_model=. "
                "Failover.to(*models) fills them in."
            )
        check_counts(max_failovers=max_failovers)
        self._should_failover, self._get_spare = should_failover, get_failover_model
        self._max_failovers = max_failovers

    @classmethod
    def to(cls, *models: ChatModel) -> Self:
        """Try these models in order, whenever a model fails."""
        if not models or not all(isinstance(model, ChatModel) for model in models):
            raise DefinitionError("Failover.to() takes one or more ChatModels.")
        return cls(
            should_failover=_is_the_models_fault,
            get_failover_model=lambda attempt: models[attempt.number - 1],
            max_failovers=len(models),
        )

    async def wrap_model(self, ctx: Context, request: ModelRequest, call: ModelCall) -> Message:
        first = request.data.get(_KEY, 0)
        if (spare := await self._request_for(first, request, None)) is None:
            first, spare = 0, request
        tried: list[ModelRequest] = []
        errors: list[Exception] = []
        for number in (first, *(n for n in range(self._max_failovers + 1) if n != first)):
            if errors and (spare := await self._request_for(number, request, errors[-1])) is None:
                break
            if spare in tried:
                continue
            tried.append(spare)
            if number != request.data.get(_KEY, 0):
                # Beforehand, since another wrapper may pause between the reply and our return.
                request.data[_KEY] = number
            try:
                return await call(spare)
            except Exception as error:
                if not await maybe_await(self._should_failover(error)):
                    raise
                errors.append(error)
        for each in errors[:-1]:
            errors[-1].add_note(f"Before it, a model failed with {type(each).__name__}: {each}")
        raise errors[-1]

    async def _request_for(
        self, number: int, request: ModelRequest, error: Exception | None
    ) -> ModelRequest | None:
        if number == 0:
            return request
        if number > self._max_failovers:  # A deploy has removed the spare that worked.
            return None
        attempt = FailoverAttempt(number=number, request=request, error=error)
        spare = await maybe_await(self._get_spare(attempt))
        if isinstance(spare, ChatModel):
            return replace(request, model=spare)
        if spare is None or isinstance(spare, ModelRequest):
            return spare
        raise InvalidValueError(
            f"get_failover_model returned a {type(spare).__name__}. "
            "Return a ChatModel, a ModelRequest or None."
        )


def _is_the_models_fault(error: Exception) -> bool:
    ours = isinstance(error, GraphflowError)
    return not ours or isinstance(error, ModelError | RetryExhaustedError | TimeoutError)
