"""A segment: one stretch of a run under one lease, from its start or resume until it stops."""

from collections.abc import Mapping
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
from adk.runner.replay import MESSAGE_KINDS, first_step, load_value
from adk.runner.result import RunResult
from adk.runner.target import Target
from graphflow.base.clock import Clock
from graphflow.base.concurrency import task_group
from graphflow.base.validate import seconds
from graphflow.errors import CheckpointMismatchError, StepTimeoutError, StoreError
from graphflow.journal.inbox import Inbox
from graphflow.journal.interrupts import Interrupt, needs_a_person
from graphflow.messages.message import Message
from graphflow.runtime.core.run import Answers, Durability, Run, SharedLimits
from graphflow.runtime.core.step import Placement
from graphflow.runtime.observe import events
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.signals import Paused, unwrap_abort
from graphflow.runtime.streams.pipe import Pipe


class Segment:
    """Runs the target on a claimed run. However `drive` ends, the run is given up."""

    hands_over = False
    """If its worker stops it, the run is left queued, for a worker to go on with."""
    _limits: SharedLimits | None = None
    _placement: Placement | None = None

    def __init__(
        self,
        target: Target,
        claim: Claim,
        conversation: Conversation,
        clock: Clock,
        options: RunOptions,
        feed: EventFeed | None,
        answers: Mapping[str, Any] | None = None,
        actor: str | None = None,
    ) -> None:
        self._target, self.claim, self._conversation = target, claim, conversation
        self._clock, self.options, self.feed = clock, options, feed
        self.checkpoint_id = claim.lease.checkpoint_id
        inbox = Inbox(partial(claim.store.inbox, self.checkpoint_id))
        self.control = Control(claim, inbox, claim.stored.inbox_offset)
        self._interrupts: tuple[Interrupt, ...] = ()
        request = claim.stored.end.get("request") if claim.stored.end else None
        queued = Answers(request["answers"], request["actor"]) if request else Answers()
        self.answers = Answers({**queued.pending, **answers}, actor) if answers else queued
        self._timeout = options.get("timeout") or (request["timeout"] if request else None)
        if conversation.id is not None and claim.stored.joined is None:
            claim.journal.append(conversation.mark)
        self._prepare()

    def join(self, limits: SharedLimits, placement: Placement) -> None:
        """Run under a fleet's limits and placement."""
        self._limits, self._placement = limits, placement
        self._prepare()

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
        if self.answers.refusal is not None:
            raise self.answers.refusal
        if self.feed is not None and result.status == "interrupted":
            self.feed.emit(events.RunInterrupted, self._step.address, result.interrupts)
        return result

    def _prepare(self) -> None:
        stored, options = self.claim.stored, self.options
        self._said: list[Message] = []
        self._durability = Durability(
            stored,
            self.claim.journal,
            self.control.inbox,
            conversation=tuple(self._conversation.context),
            answers=self.answers,
            stop=self.control.stop_request,
            limits=self._limits,
            on_result=partial(_keep_message, self._said),
        )
        self._run = Run(
            options.get("deps"), self._clock, durability=self._durability, events=self.feed
        )
        self._step = step = first_step(
            self._run, self._target, stored, *aimed_in(options), placement=self._placement
        )
        if self.feed is not None and step.work.streams:
            step.stream_to(Pipe(on_chunk=partial(self.feed.emit, events.OutputChunk, step.address)))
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
            with unwrap_abort():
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
            await self.claim.reload()
            self._interrupts = ()
            self._prepare()

    async def _a_wait_is_over(self) -> bool:
        """One may have fallen due while its siblings ran. With `wait`, wait until one does."""
        run, control = self._run, self.control
        questions = [self._durability.interrupts[pause.id] for pause in self._interrupts]
        waits = self.options.get("wait") and not any(needs_a_person(q["kind"]) for q in questions)
        await control.read_letters()
        while questions and not control.requested and self.answers.refusal is None:
            if any(self._durability.is_due(q, run.now()) for q in questions):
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
        return Closing(
            self.claim,
            self._step,
            self.control.heeded,
            self._interrupts,
            self._durability,
            self._said,
        )


def _keep_message(said: list[Message], kind: str, result: Any) -> None:
    if kind in MESSAGE_KINDS:
        said.append(result)
