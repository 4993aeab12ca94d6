"""A child run, as the step that stands for it in its parent drives it."""

from contextlib import suppress
from functools import partial
from typing import Any, Unpack, cast

import anyio
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from temporalio import activity

from adk.agents.agent import MAX_DEPTH, record_stop_reason
from adk.agents.handlers.children import RemoteWatchers, UnwatchedAgentError
from adk.agents.rounds import MemberPrompt, rounds_cell
from adk.errors import (
    CheckpointExistsError,
    CheckpointNotFoundError,
    MaxDepthError,
    RunConflictError,
    TemporalError,
)
from adk.redactions import REDACTIONS, add_redactions
from adk.runner.call_options import is_storable
from adk.runner.feedback import without_rating
from adk.runner.keeper import LeaseKeeper
from adk.runner.lease import new_run, store_fork
from adk.runner.opener import RunOpener
from adk.runner.options import ResumeOptions, StartOptions, When
from adk.runner.result import RunResult
from adk.runner.segment import Segment
from adk.runner.target import Target
from adk.temporal.children.relay import ChildInterrupt, merge_session, relay_event
from adk.temporal.client import FleetWaker
from adk.temporal.database.retry import retry_store_call
from adk.temporal.fleet import Fleet
from adk.temporal.following import FeedReader, Follower
from graphflow.base.clock import now_millis, to_millis
from graphflow.base.concurrency import task_group
from graphflow.errors import CheckpointMismatchError, InvalidAnswerError, StepError, StoreError
from graphflow.journal.address import (
    PLACED,
    escape,
    is_within,
    moved,
    path_beneath,
    root_of,
    unnumbered,
)
from graphflow.journal.failures.copies import remote_copy
from graphflow.journal.interrupts import Interrupt
from graphflow.journal.log import RunLog
from graphflow.journal.records import UNFINISHED, OnChanged, StartedFields
from graphflow.runtime.core.choices import choice_by_address
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe.events import Event
from graphflow.runtime.signals import Abort, Paused
from graphflow.runtime.works.cells import SESSION, SESSION_CODEC
from graphflow.runtime.works.interrupts import TimedOut
from graphflow.tools.answers import Edit
from graphflow.tools.review import Arguments, Edited, EditReview
from graphflow.tools.stored_outcomes import unsettled_calls
from graphflow.values.display import to_display_json
from graphflow.values.sent import Sent

_TIMED_OUT = Sent.of(TimedOut(), "The timeout")


def target_for(work: Work[Any, Any]) -> Target:
    """An agent or tool of some target, as a target of its own."""
    target = Target(_WorkComponent(work))
    target.require_name("A pool")
    return target


class _WorkComponent(Component[Any, Any]):
    def __init__(self, work: Work[Any, Any]) -> None:
        self._work = work

    def __work__(self) -> Work[Any, Any]:
        return self._work


class _OwnStoreError(Exception):
    """Carries a StoreError of the child's own code past the handlers for our store's faults."""

    def __init__(self, error: StoreError) -> None:
        super().__init__(str(error))
        self.error = error


