"""An agent's tool calls: each a step whose result is the message for the model.

Three works nest. `ToolHooksWork` is the call's step, and runs the `wrap_tool` hooks. Its child
"run" is a `ToolMessageWork`, which makes a message of the tool's value. Within that same step,
`ToolExecutionWork` validates the arguments, asks for any approval, and calls the function.

The hooks have run by the time that a person answers with an Edit. So the call is unwound, and goes
through them again with the new arguments. It then enters the same "run", where the answer replays.
"""

from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from adk.agents.citations import with_agents_citations
from adk.agents.handlers.children import watcher_failure
from adk.agents.handlers.data import STORED_MESSAGE, HandlerData
from adk.agents.handlers.handler import ToolRequest
from adk.agents.handlers.hooks import Wrapper, run_wrappers
from adk.agents.tool_requests import ValidatedView
from graphflow.errors import InvalidValueError
from graphflow.journal.address import ATTEMPT, escape, leaf_of, numbered
from graphflow.messages.answers import shown_by, shown_message
from graphflow.messages.hosted import for_other_text
from graphflow.messages.message import Message, ToolCall
from graphflow.models.answer_tool import AnswerTool
from graphflow.runtime.core.spec import Commit
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe import events
from graphflow.tools.errors import ToolError
from graphflow.tools.results import (
    ToolMessageWork,
    error_message,
    expect_tool_unasked,
    find_tool,
    result_message,
)
from graphflow.tools.review import Arguments, Edited, EditReview
from graphflow.tools.tool import Tool
from graphflow.values.answers import MASK, shown_arguments
from graphflow.values.codec import codec_for
from graphflow.values.display import to_display_json

TOOL_RUN = "run"
"""The name of the step in which the tool itself runs, beneath the call's step and its wrappers."""


@dataclass(frozen=True, slots=True)
class _EditedRun:
    """A call that a person has edited, the name of its step, and the new arguments."""

    call: ToolCall
    leaf: str
    arguments: Arguments


