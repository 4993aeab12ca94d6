"""The server as one caller may use it.

A route that users may call takes a `View`, and nothing else that reaches the store. It turns the
ids that a client sends into stored ones with `find` or `find_conversation`, which know only what is
the caller's. All that the other methods return is fit for the caller to see.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, aclosing, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, Unpack

from adk.agents.frontend import FrontendTool, FrontendTools, state_in
from adk.errors import CheckpointNotFoundError, ConversationNotFoundError
from adk.runner.feedback import Feedback, Rating, with_rating
from adk.runner.memory import UserMemory
from adk.runner.options import IfPaused, When
from adk.runner.transcript import no_such_message
from adk.runner.unsettled import unsettled_runs
from adk.server.errors import ApiError, staff_only
from adk.server.service import for_users
from adk.server.service.callers import Caller
from adk.server.service.service import Service, StreamEnd
from adk.server.service.target import ServedTarget
from adk.stores.store import UNFINISHED, ConversationInfo, RunFilter, RunInfo, Status
from adk.turn_records import input_id
from adk.wire.runs import MAX_PAGE, InterruptJson, RunJson, RunPageJson, page_of
from graphflow.errors import InvalidValueError
from graphflow.journal.address import step_key
from graphflow.journal.records import InterruptKind, OnChanged
from graphflow.messages.history import as_messages
from graphflow.messages.message import Message
from graphflow.models.chat_model import Prompt
from graphflow.runtime.observe.events import Event
from graphflow.runtime.works.cells import SESSION_CODEC
from graphflow.values.classes import name_of
from graphflow.values.codec import codec_for
from graphflow.values.display import to_display_json

_OFFER = codec_for(FrontendTools)


class FoundRun(NamedTuple):
    """A run that the caller may see."""

    target: ServedTarget
    id: str
    """As it is stored."""


class Frontend(NamedTuple):
    """What a run shares with its front end."""

    first_state: dict[str, Any]
    state: dict[str, Any]
    tools: list[str]


@dataclass(frozen=True)
class ConversationSummaryJson:
    """A conversation in a list."""

    conversation_id: str
    user: str | None
    targets: list[str]
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class ConversationPageJson:
    """Conversations, the one with the latest activity first."""

    conversations: list[ConversationSummaryJson]
    next_cursor: str | None


class View:
    """The served targets' runs and conversations: all for staff, and their own for a user."""

    def __init__(self, service: Service, caller: Caller) -> None:
        self._service, self.caller = service, caller
        self._client, self.targets, self.target = service.client, service.targets, service.target
        self.frontend_tools = service.frontend_tools

    # Finding.

    async def find(self, id: str) -> FoundRun:
        """The run that the caller knows by this id. Any that they may not see does not exist."""
        for stored_id in self.caller.stored_ids(id, "checkpoint_id"):
            with suppress(CheckpointNotFoundError):
                if await self._may_see(run := await self._client.store.info(stored_id)):
                    return FoundRun(self.targets[run.target], stored_id)
        message = f"No run has the id {id!r}. Check it, and that its target is served here."
        raise ApiError(404, CheckpointNotFoundError.__name__, message)

    async def find_conversation(self, id: str) -> str:
        """The stored id of the conversation that the caller knows by this id, or would begin.

        Raise ConversationNotFoundError if they may neither see nor begin one.
        """
        is_free = {}
        for stored_id in self.caller.stored_ids(id, "conversation_id"):
            found = await self._client.store.conversations(conversation_id=stored_id)
            if found and self._may_see_conversation(found[0]):
                return stored_id
            is_free[stored_id] = not found
        if not is_free[new_id := self.caller.new_id(id, "conversation_id")]:
            raise ConversationNotFoundError(id)
        return new_id

    async def runs(
        self,
        *,
        status: Collection[Status] | None = None,
        target: str | None = None,
        conversation_id: str | None = None,
        user: str | None = None,
        labels: Mapping[str, str] | None = None,
        id_contains: str | None = None,
        origin_id: str | None = None,
        feedback: Rating | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        limit: int,
        cursor: str | None = None,
    ) -> RunPageJson:
        """One page of runs, newest first, and the cursor of the next."""
        if labels := with_rating(labels, feedback):
            self._require_staff("find runs by their labels or feedback")
        try:
            if conversation_id is not None:
                conversation_id = await self.find_conversation(conversation_id)
        except ConversationNotFoundError:
            return RunPageJson([], None)
        found = await self._visible_runs(
            limit + 1,
            cursor,
            statuses=status,
            target=self._target_filter(target),
            conversation_id=conversation_id,
            user=self._user_filter(user),
            labels=labels,
            id_contains=id_contains,
            origin_id=origin_id,
            created_since=since,
            created_before=before,
        )
        page = page_of(found, limit)
        runs = page.runs
        if not self.caller.is_staff:
            runs = [for_users.summary(run, self.caller) for run in runs]
        return RunPageJson(runs, page.next_cursor)

    async def interrupts(
        self, kinds: Collection[InterruptKind], *, limit: int, cursor: str | None
    ) -> tuple[list[InterruptJson], str | None]:
        """The open interrupts of `limit` unfinished runs that have any, and the next page's cursor.

        The first page begins with the unknown outcomes of stopped runs.
        """
        read, interrupts = self._service.interrupts.read, []
        if cursor is None and "unknown_outcome" in kinds:
            for run in await unsettled_runs(self._client.store, self._client.clock()):
                with suppress(CheckpointNotFoundError):
                    if await self._may_see(run):
                        interrupts += await read(run, ["unknown_outcome"])
        by_run: dict[str, list[InterruptJson]] = {}

        async def has_any(run: RunInfo) -> bool:
            by_run[run.checkpoint_id] = await read(run, kinds)
            return bool(by_run[run.checkpoint_id])

        found = await self._visible_runs(
            limit + 1,
            cursor,
            has_any,
            statuses=UNFINISHED,
            target=self._target_filter(None),
            user=self.caller.user,
        )
        interrupts += [asked for run in found[:limit] for asked in by_run[run.checkpoint_id]]
        if not self.caller.is_staff:
            interrupts = [for_users.interrupt(asked, self.caller) for asked in interrupts]
        return interrupts, page_of(found, limit).next_cursor

    async def conversations(
        self,
        *,
        target: str | None,
        user: str | None,
        id_contains: str | None,
        since: datetime | None,
        before: datetime | None,
        limit: int,
        cursor: str | None,
    ) -> ConversationPageJson:
        """One page of conversations, and the cursor of the next."""
        found = await self._client.store.conversations(
            user=self._user_filter(user),
            target=self._target_filter(target),
            id_contains=id_contains,
            updated_since=since,
            updated_before=before,
            limit=limit + 1,
            cursor=cursor,
        )
        page = [self.conversation_summary(conversation) for conversation in found[:limit]]
        return ConversationPageJson(page, found[limit - 1].cursor if len(found) > limit else None)

    # Reading.

    def conversation_summary(self, conversation: ConversationInfo) -> ConversationSummaryJson:
        """A conversation in a list."""
        return ConversationSummaryJson(
            conversation_id=self.caller.shown_id(conversation.conversation_id),
            user=conversation.user,
            targets=sorted(conversation.targets & self.targets.keys()),
            created_at=conversation.created_at,
            updated_at=conversation.updated_at,
        )

    async def messages(self, conversation_id: str) -> list[Message]:
        """The messages of the conversation that the caller knows by this id. A new one has none."""
        try:
            messages = await self._client.messages(await self.find_conversation(conversation_id))
        except ConversationNotFoundError:
            return []
        return messages if self.caller.is_staff else for_users.messages(messages)

    async def run(self, found: FoundRun) -> RunJson:
        """A run's status, result and open interrupts."""
        run = await self._service.run(*found)
        return run if self.caller.is_staff else for_users.run(run, self.caller)

    async def feedback(self, found: FoundRun) -> list[Feedback]:
        """All the feedback on a run for staff, and their own for a user."""
        feedback = await self._client.feedback(found.id)
        return [given for given in feedback if self.caller.is_staff or given.actor is None]

    async def first_messages(self, found: FoundRun) -> list[Message]:
        """What a run was given by its user, before any handler saw it. Not all inputs are text."""
        log = await self._service.log(*found)
        id = input_id(log.first_session, step_key(log.start["key"], log.root_address))
        try:
            given = as_messages(codec_for(Prompt).load(log.input_data), id=id)
        except ValueError:
            given = [Message.user("", id=id)]
        return [message for message in for_users.messages(given) if message.role == "user"]

    async def frontend_of(self, found: FoundRun) -> Frontend:
        """A run's shared state, the one part of its session that is for its user, and tools."""
        log = await self._service.log(*found)
        sessions = map(SESSION_CODEC.load, (log.first_session, log.last_session))
        first, last = (to_display_json(state_in(session)) for session in sessions)
        offers = (option for option in log.call_options if option["name"] == name_of(FrontendTools))
        tools = [tool for offer in offers for tool in _OFFER.load(offer["value"]).tools]
        return Frontend(first, last, [tool.name for tool in tools])

    async def follow(self, found: FoundRun, after: int) -> AsyncGenerator[Event | StreamEnd, None]:
        """Yield the events whose `seq` is above `after`, until the run ends or needs a person."""
        async with aclosing(self._service.follow(*found, after)) as items:
            async for item in items:
                if self.caller.is_staff:
                    yield item
                elif isinstance(item, StreamEnd):
                    run = item.run and for_users.run(item.run, self.caller)
                    yield StreamEnd(run, item.error and for_users.error(item.error))
                elif event := for_users.event(item, found.target):
                    yield event

    async def wait(self, found: FoundRun, seconds: float) -> ApiError | None:
        """Wait until a run ends or needs a person. Return why its last resume failed, if it did."""
        return await self._service.wait(*found, seconds)

    def refusal(self, error: Exception) -> ApiError:
        """What the caller is told of an exception."""
        refusal = ApiError.of(error)
        if self.caller.is_staff:
            return refusal
        return ApiError(refusal.status, **vars(for_users.error(refusal.error)))

    def stream_slot(self) -> AbstractContextManager[None]:
        """Count a request that stays open against the server's and the user's limit."""
        return self._service.stream_slot(self.caller.user)

    # Changing.

    async def start(
        self,
        target: ServedTarget,
        value: Any,
        *,
        checkpoint_id: str | None = None,
        conversation_id: str | None = None,
        if_paused: IfPaused = "raise",
        session: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        client_session: Mapping[str, Any] | None = None,
        frontend_tools: Sequence[FrontendTool] = (),
    ) -> tuple[FoundRun, bool]:
        """Start a run unless it exists. Return it, and whether it is new.

        `client_session` is for session values whose keys say that a client has chosen them.
        """
        caller = self.caller
        if session or labels:
            self._require_staff("set a run's session or labels")
        if not caller.is_staff:
            for_users.check_input(value)
        if checkpoint_id is not None:
            checkpoint_id = caller.new_id(checkpoint_id, "checkpoint_id")
        if conversation_id is not None:
            conversation_id = await self.find_conversation(conversation_id)
        id, is_new = await self._service.start(
            target,
            value,
            checkpoint_id=checkpoint_id,
            conversation_id=conversation_id,
            if_paused=if_paused,
            session={**(session or {}), **(client_session or {})},
            options=[FrontendTools(list(frontend_tools))] if frontend_tools else (),
            user=caller.user,
            labels=labels or caller.labels,
        )
        return FoundRun(target, id), is_new

    async def check_same_input(self, found: FoundRun, data: Any) -> None:
        """Refuse a repeated start whose input, as JSON data, is not the one that the run has."""
        await self._service.check_same_input(*found, data)

    async def resume(
        self, found: FoundRun, answers: dict[str, Any], on_changed: OnChanged | None = None
    ) -> None:
        """Resume a run in the background."""
        if on_changed:
            self._require_staff("choose on_changed")
        if answers and not self.caller.is_staff:
            for_users.check_answers(await self._service.log(*found), answers)
        await self._service.resume(*found, answers, self.caller, on_changed)

    async def cancel(
        self, found: FoundRun, *, when: When = "now", timeout: float | None = None
    ) -> None:
        """Ask a run to stop."""
        await found.target.runner.cancel(found.id, when=when, timeout=timeout)

    async def give_feedback(self, found: FoundRun, score: float, comment: str) -> None:
        """Store the caller's feedback. Staff who have no name, as with the token, share one."""
        actor = (self.caller.name or "staff") if self.caller.is_staff else None
        await self._client.give_feedback(found.id, score, comment, actor=actor)

    async def rewind(
        self, conversation_id: str, to: str, if_paused: Literal["raise", "cancel"]
    ) -> None:
        """Drop a message that the caller can see, and all later ones."""
        if all(message.id != to for message in await self.messages(conversation_id)):
            raise no_such_message(to)
        id = await self.find_conversation(conversation_id)
        await self._client.rewind(id, to=to, if_paused=if_paused)

    async def delete_conversation(self, conversation_id: str) -> None:
        """Erase the conversation that the caller knows by this id, if there is one."""
        with suppress(ConversationNotFoundError):
            id = await self.find_conversation(conversation_id)
            if await self._client.store.conversations(conversation_id=id):
                await self._client.delete_conversation(id)

    def memory(self, user: str | None) -> UserMemory:
        """The caller's own memories, or for staff those of the user whom they name."""
        if (user := self._user_filter(user)) is None:
            raise InvalidValueError("Only users have memories. Name one with ?user=.")
        return self._client.memory(user)

    # The rules.

    async def _visible_runs(
        self,
        count: int,
        cursor: str | None,
        is_wanted: Callable[[RunInfo], Awaitable[bool]] | None = None,
        **filters: Unpack[RunFilter],
    ) -> list[RunInfo]:
        """The next `count` runs that the caller may see, or all if there are fewer."""
        visible: list[RunInfo] = []
        limit = count
        while True:
            page = await self._client.store.find(limit=limit, cursor=cursor, **filters)
            for run in page:
                with suppress(CheckpointNotFoundError):
                    if await self._may_see(run) and (is_wanted is None or await is_wanted(run)):
                        visible.append(run)
                if len(visible) == count:
                    return visible
            if len(page) < limit:
                return visible
            cursor, limit = page[-1].cursor, MAX_PAGE

    async def _may_see(self, run: RunInfo) -> bool:
        if run.target not in self.targets or not self.caller.may_see(run.user):
            return False
        if self.caller.is_staff:
            return True
        # Forks and child runs have the user's name, but are staff's trials and a run's own steps.
        return run.origin_id is None and not await self._service.is_child(run)

    def _may_see_conversation(self, conversation: ConversationInfo) -> bool:
        # It has no targets if format 1 stored it, and its runs were pruned before the upgrade.
        targets = conversation.targets
        is_served = not targets or not targets.isdisjoint(self.targets)
        return is_served and self.caller.may_see(conversation.user)

    def _target_filter(self, name: str | None) -> str | list[str]:
        is_any = name is None and len(self.targets) > 1
        return list(self.targets) if is_any else self.target(name).name

    def _user_filter(self, user: str | None) -> str | None:
        if user is None or user == self.caller.user:
            return self.caller.user
        self._require_staff("list what is another user's")
        return user

    def _require_staff(self, action: str) -> None:
        if not self.caller.is_staff:
            raise staff_only(action)
