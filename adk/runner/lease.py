"""Owning a run, and releasing it.

Leases and fencing. Only a run's owner writes its journal, because two writers would each run the
next step. A store cannot tell a dead owner from one that is frozen or cut off, so it lets another
take the run once the owner has stopped renewing its lease. The old owner may then come back and
carry on. That is safe because each claim draws a new token, and the store checks the token in the
same atomic step as each write: the old owner's next commit is refused, and as a step waits for its
commit, it starts nothing further.

Whoever claims a run has to release it, however their code ends, or the run would look busy until
the lease ran out. So taking and releasing a lease are shielded from cancellation.
"""

from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Unpack

import anyio

from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.runner.conversation import Conversation
from adk.runner.entries import own_entries, stopped_entry
from adk.runner.items import copy_offloaded
from adk.runner.unsettled import add_unsettled, is_unsettled, remove_unsettled
from adk.stores.store import UNFINISHED, Ending, Lease, RunInfo, Status, Store
from graphflow.base.clock import Clock, from_millis, now_millis, to_millis
from graphflow.errors import StoreError
from graphflow.journal.blobs import Blobs, digests_in
from graphflow.journal.framing import encode
from graphflow.journal.interrupts import first_wake
from graphflow.journal.log import RunLog
from graphflow.journal.records import STOPPED, ConversationEntry, EndFields
from graphflow.journal.requests import CallUsage, model_calls_in
from graphflow.journal.writer import Journal
from graphflow.models.spending import counters_of


