"""A segment: one stretch of a run under one lease, from its start or resume until it stops.

The life of a segment. The opener makes one for a run that it has claimed. The constructor builds
the root step, so a run that clearly no longer fits its code is refused before anything is written.
After that exactly one of two methods is called, and either releases the run however it ends.
`enqueue` leaves the run to a worker. `drive` executes the root step here, while the keeper renews
the lease. A pause unwinds the whole stack, so if an interrupt has become due by then, the journal
is read again and the code is replayed from the top, under the same lease: going on after a timer
takes the same path as going on after a restart. A function that continues as new also gets another
pass, over a journal that has taken the old one's place. At last one write stores the remaining
records, the "end" record and the conversation's entry, and releases the run, so these never
disagree.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any, NamedTuple, Unpack

import anyio
import anyio.lowlevel

from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.redactions import REDACTIONS, redacted
from adk.report import Report
from adk.runner.answers import queued_answers, queued_request
from adk.runner.call_options import restore_options
from adk.runner.continuing import continued_journal
from adk.runner.conversation import SPLICE_CODEC, Conversation
from adk.runner.entries import completed_entry, plain_report
from adk.runner.items import OwnedItems
from adk.runner.keeper import POLL_SECONDS, LeaseKeeper
from adk.runner.lease import Claim, cancel_if_idle
from adk.runner.replay import first_step, known_messages, load_value
from adk.runner.result import RunResult
from adk.runner.target import Target
from adk.runner.unknown_outcomes import refuse_repeat
from adk.stores.store import Status
from adk.turn_records import input_id
from graphflow.base.clock import Clock
from graphflow.base.validate import seconds
from graphflow.errors import CheckpointMismatchError, StepTimeoutError, StoreError
from graphflow.journal.failures.describing import MAX_LISTED_MESSAGE, abridged, describe_failure
from graphflow.journal.interrupts import (
    Interrupt,
    first_wake,
    interrupt_of,
    is_settled,
    is_withdrawn_by_cancel,
)
from graphflow.journal.records import AskedRecord, ConversationEntry, EndFields
from graphflow.messages.history import splice
from graphflow.messages.usage import Usage, counts_of
from graphflow.runtime.core.answers import Answers, AnswerSet
from graphflow.runtime.core.durability import Durability, SharedLimits
from graphflow.runtime.core.run import Playback, Run
from graphflow.runtime.core.scope import Placement
from graphflow.runtime.observe import events
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.signals import Abort, Continued, Paused, unwrap_abort
from graphflow.runtime.streams.pipe import Pipe
from graphflow.tools.outcomes import list_unknown_outcomes
from graphflow.values.sent import Sent


class Host(NamedTuple):
    """What the code that drives a segment provides for it."""

    events: EventFeed | None = None
    is_worker: bool = False
    """A worker that stops a segment leaves its run queued. Anyone else leaves it cancelled."""
    limits: Callable[[LeaseKeeper], SharedLimits] | None = None
    """On Temporal, makes the limits that all workers share. Their slots end with the lease."""
    placement: Callable[[LeaseKeeper], Placement] | None = None
    """On Temporal, makes the object that runs steps in other pools."""
    playback: Playback | None = None
    """For a rehearsal."""
    has_room: Callable[[], bool] = lambda: False
    """Whether a worker can spare the place that a run keeps during a short sleep."""


PLAIN_CALL = Host()
"""The host of a call such as `Runner.run`, which has no stream and no worker."""


class Segment:
    """Runs the target on a claimed run.

    Args:
        overruled: The requests to cancel before this index of the inbox are ignored.
    """

    def __init__(
        self,
        target: Target,
        claim: Claim,
        conversation: Conversation,
        clock: Clock,
        options: Mapping[str, Any],
        host: Host,
        *,
        answers: Mapping[str, Sent] | None = None,
        overruled: int = 0,
    ) -> None:
        self._target, self.claim, self._conversation = target, claim, conversation
        self._clock, self.options, self.events = clock, options, host.events
        self.checkpoint_id, log = claim.lease.checkpoint_id, claim.log
        self.keeper = LeaseKeeper(claim.store, claim.lease, log, overruled)
        self._in_worker, self._playback = host.is_worker, host.playback
        self._limits = host.limits(self.keeper) if host.limits else None
        self._placement = host.placement(self.keeper) if host.placement else None
        # A queued run holds the answers and the timeout of the resume that queued it.
        request, own = log.request, queued_answers(log)
        if answers:
            own = AnswerSet({**own.pending, **answers}, options.get("actor"))
        self.answers = Answers(
            log, self.keeper.inbox, lambda record: claim.journal.append(record), own
        )
        timeout = options.get("timeout") or (request["timeout"] if request else None)
        self._timeout = None if timeout is None else seconds(timeout)
        self._on_changed = options.get("on_changed") or (request and request.get("on_changed"))
        self._stays = PLAIN_CALL.has_room  # A pause does not use up the timeout, and waiting would.
        if self._timeout is None:
            self._stays = (lambda: True) if options.get("wait") else host.has_room
        self._is_renamed = target.is_renamed(log, self._on_changed or None)
        self._call_options = restore_options(
            log, target.work, options.get("options"), self._on_changed or None
        )
        if conversation.id is not None and log.joined is None:
            claim.journal.append(conversation.joined_record)
        self._own_error: StoreError | None = None
        """One that the run's code raised, about some other store."""
        self._begin_pass()

    def first_seq(self) -> int:
        """A number above those of any earlier segment's events, which are not stored."""
        return max(self._run.now() - int(self.claim.log.start["at"]), 0) * 1000

    @property
    def is_resume(self) -> bool:
        """Whether the run had an owner before this one."""
        return self.claim.log.end is not None or self.claim.before.status == "crashed"

    @property
    def is_asleep(self) -> bool:
        """Whether the run is waiting through a short sleep."""
        return self._durability.is_asleep

    async def enqueue(self) -> None:
        """Release the run without running anything, for a worker to go on with."""
        await self._end_stopped(
            requeue=True, before=self.claim.before.status if self.is_resume else None
        )

    async def drive(self) -> RunResult[Any]:
        """Run until the target returns, fails, pauses or is stopped."""
        try:
            self._record_changes()
            result = await self._run_and_release()
        except CheckpointMismatchError:
            await self.claim.undo()
            raise
        except BaseException as error:
            with suppress(StoreError, RunConflictError, CheckpointNotFoundError):
                await self._end_after(error)
            raise
        if result.status == "interrupted":
            if self.events is not None and self.answers.refusal is None:
                self.events.emit(events.RunInterrupted, self._root.address, result.interrupts)
            if await self._obey_late_cancel():
                result = self._result("cancelled", self._root.attached(Report))
        if self.answers.refusal is not None:
            raise self.answers.refusal
        return result

    # Running.

    def _record_changes(self) -> None:
        """Record what this resume changes about the whole run. A queued one has it in `request`."""
        if self._is_renamed:
            self.claim.journal.append({"type": "renamed", "target": self._target.name})
        if (options := self._call_options.stored) != self.claim.log.call_options:
            self.claim.journal.append({"type": "options", "options": options})

    def _begin_pass(self) -> None:
        """Make the root step for one pass over the code, which replays the claim's log."""
        log = self.claim.log
        self._interrupts: tuple[Interrupt, ...] = ()
        self._durability = Durability(
            self.claim.store,
            log,
            self.claim.journal,
            self.keeper.inbox,
            conversation=tuple(self._conversation.context),
            lasting=self._conversation.cells,
            user=self.claim.before.user,
            items=OwnedItems(self.claim.store, self.claim.lease, self.claim.before, self._clock),
            answers=self.answers,
            on_changed=self._on_changed or None,
            stop=self.keeper.stop_request,
            limits=self._limits,
            on_restart=list_unknown_outcomes,
            refuse_repeat=partial(refuse_repeat, self.claim, self._conversation, self._clock),
            may_wait=partial(_may_wait, self.keeper, self.answers, self._stays),
        )
        self._run = Run(
            self.options.get("deps"),
            self._clock,
            durability=self._durability,
            events=self.events,
            playback=self._playback,
        )
        self._root = root = first_step(
            self._run,
            self._target,
            log,
            self.options.get("callbacks") or (),
            self._call_options.by_path,
            placement=self._placement,
        )
        if self.events is not None and root.work.streams:
            root.stream_to(
                Pipe(on_chunk=partial(self.events.emit, events.OutputChunk, root.address))
            )
        self._input = load_value(self._target.inputs, log.start["input"], log)

    async def _run_and_release(self) -> RunResult[Any]:
        keeper, has_returned = self.keeper, False
        # Most runs have no timeout, and a cancel scope is a measurable part of a short run's cost.
        timer = None if self._timeout is None else anyio.move_on_after(self._timeout)
        with keeper:
            await anyio.lowlevel.checkpoint()  # Runs that never wait would starve all other tasks.
            async with keeper.renewing():
                with timer or nullcontext(), keeper.scope:
                    has_returned = await self._execute()
        if has_returned:
            return await self._end_completed()
        if keeper.lease_lost is not None:
            raise keeper.lease_lost
        if self._timeout and timer and timer.cancelled_caught:
            raise timed_out(self.checkpoint_id, self._timeout)
        await anyio.lowlevel.checkpoint_if_cancelled()
        if self._interrupts and not keeper.is_stopping:
            return await self._end_interrupted()
        return await self._end_stopped(requeue=self._in_worker)

    async def _execute(self) -> bool:
        """Make passes over the code. Return True once the target returns, or False if it pauses."""
        while True:
            await anyio.lowlevel.checkpoint_if_cancelled()
            root = self._root
            with unwrap_abort():
                try:
                    result = await root.execute(self._input)
                    if root.sink is not None:
                        root.sink.finish(result)
                    self._output = root.work.value_of(result)
                    return True
                except Paused as paused:
                    self._interrupts = paused.interrupts
                except Continued as continued:
                    if await self._continue_as_new(continued.value):
                        continue
                    return False
                except StoreError as error:  # A fault of the run's store would be an `Abort`.
                    self._own_error = error
                    raise
                except (Abort, KeyboardInterrupt, SystemExit):  # Steps keep no record of these.
                    self.claim.note_crash()
                    raise
                if not self.keeper.is_stopping:
                    self.answers.refuse_unreached({interrupt.id for interrupt in self._interrupts})
                if not await self._can_go_on():
                    return False
                await root.commit()
            await self.claim.reload()
            self._begin_pass()

    async def _continue_as_new(self, value: Any) -> bool:
        """Replace the journal and begin a pass over it, unless the run has been asked to stop."""
        keeper, taken = self.keeper, self._durability.restored.taken_events
        await keeper.read_inbox()
        if keeper.is_stopping:
            return False
        # With no await in between, so that each message is dealt with, carried over or kept.
        self.answers.refuse_unreached(())
        inbox_length = keeper.inbox.length
        unread = {at: event for at, event in keeper.inbox.events.items() if at not in taken}
        log = await self._durability.read_log()
        await self.claim.replace_journal(
            *continued_journal(self._target, log, value, self._usage, inbox_length, unread)
        )
        keeper.open_inbox(self.claim.log)
        self.answers.start_afresh(self.claim.log, keeper.inbox)
        self._on_changed = None
        self._begin_pass()
        return True

    async def _can_go_on(self) -> bool:
        """Whether an open interrupt is due by now. With `wait=`, wait for timers and events."""
        keeper, records = self.keeper, self._interrupt_records()
        kinds = (asked["kind"] for asked in records)
        waits = self.options.get("wait") and not is_settled("interrupted", kinds)
        await keeper.read_inbox()
        while records and not keeper.is_stopping:
            if any(self._durability.is_due(asked, self._run.now()) for asked in records):
                return True
            if not waits or self.answers.refusal is not None:
                break
            await self._root.commit()
            millis_left = min(asked.get("wake_at", inf) for asked in records) - self._run.now()
            with anyio.move_on_after(min(millis_left / 1000, POLL_SECONDS)):
                await keeper.changed.wait()
        return False

    def _add_unknown_outcomes(self) -> None:
        """A cancel opens one for each call that it cuts off, and no pause reports those."""
        known = {interrupt.id for interrupt in self._interrupts}
        self._interrupts += tuple(
            interrupt_of(asked)
            for id, asked in self._durability.interrupts.items()
            if asked["address"] in self._run.unknown_outcomes and id not in known
        )

    def _interrupt_records(self) -> list[AskedRecord]:
        return [self._durability.interrupts[interrupt.id] for interrupt in self._interrupts]

    # Releasing the run.

    async def _end_completed(self) -> RunResult[Any]:
        conversation = self._conversation
        report = self._root.attached(Report) or plain_report(
            conversation.context,
            self._input,
            self._output,
            input_id(self.claim.log.first_session, self._root.key),
        )
        if entries := self._run.cells.latest(REDACTIONS):
            messages, own = redacted(report.messages, entries), redacted(report.own, entries)
            report = replace(report, messages=messages, own=own)
        log, entry = self.claim.log, None
        if conversation.id is not None:
            entry = completed_entry(log, conversation, report, self._run.cells)
        known = known_messages(log, conversation) + self._durability.new_messages
        await self._end(
            "completed",
            conversation_entry=entry,
            stop_reason=report.stop_reason,
            messages=SPLICE_CODEC.dump(splice(known, report.messages), "messages"),
        )
        return self._result("completed", report, self._output)

    async def _end_interrupted(self) -> RunResult[Any]:
        now, records = self._run.now(), self._interrupt_records()
        # An event may have been read just now, and the store wakes a run only for unread ones.
        is_due = any(self._durability.is_due(asked, now) for asked in records)
        wake_at = now if is_due else first_wake(records)
        await self._end("interrupted", wake_at=wake_at, waits=[asked["id"] for asked in records])
        return self._result("interrupted", self._root.attached(Report))

    async def _end_stopped(self, *, requeue: bool, before: Status | None = None) -> RunResult[Any]:
        if self.keeper.is_cancelled or not requeue:
            self._add_unknown_outcomes()
            await self._end("cancelled")
            return self._result("cancelled", self._root.attached(Report))
        request = queued_request(self.answers.own, self._timeout)
        if before is not None:
            request["before"] = before
        if choices := self._on_changed:
            request["on_changed"] = dict(choices) if isinstance(choices, Mapping) else choices
        if self._call_options.stored != self.claim.log.call_options:
            request["options"] = self._call_options.stored
        await self._end("queued", request=request)
        return self._result("queued", None)

    async def _end_after(self, error: BaseException) -> None:
        is_store_fault = isinstance(error, StoreError) and error is not self._own_error
        if self._in_worker and (is_store_fault or isinstance(error, SystemExit)):
            # Workers take up a crashed run only so often. If it were queued, a fault that the run
            # itself brings about would hit every worker in turn, for ever.
            await self.claim.abandon()
        elif isinstance(error, Exception):
            await self._end("failed", **abridged(describe_failure(error), MAX_LISTED_MESSAGE))
        else:
            await self._end_stopped(requeue=self._in_worker)

    async def _end(
        self,
        status: Status,
        *,
        wake_at: int | None = None,
        conversation_entry: ConversationEntry | None = None,
        **fields: Unpack[EndFields],
    ) -> None:
        fields["letters"] = self.keeper.inbox_offset
        if self._root.usage:
            fields["usage"] = counts_of(self._usage)
        await self.claim.end(
            status,
            self._run.now(),
            wake_at=wake_at,
            conversation_entry=conversation_entry,
            calls=self._durability.requests.model_calls,
            target=self._target.name,
            **fields,
        )

    async def _obey_late_cancel(self) -> bool:
        """Cancel the run that was just released as paused, if a request came too late for it.

        `Runner.cancel` posts a request, and ends the run itself only if that has no owner. A
        request can arrive after this segment last read the inbox and before it released the run.
        Its sender then sees an owner and leaves the rest to it, so the run would stay paused and
        its next resume would overrule the request. The sender posts before it looks for an owner,
        and the owner releases before it looks here, so at least one of them sees the other.
        """
        with suppress(StoreError, CheckpointNotFoundError):  # The run is released already.
            await self.keeper.read_inbox()
        return self.keeper.is_cancelled and await cancel_if_idle(
            self.claim.store, self.checkpoint_id, self._clock
        )

    @property
    def _usage(self) -> Usage:
        log, usage = self.claim.log, self._root.usage or Usage()
        return log.carried_usage + usage if log.continued else usage

    def _result(self, status: Status, report: Report | None, output: Any = None) -> RunResult[Any]:
        return RunResult(
            checkpoint_id=self.checkpoint_id,
            status=status,
            output=output,
            interrupts=tuple(
                interrupt
                for interrupt in (() if status == "completed" else self._interrupts)
                if status != "cancelled" or not is_withdrawn_by_cancel(interrupt.kind)
            ),
            stop_reason=report.stop_reason if report and status == "completed" else status,
            usage=self._usage,
            messages=report.messages if report else (),
        )


def timed_out(checkpoint_id: str, limit: float) -> StepTimeoutError:
    """The error of a run that has passed its `timeout=`."""
    return StepTimeoutError(
        f"Run {checkpoint_id!r} took longer than its timeout of {limit:g} s. It can be resumed."
    )


def _may_wait(keeper: LeaseKeeper, answers: Answers, stays: Callable[[], bool]) -> bool:
    return stays() and not keeper.is_stopping and answers.are_settled()
