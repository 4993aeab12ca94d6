"""A segment: one stretch of a run under one lease, from its start or resume until it stops."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel

from adk.errors import RunConflictError
from adk.runner.claim import Claim
from adk.runner.closing import Closing
from adk.runner.control import POLL_SECONDS, Control
from adk.runner.conversation import Conversation
from adk.runner.options import RunOptions, aimed_in
from adk.runner.rebuild import first_step, load_value, restore
from adk.runner.result import RunResult
from adk.runner.stored import StoredRun
from adk.runner.target import Target
from graphflow.base.clock import Clock
from graphflow.base.concurrency import Notifier, task_group
from graphflow.base.validate import seconds
from graphflow.errors import CheckpointMismatchError, StepTimeoutError, StoreError
from graphflow.runtime import events
from graphflow.runtime.fleet import Fleet
from graphflow.runtime.inbox import Inbox
from graphflow.runtime.run import EventFeed, OutputEvents, Run
from graphflow.runtime.signals import Interrupt, Paused, outside_steps


class Segment:
    """Runs the target on a claimed run. However `drive` ends, the run is given up."""

    hands_over = False
    """If its worker stops it, the run is left queued, for a worker to go on with."""
    holds_answers = False
    """It was given answers that are not stored yet."""
    _fleet: Fleet | None = None

    def __init__(
        self,
        target: Target,
        claim: Claim,
        conversation: Conversation,
        clock: Clock,
        options: RunOptions,
        feed: EventFeed | None,
    ) -> None:
        self._target, self.claim, self._conversation = target, claim, conversation
        self._clock, self.options, self.feed = clock, options, feed
        self.checkpoint_id = claim.lease.checkpoint_id
        inbox = Inbox(partial(claim.store.inbox, self.checkpoint_id))
        self.control = Control(claim, inbox, claim.stored.end.get("letters", 0))
        self._interrupts: tuple[Interrupt, ...] = ()
        self.answered = Notifier()
        """Rings when its answers are stored."""
        if conversation.id is not None and "entries" not in claim.stored.start:
            claim.stored.journal.append({"type": "joined", **conversation.mark})
        self._prepare()
        request = claim.stored.end.get("request", {})
        self._run.answers, self._run.actor = dict(request.get("answers", {})), request.get("actor")
        self._timeout = options.get("timeout") or request.get("timeout")

    def answer(self, answers: Mapping[str, Any], actor: str | None) -> None:
        """Give the run answers for its pauses."""
        if answers:
            self._run.answers, self._run.actor = self._run.answers | dict(answers), actor
            self.holds_answers = True

    def join(self, fleet: Fleet) -> None:
        """Run under a fleet's limits and placement."""
        self._fleet = self._run.fleet = fleet

    async def hand_over(self) -> None:
        """Leave the run to a worker, instead of driving it."""
        self.hands_over = self.control.requested = True
        await self._suspend()

    def first_seq(self) -> int:
        """A number above those of any earlier segment's events, which are not stored."""
        return max(self._run.now() - int(self.claim.stored.start["at"]), 0) * 1000

    async def drive(self) -> RunResult[Any]:
        """Run until the target returns, fails, pauses or is stopped."""
        try:
            result = await self._supervised()
        except CheckpointMismatchError:
            await self.claim.undo()
            raise
        except BaseException as error:
            with suppress(StoreError, RunConflictError):
                await self._end_by(error)
            raise
        finally:
            del self.claim.stored.journal.write  # A cycle would keep the run until a collection.
        if self._run.refusal is not None:
            raise self._run.refusal
        if self.feed is not None and result.status == "interrupted":
            self.feed.emit(events.RunInterrupted, self._step.address, result.interrupts)
        return result

    async def _write(self, start: int, records: Sequence[bytes]) -> None:
        all_taken = not self._run.answers and self._run.refusal is None
        await self.claim.store.append(self.claim.lease, start, records)
        if all_taken:
            self.holds_answers = False
            self.answered.notify()

    def _prepare(self) -> None:
        stored, options = self.claim.stored, self.options
        stored.journal.write = self._write
        self._run = run = self.control.run = Run(options.get("deps"), self._clock)
        restore(run, stored, self._conversation, self.control.inbox)
        run.events, run.stop_at, run.fleet = self.feed, self.control.stop_at, self._fleet
        self._step = step = first_step(run, self._target, stored, *aimed_in(options))
        if self.feed is not None and step.work.streams:
            step.sink = OutputEvents(self.feed, step.address)
        self._input = load_value(self._target.inputs, stored.start["input"], stored)

    async def _supervised(self) -> RunResult[Any]:
        control, timeout = self.control, self._timeout
        outputs: list[Any] = []
        with control:
            async with task_group() as group:
                group.start_soon(control.watch)
                limit = None if timeout is None else seconds(timeout)
                with anyio.move_on_after(limit) as timer, control.scope:
                    outputs = await self._advance()
                if not control.end_watch():
                    group.cancel_scope.cancel()
        if outputs:
            return await self._closing().completed(self._conversation, self._input, outputs[0])
        if control.error is not None:
            raise control.error
        if timer.cancelled_caught:
            raise StepTimeoutError(
                f"Run {self.checkpoint_id!r} took longer than its timeout of {limit:g} s. "
                "It can be resumed."
            )
        await anyio.lowlevel.checkpoint_if_cancelled()
        return await self._suspend()

    async def _advance(self) -> list[Any]:
        """Return the output in a list, or an empty list if the run has to wait."""
        while True:
            await anyio.lowlevel.checkpoint_if_cancelled()
            with outside_steps():
                try:
                    result = await self._step.execute(self._input)
                    if self._step.sink is not None:
                        self._step.sink.finish(result)
                    return [self._step.work.value_of(result)]
                except Paused as pause:
                    self._interrupts = pause.interrupts
                if not await self._a_wait_is_over():
                    return []
                await self._step.commit()
            self.claim.stored = await StoredRun.read(self.claim.store, self.checkpoint_id)
            self._interrupts = ()
            self._prepare()

    async def _a_wait_is_over(self) -> bool:
        """One may have fallen due while its siblings ran. With `wait`, wait until one does."""
        run, control = self._run, self.control
        questions = [run.questions[pause.id] for pause in self._interrupts]
        waits = self.options.get("wait") and all(q["kind"] in ("timer", "event") for q in questions)
        await control.read_letters()
        while questions and not control.requested and run.refusal is None:
            if any(map(run.is_due, questions)):
                return True
            if not waits:
                break
            await self._step.commit()
            left = min(q.get("wake_at", float("inf")) for q in questions) - run.now()
            with anyio.move_on_after(min(left / 1000, POLL_SECONDS)):
                await control.mail.wait()
        return False

    async def _suspend(self) -> RunResult[Any]:
        if self._interrupts and not self.control.requested:
            return await self._closing().interrupted()
        if self.hands_over and not self.control.cancelled:
            return await self._closing().queued(self._timeout)
        return await self._closing().cancelled()

    async def _end_by(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            await self._closing().failed(error)
        elif isinstance(error, SystemExit) and self.hands_over:
            await self.claim.abandon()  # If it were queued, it would end every worker in turn.
        else:
            self.control.requested = True
            await self._suspend()

    def _closing(self) -> Closing:
        return Closing(self.claim, self._step, self.control.heeded, self._interrupts)
