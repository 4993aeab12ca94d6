"""What a rehearsal does at each step: run it, give it its recorded result, or stop.

Graphflow's own works run, and so do the models. A user's function runs only if it is pure, is named
as live, or is durable code, which has its effects in steps of its own. An `EffectBarrier` holds
durable code, hooks and routes to that.
"""

from collections.abc import Awaitable, Collection, Iterator, Mapping
from dataclasses import replace
from types import NoneType
from typing import Any, NoReturn, cast

from adk.runner.differences import CallDifference, Handling
from adk.runner.effect_barrier import EffectBarrier
from adk.runner.node_inputs import NodeInputs
from adk.runner.recorded_calls import RecordedCalls, group_of, path_of
from adk.runner.recorded_updates import RecordedUpdates
from adk.runner.recording import INTERRUPTS, RecordedCall, Recording, checksum, comparable
from adk.runner.saved_replies import SavedReplies
from graphflow.base.language import Phrase
from graphflow.errors import UsageError
from graphflow.journal.address import (
    is_fallback,
    is_root,
    leaf_of,
    nearest_in,
    parent_of,
    unnumbered,
    without_root,
)
from graphflow.journal.cells import SESSION_KEY
from graphflow.journal.failures.copies import remote_copy
from graphflow.journal.failures.describing import as_step_error
from graphflow.journal.fingerprint import fingerprint
from graphflow.journal.records import Failure
from graphflow.messages.message import Message, ToolCall
from graphflow.models.chat_model import (
    NO_OPTIONS,
    ChatModel,
    ModelRequest,
    ModelWork,
    model_at,
    options_at,
)
from graphflow.runtime.core.component import WrapperWork, unwrapped
from graphflow.runtime.core.replay import load
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort, Paused
from graphflow.runtime.streams.boundaries import load_chunks
from graphflow.runtime.streams.readers import Reader, Stream
from graphflow.runtime.user_code.memory import MemoryWork
from graphflow.runtime.user_code.pure import is_pure
from graphflow.runtime.works.continuing import ContinueWork
from graphflow.runtime.works.interrupts import InterruptWork, TimedOut
from graphflow.tools import wording
from graphflow.tools.answers import ApprovalRequest
from graphflow.tools.errors import ToolError
from graphflow.tools.execution import ToolExecutionWork
from graphflow.tools.results import ToolMessageWork, result_message
from graphflow.values.display import to_display_json

NOT_RECORDED = Phrase(
    "{name} is not available for this call, and did not run. Go on without it.",
    "{name} 无法用于本次调用，未执行。请在没有该结果的情况下继续。",
)
HOSTED_MCP = "hosted_mcp"
"""What `live=` calls the MCP servers that a model's vendor calls."""
_STOP = ":unrecorded"


