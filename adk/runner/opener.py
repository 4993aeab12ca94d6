"""Storing a new run or claiming a stored one, and making its next segment."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
import anyio.to_thread

from adk.errors import (
    CheckpointExistsError,
    CheckpointNotFoundError,
    ConversationNotFoundError,
    RunConflictError,
)
from adk.runner.answers import answer_message, checked_answers
from adk.runner.client import RunClient, cancel_unfinished, post_message
from adk.runner.conversation import Conversation
from adk.runner.entries import OvertakenError, refuse_overtaken
from adk.runner.keeper import POLL_SECONDS
from adk.runner.lease import Claim, claiming, creating, new_run
from adk.runner.options import ResumeOptions, StartOptions, check_options
from adk.runner.replay import result_of, stored_result
from adk.runner.result import RunResult, has_settled
from adk.runner.segment import PLAIN_CALL, Host, Segment
from adk.runner.target import Target
from adk.runner.unknown_outcomes import are_all_outcomes, settle
from adk.stores.store import UNFINISHED, RunInfo
from graphflow.base.clock import now_millis
from graphflow.errors import InvalidAnswerError
from graphflow.journal.log import RunLog
from graphflow.journal.records import STOPPED
from graphflow.values.sent import Sent

logger = logging.getLogger("graphflow")

MAX_ADOPTIONS = 5
"""How often in a row workers adopt a crashed run that commits no new step."""


class RunOpener:
    """Opens one target's runs. Whoever gets a segment from it must drive or enqueue that.

    Args:
        resumes_queued: Whether a caller may resume a run that is waiting for a worker. Where a
            resume does no more than queue the run, a second one sends its answers to the inbox.
        checks_deps: Whether a call's deps have to serve the whole target. They do not where a
            worker brings its own, or where parts of the target are placed on other machines.
    """

    def __init__(
        self,
        target: Target,
        client: RunClient,
        *,
        resumes_queued: bool = True,
        checks_deps: bool = False,
    ) -> None:
        self.target, self.client = target, client
        self._store, self._clock = client.store, client.clock
        self._resumes_queued, self._checks_deps = resumes_queued, checks_deps

    async def start(
        self,
        value: Any,
        options: StartOptions,
        host: Host = PLAIN_CALL,
        *,
        parent: str | None = None,
    ) -> Segment:
        """Check a new run's input and options, and store it. A child run names its `parent`."""
        check_options(options, StartOptions)
        self.target.check_node_paths(options)
        if self._checks_deps:
            self.target.check_deps(options)
        id = options.get("checkpoint_id") or os.urandom(12).hex()
        conversation_id, if_paused = options.get("conversation_id"), options.get("if_paused")
        records, blobs = self.target.first_records(value, options, now_millis(self._clock), parent)
        run = new_run(id, self.target.name, self._clock(), conversation_id)
        if "user" in options or "labels" in options:
            run = replace(run, user=options.get("user"), labels=dict(options.get("labels") or {}))
        if parent is not None:  # It has a copy of what was said, and has to be erased with that.
            above = await self._store.info(parent)
            origin = above.conversation_id or above.origin_conversation_id
            run = replace(run, origin_conversation_id=origin)
        if await self._is_intruder(run):
            raise ConversationNotFoundError(str(conversation_id))
        if conversation_id is not None and if_paused == "cancel":
            await self._cancel_unfinished(conversation_id, id)
        exclusive = conversation_id is not None and if_paused != "continue"
        async with creating(self._store, run, records, blobs, exclusive=exclusive) as claim:
            # Until this run was stored, another could still have begun the conversation, or added
            # to it.
            if not await self._is_intruder(run):
                conversation = await Conversation.of(self._store, claim.log)
                return Segment(self.target, claim, conversation, self._clock, options, host)
            with anyio.CancelScope(shield=True):
                await claim.undo()
                await self._store.delete(id)
        raise ConversationNotFoundError(str(conversation_id))

    async def resume(
        self,
        checkpoint_id: str,
        answers: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        host: Host = PLAIN_CALL,
    ) -> Segment | RunResult[Any]:
        """Reopen a run or, if it is going on, send it the answers and return once it has them.

        They go through the inbox, so they outlast this process and the run's owner. If the run
        loses its owner before it has taken them, as when it pauses just then, it is reopened here.
        """
        try:
            return await self.reopen(checkpoint_id, answers, options, host)
        except RunConflictError as error:
            if not answers or options.get("on_changed") or isinstance(error, OvertakenError):
                raise
        store, now = self._store, now_millis(self._clock)
        log = await RunLog.read(store, checkpoint_id)
        checked = await _checked(log, answers, now)
        message = answer_message(checked, options.get("actor"))
        if checked:
            await post_message(store, checkpoint_id, message)
        delay = POLL_SECONDS / 50
        while True:
            status = await self.client.status(checkpoint_id)
            if await store.read(checkpoint_id, log.next_position):
                log = await RunLog.read(store, checkpoint_id)
            if (reason := log.refusals.get(message["id"])) is not None:
                raise InvalidAnswerError(reason)
            # After a cancel, what it has not withdrawn stays in the inbox for the next resume.
            if not checked_answers(log, checked, now) or status == "cancelled":
                result = await result_of(store, self.target, log, status)
                if not options.get("wait") or has_settled(result):
                    return result
            if status != "running" and (status != "queued" or self._resumes_queued):
                try:
                    return await self.reopen(checkpoint_id, checked, options, host, now=now)
                except RunConflictError as error:
                    if isinstance(error, OvertakenError):
                        raise
            await anyio.sleep(delay := min(2 * delay, POLL_SECONDS))

    async def reopen(
        self,
        checkpoint_id: str,
        answers: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        host: Host = PLAIN_CALL,
        *,
        automatic: bool = False,
        now: int | None = None,
    ) -> Segment | RunResult[Any]:
        """Claim a run and check the answers. If there is nothing to run, return its result.

        It is `automatic` when a worker goes on with a run that nobody has just resumed. That
        overrules no cancel, and gives up on a run that only ever crashes. `now` is when the
        answers were given.
        """
        check_options(options, ResumeOptions)
        self.target.check_node_paths(options)
        answers = {} if answers is None else answers
        now = now_millis(self._clock) if now is None else now
        if await self.client.status(checkpoint_id) == "completed":
            log = await RunLog.read(self._store, checkpoint_id)
            self.target.is_renamed(log, options.get("on_changed"))  # Refuses another's result.
            await _checked(log, answers, now)
            return await result_of(self._store, self.target, log, "completed")
        if self._checks_deps:
            self.target.check_deps(options)
        async with claiming(self._store, checkpoint_id) as claim:
            log, status = claim.log, claim.before.status
            if automatic and status not in UNFINISHED:
                raise RunConflictError(f"Run {checkpoint_id!r} has ended in the meantime.")
            conversation = await Conversation.of(self._store, log)
            adopts = automatic and status == "crashed"
            if adopts and log.adoptions >= MAX_ADOPTIONS:
                await self._give_up(claim)
                return await self.read(checkpoint_id)
            checked = await _checked(log, answers, now)
            # An answer that is only repeated must not overrule a cancel.
            if status == "completed" or (status == "cancelled" and answers and not checked):
                await claim.undo()
                return stored_result(self.target, log, conversation, status)
            if status in STOPPED and claim.before.conversation_id is not None:  # A fork has none.
                try:
                    await refuse_overtaken(self._store, log)
                except OvertakenError:
                    if not are_all_outcomes(log, answers):
                        raise
                    await settle(claim, checked, options.get("actor"), now)
                    return await self.read(checkpoint_id)
            # No worker may be able to go on with a queued run until it has its `on_changed=`.
            if status == "queued" and not (self._resumes_queued or options.get("on_changed")):
                raise RunConflictError(
                    f"Run {checkpoint_id!r} is already waiting for a worker. "
                    "Wait for it, or cancel it."
                )
            segment = Segment(
                self.target,
                claim,
                conversation,
                self._clock,
                options,
                host,
                answers=checked,
                # A resume overrules the requests to cancel that came before it, and none after.
                overruled=0 if automatic else claim.earlier_messages,
            )
            await segment.keeper.read_inbox()
            if adopts:
                await claim.count_adoption()
            return segment

    async def read(self, checkpoint_id: str) -> RunResult[Any]:
        """A run's result as it is stored."""
        status = await self.client.status(checkpoint_id)
        log = await RunLog.read(self._store, checkpoint_id)
        return await result_of(self._store, self.target, log, status)

    async def _is_intruder(self, run: RunInfo) -> bool:
        """Whether a user's run is in a conversation that someone else began."""
        if run.user is None or run.conversation_id is None:
            return False
        found = await self._store.conversations(conversation_id=run.conversation_id)
        return any(conversation.user != run.user for conversation in found)

    async def _cancel_unfinished(self, conversation_id: str, new_id: str) -> None:
        """Make room in a conversation for a new run, unless that would be refused anyway."""
        try:
            await self._store.info(new_id)
        except CheckpointNotFoundError:
            pass
        else:
            raise CheckpointExistsError(new_id)
        await cancel_unfinished(self.client, conversation_id)

    async def _give_up(self, claim: Claim) -> None:
        """Fail a run that kills each worker that adopts it. No worker takes up a failed run."""
        reason = (
            f"Workers adopted run {claim.lease.checkpoint_id!r} {MAX_ADOPTIONS} times in a row, "
            "and each time it crashed before a step was committed. A step may be killing its "
            "process, as by using up the memory, or the store may be refusing its result. "
            "Fix that, and resume the run."
        )
        now = now_millis(self._clock)
        await claim.end("failed", now, letters=claim.log.inbox_offset, error=["Crashed", reason])
        logger.error("%s", reason)


async def _checked(log: RunLog, answers: Mapping[str, Any], now: int) -> dict[str, Sent]:
    check = partial(checked_answers, log, answers, now)
    # Checking a megabyte of small items takes seconds, and other runs must go on.
    return await anyio.to_thread.run_sync(check) if answers else check()
