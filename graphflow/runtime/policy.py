"""Timeouts, retries, fallbacks and limits: the same for nodes, tools and `ctx.call`."""

import copy
import random
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

import anyio
import anyio.lowlevel

from graphflow.base.validate import Duration, seconds
from graphflow.errors import DefinitionError, StepTimeoutError
from graphflow.journal.address import lineage
from graphflow.runtime.fleet import Fleet
from graphflow.runtime.functions import Function
from graphflow.runtime.observers import StepInfo, Watch
from graphflow.runtime.past import Past
from graphflow.runtime.step import Step
from graphflow.runtime.streams import Stream
from graphflow.runtime.work import Component, Work


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryPolicy:
    """Try again up to `max_retries` times. The delay doubles, plus up to half as jitter."""

    max_retries: int = 2
    retry_on: type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool] = (
        Exception
    )
    initial_delay: float = 0.1
    max_delay: float = 10.0

    def __post_init__(self) -> None:
        if min(self.max_retries, self.initial_delay, self.max_delay) < 0:
            raise DefinitionError("max_retries, initial_delay and max_delay cannot be negative.")
        if not (callable(self.retry_on) or isinstance(self.retry_on, tuple)):
            raise DefinitionError(
                "retry_on= takes an exception class, a tuple of them, or a function of the error."
            )


def is_retried(policy: RetryPolicy, error: Exception) -> bool:
    """Whether the policy covers this error."""
    if isinstance(policy.retry_on, type | tuple):
        return isinstance(error, policy.retry_on)
    return policy.retry_on(error)


def backoff(policy: RetryPolicy, attempt: int) -> float:
    """The seconds to wait after the given attempt, counted from 1, has failed."""
    delay = min(policy.initial_delay * 2.0 ** min(attempt - 1, 64), policy.max_delay)
    return delay * random.uniform(1, 1.5)


class Policies(TypedDict, total=False):
    """The options that `add_node`, `@tool` and `ctx.call` share."""

    timeout: Duration | None
    """For each attempt."""
    retry: RetryPolicy | None
    fallback: Callable[..., Any] | Component[Any, Any] | None
    """Is given the same input once the last attempt has failed."""
    concurrency: int | None
    """The most attempts at once, over all runs on an event loop."""
    rate_limit: float | None
    """The most attempts started in a second, over all runs in the process."""


_AMOUNTS: dict[str, tuple[tuple[type, ...], str]] = {
    "timeout": ((int, float, timedelta), "seconds or a timedelta"),
    "concurrency": ((int,), "a whole number"),
    "rate_limit": ((int, float), "starts a second"),
}


