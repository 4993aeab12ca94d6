"""The calls of one session. All of this runs on that session's event loop.

Before the protocol of 2026-07-28, a server elicits in the middle of a call, which stays open. So
each call has a task of its own, and is *held* while its run is paused.

Such an elicitation does not name its call. Over HTTP it usually comes on that call's stream.
Otherwise it belongs to the only call that is running, so it waits until the others have ended, and
from then on the session's calls are *serial*. If the others ask too, nothing tells their
elicitations apart. They are all cancelled, since a guess could give a user's answer to another's.

A server may ignore a cancel, and does not say so. After one, such an elicitation may therefore be
the cancelled call's. It is given to no call, and the calls start over in a new session.
"""

import math
from collections import deque
from collections.abc import Callable
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any

import anyio
import mcp_types as types
from anyio.abc import TaskGroup
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError

from adk.mcp.data import Asked, MCPProgress, Request
from adk.mcp.errors import CallLostError, ElicitationError, SessionExpiredError
from adk.mcp.requests import as_data, send

HOLD_SECONDS = 3600.0
MAX_HELD = 100
_MAX_UNREAD_PROGRESS = 1000


class _Changes:
    """Wakes the tasks that wait for some condition."""

    def __init__(self) -> None:
        self._event = anyio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event = anyio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()


@dataclass(eq=False)
class _Elicitation:
    data: dict[str, Any]
    response: types.ElicitResult | None = None


class _Call:
    has_ended = False
    shown: _Elicitation | None = None
    """The elicitation for which it is held."""

    def __init__(self, id: str) -> None:
        self.id, self.scope, self.changes = id, anyio.CancelScope(), _Changes()
        self.progress: deque[MCPProgress] = deque(maxlen=_MAX_UNREAD_PROGRESS)
        self.elicitations: list[_Elicitation] = []
        self.outcome: Any = ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")


_sender: ContextVar[_Call] = ContextVar("mcp_call")


