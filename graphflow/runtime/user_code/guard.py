"""The rules that keep users' code replayable while it starts steps."""

import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from graphflow.base.concurrency import notes_of
from graphflow.errors import CheckpointMismatchError, StepError, UnstorableValueError, UsageError
from graphflow.journal.failures.classes import is_loaded
from graphflow.journal.failures.copies import NoCopyError, live_copy, state_of
from graphflow.journal.failures.describing import summary_of
from graphflow.runtime.core.choices import choice_for
from graphflow.runtime.core.matching import expect_no_more, match_child
from graphflow.runtime.core.objects import Input
from graphflow.runtime.core.replay import missing_class
from graphflow.runtime.core.scope import Cell
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort, Continued, Signal
from graphflow.runtime.streams.pipe import WINDOW
from graphflow.runtime.streams.readers import Reader, unwrap_reader
from graphflow.runtime.user_code.call_stack import CallStack
from graphflow.runtime.user_code.side_effects import watched
from graphflow.runtime.works import format_1
from graphflow.runtime.works.cells import load_cell, word_for
from graphflow.values.delta import Data

T = TypeVar("T")

_AFTER_CONTINUING = (
    "Step {!r} starts a step after ctx.continue_as_new, as a `finally` block may. "
    "Call ctx.continue_as_new after that block."
)


@dataclass(frozen=True, slots=True)
class _Unrecorded:
    """A child that failed or, if it has no error, was cancelled.

    That is recorded only once the code has gone on past it, since a replay must then take the
    same path. If the failure ends the run instead, a resume tries the child again.
    """

    child: Step
    error: StepError | None
    """What the code was given."""
    original: Exception | None = None
    refusal: UnstorableValueError | None = None
    """Why the code must not go on: `error` lacks the original's class."""