class Playback:
    """Does the work of each step of one rehearsal, and notes what differs from the recording.

    Args:
        live: The names of the tools, steps and nodes that may run for real.
        keep_changed: A call whose input has changed gets the result of a recorded one of its name.
        replies: Stands between the run and its models.
    """

    def __init__(
        self,
        recording: Recording,
        live: Collection[str],
        *,
        keep_changed: bool,
        replies: SavedReplies | None,
    ) -> None:
        self._replies = replies
        self._recording, self._live, self._keep_changed = recording, live, keep_changed
        self._calls, self._node_inputs = RecordedCalls(recording.calls), NodeInputs(recording)
        self._updates = RecordedUpdates()
        self._salts = {without_root(at): salt for at, salt in recording.salts.items()}
        self._durable = {without_root(address) for address in recording.durable}
        self._durable_paths = set(map(unnumbered, self._durable))
        self._approval_of = {
            parent_of(call.address).removesuffix("/run"): call
            for call in recording.calls
            if call.kind == "approval"
        }
        """By a tool call's address, its last approval."""
        self._requested: dict[str, ToolCall] = {}
        """By its step's address, each call that an agent's model has made."""
        self._reached_tool: set[str] = set()
        """The addresses of the calls that the hooks have passed on to their tools."""
        self._new: dict[str, tuple[str, CallDifference]] = {}
        """By address, each call that was not recorded, with its group."""
        self._served: dict[str, RecordedCall] = {}
        """By address, the recorded call that has stood in for each step."""
        self._tried: set[str] = set()
        """The paths at which code or a model ran, so no recorded result was looked for."""
        self._running_live: set[str] = set()
        self._approvals: dict[str, CallDifference] = {}
        """By address, the served calls that now need an approval, or no longer do."""
        self.stopped_at: str | None = None

    def checkpoint_id_at(self, step: Step) -> str | None:
        """The recorded id, which steps were given. Live code must not act in that run's name."""
        recorded = None if self._is_live(step) else self._recording.checkpoint_id
        return recorded or step.run.checkpoint_id

    def salt_at(self, address: str) -> str:
        """What the recorded digests of a step's children are salted with."""
        return self._salts.get(nearest_in(self._salts, without_root(address)), "")

    async def perform(self, step: Step, value: Any) -> Any:
        """Take the place of `step.work.perform`."""
        work = unwrapped(step.work)
        if isinstance(work, ToolMessageWork):
            result = await self._tool_call(step, work, value)
        elif work.kind == "result":
            result = await self._wrapped_tool_call(step, value)
        elif work.kind in INTERRUPTS:
            result = await self._interrupt(step, value)
        elif isinstance(work, MemoryWork | ContinueWork) or not self._may_run(step):
            result = await self._function(step, value)
        else:
            if work.kind == "tool" and work.fn is None:  # A ToolsNode has no such tool.
                self._compare_call(step, work.name, value)
            self._tried.add(path_of(step.address))
            result = await self._run(step, value)
        self._node_inputs.note_result(step, result, self._served.get(step.address))
        return result

    def differences(self) -> Iterator[CallDifference]:
        """The calls that were not recorded or have moved, and then those that were not made."""
        left = self._calls.not_made(self._served.values(), self._tried)
        for group, new in self._new.values():
            if unmade := left[group]:
                yield replace(new, change="changed", before=unmade.pop(0).arguments)
            else:
                yield new
        yield from self._approvals.values()
        for address, call, other in self._calls.order.moved:
            yield CallDifference(
                change="moved",
                kind=call.kind,
                name=call.name,
                address=address,
                before=call.arguments,
                follows=other.name,
            )
        for call in (call for unmade in left.values() for call in unmade):
            yield CallDifference(
                change="missing",
                kind=call.kind,
                name=call.name,
                address=call.address,
                before=call.arguments,
            )

    def not_tried(self) -> list[RecordedCall]:
        """The calls that were served, though a change to their code might have mattered."""
        served = self._served.values()
        return [
            call for call in served if call.kind == "node" or call.tokens or is_root(call.address)
        ]

    def _may_run(self, step: Step) -> bool:
        work, place = unwrapped(step.work), without_root(step.address)
        if work.fn is None or work.kind == "hook" or is_pure(work.fn):
            return True
        if work.kind not in ("function", "agent") or not work.reaches_context:
            return False
        path = unnumbered(place)
        return place in self._durable or (path in self._durable_paths and path not in self._calls)

    def _run(self, step: Step, value: Any) -> Awaitable[Any]:
        """Really do a step's work, but only let code have effects that its user has vouched for."""
        work = unwrapped(step.work)
        if isinstance(work, ModelWork) and HOSTED_MCP not in self._live:
            _refuse_hosted_mcp(step, work.model, value)
        if isinstance(work, ModelWork) and self._replies is not None:
            return self._replies.ask(step, value)
        is_live = work.fn is not None and self._is_live(step)
        if is_live or work.kind == "model" or (work.fn is not None and is_pure(work.fn)):
            return step.work.perform(step, value)

        async def perform() -> Any:  # A work may call the user's function before it returns.
            return await step.work.perform(step, value)

        return EffectBarrier(step).run(perform())

    # Each kind of call.

    async def _wrapped_tool_call(self, step: Step, call: ToolCall) -> Any:
        """An agent's step for a call. A hook may answer it, or change it on its way to the tool."""
        self._requested[step.address] = requested = step.work.shown_input(call)
        result = await self._run(step, call)
        if step.address not in self._reached_tool:
            self._compare_call(step, requested.name, requested.unparsed or requested.arguments)
        return result

    def _compare_call(self, step: Step, name: str, arguments: Any) -> None:
        """Compare a model's call that a hook has answered, or that names no tool."""
        if call := self._calls.take_tool_call(step, name, arguments, None):
            self._served[step.address] = call
        else:
            self._note_new(step, "tool", name, arguments, None)

    async def _tool_call(self, step: Step, work: ToolMessageWork, given: Any) -> Any:
        """A model's call of a tool. It is matched by what the model gave, as it was recorded."""
        self._reached_tool.add(caller := parent_of(step.address))
        tool, requested = work.execution, self._requested.get(caller, work.call)
        name, arguments, fn = requested.name, requested.arguments, unwrapped(tool).fn
        call = self._calls.take_tool_call(step, name, arguments, tool)
        is_live = work.name in self._live and (call is None or call.status == "unfinished")
        if is_live or (fn is not None and is_pure(fn)):
            if call is None:
                self._note_new(step, "tool", name, arguments, "ran")
            if is_live:
                self._running_live.add(step.address)
            return await work.perform(step, given)
        if call is None:
            call = (
                self._calls.next_in(group_of("tool", name, arguments, ""))
                if self._keep_changed
                else None
            )
            self._note_new(step, "tool", name, arguments, "kept" if call else "skipped")
            tool.validate(given)
            if call is None:
                raise ToolError(NOT_RECORDED(name=work.name))
        await self._compare_approval(step, tool, given, call)
        if call.status == "unfinished":
            approval = self._approval_of.get(call.address)
            is_asked = approval is not None and approval.status == "unfinished"
            request = ApprovalRequest(work.name, tool.shown(given)) if is_asked else None
            await self._pause(step, call, request)
        message: Message = self._serve(step, call)
        before_reason = wording.ERROR(message="")
        if message.is_error and message.text.startswith(before_reason):
            raise ToolError(message.text.removeprefix(before_reason))
        return result_message(work.call, message)

    async def _compare_approval(
        self, step: Step, tool: ToolExecutionWork, given: Any, call: RecordedCall
    ) -> None:
        """A served call asks nobody, so that would hide an approval that is new or gone."""
        try:
            arguments = tool.validate(given)
        except ToolError:
            return
        is_needed = await EffectBarrier(step).run(tool.needs_approval(arguments))
        was_needed = call.address in self._approval_of
        if is_needed != was_needed and (was_needed or call.status != "unfinished"):
            self._approvals[step.address] = CallDifference(
                change="added" if is_needed else "missing",
                kind="approval",
                name=tool.name,
                address=step.address,
            )

    async def _interrupt(self, step: Step, value: Any) -> Any:
        """Let it open, which tells what it shows, and then give it its recorded answer."""
        try:
            return await step.work.perform(step, value)
        except Paused as pause:
            call = self._answer_to(step, value, pause.interrupts[0].info)
            if call is None or call.status == "unfinished":
                raise
        return self._serve(step, call)

    def _answer_to(self, step: Step, value: Any, info: Any) -> RecordedCall | None:
        kind, name = step.work.kind, unnumbered(leaf_of(step.address))
        # An approval allows one effect, which the recorded run has had.
        if name == _STOP or (kind == "approval" and self._is_live_tool(step.parent)):
            return None
        group = group_of(kind, name, info, step.address)
        call = self._calls.take(step, group, comparable(to_display_json(info)))
        if call is None and kind != "timer" and self._node_inputs.is_unchanged(step):
            # In format 1, the interrupt at a node showed only where it was.
            call = self._calls.take(step, group, comparable(to_display_json(value)))
        if call is not None:
            return call
        # A run that never ended may be a loop, which only this timer would hold up.
        if kind == "timer" and self._recording.status == "completed":
            passed = step.work.codec.dump(TimedOut())
            return RecordedCall(kind=kind, name=name, address=step.address, result=passed)
        call = self._calls.next_in(group) if self._keep_changed else None
        self._note_new(step, kind, name, info, "kept" if call else "skipped")
        return call

    async def _function(self, step: Step, value: Any) -> Any:
        """A step, a node, a memory's read or write, or a tool that code has called."""
        work, name = step.work, unnumbered(leaf_of(step.address))
        group = group_of(work.kind, name, None, step.address)
        may_act = not isinstance(work, MemoryWork | ContinueWork)
        is_part = work.kind != "tool" or is_fallback(step.address)
        if may_act and is_part and self._is_live_tool(step.parent):
            # A real call must not build on what another call's steps gave, such as a new id.
            self._tried.add(group)
            return await work.perform(step, value)
        call, is_live = None, may_act and not {name, work.name}.isdisjoint(self._live)
        if is_live and work.kind == "node":
            self._tried.add(group)
        elif (call := await self._find(step, group, value)) is None:
            if self._keep_changed and not is_live:
                call = self._calls.next_in(group)
            handling: Handling = "ran" if is_live else "kept" if call else "skipped"
            self._note_new(step, work.kind, name, None, handling)
        if is_live and (call is None or call.status == "unfinished"):
            if work.kind == "tool":
                self._running_live.add(step.address)
            return await work.perform(step, value)
        if call is not None and (tool := _tool_in(work)):
            await self._compare_approval(step, tool, value, call)
        if call is None and work.output_type in (None, NoneType) and work.kind != "node":
            return None  # Nothing has to be made up for the code to go on.
        if call is None or call.status == "unfinished":
            await self._pause(step, call, None)
        return self._serve(step, call)

    async def _find(self, step: Step, group: str, value: Any) -> RecordedCall | None:
        """The recorded call of a function that had the same input."""
        if isinstance(value, Stream):
            await value.settled()
        elif _has_reader(value):  # No digest says what it would read.
            return None
        if step.digest is not None:
            if call := self._calls.take(step, group, step.digest):
                return call
            if call := self._calls.take(step, group, str(fingerprint(value))):
                return call
        if not self._node_inputs.is_unchanged(step):
            return None
        cells = SESSION_KEY, step.scope.state.key if step.scope.state else ""
        place = without_root(step.address)
        return self._calls.take(step, group, f"{place} ") or self._calls.take(
            step, group, f"{place} {checksum(*map(step.visible_cell, cells))}"
        )

    # Serving and stopping.

    def _serve(self, step: Step, call: RecordedCall) -> Any:
        """Repeat what a call did within its run, and return or raise what it came to."""
        self._served[step.address] = call
        self._updates.repeat(step, call)
        if call.error is not None:
            raise remote_copy(as_step_error(cast(Failure, call.error)))
        result = load(step.work.codec, call.result, step.address)
        if step.sink is not None and call.chunks is not None:
            step.sink.put_all(load_chunks(call.chunks, result, step.work.chunk_codec))
        return result

    async def _pause(
        self, step: Step, call: RecordedCall | None, request: ApprovalRequest | None
    ) -> NoReturn:
        """End this branch of the rehearsal, at a call that has no result. The others go on."""
        if call is None:
            self.stopped_at = self.stopped_at or step.address
        else:
            self._served[step.address] = call
        work = InterruptWork("input" if request is None else "approval")
        await step.child(_STOP, work).execute(request or {"unrecorded": step.address})
        raise AssertionError("Nobody can answer a rehearsal.")

    def _is_live(self, step: Step) -> bool:
        return step.work.name in self._live or self._is_live_tool(step)

    def _is_live_tool(self, step: Step | None) -> bool:
        """Whether a step is a tool that runs for real, or one of that tool's own steps."""
        while step is not None and step.address not in self._running_live:
            is_own = step.work.kind in ("step", "function", "group")
            step = step.parent if is_own else None
        return step is not None

    def _note_new(
        self, step: Step, kind: str, name: str, arguments: Any, handling: Handling | None
    ) -> None:
        new = CallDifference(
            change="added",
            kind=kind,
            name=name,
            address=step.address,
            after=to_display_json(arguments),
            handling=handling,
        )
        self._new[step.address] = group_of(kind, name, arguments, step.address), new