class Calls:
    """Runs calls, and gives each its own progress and elicitations. Callers know them by ids."""

    _tasks: TaskGroup
    _has_cancelled = False
    _unclaimed = 0
    """How many elicitations wait to be told which call is theirs."""

    def __init__(self, server: str, *, may_ask: bool, is_serial: bool) -> None:
        self._server, self._is_serial = server, is_serial
        self.may_ask = may_ask
        self._awaited: dict[str, _Call] = {}
        """The calls whose callers wait for their updates. A held call is not among them."""
        self._held: dict[str, _Call] = {}
        self._running: set[_Call] = set()
        self._origins: dict[types.RequestId, _Call] = {}
        self._changes = _Changes()

    @property
    def needs_restart(self) -> bool:
        """Whether a new call could not be told from a cancelled one, and no other is left."""
        return self._is_serial and self._has_cancelled and self._is_idle and not self._held

    @property
    def _is_idle(self) -> bool:
        """Whether no call runs, or has an outcome that its caller has yet to take."""
        return not (self._running or self._awaited)

    def run_in(self, tasks: TaskGroup) -> None:
        """Say where the calls' tasks are to run."""
        self._tasks = tasks

    async def start(self, id: str, request: Request, client: Client) -> Any:
        """Send a request, and return its first update."""
        await self._wait_until_free()
        if self.needs_restart:
            raise SessionExpiredError(self._server, "it may still run a call that was cancelled.")
        call = self._awaited[id] = _Call(id)
        self._running.add(call)
        self._tasks.start_soon(self._run, call, client, request)
        return await self.next_update(id)

    async def next_update(self, id: str) -> Any:
        """A call's next progress, or its result, or else the `Asked` for which it is now held."""
        call = self._awaited[id]
        await call.changes.until(lambda: call.progress or call.has_ended or call.elicitations)
        if call.progress:
            return call.progress.popleft()
        self._awaited.pop(id, None)
        self._changes.notify()
        if not call.has_ended:
            return self._hold(call)
        if isinstance(call.outcome, Exception):
            raise call.outcome
        return call.outcome

    async def answer(self, held: str, id: str, response: dict[str, Any]) -> Any:
        """Give a held call its answer, and return its next update.

        The call goes on under a new `id`, so this answer cannot reach its next elicitation too.
        """
        await self._wait_until_free()
        call = self._held.pop(held, None)
        if call is None or call.shown is None or call.scope.cancel_called:
            raise CallLostError(self._server, "it has ended, or belongs to another connection")
        call.shown.response = types.ElicitResult(**response)
        call.elicitations.remove(call.shown)
        call.id, call.shown, call.scope.deadline = id, None, math.inf
        self._awaited[id] = call
        self._running.add(call)
        call.changes.notify()
        return await self.next_update(id)

    def cancel(self, id: str) -> None:
        """Tell the server to stop a call."""
        if call := self._awaited.pop(id, None) or self._held.pop(id, None):
            call.scope.cancel()
            self._changes.notify()

    def note_origin(self, incoming: Any, context: Context | None) -> None:
        """Note the call on whose stream an elicitation has come. The SDK passes on its context."""
        call = None if context is None or not self.may_ask else context.get(_sender)
        match getattr(incoming, "message", None):
            case types.JSONRPCRequest(method="elicitation/create", id=id) if call is not None:
                self._origins[id] = call

    async def on_elicit(self, context: Any, params: Any) -> types.ElicitResult | types.ErrorData:
        """Wait for the answer to an elicitation that comes in the middle of a call."""
        call = self._origins.pop(context.request_id, None) or await self._only_running_call()
        elicitation = _Elicitation(as_data(params))
        if call is not None:
            call.elicitations.append(elicitation)
            call.changes.notify()
            try:
                await call.changes.until(lambda: elicitation.response or call.has_ended)
            finally:
                if elicitation.response is None:
                    call.elicitations.remove(elicitation)
                if call.shown is elicitation:  # The server has given up, and would go on unseen.
                    call.scope.cancel()
        # Not "cancel", which a server may take for a person's choice.
        return elicitation.response or types.ErrorData(
            code=types.INVALID_REQUEST, message="No call is waiting for this elicitation."
        )

    async def _run(self, call: _Call, client: Client, request: Request) -> None:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            call.progress.append(MCPProgress(self._server, progress, total, message or ""))
            call.changes.notify()

        _sender.set(call)
        try:
            with call.scope:
                call.outcome = await send(client, self._server, request, report)
            if isinstance(call.outcome, Asked) and call.outcome.elicitations and not self.may_ask:
                raise ElicitationError(self._server, "its client has elicitation=False")
        except Exception as error:
            call.outcome = error
        finally:
            call.has_ended = True
            self._has_cancelled |= call.scope.cancelled_caught
            self._held.pop(call.id, None)
            self._stop_running(call)
            call.changes.notify()

    def _hold(self, call: _Call) -> Asked:
        if len(self._held) >= MAX_HELD:
            self.cancel(next(iter(self._held)))
        self._held[call.id] = call
        call.shown, call.scope.deadline = call.elicitations[0], anyio.current_time() + HOLD_SECONDS
        self._stop_running(call)
        return Asked("held", {"": call.shown.data})

    def _stop_running(self, call: _Call) -> None:
        self._running.discard(call)
        self._changes.notify()

    async def _wait_until_free(self) -> None:
        await self._changes.until(lambda: not self._is_serial or self._is_idle)

    async def _only_running_call(self) -> _Call | None:
        self._is_serial = True
        if not self._running:  # A held call may ask two things at once.
            is_certain = len(self._held) == 1 and not self._has_cancelled
            return next(iter(self._held.values())) if is_certain else None
        calls = set(self._running)
        self._unclaimed += 1
        try:
            await self._changes.until(lambda: len(calls & self._running) <= self._unclaimed)
        finally:
            self._unclaimed -= 1
        if len(left := calls & self._running) > 1 or (left and self._has_cancelled):
            for call in (*left, *self._held.values()):  # The held ones end with the session.
                call.outcome = CallLostError(self._server, "it did not say which call had asked")
                call.scope.cancel()
        # It may be a cancelled call's. The server is to hear of that cancel before it is refused.
        cancelled = [call for call in calls if call.scope.cancel_called]
        await self._changes.until(lambda: all(call.has_ended for call in cancelled))
        return left.pop() if left and not cancelled else None
