"""Asking a model again."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from adk import Handler, ModelCall
from graphflow import (
    Context,
    DefinitionError,
    GraphflowError,
    InvalidValueError,
    Message,
    RetryPolicy,
    StepError,
    retry_delay,
    server_delay,
)
from graphflow.base.validate import Duration, check_counts, checked_seconds
from graphflow.models import ModelError, ModelRequest
from middleware.support.options import call_option


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryAttempt:
    """A finished attempt, counted from 1. It has either a reply or an error."""

    number: int
    request: ModelRequest
    reply: Message | None
    error: Exception | None


@dataclass(frozen=True, slots=True, kw_only=True)
class TryAgain:
    """A decision to retry, perhaps with another request or after a chosen delay."""

    reason: str = ""
    request: ModelRequest | None = None
    delay: Duration | None = None


RetryDecision = TryAgain | bool | None


class RetryExhaustedError(GraphflowError):
    """Retry gave up. `last_error`, also the `__cause__`, is None if a reply was rejected."""

    stored_attributes = ("attempts",)

    def __init__(self, message: str, attempts: int, last_error: Exception | None) -> None:
        super().__init__(message, attempts, last_error)
        self.attempts, self.last_error = attempts, last_error

    def __str__(self) -> str:
        return str(self.args[0])


class Retry(Handler):
    """Asks again after a transient error: a rate limit, an overload, a timeout, a cut stream.

    Args:
        max_retries: How many more attempts there may be after the first.
        should_retry: Sees every attempt, good ones too. It returns True or a TryAgain to retry,
            False to let the outcome stand, or None to leave it to the rule above.
        initial_delay: The first delay. It doubles up to `max_delay`, plus jitter.
        max_retry_after: A server's `Retry-After` is obeyed up to this. Past it, Retry gives up.
        sleep: Waits for a number of seconds. Tests can pass one that returns at once.
    """

    def __init__(
        self,
        *,
        max_retries: int = 2,
        should_retry: Callable[[RetryAttempt], RetryDecision | Awaitable[RetryDecision]]
        | None = None,
        initial_delay: Duration = 0.1,
        max_delay: Duration = 10.0,
        max_retry_after: Duration = 60.0,
        sleep: Callable[[float], Awaitable[object]] = anyio.sleep,
    ) -> None:
        check_counts(0, max_retries=max_retries)
        if not (should_retry is None or callable(should_retry)):
            raise DefinitionError(f"should_retry= takes a function, not {should_retry!r}.")
        self._policy = RetryPolicy(
            max_retries=max_retries,
            initial_delay=checked_seconds(initial_delay, "initial_delay="),
            max_delay=checked_seconds(max_delay, "max_delay="),
        )
        self._should_retry, self._sleep = should_retry, sleep
        self._max_retry_after = checked_seconds(max_retry_after, "max_retry_after=")

    async def wrap_model(self, ctx: Context, request: ModelRequest, call: ModelCall) -> Message:
        number = 0
        while True:
            number += 1
            try:
                reply = await call(request)
            except Exception as error:
                attempt = RetryAttempt(number=number, request=request, reply=None, error=error)
                if (again := await self._decide(attempt)) is None:
                    raise
            else:
                if self._should_retry is None:
                    return reply
                attempt = RetryAttempt(number=number, request=request, reply=reply, error=None)
                if (again := await self._decide(attempt)) is None:
                    return reply
            await self._sleep(self._delay(attempt, again))
            request = again.request or request

    async def _decide(self, attempt: RetryAttempt) -> TryAgain | None:
        decision = await call_option(self._should_retry, attempt) if self._should_retry else None
        if decision is None:
            decision = _is_transient(attempt.error)
        if not isinstance(decision, TryAgain | bool):
            raise InvalidValueError(
                f"should_retry returned a {type(decision).__name__}. "
                "Return True, False, None or a TryAgain."
            )
        return decision if isinstance(decision, TryAgain) else TryAgain() if decision else None

    def _delay(self, attempt: RetryAttempt, again: TryAgain) -> float:
        error = attempt.error
        hint = server_delay(error)
        if attempt.number > self._policy.max_retries or hint > self._max_retry_after:
            last = f"{type(error).__name__}: {error}" if error else "its reply was rejected"
            wait = f" The server asks for a wait of {hint:g} s." if hint else ""
            reason = f" ({again.reason})" if again.reason else ""
            message = f"Gave up on the model after attempt {attempt.number}: {last}{reason}{wait}"
            raise RetryExhaustedError(message, attempt.number, error) from error
        if again.delay is not None:
            return checked_seconds(again.delay, "TryAgain's delay=", InvalidValueError)
        return retry_delay(self._policy, attempt.number, error)


def _is_transient(error: Exception | None) -> bool:
    if isinstance(error, StepError):  # A step of another handler failed, and not the model.
        return False
    if isinstance(error, ModelError):
        return error.transient
    return isinstance(error, TimeoutError | ConnectionError)
