"""What can be done with stored runs without running them."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeGuard, get_args

import anyio.to_thread

from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.runner.answers import checked_event
from adk.runner.conversation import context_reader
from adk.runner.erasure import announce_erasure, erase
from adk.runner.keeper import POLL_SECONDS, LeaseKeeper
from adk.runner.lease import cancel_if_idle, new_run, store_fork
from adk.runner.memory import UserMemory
from adk.runner.options import StartOptions, When, check_options
from adk.runner.transcript import no_such_message, read_transcript, rewind
from adk.stores.errors import check_storable
from adk.stores.store import UNFINISHED, ConversationInfo, RunFilter, RunInfo, Status, Store
from adk.stores.wrapper import STORE_METHODS
from graphflow.base.clock import Clock, now_millis, system_clock
from graphflow.base.validate import Duration, checked_id, checked_seconds
from graphflow.errors import InvalidAnswerError, InvalidValueError
from graphflow.journal.framing import encode
from graphflow.journal.log import RunLog
from graphflow.journal.records import AnswerMessage, CancelMessage, EventMessage
from graphflow.messages.message import Message
from graphflow.models.costs import Price, UsageTotal
from graphflow.models.spending import total_of

if TYPE_CHECKING:
    from adk.runner.feedback import Feedback, Rating
    from graphflow.journal.steps import StepRecord

MAX_PAGE = 1000
_CANCEL_TIMEOUT = 10
"""For how many seconds `if_paused="cancel"` waits for a conversation's runs to stop."""


def is_store(thing: object) -> TypeGuard[Store]:
    """Whether this is an object with all the methods of a Store, and not a class or a path."""
    return not isinstance(thing, type) and not missing_methods(thing)


def missing_methods(thing: object) -> list[str]:
    """The methods of a Store that this lacks."""
    return [name for name in STORE_METHODS if not callable(getattr(thing, name, None))]


class Waker(Protocol):
    """Tells workers that do not poll the store about the changes that a client has made to it."""

    async def prepare(self) -> None:
        """Raise if the workers cannot be reached. Nothing is stored before this."""

    async def wake(self, checkpoint_id: str) -> None:
        """Have a worker look at a run, which has got an event."""

    async def announce_cancel(self, checkpoint_id: str) -> None:
        """Tell of a run that the client has ended itself, since it had no owner."""


