"""A chat in which messages may arrive while the agent is at work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Generic, Self, Unpack

import anyio

from adk.runner.options import RunOptions, check_options
from adk.runner.result import Out_co, RunResult
from adk.runner.runner import Runner
from adk.runner.stream import RunStream
from adk.stores.store import UNFINISHED
from graphflow.base.concurrency import maybe_await, task_group
from graphflow.base.validate import Duration, checked_id, checked_seconds
from graphflow.errors import DefinitionError, InvalidValueError, UsageError
from graphflow.messages.history import as_messages
from graphflow.messages.message import Message, new_id
from graphflow.models.chat_model import Prompt
from graphflow.runtime.observe import events

_POLL_SECONDS = 0.5


class TurnLoop(Generic[Out_co]):
    """Iterate it to run a conversation's turns, one at a time, and get each one's result.

    A turn is a run that takes all the messages that wait. Use the loop from one event loop.

    Args:
        on_event: Is called, or awaited, with each event of each turn.
        preempt_timeout: How long a preempted turn may take to reach a safe point.
        options: For every turn, as for `Runner.run`: `deps`, `callbacks` and so on.
    """

    def __init__(
        self,
        runner: Runner[Out_co],
        *,
        conversation_id: str,
        on_event: Callable[[events.Event], object] | None = None,
        preempt_timeout: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        if not hasattr(runner, "stream_resume"):
            raise DefinitionError(f"A TurnLoop takes a Runner: wrap {runner!r} in Runner(...).")
        check_options(options, RunOptions)
        if preempt_timeout is not None:
            checked_seconds(preempt_timeout, "preempt_timeout=", InvalidValueError)
        self._runner, self._id = runner, checked_id(conversation_id, "conversation_id")
        self._on_event, self._timeout = on_event, preempt_timeout
        self._options: RunOptions = {"wait": True, **options}
        self._queue: list[Message] = []
        self._turn: _Turn | None = None
        """The last turn, unless it has completed."""
        self._resumption: tuple[Mapping[str, Any] | None, str | None] | None = None
        self._news, self._preempted = anyio.Event(), anyio.Event()
        self._begun = self._closed = False

    @property
    def pending(self) -> Sequence[Message]:
        """The messages that no turn has taken yet. They are held in memory only."""
        return tuple(self._queue)

    def send(self, message: Prompt, *, preempt: bool = False) -> None:
        """Queue a message. With `preempt`, the present turn stops at its next safe point."""
        if self._closed:
            raise UsageError("This TurnLoop is closed, and takes no more messages.")
        if messages := as_messages(message):
            self._queue += [each if each.id else replace(each, id=new_id()) for each in messages]
            if preempt:
                self._preempted.set()
            self._news.set()

    def resume(self, answers: Mapping[str, Any] | None = None, *, actor: str | None = None) -> None:
        """Go on with the turn that has paused, failed or been cancelled."""
        if self._begun and self._turn is None:
            raise UsageError("The last turn has completed, so there is nothing to resume.")
        self._resumption = answers, actor
        self._news.set()

    def close(self) -> None:
        """Take no more messages, and end the iteration once no turn can run."""
        self._closed = True
        self._news.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RunResult[Out_co]:
        if not self._begun and (left := await self._take_over()):
            # Even if it is preempted already: only a resume tells what the next turn starts from.
            return await self._resume(left, *(self._resumption or (None, None)))
        while True:
            self._news = anyio.Event()
            if self._preempted.is_set():
                return await self._start()
            if self._turn is not None and self._resumption is not None:
                return await self._resume(self._turn, *self._resumption)
            if self._queue and not await self._is_paused():
                return await self._start()
            if self._closed and not self._news.is_set():
                raise StopAsyncIteration
            with anyio.move_on_after(_POLL_SECONDS if self._queue else None):
                await self._news.wait()

    async def _take_over(self) -> "_Turn | None":
        """Pick up an earlier process's last turn, and return it if it has paused or crashed."""
        runs = await self._runner.list_runs(conversation_id=self._id, limit=1)
        self._begun = True
        if not runs or runs[0].status == "completed":
            return None
        self._turn = _Turn(runs[0].checkpoint_id, [])
        return self._turn if runs[0].status in ("interrupted", "crashed") else None

    async def _is_paused(self) -> bool:
        """By the store, since a pause can be answered from anywhere."""
        return self._turn is not None and await self._runner.status(self._turn.id) in UNFINISHED

    async def _start(self) -> RunResult[Out_co]:
        preempts = self._preempted.is_set()
        taken, self._preempted, self._resumption = self._queue.copy(), anyio.Event(), None
        left = self._turn.left(await self._runner.messages(self._id)) if self._turn else []
        async with self._runner.stream(
            [*left, *taken],
            conversation_id=self._id,
            if_paused="cancel" if preempts else "raise",
            **self._options,
        ) as run:
            del self._queue[: len(taken)]
            self._turn = _Turn(run.checkpoint_id, [*left, *taken])
            return await self._follow(self._turn, run)

    async def _resume(
        self, turn: "_Turn", answers: Mapping[str, Any] | None, actor: str | None
    ) -> RunResult[Out_co]:
        self._resumption = None
        async with self._runner.stream_resume(
            turn.id, answers, actor=actor, **self._options
        ) as run:
            return await self._follow(turn, run)

    async def _follow(self, turn: "_Turn", run: RunStream[Out_co]) -> RunResult[Out_co]:
        async with task_group() as group:
            group.start_soon(self._stop_if_preempted, turn.id)
            async for event in run:
                turn.note(event)
                if self._on_event is not None:
                    await maybe_await(self._on_event(event))
            result = await run.result()
            group.cancel_scope.cancel()
        turn.messages = result.messages
        self._turn = None if result.status == "completed" else turn
        return result

    async def _stop_if_preempted(self, id: str) -> None:
        await self._preempted.wait()
        await self._runner.cancel(id, when="after_model", timeout=self._timeout)
        await self._runner.cancel(id, when="after_tools")


class _Turn:
    """What a run was given and has done. If it never completes, the next turn starts from that."""

    def __init__(self, id: str, given: list[Message]) -> None:
        self.id, self._given = id, given
        self.messages: Sequence[Message] = ()
        self._not_begun: set[str] = set()
        self._calls: dict[str, str] = {}
        """The ids of the tool calls, by their addresses."""

    def note(self, event: events.Event) -> None:
        if isinstance(event, events.ModelReplied):
            self._not_begun |= {call.id for call in event.message.tool_calls}
        elif isinstance(event, events.ToolCalled):
            self._not_begun.discard(event.call.id)
            self._calls[event.address] = event.call.id
        elif isinstance(event, events.RunInterrupted):
            gates = {pause.address.rpartition("/run/:approval")[0] for pause in event.interrupts}
            self._not_begun |= {self._calls[address] for address in gates & self._calls.keys()}

    def left(self, conversation: Sequence[Message]) -> list[Message]:
        """What the conversation lacks. A call that never began goes, or it would look cut off."""
        stored = {each.id for each in conversation}
        new = [*takewhile(lambda each: each.id not in stored, reversed(self.messages))][::-1]
        by_id = {each.id or id(each): each for each in [*self._given, *new]}
        kept = []
        for message in by_id.values():
            calls = tuple(call for call in message.tool_calls if call.id not in self._not_begun)
            if message.id not in stored and (calls or message.text or not message.tool_calls):
                kept.append(replace(message, tool_calls=calls))
        return kept
