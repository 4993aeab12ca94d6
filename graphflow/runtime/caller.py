"""The rules for users' code that starts steps, which keep that code replayable."""

from collections.abc import Awaitable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from graphflow.errors import StepError, UsageError
from graphflow.runtime.cells import Cell
from graphflow.runtime.replay import expect_no_more, load
from graphflow.runtime.signals import Signal
from graphflow.runtime.step import Step
from graphflow.runtime.work import Work
from graphflow.values.parts import same

T = TypeVar("T")


class Caller:
    """Stands between one attempt of a user's function and the steps that it starts."""

    signal: Signal | None = None
    """A pause that passed through here. It stands, even if the user's code swallows it."""
    last_result: Any = None
    _busy = False
    _over = False
    _unconfirmed: tuple[Step, StepError | None] | None = None
    """A child that failed or was cancelled. It is recorded only if the code goes on."""

    def __init__(self, step: Step, *, strict: bool = True) -> None:
        self.step = step
        self._strict = strict
        past = step.past
        self._first_start = (past.started or past.outcome) if past else None
        if self._first_start is not None:
            step.version = self._first_start.get("version", step.version)

    async def supervise(self, body: Awaitable[T]) -> T:
        """Await the user's code, and end the step as what happened in it demands."""
        try:
            result = await body
            if self.signal is None:
                self._conclude()
                return result
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            uncaught = self._unconfirmed is not None and error is self._unconfirmed[1]
            if self.signal is None and not uncaught:
                raise
            original = error.__cause__
        finally:
            self._over = True
        raise self.signal or original  # type: ignore[misc]

    async def start(
        self, name: str, work: Work[Any, Any], value: Any, notes: Mapping[str, Any] | None = None
    ) -> Any:
        """Run a child step. Its failure is raised as a StepError."""
        if self.signal is not None:
            raise self.signal
        if self._busy or self._over:
            raise UsageError(_MISUSE[self._over].format(self.step.address))
        self._busy = True
        try:
            await self._prepare()
            child = self.step.child(name, work)
            child.notes = notes or {}
            if self._strict and not (child.past and child.past.stored):
                expect_no_more(self.step, f"starts {name!r} there")
            elif self._strict and child.past and child.past.outcome is None:
                expect_no_more(self.step, f"goes on to {name!r}", before=child.past.order)
            self.last_result = await self._execute(child, value)
            return self.last_result
        except Signal as signal:
            self.signal = signal
            raise
        finally:
            self._busy = False

    def snapshot(self, cell: Cell) -> Any:
        """A private copy of a cell, as this step is to see it."""
        step = self.step
        data = step.run.updates.at(cell.key, max(step.version, step.updated))
        if cell not in self._snapshots or self._snapshots[cell][0] is not data:
            self._refuse_changed_snapshots()
            self._snapshots[cell] = data, load(cell.codec, data, step.address)
            step.notes = {**step.notes, "version": step.version}
        return self._snapshots[cell][1]

    @cached_property
    def _snapshots(self) -> dict[Cell, tuple[Any, Any]]:
        return {}

    async def _prepare(self) -> None:
        step = self.step
        await anyio.lowlevel.checkpoint()  # So that a second task is caught every time.
        if step.upstream is not None and step.run.journal is not None:
            await step.upstream.settled()
        if self._first_start is None:
            self._first_start = step.write("started", version=step.version)
        if self._unconfirmed is not None:
            self._confirm()
            await step.commit()

    async def _execute(self, child: Step, value: Any) -> Any:
        try:
            return child.work.value_of(await child.execute(value))
        except Exception as error:
            if child.past is not None and child.past.outcome and isinstance(error, StepError):
                raise
            failure = StepError(type(error).__name__, str(error))
            if isinstance(error, StepError):
                failure = StepError(error.type_name, error.message)
            self._unconfirmed = child, failure
            raise failure from error
        except anyio.get_cancelled_exc_class():
            self._unconfirmed = child, None
            raise

    def _confirm(self) -> None:
        if self._unconfirmed is not None:
            (child, error), self._unconfirmed = self._unconfirmed, None
            if error is None:
                child.write("started", version=child.version)
            else:
                fields = {"at": child.run.now(), **child.totals(), **child.notes}
                child.write("failed", kind=child.work.kind, **fields, error=error.args)

    def _conclude(self) -> None:
        self._refuse_changed_snapshots()
        if self._strict:
            expect_no_more(self.step, "returns before it")
        self._confirm()

    def _refuse_changed_snapshots(self) -> None:
        for cell, (data, snapshot) in vars(self).get("_snapshots", {}).items():
            if not same(snapshot, cell.codec.load(data)):
                name = "session" if cell.key == "session" else "state"
                raise UsageError(
                    f"ctx.{name} is a read-only snapshot, so the change made to it would be lost. "
                    f"Make the change in `await ctx.update_{name}(fn)`."
                )


_MISUSE = {
    False: (
        "The Context of step {!r} is already in use, and steps started side by side would get "
        "their addresses by timing. Use ctx.gather or ctx.map, which give each arm its own "
        "Context; a function run by ctx.step can take its own as its first parameter."
    ),
    True: "The Context of step {!r} was used after it ended. Await its work inside the step.",
}