class Claim:
    """A lease on a run, with the run's journal, and its facts from before it was claimed."""

    ended: Status | None = None
    """The status that `end` has stored."""
    earlier_messages = 0
    """How many inbox messages had come before the run was claimed."""
    _adopted = False

    def __init__(self, store: Store, lease: Lease, before: RunInfo, log: RunLog) -> None:
        self.store, self.lease, self.before = store, lease, before
        self._go_on_from(log)
        self._was_unsettled = before.status in STOPPED and is_unsettled(log)
        if before.status == "crashed":  # Once the journal goes on, nothing else would tell.
            from graphflow.journal.steps import cut_off_steps

            for record in cut_off_steps(log.records):
                self.journal.append(record)
            self.note_crash()

    def note_crash(self) -> None:
        """Record that steps may have been cut off without a trace, if the run is a turn."""
        if self.before.conversation_id is not None:
            self.journal.append({"type": "crashed"})

    async def reload(self) -> None:
        """Read the run again, with all that has been committed under this lease."""
        self._go_on_from(await RunLog.read(self.store, self.lease.checkpoint_id))

    async def replace_journal(self, records: Sequence[bytes], blobs: Blobs) -> None:
        """Store the journal with which the run continues as new. Nothing may be pending."""
        log = RunLog(self.lease.checkpoint_id, records, blobs)
        with anyio.CancelScope(shield=True):
            await self.store.replace(self.lease, log.offset, records, log.inbox_start, blobs)
        self._go_on_from(log)

    @property
    def next_position(self) -> int:
        """The position in the store that follows the last record, committed or not."""
        return self.log.offset + self.journal.length

    def _go_on_from(self, log: RunLog) -> None:
        self.log = log
        self.journal = Journal(log, partial(_append, self.store, self.lease, log.offset))

    @property
    def _first_pending(self) -> int:
        return self.log.offset + self.journal.committed

    async def count_adoption(self) -> None:
        """Record this try at a crashed run now, since a process that dies records nothing."""
        self.journal.append_adoption(self.log.adoptions + 1)
        await self.journal.commit()
        self._adopted = True

    async def end(
        self,
        status: Status,
        at: int,
        *,
        wake_at: int | None = None,
        conversation_entry: ConversationEntry | None = None,
        calls: Sequence[CallUsage] = (),
        target: str | None = None,
        **fields: Unpack[EndFields],
    ) -> None:
        """Commit all that is pending with an "end" record, and release the run.

        `calls` are those that the log lacks, for the store's sums. `target` is the name that
        the store is to list the run under, so that the workers of a renamed target find it. A run
        that stops leaves its turn so far in its conversation.
        """
        entry = None
        if self.before.conversation_id and (conversation_entry or status in STOPPED):
            entry = await self._encoded_entry(conversation_entry, fields)
        await self._release(status, at, fields, entry, wake_at, calls, target)

    async def end_again(self, at: int, entry: ConversationEntry | None = None) -> None:
        """Commit all that is pending, and release a stopped run as it was, with its turn as it is.

        The `entry` is added to its conversation besides.
        """
        assert self.log.end is not None
        fields: Any = {k: v for k, v in self.log.end.items() if k in EndFields.__annotations__}
        encoded = None if entry is None else encode(entry, blobs=self.journal.pending_blobs)
        await self._release(self.before.status, at, fields, encoded)

    async def _release(
        self,
        status: Status,
        at: int,
        fields: EndFields,
        entry: bytes | None,
        wake_at: int | None = None,
        calls: Sequence[CallUsage] = (),
        target: str | None = None,
    ) -> None:
        journal = self.journal
        if status in STOPPED or self._was_unsettled:
            await self._index_outcomes(status)
        if self.log.end and "usage" in self.log.end:
            fields.setdefault("usage", self.log.end["usage"])
        journal.append_end(status, at, fields)
        ending = Ending(
            status=status,
            at=from_millis(at),
            wake_at=None if wake_at is None else from_millis(wake_at),
            inbox_seen=fields.get("letters"),
            usage=counters_in(self.log, calls),
            target=None if target == self.before.target else target,
            conversation_entry=entry,
            entry_blobs=digests_in([entry]) if entry else (),
        )
        try:
            with anyio.CancelScope(shield=True):
                await self.store.append(
                    self.lease, self._first_pending, journal.pending, ending, journal.new_blobs()
                )
        except StoreError:
            journal.pending.pop()  # Or a release with another status would store this "end" too.
            raise
        self.ended = status

    async def undo(self) -> None:
        """Release the run as it was found."""
        # This owner has not died, so its adoption must not count against the run.
        records = [self.journal.withdrawn_adoption()] if self._adopted else []
        inbox_seen = self.log.inbox_offset if self.log.end else None
        await _put_back(
            self.store, self.lease, self.before, inbox_seen, self._first_pending, records
        )

    async def abandon(self) -> None:
        """Release the run as if this process had died, once all that is pending was committed."""
        journal, crashed = self.journal, replace(self.before, status="crashed", wake_at=None)
        pending = self._first_pending, journal.pending, journal.new_blobs()
        await _put_back(self.store, self.lease, crashed, None, *pending)

    async def _index_outcomes(self, status: Status) -> None:
        try:
            with anyio.CancelScope(shield=True):
                if status in STOPPED and is_unsettled(await self._log_so_far()):
                    await add_unsettled(self.store, self.lease)
                elif self._was_unsettled:
                    await remove_unsettled(self.store, self.lease)
        except StoreError:
            await self.abandon()  # Whoever ends the run later does this.
            raise

    async def _encoded_entry(self, completed: ConversationEntry | None, end: EndFields) -> bytes:
        """The run's entry, which takes the place of any that it has left before."""
        try:
            with anyio.CancelScope(shield=True):
                entry = completed or await self._stopped_entry(end)
                if replaced := (await own_entries(self.store, self.log))[0]:
                    entry["replaces"] = replaced
        except StoreError:
            await self.abandon()  # Whoever ends the run later adds the entry.
            raise
        return encode(entry, blobs=self.journal.pending_blobs)

    async def _stopped_entry(self, end: EndFields) -> ConversationEntry:
        log = await self._log_so_far()
        conversation = await Conversation.of(self.store, log)
        if log.joined is None:  # It crashed before its first commit.
            self.journal.append(conversation.joined_record)
        return await stopped_entry(self.store, log, conversation, end)

    async def _log_so_far(self) -> RunLog:
        """The journal with the records that are still pending."""
        id, journal = self.lease.checkpoint_id, self.journal
        stored = (await self.store.read(id))[: journal.committed]
        blobs = await self.store.blobs(digests) if (digests := digests_in(stored)) else {}
        return RunLog(id, [*stored, *journal.pending], blobs | journal.pending_blobs)


def counters_in(log: RunLog, calls: Sequence[CallUsage] = ()) -> dict[str, int]:
    """The store's sums for a run. `calls` are those that the log lacks."""
    counters = counters_of([*model_calls_in(log.records), *calls])
    if continued := log.own_continued:
        for name, count in continued.get("counters", {}).items():
            counters[name] = counters.get(name, 0) + count
    return counters


def new_run(id: str, target: str, now: datetime, conversation_id: str | None = None) -> RunInfo:
    """The facts that a run is created with."""
    return RunInfo(
        checkpoint_id=id,
        target=target,
        status="running",
        conversation_id=conversation_id,
        created_at=now,
        updated_at=now,
    )


@asynccontextmanager
async def creating(
    store: Store, run: RunInfo, records: Sequence[bytes], blobs: Blobs, *, exclusive: bool = False
) -> AsyncIterator[Claim]:
    """Add a run and own it. If the block fails, the run is left as cancelled."""
    log = RunLog(run.checkpoint_id, records, blobs)
    with anyio.CancelScope(shield=True):
        lease = await store.create(run, records, exclusive=exclusive, blobs=blobs)
    claim = Claim(store, lease, replace(run, status="cancelled"), log)
    try:
        yield claim
    except BaseException:
        await claim.undo()
        raise


