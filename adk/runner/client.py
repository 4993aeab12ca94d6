"""What can be done with stored runs without running them."""

import os
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from typing import Any, get_args

from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.runner.answers import as_data, check_event
from adk.runner.claim import claiming, creating
from adk.runner.control import Control
from adk.runner.conversation import Conversation
from adk.runner.options import When
from adk.stores.store import UNFINISHED, RunInfo, Status, Store
from graphflow.base.clock import Clock, system_clock, to_millis
from graphflow.base.validate import Duration, checked_id, checked_seconds
from graphflow.errors import InvalidAnswerError, InvalidValueError
from graphflow.journal.framing import encode
from graphflow.journal.log import RunLog, StepRecord
from graphflow.journal.records import CancelMessage, EventMessage
from graphflow.messages.message import Message

MAX_PAGE = 1000

_STORE_METHODS = [name for name in vars(Store) if not name.startswith("_")]


def is_store(thing: object) -> bool:
    """Whether this is an object with all the methods of a Store, and not a class or a path."""
    return not isinstance(thing, type) and all(
        callable(getattr(thing, name, None)) for name in _STORE_METHODS
    )


class RunClient:
    """The Runner's methods that need no target. They cover the whole store."""

    def __init__(self, store: Store, *, clock: Clock = system_clock) -> None:
        self.store, self._clock = store, clock

    async def status(self, checkpoint_id: str) -> Status:
        """Where a run stands. It is "crashed" if its owner died."""
        return (await self.store.info(checked_id(checkpoint_id))).status

    async def list_runs(
        self,
        *,
        status: Status | Collection[Status] | None = None,
        conversation_id: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> list[RunInfo]:
        """The newest runs first. For the next page, pass the `cursor` of this page's last run."""
        statuses = [status] if isinstance(status, str) else status
        if unknown := set(statuses or ()) - set(get_args(Status)):
            raise InvalidValueError(
                f"{unknown.pop()!r} is not one of {', '.join(get_args(Status))}."
            )
        if not 0 < limit <= MAX_PAGE:
            raise InvalidValueError(f"limit= must be from 1 to {MAX_PAGE}. Use cursor= for more.")
        if conversation_id is not None:
            checked_id(conversation_id, "conversation_id")
        return await self.store.find(
            statuses=statuses, conversation_id=conversation_id, limit=limit, cursor=cursor
        )

    async def history(self, checkpoint_id: str) -> list[StepRecord]:
        """A run's finished steps and open pauses, in the order in which they were stored."""
        return (await RunLog.read(self.store, checked_id(checkpoint_id))).steps()

    async def messages(self, conversation_id: str) -> list[Message]:
        """All that the completed runs of a conversation have said."""
        id = checked_id(conversation_id, "conversation_id")
        return (await Conversation.read(self.store, id)).transcript

    async def send_event(self, checkpoint_id: str, name: str, value: Any = None) -> None:
        """Put an event in a run's inbox, where it stays until `ctx.wait_for_event` takes it.

        A paused run goes on at its next resume, which a worker does by itself.
        """
        stored = await RunLog.read(self.store, checked_id(checkpoint_id))
        if stored.is_completed:
            raise InvalidAnswerError(f"Run {checkpoint_id!r} has completed, and takes no events.")
        check_event(stored, checked_id(name, "An event's name"), data := as_data(value))
        await self._post(checkpoint_id, {"event": name, "value": data, "at": self._now()})

    async def cancel(
        self, checkpoint_id: str, *, when: When = "now", timeout: Duration | None = None
    ) -> bool:
        """Ask a run to stop, in whatever process it is. Return False if it had ended already.

        "after_model" and "after_tools" wait for that point in each agent, and elsewhere for the
        running steps, but for no longer than `timeout`. A cancelled run can be resumed.
        """
        if when not in get_args(When):
            raise InvalidValueError(f"when= is one of {', '.join(get_args(When))}, not {when!r}.")
        limit = None if timeout is None else checked_seconds(timeout, "timeout=", InvalidValueError)
        if await self.status(checkpoint_id) not in UNFINISHED:
            return False
        await self._post(checkpoint_id, {"cancel": when, "timeout": limit})
        await self._cancel_if_idle(checkpoint_id)
        return True

    async def fork(self, checkpoint_id: str, new_id: str, *, at: str | None = None) -> None:
        """Copy a run up to just before the step whose address is `at`, or else as far as it got.

        Resume the copy to go on from there. It adds nothing to the original's conversation.
        """
        stored = await RunLog.read(self.store, checked_id(checkpoint_id))
        records = stored.forked(stored.fork_point(at), os.urandom(16).hex())
        info = self._new_run(checked_id(new_id), stored.start["target"])
        async with creating(self.store, info, records) as claim:
            await claim.end("interrupted", self._now(), letters=0)

    async def delete(self, checkpoint_id: str) -> None:
        """Remove a run that is not running. Its forks and its conversation stay."""
        await self.store.delete(checked_id(checkpoint_id))

    async def delete_conversation(self, conversation_id: str) -> None:
        """Remove a conversation and its runs, none of which may be running."""
        id = checked_id(conversation_id, "conversation_id")
        while runs := await self.store.find(conversation_id=id):
            for run in runs:  # Newest first, so that a running one is most likely met at once.
                with suppress(CheckpointNotFoundError):
                    await self.store.delete(run.checkpoint_id)
        await self.store.delete_conversation(id)

    async def prune(self, *, older_than: Duration) -> int:
        """Delete the completed, cancelled and failed runs that ended that long ago. Count them."""
        age = checked_seconds(older_than, "older_than=", InvalidValueError)
        before = self._clock() - timedelta(seconds=age)
        ended = set(get_args(Status)) - set(UNFINISHED)
        count, cursor = 0, None
        while page := await self.store.find(statuses=ended, updated_before=before, cursor=cursor):
            for run in page:
                try:
                    await self.store.delete(run.checkpoint_id)
                    count += 1
                except (CheckpointNotFoundError, RunConflictError):
                    continue  # Someone has deleted or resumed it since.
            cursor = page[-1].cursor
        return count

    def _now(self) -> int:
        return to_millis(self._clock())

    def _new_run(self, id: str, target: str, conversation_id: str | None = None) -> RunInfo:
        now = self._clock()
        return RunInfo(
            checkpoint_id=id,
            target=target,
            status="running",
            conversation_id=conversation_id,
            created_at=now,
            updated_at=now,
        )

    async def _post(self, checkpoint_id: str, letter: EventMessage | CancelMessage) -> None:
        await self.store.post(checkpoint_id, encode(letter))
        await Control.notify(checkpoint_id)

    async def _cancel_if_idle(self, checkpoint_id: str) -> bool:
        """End a run that has no owner to read the request."""
        if await self.status(checkpoint_id) not in ("queued", "interrupted", "crashed"):
            return False
        try:
            async with claiming(self.store, checkpoint_id) as claim:
                if claim.before.status not in UNFINISHED:
                    await claim.undo()
                    return False
                letters = len(await self.store.inbox(checkpoint_id))
                await claim.end("cancelled", self._now(), letters=letters)
        except RunConflictError:
            return False
        return True