def _tool_in(work: Work[Any, Any]) -> ToolExecutionWork | None:
    while isinstance(work, WrapperWork) and not isinstance(work, ToolExecutionWork):
        work = work.inner
    return work if isinstance(work, ToolExecutionWork) else None


def _refuse_hosted_mcp(step: Step, model: ChatModel, request: Any) -> None:
    """Other hosted tools act only in the vendor's sandbox, but an MCP server's may do anything."""
    given = options_at(step, request.options if isinstance(request, ModelRequest) else NO_OPTIONS)
    for candidate in (model, model_at(step, model)):
        extra = (getattr(candidate, "options", NO_OPTIONS) | given).extra or {}
        tools = [tool for tool in extra.get("tools") or () if isinstance(tool, Mapping)]
        if any(map(_names_mcp_server, [extra, *tools])):
            reason = (
                f"A rehearsal has no effects, but the vendor of {candidate.name!r} would call the "
                f"MCP server that its extra= names. To allow that, name {HOSTED_MCP!r} in live=."
            )
            raise Abort(UsageError(reason))


def _names_mcp_server(fields: Mapping[str, Any]) -> bool:
    return fields.get("type") == "mcp" or any(map(fields.get, ("mcp_servers", "mcpServers")))


def _has_reader(value: Any) -> bool:
    """Whether a step's value, or one of the arguments of `ctx.step`, is a stream."""
    if type(value) is tuple and len(value) == 2 and type(value[1]) is dict:
        return any(type(part) is Reader for part in (*value[0], *value[1].values()))
    return type(value) is Reader
