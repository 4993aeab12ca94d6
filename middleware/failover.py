"""Sending a request to another model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Self

from adk import Handler, ModelCall
from graphflow import (
    Context,
    DefinitionError,
    GraphflowError,
    InvalidValueError,
    Message,
    StepError,
)
from graphflow.base.validate import check_counts
from graphflow.models import ChatModel, ModelError, ModelRequest
from middleware.retry import Retry, RetryExhaustedError
from middleware.support.options import call_option

Backup = ChatModel | ModelRequest | None
_FORMAT_1_KEY = ":failover"
"""Where all of an agent's Failovers used to keep their number. It is only read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FailoverAttempt:
    """A request for backup number `number`, counted from 1."""

    number: int
    request: ModelRequest
    """The original request."""
    error: Exception | None
    """The last failure. It is None when a run returns to the backup that worked before."""


class Failover(Handler):
    """Tries backup models when a model fails, and keeps using the one that worked.

    Args:
        should_failover: Whether to go on after an error. With Retry, each model has had its
            retries by then, and the error is a RetryExhaustedError.
        get_failover_model: Returns the backup, or None if there is no more. To change the input
            too, it returns `replace(attempt.request, model=backup, messages=...)`.
        max_failovers: The most backups that one call tries.
    """

    encloses = (Retry,)

    def __init__(
        self,
        *,
        should_failover: Callable[[Exception], bool | Awaitable[bool]],
        get_failover_model: Callable[[FailoverAttempt], Backup | Awaitable[Backup]],
        max_failovers: int = 3,
    ) -> None:
        if not (callable(should_failover) and callable(get_failover_model)):
            raise DefinitionError(
                "Failover needs the functions should_failover= and get_failover_model=. "
                "Failover.to(*models) fills them in."
            )
        check_counts(max_failovers=max_failovers)
        self._should_failover, self._get_backup = should_failover, get_failover_model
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
        # With the colon, the number is stored even if another hook pauses the run before we return.
        key = f":{self.data_key(ctx)}"
        first = current = request.data.get(key, request.data.get(_FORMAT_1_KEY, 0))
        if (backup := await self._request_for(first, request, None)) is None:
            first, backup = 0, request
        tried: list[ModelRequest] = []
        errors: list[Exception] = []
        for number in (first, *(n for n in range(self._max_failovers + 1) if n != first)):
            if errors and (backup := await self._request_for(number, request, errors[-1])) is None:
                break
            if backup in tried:
                continue
            tried.append(backup)
            if number != current:
                # Beforehand, since another wrapper may pause between the reply and our return.
                request.data[key] = current = number
            try:
                return await call(backup)
            except Exception as error:
                if not await call_option(self._should_failover, error):
                    raise
                errors.append(error)
        for earlier in errors[:-1]:
            errors[-1].add_note(
                f"Before it, a model failed with {type(earlier).__name__}: {earlier}"
            )
        raise errors[-1]

    async def _request_for(
        self, number: int, request: ModelRequest, error: Exception | None
    ) -> ModelRequest | None:
        if number == 0:
            return request
        if number > self._max_failovers:  # A deploy has removed the backup that worked.
            return None
        attempt = FailoverAttempt(number=number, request=request, error=error)
        backup = await call_option(self._get_backup, attempt)
        if isinstance(backup, ChatModel):
            return replace(request, model=backup)
        if backup is None or isinstance(backup, ModelRequest):
            return backup
        raise InvalidValueError(
            f"get_failover_model returned a {type(backup).__name__}. "
            "Return a ChatModel, a ModelRequest or None."
        )


def _is_the_models_fault(error: Exception) -> bool:
    if isinstance(error, StepError):  # A step of another handler failed, and not the model.
        return False
    ours = isinstance(error, GraphflowError)
    return not ours or isinstance(error, ModelError | RetryExhaustedError | TimeoutError)