class Limits:
    """One `concurrency` and `rate_limit`, shared by all who hold this object."""

    def __init__(self, concurrency: int | None, rate_limit: float | None) -> None:
        self._concurrency, self._rate_limit = concurrency, rate_limit
        self._semaphores: WeakKeyDictionary[Any, anyio.Semaphore] = WeakKeyDictionary()
        self._next_start = 0.0
        self._lock = threading.Lock()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Wait until an attempt may start, and count it until it ends."""
        async with self._semaphore() or nullcontext():
            if self._rate_limit:
                with self._lock:
                    now = time.monotonic()
                    start = max(now, self._next_start)
                    self._next_start = start + 1 / self._rate_limit
                await anyio.sleep(start - now)
            yield

    @asynccontextmanager
    async def fleet_slot(self, fleet: Fleet, name: str) -> AsyncIterator[None]:
        """The same, counting over all machines. Names are all that they have in common."""
        amounts = self._concurrency, self._rate_limit
        async with self._semaphore() or nullcontext(), fleet.slot(f"{name} {amounts}", *amounts):
            yield

    def _semaphore(self) -> anyio.Semaphore | None:
        if self._concurrency is None:
            return None
        loop = anyio.lowlevel.current_token().native_token
        return self._semaphores.setdefault(loop, anyio.Semaphore(self._concurrency))


def guard(
    work: Work[Any, Any],
    policies: Policies,
    fallback_work: Callable[[Any], Work[Any, Any]],
    limits: Callable[[int | None, float | None], Limits] = Limits,
) -> Work[Any, Any]:
    """Put work under its policies, if it has any."""
    if not policies:
        return work
    if unknown := policies.keys() - Policies.__annotations__.keys():
        raise DefinitionError(
            f"{min(unknown)}= is no option of {work.name!r}. "
            f"The policies are {', '.join(Policies.__annotations__)}."
        )
    for option, (types, what) in _AMOUNTS.items():
        amount: Any = policies.get(option)
        if amount is not None and not (issubclass(type(amount), types) and seconds(amount) > 0):
            raise DefinitionError(
                f"{option}= of {work.name!r} must be above zero, or None. It takes {what}."
            )
    if not isinstance(policies.get("retry"), RetryPolicy | None):
        raise DefinitionError(f"retry= of {work.name!r} takes a RetryPolicy(max_retries=...).")
    fallback = policies.get("fallback")
    return Guarded(
        work,
        policies,
        None if fallback is None else fallback_work(fallback),
        limits(policies.get("concurrency"), policies.get("rate_limit")),
    )


class Guarded(Work[Any, Any]):
    """Work under policies. From outside in: fallback, retry, limits, timeout.

    The attempts share an address and a record, but observers see each start and end by itself.
    """

    timeout_is_final = False
    """After a timeout the work may still be going on, and must not be started again."""

    def __init__(
        self,
        work: Work[Any, Any],
        policies: Policies,
        fallback: Work[Any, Any] | None,
        limits: Limits,
    ) -> None:
        self.imitate(work)
        self.work, self.fallback, self._limits = work, fallback, limits
        self._retry, self._timeout = policies.get("retry"), policies.get("timeout")
        self._tries_again = bool(self._retry or fallback)
        if self._tries_again and isinstance(work, Function):
            self.work = work = copy.copy(work)
            work.strict = False  # Its attempts need not all have taken the same path.
        if fallback is not None:
            self.commit, self.container = "now", False

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        return self.work.parts()

    def input_problem(self, source_type: Any) -> str | None:
        return self.work.input_problem(source_type)

    def verify(self, address: str, past: Past) -> None:
        self.work.verify(address, past)

    async def perform(self, step: Step, value: Any, /) -> Any:
        if not self._tries_again:
            return await self._attempt(step, value)
        step.sink = None  # Nobody may read the chunks of an attempt that could be discarded.
        if self.fallback is None:
            return await self._retrying(step, value)
        if ":fallback" not in (step.unreached or ()):
            try:
                return await self._retrying(step, value)
            except Exception as error:
                if self._is_final(error):
                    raise
                _end_watch(step, error)
        if isinstance(value, Stream) and not self.fallback.takes_stream:
            value = await value.value()
        child = step.child(":fallback", self.fallback)
        child.upstream = step.upstream
        result = await child.execute(value)
        return result if self.streams else self.fallback.value_of(result)

    async def _retrying(self, step: Step, value: Any) -> Any:
        step.remember()
        counts = dict(step.counts or {})
        attempt = 0
        while True:
            attempt += 1
            own = value.copy() if isinstance(value, Stream) else value
            try:
                return await self._attempt(step, own)
            except Exception as error:
                retry = self._retry
                spent = retry is None or attempt > retry.max_retries or self._is_final(error)
                if retry is None or spent or not is_retried(retry, error):
                    raise
                watched = _end_watch(step, error)
            finally:
                if own is not value:
                    own.close()
            await anyio.sleep(backoff(retry, attempt))
            step.counts, step.updated = dict(counts), 0
            step.take_up(step.past)
            if watched is not None:
                info = replace(watched, details={**watched.details, "attempt": attempt + 1})
                shown = None if isinstance(value, Stream) else value
                step.watch = Watch(step.scope.observers, info, shown)

    async def _attempt(self, step: Step, value: Any) -> Any:
        limit = None if self._timeout is None else seconds(self._timeout)
        async with self._slot(step):
            with anyio.move_on_after(limit):
                return await self.work.perform(step, value)
        raise StepTimeoutError(f"{self.name!r} took longer than its timeout of {limit:g} s.")

    def _slot(self, step: Step) -> AbstractAsyncContextManager[None]:
        if step.run.fleet is None:
            return self._limits.slot()
        name = lineage(step.address) if self.kind == "node" else self.name
        return self._limits.fleet_slot(step.run.fleet, f"{self.kind} {name}")

    def _is_final(self, error: Exception) -> bool:
        return self.timeout_is_final and isinstance(error, TimeoutError)


def _end_watch(step: Step, error: Exception) -> StepInfo | None:
    """Show observers that an attempt has failed, though its step goes on."""
    watch, step.watch = step.watch, None
    if watch is None:
        return None
    watch.fail(error)
    return watch.info