class ToolHooksWork(Work[ToolCall, Message]):
    """Answers one call. A tool's failure becomes an error result; a handler's ends the run."""

    kind = "result"
    observed = False
    output_type = Message
    codec = codec_for(Message)  # Shared, since each call makes a new work.
    commit: Commit = "now"
    _edited: _EditedRun | None = None
    _review: EditReview

    def __init__(
        self,
        tools: Mapping[str, Tool],
        wrappers: Sequence[Wrapper[ToolRequest]],
        data: HandlerData,
        finish_reason: str,
    ) -> None:
        self._tools, self._wrappers, self._data = tools, wrappers, data
        self._finish_reason = finish_reason
        self._failures: list[Exception] = []
        self._tool_result: Message | None = None

    async def perform(self, step: Step, call: ToolCall, /) -> Message:
        feed = step.run.events
        if call.unparsed:  # The error quotes it.
            call = self.shown_input(call)
        if feed is not None:
            feed.emit(events.ToolCalled, step.address, self.shown_input(call))
        try:
            message = await (self._wrapped(step, call) if self._wrappers else self._run(step, call))
        except Exception as error:
            if (failure := watcher_failure(step)) is not None:
                raise failure from None
            if not isinstance(error, ToolError) and not any(error is e for e in self._failures):
                raise
            message = error_message(call, error, step)
        if self._wrappers:
            self._data.save(step)
            if message is self._tool_result:  # The tool's own step has committed this very result.
                self.commit = "later"
            elif message.citations and self._tool_result and message.text != self._tool_result.text:
                message = replace(
                    message, citations=for_other_text(message.citations, message.text)
                )
        if feed is not None:
            feed.emit(events.ToolReturned, step.address, shown_message(message))
        return message

    def shown_input(self, value: ToolCall) -> ToolCall:
        if (answer := _hiding_answer(self._tools.get(value.name))) is None:
            return value
        arguments = shown_arguments(value.arguments, answer.shown_by)
        return replace(value, arguments=arguments, unparsed=value.unparsed and MASK)

    def preflight(self, step: Step, call: ToolCall) -> None:
        if call.name not in self._tools:
            expect_tool_unasked(step, call)
        elif not call.unparsed:
            work = ToolMessageWork(self._tools[call.name], call)
            work.preflight(step.child(TOOL_RUN, work), call.arguments)

    async def _wrapped(self, step: Step, call: ToolCall) -> Message:
        async def run(request: ToolRequest) -> Message:
            if request.name == call.name and request.arguments is call.arguments:
                return await self._run(step, call)
            changed = replace(call, name=request.name, arguments=request.arguments, unparsed="")
            return await self._run(step, changed)

        if step.run.durability is not None:
            step.keep_for_retry()
        self._review = EditReview()
        wrappers = list(map(ValidatedView(self._tools).around, self._wrappers))
        tool = None if call.unparsed else self._tools.get(call.name)
        request = ToolRequest(
            call.name, call.arguments, call_id=call.id, tool=tool, data=self._data
        )
        while True:
            try:
                return await run_wrappers(step, wrappers, run, request, partial(_as_result, call))
            except Edited:
                assert self._edited is not None
                name, arguments = self._edited.call.name, self._edited.arguments
                request = replace(request, name=name, arguments=arguments, tool=self._tools[name])

    async def _run(self, parent: Step, call: ToolCall) -> Message:
        if parent.replay.pending and call.name not in self._tools:
            expect_tool_unasked(parent, call)
        tool = find_tool(self._tools, call, self._finish_reason)
        edited = self._edited if self._edited and self._edited.call.name == call.name else None
        if edited is not None:
            self._review.add(edited.arguments, call.arguments)
            call = edited.call
        answer = _hiding_answer(tool)
        work = ToolMessageWork(tool, call) if answer is None else _HidingAnswerWork(answer, call)
        call = self.shown_input(call)  # Callbacks get the step's input.
        if not self._wrappers:  # Its parent stores the same result at once.
            work.commit = "never"
        step = parent.child_named(edited.leaf, work) if edited else parent.child(TOOL_RUN, work)
        try:
            message: Message = await (
                self._run_reviewed(parent, step, call)
                if self._wrappers
                else step.execute(call.arguments)
            )
        except Exception as error:
            self._failures.append(error)
            if not self._wrappers and parent.began is not None and not parent.attempts.are_recorded:
                parent.attempts.add(parent.began, error, step.usage)
            # A wrapper that tries again gets the same address: the same approval and the same key.
            if edited is None:
                parent.release(TOOL_RUN, step)
            raise
        self._tool_result = message = with_agents_citations(step, message)
        if edited is not None:
            self._edited = None
        return message

    async def _run_reviewed(self, parent: Step, step: Step, call: ToolCall) -> Message:
        """Raise Edited for an Edit that the hooks have not seen, also where the step replays."""
        leaf = leaf_of(step.address)
        name = f":edit-{escape(leaf)}"
        if step.replay.outcome and parent.replay.has(numbered(name, parent.count(name) + 1)):
            stored: Message = await parent.child(name, STORED_MESSAGE).execute(None)
            self._edited = _EditedRun(call, leaf, stored.tool_calls[0].arguments)
            raise Edited(self._edited.arguments)
        # A tool that began without a review may have acted, which a refusal now would hide.
        if not step.replay.has(ATTEMPT) or parent.replay.has_finished(name):
            step.attach(self._review)
        try:
            message: Message = await step.execute(call.arguments)
        except Edited as edit:
            self._edited = _EditedRun(call, leaf, edit.arguments)
            new_call = replace(call, arguments=to_display_json(edit.arguments))
            await parent.child(name, STORED_MESSAGE).execute(
                Message.assistant(tool_calls=[new_call])
            )
            raise
        return message


class _HidingAnswerWork(ToolMessageWork):
    """Takes a typed answer whose type hides a part of it. Its step's input lacks that part."""

    def __init__(self, tool: AnswerTool, call: ToolCall) -> None:
        super().__init__(tool, call)
        self._tool = tool

    async def perform(self, step: Step, arguments: Mapping[str, Any], /) -> Message:
        result = await super().perform(step, self.call.arguments)
        return shown_by(self._tool.output.shown.root, result)


def _hiding_answer(tool: Tool | None) -> AnswerTool | None:
    return tool if type(tool) is AnswerTool and tool.output.hides_parts else None


def _as_result(call: ToolCall, value: object) -> Message:
    if isinstance(value, Message) or not (value is None or isinstance(value, Coroutine)):
        return result_message(call, value)
    if value is not None:
        value.close()
    raise InvalidValueError(
        f"A wrap_tool hook returned {'None' if value is None else 'a coroutine'}. "
        "Return `await call(request)`, or a result for the model."
    )
