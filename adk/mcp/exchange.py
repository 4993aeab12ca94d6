"""One request to an MCP server, through all the rounds in which the server asks for input.

A *round* is stored before its elicitations become interrupts, so an answer belongs to what the
person saw. A resume replays the rounds, and goes on from the last. A request that asks for nothing
stores nothing here.

The server may no longer have the call by then, which has to start over. Earlier answers are used
again for as long as it asks the very same things in the same order. But the call may have acted
before it asked, so for a tool that must not repeat this is an unknown outcome, and only a `Rerun`
starts it over.
"""

import os
from collections import deque
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import anyio

from adk.mcp.data import Asked, MCPProgress, Request, Responses
from adk.mcp.elicitation import answer_schema, ask
from adk.mcp.errors import CallLostError, ElicitationError
from graphflow.base.language import Phrase
from graphflow.errors import UsageError
from graphflow.journal.address import ATTEMPT, FALLBACK, UNKNOWN_OUTCOME, leaf_of, numbered
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Paused
from graphflow.runtime.user_code.context import Context
from graphflow.tools.errors import ToolError
from graphflow.tools.stored_outcomes import MCP_ROUND

if TYPE_CHECKING:
    from adk.mcp.connection import MCPConnection

MAX_ROUNDS = 100
_POLL_SECONDS = 0.25
_PAGE_REFUSED = Phrase(
    "the MCP server {server!r} needs the user to visit a page first, and the user chose not to.",
    "MCP 服务器 {server!r} 需要用户先访问一个页面，但用户未同意。",
)


@dataclass(frozen=True, slots=True)
class _Round:
    asked: Asked
    id: str
    """What a held call is known by."""
    is_first: bool
    """Whether the call started, or started over, with this round."""
    reruns: int | None
    """A higher count than this says that a person has since let the call start over."""


class _RoundWork(Work[_Round, _Round]):
    kind = "step"
    output_type = _Round
    observed = False
    reaches_context = False

    async def perform(self, step: Step, round: _Round, /) -> _Round:
        return round


_ROUND_WORK = _RoundWork()


async def exchange(ctx: Context | None, connection: "MCPConnection", request: Request) -> Any:
    """The SDK's result for a request. Pauses if the server asks for input. Raises ToolError."""
    return await _Exchange(ctx, connection, request).result()


def _reruns_so_far(step: Step) -> int | None:
    """How often a person has let this step's tool start again, or None if it may repeat."""
    tool = step.parent if step.parent and leaf_of(step.address) == FALLBACK else step
    return tool.count(UNKNOWN_OUTCOME) if tool.count(ATTEMPT) else None


class _Exchange:
    _last: _Round | None = None

    def __init__(self, ctx: Context | None, connection: "MCPConnection", request: Request) -> None:
        self._ctx, self._connection, self._request = ctx, connection, request
        self._step = None if ctx is None else ctx.__guard__().step
        self._server, self._redact = connection.server, connection.secrets.redact_data
        self._reruns = None if self._step is None else _reruns_so_far(self._step)
        self._responses: Responses = {}
        self._answered: list[tuple[dict[str, Any], dict[str, Any]]] = []
        """The elicitations since the call last started, each with its response."""
        self._reusable: deque[tuple[dict[str, Any], dict[str, Any]]] = deque()
        """Those from before it started over, whose responses can be used again."""

    async def result(self) -> Any:
        try:
            await self._replay()
            for count in range(MAX_ROUNDS):
                reply = await self._next_reply(may_start_over=not count)
                if not isinstance(reply, _Round):
                    return reply
                self._last = reply
                await self._store(reply)
                await self._answer(reply)
                if not reply.asked.elicitations:  # The server is busy, and wants to be asked again.
                    await anyio.sleep(_POLL_SECONDS)
            raise ElicitationError(self._server, f"it gave no result in {MAX_ROUNDS} rounds")
        except BaseException as error:
            if self._last is not None and not isinstance(error, Paused):
                self._connection.cancel(self._call_id(self._last.id))
            raise

    async def _replay(self) -> None:
        step = self._step
        while step and step.replay.has_finished(numbered(MCP_ROUND, step.count(MCP_ROUND) + 1)):
            self._last = round = await step.child(MCP_ROUND, _ROUND_WORK).execute(None)
            await self._answer(round)

    async def _store(self, round: _Round) -> None:
        asked = replace(round.asked, elicitations=self._redact(round.asked.elicitations))
        # Refuse an invalid elicitation first, since a stored one would fail every replay.
        for elicitation in asked.elicitations.values():
            answer_schema(self._server, elicitation)
        if self._redact(asked.state) != asked.state:
            asked = replace(asked, call="lost", state=None)
        if self._step is not None:
            await self._step.child(MCP_ROUND, _ROUND_WORK).execute(replace(round, asked=asked))

    async def _answer(self, round: _Round) -> None:
        if round.is_first:
            self._reusable, self._answered = deque([*self._answered, *self._reusable]), []
        self._responses = {}
        for key, elicitation in round.asked.elicitations.items():
            response = self._responses[key] = await self._response_to(self._redact(elicitation))
            if round.asked.call == "refused" and response["action"] != "accept":
                raise ToolError(_PAGE_REFUSED(server=self._server))

    async def _response_to(self, elicitation: dict[str, Any]) -> dict[str, Any]:
        if self._ctx is None:
            raise UsageError(
                f"The MCP server {self._server!r} asks for input, which only a run can wait for. "
                "Make this call under adk.Runner, and pass ctx=ctx."
            )
        if self._reusable and self._reusable[0][0] == elicitation:
            _, response = self._reusable.popleft()
        else:
            self._reusable.clear()  # "Are you sure?" means something else after another question.
            response = await ask(self._ctx, self._server, elicitation)
        self._answered.append((elicitation, response))
        return response

    async def _next_reply(self, *, may_start_over: bool) -> Any:
        """Go on from the last round if that can be done, and else start the call."""
        last, may_repeat = self._last, self._reruns is None
        if last is not None and (self._reruns or 0) > (last.reruns or 0):
            last = None
        try:
            return await self._send(last)
        except ToolError as error:
            if not may_repeat and last is not None and not isinstance(error, ElicitationError):
                # "No tool ran" holds for this round, but not for those before it.
                raise CallLostError(self._server, str(error)) from None
            # A plain ToolError is a refusal of the request, as when its state has expired.
            is_state_refused = last is not None and type(error) is ToolError
            is_lost = is_state_refused or isinstance(error, CallLostError)
            if not (may_repeat and may_start_over and is_lost):
                raise
        return await self._send(None)

    async def _send(self, last: _Round | None) -> Any:
        connection, request, id = self._connection, self._request, os.urandom(8).hex()
        if last is None or last.asked.call == "refused":
            reply = await connection.send(self._call_id(id), request, self._emit)
        elif last.asked.call == "returned":
            request = replace(request, responses=self._responses, state=last.asked.state)
            reply = await connection.send(self._call_id(id), request, self._emit)
        elif last.asked.call == "held":
            [response] = self._responses.values()
            reply = await connection.answer(
                self._call_id(last.id), self._call_id(id), response, self._emit
            )
        else:
            raise CallLostError(self._server, "its state held a credential, and was not stored")
        return _Round(reply, id, last is None, self._reruns) if isinstance(reply, Asked) else reply

    def _call_id(self, id: str) -> str:
        """A fork has its original's rounds, but must not take its held call."""
        return id if self._step is None else f"{self._step.key}/{id}"

    async def _emit(self, progress: MCPProgress) -> None:
        if self._ctx is not None:
            await self._ctx.emit(replace(progress, message=self._redact(progress.message)))
