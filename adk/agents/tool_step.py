"""An agent's tool calls: each a step whose result is the message for the model."""

from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import replace
from functools import partial

from adk.agents.data import RunData
from adk.agents.handler import ToolRequest
from adk.agents.wrapping import Wrapper, through
from graphflow.errors import InvalidValueError
from graphflow.messages.message import Message, ToolCall
from graphflow.runtime.core.step import Commit, Step, Work
from graphflow.runtime.observe import events
from graphflow.tools.errors import ToolError
from graphflow.tools.results import ToolCallWork, error_message, find_tool, result_message
from graphflow.tools.tool import Tool
from graphflow.values.codec import codec_for


class Result(Work[ToolCall, Message]):
    """Answers one call. A tool's failure becomes an error result; a handler's ends the run."""

    kind = "result"
    observed = False
    output_type = Message
    codec = codec_for(Message)  # There is one of these works for every call.
    commit: Commit = "now"

    def __init__(
        self,
        tools: Mapping[str, Tool],
        wrappers: Sequence[Wrapper[ToolRequest]],
        data: RunData,
        finish_reason: str,
    ) -> None:
        self._tools, self._wrappers, self._data = tools, wrappers, data
        self._finish_reason = finish_reason
        self._failures: list[Exception] = []
        self._ran: Message | None = None

    async def perform(self, step: Step, call: ToolCall, /) -> Message:
        feed = step.run.events
        if feed is not None:
            feed.emit(events.ToolCalled, step.address, call)
        try:
            message = await (self._wrapped(step, call) if self._wrappers else self._run(step, call))
        except Exception as error:
            if not isinstance(error, ToolError) and not any(error is e for e in self._failures):
                raise
            message = error_message(call, error)
        if self._wrappers:
            self._data.save(step)
            if message is self._ran:  # That is committed already, and would replay to the same.
                self.commit = "later"
        if feed is not None:
            feed.emit(events.ToolReturned, step.address, message)
        return message

    async def _wrapped(self, step: Step, call: ToolCall) -> Message:
        async def run(request: ToolRequest) -> Message:
            if request.name == call.name and request.arguments is call.arguments:
                return await self._run(step, call)
            changed = replace(call, name=request.name, arguments=request.arguments, unparsed="")
            return await self._run(step, changed)

        if step.run.durability is not None:
            step.keep_for_retry()
        tool = None if call.unparsed else self._tools.get(call.name)
        request = ToolRequest(
            call.name, call.arguments, call_id=call.id, tool=tool, data=self._data
        )
        return await through(step, self._wrappers, run, request, partial(_as_result, call))

    async def _run(self, parent: Step, call: ToolCall) -> Message:
        work = ToolCallWork(find_tool(self._tools, call, self._finish_reason), call)
        # Only a wrapper can pause or crash between the tool's end and this step's.
        work.commit = "now" if self._wrappers else "never"
        step = parent.child("run", work)
        try:
            message: Message = await step.execute(call.arguments)
        except Exception as error:
            self._failures.append(error)
            # A wrapper that tries again gets the same address: the same approval and the same key.
            parent.release("run", step)
            raise
        self._ran = message
        return message


def _as_result(call: ToolCall, value: object) -> Message:
    if isinstance(value, Message) or not (value is None or isinstance(value, Coroutine)):
        return result_message(call, value)
    if value is not None:
        value.close()
    raise InvalidValueError(
        f"A wrap_tool hook returned {'None' if value is None else 'a coroutine'}. "
        "Return `await call(request)`, or a result for the model."
    )