class ChildRun:
    """One child run. Its id follows from the step's key, so a parent that moves finds it again."""

    def __init__(
        self,
        fleet: Fleet,
        pool: str,
        parent: LeaseKeeper,
        step: Step,
        work: Work[Any, Any],
        relayed: dict[str, int],
    ) -> None:
        self._fleet, self._store, self._pool = fleet, fleet.store, pool
        self._parent, self._step, self._relayed = parent, step, relayed
        self._id = f"{parent.lease.checkpoint_id[:200]}~{step.key[:16]}"
        self._target = target_for(work)
        self._client = FleetWaker(fleet, {self._target.name: pool}).client()
        self._opener = RunOpener(self._target, self._client, resumes_queued=False)
        reader = FeedReader(fleet, self._id, after=relayed.get(self._id, 0))
        self._follower = Follower(fleet, self._target, reader, self._relay)
        self._marker = step.group(PLACED)
        self._facts: StartedFields = self._marker.replay.started or StartedFields()
        """What the parent's journal says about the child."""
        self._latest: RunResult[Any]
        self._pause: Paused | None = None
        """How the step paused with the child's interrupts, once it has."""

    async def run(self, value: Any) -> Any:
        """Take the child to its end and return its output, or pause with its interrupts."""
        step, is_tool = self._step, self._target.work.kind == "tool"
        # A tool reads its arguments from their JSON form, wherever it runs.
        given = to_jsonable_python(value) if is_tool else value
        step.run.unknown_outcomes.pop(self._marker.address, None)  # Left by an earlier attempt.
        try:
            if self._facts.get("run") != self._id:  # It is new, or the parent is a fork.
                if "length" in self._facts:
                    await retry_store_call(self._fork, self._facts["run"], self._facts["length"])
                self._facts = {}
                await self._record()
            self._latest = await retry_store_call(self._open, given)
            await self._relay_interrupts()
            log = await RunLog.read(self._fleet.retrying_store, self._id)
        # With either of these the child has not failed, so no code may catch them.
        except CheckpointMismatchError as error:
            address = moved(error.address, root_of(error.address), step.address)
            raise Abort(error.at(address)) from None
        except StoreError as error:
            raise Abort(error) from None
        except Exception as error:
            await self._record(failure_told=True)
            if isinstance(error, MaxDepthError | UnwatchedAgentError):  # These end the whole run.
                raise Abort(error) from None
            if isinstance(error, _OwnStoreError):
                raise error.error from None
            raise
        except BaseException as stop:
            settle = partial(self._settle, given, is_edited=isinstance(stop, Edited))
            step.run.unknown_outcomes[self._marker.address] = settle
            raise
        if self._latest.status == "cancelled":
            if self._parent.is_cancelled:
                raise Paused
            raise StepError("Cancelled", f"The child run {self._id!r} was cancelled.")
        self._relayed.pop(self._id, None)
        step.spend(self._latest.usage)
        await merge_session(step, log)
        if not is_tool:
            record_stop_reason(step, self._latest.stop_reason)
            cells = log.restore().cells
            add_redactions(step, cells.latest(REDACTIONS))
            if isinstance(value, MemberPrompt):
                rounds = cells.latest(rounds_cell(log.root_address))
                step.write_cell(rounds_cell(step.address), rounds)
        elif (edit := self._facts.get("edit")) is not None:
            step.attach(Edit(edit))
        return self._latest.output

    async def _settle(self, value: Any, failure: Exception | None, *, is_edited: bool) -> None:
        """Before the parent goes on without the child, pause if that has an unknown outcome.

        If the parent's hooks have refused an Edit, withdraw the approval that the child waits for.
        """
        try:
            tree = (await RunLog.read(self._fleet.retrying_store, self._id)).replay_tree()
            if tree is not None and any(unsettled_calls("", tree)):
                if self._pause is not None:
                    raise self._pause
                self._latest = await retry_store_call(self._open, value)
                await self._relay_interrupts()
            elif is_edited:
                await retry_store_call(self._client.cancel, self._id)
        except _OwnStoreError as own:
            raise own.error from None
        except CheckpointNotFoundError:
            pass  # It was cut off before it began.
        except (CheckpointMismatchError, StoreError) as error:
            raise Abort(error) from None
        self._step.run.unknown_outcomes.pop(self._marker.address, None)

    async def _record(self, **facts: Unpack[StartedFields]) -> None:
        """Commit what the parent has to know of the child, should it move to another worker."""
        known: StartedFields = {"pool": self._pool, "run": self._id, **self._facts, **facts}
        self._facts = self._marker.mark_started(**known)
        await self._step.commit()

    async def _fork(self, original_id: str, length: int) -> None:
        """Give a fork a child of its own: the original's, as it was when the parent last paused."""
        with suppress(CheckpointNotFoundError):
            await self._store.info(self._id)
            return  # An earlier segment has made the copy, and was cut off before it recorded that.
        fork = new_run(self._id, self._target.name, self._fleet.clock())
        try:
            log = await RunLog.read(self._store, original_id)
            await store_fork(self._store, log, length, fork, key=self._step.key, status="cancelled")
        except CheckpointExistsError:
            pass
        except CheckpointNotFoundError:
            if choice_by_address(self._step, self._step.address) != "new":
                raise CheckpointMismatchError(
                    escape(self._target.name),
                    f"its child run {original_id!r} was deleted before this fork had copied it",
                    "Fork the run before that step, or restore the original.",
                    new="start the child anew, and repeat what it had done",
                ) from None

    # Each of these returns when the child next stops.

    async def _open(self, value: Any) -> RunResult[Any]:
        """Start the child, resume it or rejoin it, whichever it needs."""
        try:
            run = await self._store.info(self._id)
        except CheckpointNotFoundError:
            await self._check_depth()
            session = SESSION_CODEC.load(self._step.visible_cell(SESSION.key))
            parent = await self._store.info(self._parent.lease.checkpoint_id)
            options = StartOptions(
                checkpoint_id=self._id,
                session=session,
                options=self._options(),
                user=parent.user,
                labels=without_rating(parent.labels),
            )
            segment = await self._opener.start(value, options, parent=parent.checkpoint_id)
            return await self._drive(segment)
        if self._facts.get("failure_told"):  # The parent is retrying, or was resumed.
            await self._record(failure_told=False)
            return await self._resume({}, None)
        if self._choices() and run.status in UNFINISHED:  # It may be unable to go on without them.
            return await self._resume({}, None)
        return await self._rejoin()

    async def _check_depth(self) -> None:
        """Each run counts only its own nested agents, so count the runs above this one too."""
        durability, id = self._step.run.durability, self._parent.lease.checkpoint_id
        if durability is None or not durability.is_child:
            return
        for _ in range(MAX_DEPTH):
            if (above := (await RunLog.read(self._store, id)).start.get("parent")) is None:
                return
            id = above
        raise MaxDepthError(
            f"Placed agents and tools are nested more than {MAX_DEPTH} deep. "
            f"If {self._target.name!r} reaches itself, it needs a way to stop."
        )

    def _options(self) -> dict[str, list[Any]]:
        """The call options for this step and the nodes beneath it, by their paths in the child."""
        scope, own = self._step.scope, unnumbered(self._step.address)
        beneath = {
            path: list(options)
            for address, (_, options) in scope.by_path.items()
            if options and (path := path_beneath(address, own))
        }
        # The caller's can all be stored. The rest are those that agents above keep for their hooks.
        inherited = filter(is_storable, scope.options)
        return {"": [*inherited, RemoteWatchers.above(self._step)], **beneath}

    def _choices(self) -> OnChanged | None:
        """The parent's `on_changed=`, by the addresses that the child's steps have in the child."""
        durability, own = self._step.run.durability, self._step.address
        given = durability.on_changed if durability else None
        if given is None or isinstance(given, str):
            return given
        return {
            moved(address, own, escape(self._target.name)): choice
            for address, choice in given.items()
            if is_within(address, own)
        }

    async def _rejoin(self) -> RunResult[Any]:
        """Find out what the child did while the parent was paused or moving."""
        inbox_length = len(await self._store.inbox(self._id))
        self._follower.ignore_stops_before(len(await self._store.read(self._id)))
        await self._follower.catch_up()
        run = await self._store.info(self._id)
        is_due = run.wake_at is not None and to_millis(run.wake_at) <= now_millis(self._fleet.clock)
        if is_due or run.status in ("queued", "running", "crashed"):
            result = await self._wait()
        else:
            self._follower.ignore_stops_before(0)
            await self._follower.catch_up()
            if (result := await self._opener.read(self._id)).error is not None:
                error = remote_copy(result.error)
                raise _OwnStoreError(error) if isinstance(error, StoreError) else error
        if result.status == "cancelled" and len(await self._store.inbox(self._id)) == inbox_length:
            # The cancel is older than the parent's resume, which overrules it.
            return await self._resume({}, None)
        return result

    async def _resume(self, answers: dict[str, Any], actor: str | None) -> RunResult[Any]:
        options: ResumeOptions = {
            "actor": actor,
            "on_changed": self._choices(),
            "options": self._options(),
        }
        while True:
            try:
                opened = await self._opener.reopen(self._id, answers, options)
                return await self._drive(opened) if isinstance(opened, Segment) else opened
            except RunConflictError:  # One of its timers has woken it.
                await anyio.sleep(self._fleet.takeover / 10)

    async def _drive(self, segment: Segment) -> RunResult[Any]:
        self._follower.expect_stop_of(segment)
        with anyio.CancelScope(shield=True):
            await self._follower.catch_up()
            queue = await self._fleet.queue(self._target.name, self._pool)
            with suppress(TemporalError):  # The child is stored by then, and a worker will find it.
                await self._fleet.hand_over(segment, queue, self._parent.lease.checkpoint_id)
        return await self._wait()

    async def _wait(self) -> RunResult[Any]:
        parent = self._parent
        try:
            async with task_group() as group:
                if self._target.work.kind == "agent":
                    group.start_soon(self._forward_cancel_at_safe_point)
                result = await self._follower.next_stop()
                group.cancel_scope.cancel()
        except StoreError as error:
            if error is self._follower.failure:
                raise _OwnStoreError(error) from None
            raise
        except anyio.get_cancelled_exc_class():
            # A parent that only moves to another worker will rejoin the child, so that goes on.
            stops = parent.is_stopping or parent.lease_lost is not None or activity.is_cancelled()
            if parent.is_cancelled or not stops:
                await self._follower.cancel_run(self._client)
            raise
        return result

    # Between the child and its parent.

    async def _forward_cancel_at_safe_point(self) -> None:
        parent = self._parent
        while not (parent.is_cancelled and parent.stop_request.points):
            await parent.changed.wait()
        for point in parent.stop_request.points:
            await self._client.cancel(self._id, when=cast(When, point))

    def _relay(self, event: Event) -> None:
        relay_event(self._step, event)
        self._relayed[self._id] = event.seq

    async def _relay_interrupts(self) -> None:
        """Open the child's interrupts as the parent's own, for as long as any gets an answer."""
        unanswered: dict[str, Paused] = {}
        while self._latest.status == "interrupted":
            interrupts = self._latest.interrupts
            untried = (interrupt for interrupt in interrupts if interrupt.id not in unanswered)
            if (interrupt := next(untried, None)) is None:
                await self._record(length=len(await self._fleet.retrying_store.read(self._id)))
                self._pause = Paused.together(unanswered[waiting.id] for waiting in interrupts)
                raise self._pause
            deliver = partial(self._deliver, interrupt)
            work = ChildInterrupt(interrupt, now_millis(self._fleet.clock), deliver)
            try:
                await self._step.child(f":child-{interrupt.id}", work).execute(interrupt.info)
            except Edited:
                raise
            except Paused as paused:
                unanswered[interrupt.id] = paused

    async def _deliver(self, interrupt: Interrupt, answer: Sent, actor: str | None) -> None:
        if answer.classes is not None and answer.data == _TIMED_OUT.data:
            # The child has the same timer.
            self._latest = await retry_store_call(self._rejoin)
            return
        if interrupt.kind == "approval" and self._target.work.kind == "tool":
            edit, review = _edited_arguments(answer), self._step.attached(EditReview)
            if edit is not None and review is not None:
                _refuse_changed_edit(edit, review.passed_on(edit))
            await self._record(edit=edit)
        try:
            self._latest = await retry_store_call(self._resume, {interrupt.id: answer}, actor)
        except InvalidAnswerError:  # The child may ask something else now.
            self._latest = await retry_store_call(self._opener.read, self._id)
            raise


def _refuse_changed_edit(edit: Arguments, passed_on: Arguments) -> None:
    """The child takes an Edit as its approval, so the hooks must let through that very Edit."""
    if passed_on != edit:
        raise InvalidAnswerError(
            f"The agent's handlers change these arguments to {to_display_json(passed_on)}. "
            "To approve that, answer with those."
        )


def _edited_arguments(answer: Sent) -> dict[str, Any] | None:
    """The JSON form of the arguments that an approval gives, if it is an Edit."""
    try:
        edit = TypeAdapter(Edit).validate_python(answer.value(Edit))
        return {name: to_jsonable_python(value) for name, value in edit.arguments.items()}
    except ValueError:
        return None