class RunClient:
    """The Runner's methods that need no target. They cover the whole store."""

    def __init__(
        self, store: Store, *, clock: Clock = system_clock, waker: Waker | None = None
    ) -> None:
        self.store, self.clock, self._waker = store, clock, waker

    async def status(self, checkpoint_id: str) -> Status:
        """Where a run stands. It is "crashed" if its owner died."""
        return (await self.store.info(checked_id(checkpoint_id))).status

    async def list_runs(
        self,
        *,
        status: Status | Collection[Status] | None = None,
        conversation_id: str | None = None,
        user: str | None = None,
        target: str | None = None,
        labels: Mapping[str, str] | None = None,
        id_contains: str | None = None,
        origin_id: str | None = None,
        feedback: "Rating | None" = None,
        since: datetime | None = None,
        before: datetime | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> list[RunInfo]:
        """The runs that match every filter, the newest first. A run has to have all the `labels`.

        `origin_id` finds a run's forks. `since` and `before` go by when a run began. `feedback`
        says whether a run's lowest score is below, at or above 0.5.
        For the next page, pass the `cursor` of this page's last run.
        """
        statuses = [status] if isinstance(status, str) else status
        if unknown := set(statuses or ()) - set(get_args(Status)):
            raise InvalidValueError(
                f"{unknown.pop()!r} is not one of {', '.join(get_args(Status))}."
            )
        from adk.runner.feedback import with_rating

        _check_listing(limit, target, conversation_id=conversation_id, user=user, labels=labels)
        check_storable(id_contains, origin_id)
        _check_times(since, before)
        return await self.store.find(
            id_contains=id_contains,
            origin_id=origin_id,
            created_since=since,
            created_before=before,
            statuses=statuses,
            conversation_id=conversation_id,
            user=user,
            target=target,
            labels=with_rating(labels, feedback),
            limit=limit,
            cursor=cursor,
        )

    async def conversations(
        self,
        *,
        user: str | None = None,
        target: str | None = None,
        id_contains: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> list[ConversationInfo]:
        """The conversations that match every filter, the one with the latest activity first.

        `since` and `before` go by that activity.
        For the next page, pass the `cursor` of this page's last conversation.
        """
        _check_listing(limit, target, user=user)
        _check_times(since, before)
        return await self.store.conversations(
            id_contains=id_contains,
            user=user,
            target=target,
            updated_since=since,
            updated_before=before,
            limit=limit,
            cursor=cursor,
        )

    async def history(self, checkpoint_id: str) -> "list[StepRecord]":
        """A run's steps that have ended and its open interrupts, in the order of the journal."""
        crashed = await self.status(checkpoint_id) == "crashed"
        log = await RunLog.read(self.store, checkpoint_id)
        return log.steps(crashed=crashed, conversation=await context_reader(self.store, log))

    async def messages(self, conversation_id: str) -> list[Message]:
        """All that has been said in a conversation, in stopped and open turns too."""
        return await read_transcript(self.store, checked_id(conversation_id, "conversation_id"))

    async def rewind(
        self, conversation_id: str, *, to: str, if_paused: Literal["raise", "cancel"] = "raise"
    ) -> list[Message]:
        """Drop the message whose id is `to` and all later ones, and return them.

        A summary that covers any of them is undone. What their tools did outside is not.
        `if_paused` says whether an unfinished run is cancelled, or raises RunConflictError.
        """
        id = checked_id(conversation_id, "conversation_id")
        if not (isinstance(to, str) and to):
            raise InvalidValueError(f"to= takes a message's id, not {to!r:.80}.")
        if if_paused not in ("raise", "cancel"):
            raise InvalidValueError('if_paused= is "raise" or "cancel".')
        if if_paused == "cancel":
            if all(message.id != to for message in await self.messages(id)):
                raise no_such_message(to)
            await cancel_unfinished(self, id)
        return await rewind(self.store, id, to, self.clock())

    async def send_event(self, checkpoint_id: str, name: str, value: Any = None) -> None:
        """Put an event in a run's inbox, where it stays until `ctx.wait_for_event` takes it.

        A paused run goes on at its next resume, which a worker does by itself.
        """
        if self._waker is not None:
            await self._waker.prepare()
        log = await RunLog.read(self.store, checked_id(checkpoint_id))
        if log.is_completed:
            raise InvalidAnswerError(f"Run {checkpoint_id!r} has completed, and takes no events.")
        name, now = checked_id(name, "An event's name"), now_millis(self.clock)
        # Checking a megabyte of small items takes seconds, and other runs must go on.
        event = await anyio.to_thread.run_sync(checked_event, log, name, value, now)
        await post_message(self.store, checkpoint_id, event)
        if self._waker is not None:
            await self._waker.wake(checkpoint_id)

    async def cancel(
        self, checkpoint_id: str, *, when: When = "now", timeout: Duration | None = None
    ) -> bool:
        """Ask a run to stop, in whatever process it is. Return False if it had ended already.

        "after_model" and "after_tools" wait for that point in each agent, and elsewhere for the
        running steps, but for no longer than `timeout`. Its open approvals and questions
        are withdrawn. A cancelled run can be resumed, and then asks them again.
        """
        if when not in get_args(When):
            raise InvalidValueError(f"when= is one of {', '.join(get_args(When))}, not {when!r}.")
        limit = None if timeout is None else checked_seconds(timeout, "timeout=", InvalidValueError)
        if await self.status(checkpoint_id) not in UNFINISHED:
            return False
        await post_message(self.store, checkpoint_id, {"cancel": when, "timeout": limit})
        if await cancel_if_idle(self.store, checkpoint_id, self.clock) and self._waker is not None:
            await self._waker.announce_cancel(checkpoint_id)
        return True

    async def fork(self, checkpoint_id: str, new_id: str, *, at: str | None = None) -> None:
        """Copy a run up to just before the step whose address is `at`, or else as far as it got.

        Resume the copy to go on from there. It adds nothing to the original's conversation.
        """
        log = await RunLog.read(self.store, checked_id(checkpoint_id))
        length, key = log.fork_point(at), os.urandom(16).hex()
        fork = new_run(checked_id(new_id), log.target_names[-1], self.clock())
        await store_fork(self.store, log, length, fork, key=key, status="interrupted")

    async def delete(self, checkpoint_id: str) -> None:
        """Remove a run that is not running. Its forks and its conversation stay."""
        await self.store.delete(checked_id(checkpoint_id))

    async def give_feedback(
        self, checkpoint_id: str, score: float, comment: str = "", *, actor: str | None = None
    ) -> None:
        """Store what a run's user, or else `actor`, thinks of it, in place of their last word.

        The score is from 0, the worst, to 1, the best.
        """
        from adk.runner.feedback import Feedback, write_feedback

        given = Feedback(score=score, comment=comment, actor=actor, updated_at=self.clock())
        await write_feedback(self.store, checked_id(checkpoint_id), given)

    async def feedback(self, checkpoint_id: str) -> "list[Feedback]":
        """The feedback on a run: its user's first, and then the others' by name."""
        from adk.runner.feedback import read_feedback

        return await read_feedback(self.store, checked_id(checkpoint_id), self.clock())

    def memory(self, user: str) -> UserMemory:
        """What is remembered about a user: the entries that their runs reach as `ctx.memory`."""
        return UserMemory(self.store, user, self.clock)

    async def usage(
        self,
        *,
        by_label: str | None = None,
        prices: Mapping[str, Price] | None = None,
        user: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
    ) -> dict[str | None, UsageTotal]:
        """The stored runs' tokens and cost for each user, or for each value of a label.

        `prices` are by the models' names, and take precedence over list prices. `since` and
        `before` go by when a run began.
        """
        prices = Price.table(prices)
        _check_listing(1, by_label, user=user, labels=labels)
        _check_times(since, before)
        sums = await self.store.usage(
            by_label=by_label, user=user, labels=labels, created_since=since, created_before=before
        )
        return {group: total_of(counters, prices) for group, counters in sums.items()}

    async def delete_conversation(self, conversation_id: str) -> None:
        """Stop a conversation's runs, in any process, and erase it with them and their forks."""
        id = checked_id(conversation_id, "conversation_id")
        affected: list[RunFilter] = [{"conversation_id": id}, {"origin_conversation_id": id}]
        delete = partial(self.store.delete_conversation, id)
        await erase(self.store, self.clock, affected, self.cancel, delete)

    async def delete_user(self, user: str) -> None:
        """Stop a user's runs, and erase them, their forks, conversations and memories."""
        delete = partial(self.store.delete_user, checked_id(user, "user"))
        await erase(self.store, self.clock, [{"user": user}], self.cancel, delete)

    async def prune_conversations(self, *, older_than: Duration) -> int:
        """Delete the conversations that have been idle that long, and count them.

        One with an unfinished run stays. Memories that have expired are removed too.
        """
        store, before = self.store, self._ago(older_than)
        await store.delete_expired_items(self.clock())
        count, cursor = 0, None
        while page := await store.conversations(updated_before=before, cursor=cursor):
            for conversation in page:
                id = conversation.conversation_id
                if not await store.find(conversation_id=id, statuses=UNFINISHED, limit=1):
                    with suppress(RunConflictError):  # Someone has gone on with it since.
                        await store.delete_conversation(id, if_unchanged=conversation)
                        count += 1
            cursor = page[-1].cursor
        if count:
            await announce_erasure(store, self.clock)
        return count

    async def prune(self, *, older_than: Duration) -> int:
        """Delete the completed, cancelled and failed runs that ended that long ago. Count them.

        Memories that have expired are removed too.
        """
        before = self._ago(older_than)
        await self.store.delete_expired_items(self.clock())
        ended = set(get_args(Status)) - set(UNFINISHED)
        count, cursor = 0, None
        while page := await self.store.find(statuses=ended, updated_before=before, cursor=cursor):
            for run in page:
                try:
                    await self.store.delete(run.checkpoint_id, if_unchanged=run)
                    count += 1
                except (CheckpointNotFoundError, RunConflictError):
                    continue  # Someone has deleted or resumed it since.
            cursor = page[-1].cursor
        return count

    def _ago(self, age: Duration) -> datetime:
        seconds = checked_seconds(age, "older_than=", InvalidValueError)
        return self.clock() - timedelta(seconds=seconds)


def _check_listing(limit: int, target: str | None, **filters: object) -> None:
    if not 0 < limit <= MAX_PAGE:
        raise InvalidValueError(f"limit= must be from 1 to {MAX_PAGE}. Use cursor= for more.")
    check_storable(target)
    check_options(filters, StartOptions)


def _check_times(*times: datetime | None) -> None:
    for time in times:
        if time is not None and not (isinstance(time, datetime) and time.tzinfo):
            raise InvalidValueError(
                f"since= and before= take a datetime with a time zone, not {time!r:.80}."
            )


async def cancel_unfinished(client: RunClient, conversation_id: str) -> None:
    """Cancel a conversation's unfinished runs, and give them some time to stop."""
    find = partial(client.store.find, statuses=UNFINISHED, conversation_id=conversation_id)
    for run in await find():
        await client.cancel(run.checkpoint_id)
    with anyio.move_on_after(_CANCEL_TIMEOUT):
        while await find():
            await anyio.sleep(POLL_SECONDS / 5)


async def post_message(
    store: Store, checkpoint_id: str, message: EventMessage | AnswerMessage | CancelMessage
) -> None:
    """Add a message to a run's inbox. An owner on this event loop reads it at once."""
    blobs: dict[str, bytes] = {}
    await store.post(checkpoint_id, encode(message, blobs=blobs), blobs)
    await LeaseKeeper.notify(checkpoint_id)