@asynccontextmanager
async def claiming(store: Store, checkpoint_id: str) -> AsyncIterator[Claim]:
    """Own a run. If the block fails, the run is put back as it was; if not, it is still owned."""
    # Read first, so that `before.wake_at` accounts for all these messages.
    earlier = await store.inbox(checkpoint_id)
    with anyio.CancelScope(shield=True):
        lease, before = await store.claim(checkpoint_id)
    claim = None
    try:
        claim = Claim(store, lease, before, await RunLog.read(store, checkpoint_id))
        start = claim.log.inbox_start
        # The last owner may have continued the run as new just now, and dropped these.
        if start and earlier and (await store.inbox(checkpoint_id))[: len(earlier)] != earlier:
            earlier = []
        claim.earlier_messages = start + len(earlier)
        yield claim
    except BaseException:
        await (claim.undo() if claim else _put_back(store, lease, before, len(earlier)))
        raise


# Changes that own a run only for a moment, and run none of its code.


async def store_fork(
    store: Store, original: RunLog, length: int, fork: RunInfo, *, key: str, status: Status
) -> None:
    """Add a run that has the first `length` records of `original`, and a `key` of its own."""
    from adk.runner.feedback import without_rating

    origin = await store.info(original.checkpoint_id)
    fork = replace(
        fork,
        user=origin.user,
        labels=without_rating(origin.labels),
        origin_id=origin.checkpoint_id,
        origin_conversation_id=origin.conversation_id or origin.origin_conversation_id,
    )
    records = original.forked(length, key)
    async with creating(store, fork, records, original.texts.blobs_of(records)) as claim:
        await copy_offloaded(store, origin.checkpoint_id, fork)
        await claim.end(status, to_millis(fork.created_at), letters=0)
    with anyio.CancelScope(shield=True):
        try:
            await store.info(origin.checkpoint_id)
        except CheckpointNotFoundError:  # It may have been erased before the fork was there.
            await store.delete(fork.checkpoint_id)
            raise


async def cancel_if_idle(store: Store, checkpoint_id: str, clock: Clock) -> bool:
    """End a run that has no owner to read a request to cancel. Return whether that was done."""
    if (await store.info(checkpoint_id)).status not in ("queued", "interrupted", "crashed"):
        return False
    try:
        async with claiming(store, checkpoint_id) as claim:
            if claim.before.status not in UNFINISHED:
                await claim.undo()
                return False
            inbox_length = claim.log.inbox_start + len(await store.inbox(checkpoint_id))
            await claim.end("cancelled", now_millis(clock), letters=inbox_length)
    except RunConflictError:
        return False
    return True


async def withdraw_resume(store: Store, checkpoint_id: str, *, keeps_answers: bool = False) -> None:
    """Take back a resume that has only queued its run, and leave the run as it was before.

    A resume that is refused must change nothing. But where workers do the running, the resume is
    stored with its answers before a worker can find that its code does not fit the run. A journal
    is never cut short, so the earlier "end" record is repeated, which drops those answers. The
    steps that the worker finished before it refused the run stay, as they do under a local Runner.
    A run that has stopped since, or that a timer or an event woke, is left alone. With
    `keeps_answers`, so is one with answers yet to be taken, whose sender may have left.
    """
    async with claiming(store, checkpoint_id) as claim:
        earlier = claim.log.end_before_queueing() if claim.before.status == "queued" else None
        if earlier is None or (keeps_answers and claim.log.queued_answers):
            await claim.undo()
            return
        status, at, fields = earlier
        wake_at = first_wake(claim.log.open_interrupts.values())
        if claim.log.records[-1] is not claim.log.end:
            wake_at = at  # It may have taken an answer, so a worker whose code fits is to go on.
        names = claim.log.target_names
        await claim.end(
            status,
            at,
            wake_at=wake_at if status == "interrupted" else None,
            # The resume may have declared a rename, which only a worker would have recorded.
            target=None if claim.before.target in names else names[-1],
            **fields,
        )


def _append(
    store: Store, lease: Lease, offset: int, start: int, records: Sequence[bytes], blobs: Blobs
) -> Awaitable[None]:
    return store.append(lease, offset + start, records, None, blobs)


async def _put_back(
    store: Store,
    lease: Lease,
    before: RunInfo,
    inbox_seen: int | None = None,
    start: int = 0,
    records: Sequence[bytes] = (),
    blobs: Blobs | None = None,
) -> None:
    ending = Ending(
        status=before.status, at=before.updated_at, wake_at=before.wake_at, inbox_seen=inbox_seen
    )
    with anyio.CancelScope(shield=True), suppress(StoreError, RunConflictError):
        await store.append(lease, start, records, ending, blobs)