class ReplayGuard:
    """Stands between one attempt of a user's function and the steps that it starts.

    Args:
        strict: The code has to start the steps that the journal has, in their order.
        before_step: Is called whenever the code is about to start a step.
        execute: Executes each step.
    """

    _last_result: Any = object()
    _signal: Signal | None = None
    """A signal that passed through here. It stands even if the code swallows it."""
    _body: object = None
    _check: Callable[[], None] | None = None
    _busy = False
    _steps = 0
    has_ended = False
    _was_cancelled = False
    """A step was cut off, as by the code's own time limit, and the code may go on past it."""
    _unrecorded: _Unrecorded | None = None
    _unawaited: tuple[tuple[str, Coroutine[Any, Any, Any]], ...] = ()
    _unloaded: tuple[tuple[str, str], ...] = ()
    """The address and name of each class that the last replayed failure had to do without."""

    def __init__(
        self,
        step: Step,
        *,
        strict: bool = True,
        before_step: Callable[[], None] | None = None,
        execute: Callable[[Step, Any], Awaitable[Any]] = Step.execute,
    ) -> None:
        self.step = step
        self._strict, self._before_step, self._execute_step = strict, before_step, execute
        self._began = time.monotonic()
        self._snapshots: dict[Cell, tuple[Data, Any]] = {}
        first_attempt = step.replay.started or step.replay.outcome
        if first_attempt is not None and "version" in first_attempt:
            step.restore_version(first_attempt["version"])

    def supervise(self, body: Awaitable[T]) -> Awaitable[T]:
        """Await the user's code. It cannot swallow a signal, nor return with stored steps left."""
        return watched(self.step, self._supervise(body))

    async def _supervise(self, body: Awaitable[T]) -> T:
        self._body = body
        try:
            result = await body
            if self._signal is None:
                if self._was_cancelled:
                    await self._settle_outcomes()
                self._conclude()
                return result
            ending: BaseException = self._signal
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            if (ending := self._ending_for(error)) is error and type(error) is not Continued:
                raise
        finally:
            self.has_ended, self._body = True, None
        if type(ending) is Continued:
            self._conclude()
        raise ending

    async def start(
        self,
        name: str,
        work: Work[Any, Any],
        value: Any,
        given: Input | None = None,
        format_1_input: Callable[[], Any] | None = None,
    ) -> Any:
        """Run a child step, which belongs to the `given` input. Raises StepError.

        `format_1_input` gives what a run of format 1 took a fingerprint of, for a check.
        """
        if self._before_step is not None:
            self._before_step()
        self._refuse_misuse()
        self._busy = True
        try:
            if self._check is not None:
                self._check()
            self._refuse_other_path()
            await self._prepare()
            child = match_child(self.step, name, work, given, strict=self._strict)
            if format_1_input is not None:
                format_1.check_input(self.step, child, format_1_input)
            self._last_result = await self._execute(child, value)
            return self._last_result
        except Signal as signal:
            self._signal = signal
            raise
        finally:
            self._busy = False

    async def call_through(self, call: Callable[[], Awaitable[T]]) -> T:
        """Run Graphflow's own code for the user's, which must not swallow its signals either."""
        if self._signal is not None:
            raise self._signal
        try:
            if self._was_cancelled:
                await self._settle_outcomes()
            return await call()
        except anyio.get_cancelled_exc_class():
            self._was_cancelled = True
            raise
        except Signal as signal:
            self._signal = signal
            raise

    @property
    def call_stack(self) -> CallStack:
        """The supervised function, and the async functions through which it has come here."""
        return CallStack(self._body, ReplayGuard._supervise.__code__)

    def check_between_steps(self, check: Callable[[], None]) -> None:
        """From now on, call `check` before each step and when the code returns."""
        self._check = check

    def expect_await(self, name: str, call: Coroutine[Any, Any, Any]) -> None:
        """Fail the step if its code returns and nothing has awaited this call of a method."""
        self._unawaited = (*self._still_unawaited(), (name, call))

    def is_last_result(self, value: Any) -> bool:
        """Whether this very object is what the last child returned."""
        return value is self._last_result

    def snapshot(self, cell: Cell) -> Any:
        """A private copy of a cell, as this step is to see it."""
        step = self.step
        data = step.visible_cell(cell.key)
        if cell not in self._snapshots or self._snapshots[cell][0] is not data:
            self._refuse_changed_snapshots()
            self._snapshots[cell] = data, load_cell(cell, data, step.address)
            step.annotate(version=step.version)
        return self._snapshots[cell][1]

    def _refuse_misuse(self) -> None:
        if type(self._signal) is Continued:
            self._signal = Abort(UsageError(_AFTER_CONTINUING.format(self.step.address)))
        if self._signal is not None:
            raise self._signal
        if self.has_ended:
            raise UsageError(
                f"The Context of step {self.step.address!r} was used after it ended. "
                "Await its work inside the step."
            )
        if self._busy:
            raise UsageError(
                f"The Context of step {self.step.address!r} is already in use, and steps started "
                "side by side would get their addresses by timing. Use ctx.gather or ctx.map, "
                "which give each arm its own Context; a function run by ctx.step can take its own "
                "as its first parameter."
            )

    async def _prepare(self) -> None:
        step = self.step
        # Yielding once catches a second task that uses the Context. The code's own task has done
        # so for each stored step, and replays most of them without.
        is_own_replay = step.replay.pending and getattr(self._body, "cr_running", False)
        self._steps += 1
        if not is_own_replay or self._steps % WINDOW == 1:
            await anyio.lowlevel.checkpoint()
        if step.upstream is not None and step.upstream.is_recorded:
            await step.upstream.settled()
        step.record_start()
        if self._was_cancelled:
            await self._settle_outcomes()
        if self._unrecorded is not None:
            self._record_last_child()
            await step.commit()

    async def _settle_outcomes(self) -> None:
        await self.step.run.settle_outcomes(self.step.address)
        self._was_cancelled = False

    async def _execute(self, child: Step, value: Any) -> Any:
        stream = unwrap_reader(value) if type(value) is Reader else self.step.reading
        if stream is not None:
            child.borrow(stream)
        try:
            if (started := child.replay.started) and "cut_off" in started:
                await self._replay_cut_off(child, started["cut_off"] / 1000)
            return child.work.value_of(await self._execute_step(child, value))
        except Exception as error:
            outcome = child.replay.outcome
            is_replayed = outcome is not None and outcome["type"] == "failed"
            failure = error if is_replayed else self._hold_failure(child, error)
        except anyio.get_cancelled_exc_class():
            self._unrecorded = _Unrecorded(child, None)
            self._was_cancelled = not child.replay.node.is_given_up
            raise
        child.note_origin(failure)
        if (state := state_of(failure)) is not None:
            state.on_refusal = self._abort
            if is_replayed and state.unloaded:
                state.on_unknown = partial(self._refuse_unknown, child.address, state.unloaded[0])
                self._unloaded = tuple((child.address, name) for name in state.unloaded)
        raise failure  # Out here it gets no `__context__`, which a replay would not have.

    def _hold_failure(self, child: Step, error: Exception) -> StepError:
        """Keep a failure until the code goes on past it, and return the copy that the code gets."""
        refusal = None
        try:
            copy = live_copy(error)
        except NoCopyError as reason:
            copy = StepError(*summary_of(error))
            refusal = UnstorableValueError(
                f"The {copy.type_name} of step {child.address!r} cannot be caught outside that "
                f"step, because a replay could not raise it again: {reason}. Catch it inside the "
                "step, and return a value or raise an exception of your own."
            )
        self._unrecorded = _Unrecorded(child, copy, error, refusal)
        return copy.with_traceback(error.__traceback__)

    def _ending_for(self, error: BaseException) -> BaseException:
        """What the step raises when its code has raised `error`."""
        # After a pause the code runs again, but after continuing its failure would be lost.
        if self._signal is not None and type(self._signal) is not Continued:
            return self._signal
        if not isinstance(error, Exception):
            return error
        if (last := self._unrecorded) and error is last.error and last.original is not None:
            added = notes_of(error)[1:]  # The first names the step, as the original's does.
            notes_of(last.original).extend([*added, str(last.refusal)] if last.refusal else added)
            return last.original
        if (state := state_of(error)) is not None and state.original is not None:
            error.__cause__ = error.__cause__ or state.original  # No `except` can see it now.
        try:
            self._refuse_other_path()
            if state is not None and state.unloaded and any(self.step.replay.skipped()):
                reason = f"nothing catches it without the class {state.unloaded[0]}"
                raise missing_class(self.step.address, reason)
        except Abort as abort:
            return abort
        return error

    def _abort(self, error: Exception) -> None:
        self._signal = self._signal or Abort(error)

    def _refuse_unknown(self, address: str, class_name: str, attribute: str) -> None:
        """The class that a replayed failure lacks may have had this attribute on the live pass."""
        reason = f"the code reads its {attribute!r}, and has not imported the class {class_name}"
        self._abort(missing_class(address, reason).error)

    def _refuse_other_path(self) -> None:
        """End the run if a failure lacked a class that the code may have tried to catch."""
        if self._unrecorded and self._unrecorded.refusal:
            raise Abort(self._unrecorded.refusal)
        unloaded, self._unloaded = self._unloaded, ()
        for address, name in unloaded:
            if is_loaded(name):
                raise missing_class(address, f"the class {name} was imported only afterwards")

    async def _replay_cut_off(self, child: Step, elapsed: float) -> None:
        """Let the code's own time limit, such as `asyncio.timeout`, cancel the step once more.

        If the step ran again it might finish in time, and the code would take another path.
        """
        if child.run.check is None and choice_for(child, child.address) != "new":
            await anyio.sleep(2 * elapsed + 1)  # The code's time limit should cancel this.
            raise Abort(
                CheckpointMismatchError(
                    child.address,
                    "a time limit in the code cancelled it, and no longer does",
                    "Resume it with the code that started it.",
                    new="run the step again",
                )
            )
        child.mark_started(version=child.version)

    def _record_last_child(self) -> None:
        last, self._unrecorded = self._unrecorded, None
        if last is None:
            return
        last.child.work.record_abandoned(last.child)
        if last.error is not None:
            last.child.record_failure(last.error)
        else:
            elapsed = round((time.monotonic() - self._began) * 1000)
            last.child.mark_started(version=last.child.version, cut_off=elapsed)

    def _still_unawaited(self) -> list[tuple[str, Coroutine[Any, Any, Any]]]:
        return [
            (name, call)
            for name, call in self._unawaited
            if inspect.getcoroutinestate(call) == inspect.CORO_CREATED
        ]

    def _conclude(self) -> None:
        if self._unawaited and (unawaited := self._still_unawaited()):
            for _, call in unawaited:
                call.close()  # Or Python would warn of it as well.
            raise never_awaited(unawaited[0][0], self.step.address)
        if self._check is not None:
            self._check()
        self._refuse_other_path()
        self._refuse_changed_snapshots()
        if self._strict:
            expect_no_more(self.step, "returns before it")
        self._record_last_child()

    def _refuse_changed_snapshots(self) -> None:
        for cell, (data, snapshot) in self._snapshots.items():
            if cell.codec is not None and not cell.codec.is_unchanged(snapshot, data):
                word = word_for(cell)
                raise UsageError(
                    f"ctx.{word} is a read-only snapshot, so the change made to it would be lost. "
                    f"Make the change in `await ctx.update_{word}(fn)`."
                )


def never_awaited(name: str, address: str) -> UsageError:
    """The error for a sync function's call of an async method of its Context."""
    return UsageError(
        f"Step {address!r} called {name} without awaiting it, so that call did nothing. "
        f"Make the function an `async def`, and write `await {name}(...)`."
    )
