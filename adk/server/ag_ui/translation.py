"""A run's events as those of AG-UI, which change the chat that the client holds."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import TypeVar

from ag_ui import core as ui

from adk.agents.frontend import FRONTEND_STATE, FRONTEND_TOOL
from adk.server.ag_ui.answers import frontend_call, shown_interrupt
from adk.server.ag_ui.chat import ClientChat, ClientState, Events
from adk.server.ag_ui.messages import calls_in, function_of
from adk.server.service.service import StreamEnd
from adk.wire.runs import InterruptJson, RunJson
from graphflow.journal.address import (
    is_root,
    nearest_in,
    parent_of,
    unnumbered,
    without_root,
)
from graphflow.messages.answers import shown_message
from graphflow.messages.message import Message, ToolCall, new_id
from graphflow.models.errors import CUT_OFF
from graphflow.runtime.observe import events
from graphflow.values.display import to_display_json

T = TypeVar("T")

_HIDDEN_KINDS = ("model", "tool", "hook", "route")
"""Not sent as steps: models and tools appear as messages, and the others are internal."""


class EventTranslator:
    """Translates one AG-UI run, which lasts until our run next needs a person, or ends."""

    def __init__(
        self,
        request: ui.RunAgentInput,
        id: str,
        chat: ClientChat,
        state: ClientState,
        frontend_tools: Collection[str],
    ) -> None:
        self._thread_id, self._run_id, self._id = request.thread_id, request.run_id, id
        self._chat, self._state = chat, state
        self._frontend_tools = frontend_tools
        self._agents: dict[str, str | None] = {}
        """The running agents by address: a subagent's id, or None for the target itself."""
        self._starts: Counter[str] = Counter()
        self._steps: list[str] = []
        self._calls: dict[str, ToolCall] = {}
        """The calls that are going on, by address."""
        self._call_ids: dict[str, str] = {}
        """The ids under which the client has those."""
        self._from_before = chat.unanswered_calls()
        """The calls that the client has had since before the run paused."""
        self._streamed: dict[str, ToolCall] = {}
        """The calls that it has got while a model wrote them, and that have yet to begin."""
        self._typed_attempts: set[str] = set()
        self._output_id: str | None = None

    def of(self, event: events.Event) -> Events:
        """The AG-UI events for one of ours."""
        chat, speaker = self._chat, _nearest(self._agents, event.address)
        # Only agents' text is shown: a model that is a graph's node may classify or draft.
        # A user's events have no address, and hold no such text.
        in_agent = not event.address or bool(nearest_in(self._agents, parent_of(event.address)))
        match event:
            case events.TextDelta(text=text, attempt_id=id) if in_agent:
                yield from chat.say(id, text, speaker)
            case events.ReasoningDelta(text=text, attempt_id=id) if in_agent:
                yield from chat.think(id, text, speaker)
            case events.Cited() | events.HostedToolCalled() | events.HostedToolReturned() if (
                in_agent
            ):
                # The protocol has no citations, and a client would try to run a call of its kind.
                value = {"message_id": event.attempt_id, **to_display_json(_part_of(event))}
                yield ui.CustomEvent(name=event.kind, value=value, subagent_run_id=speaker)
                if isinstance(event, events.Cited):
                    chat.cite(event.attempt_id, event.citation)
            case events.ToolCallDelta(name=name) if in_agent and name not in self._frontend_tools:
                yield from chat.stream_call(event, speaker)
            case events.OutputDelta(attempt_id=id):
                self._typed_attempts.add(id)
                change = {"path": event.path, "value": event.value, "append": event.append}
                value = {"message_id": id, **to_display_json(change)}
                yield ui.CustomEvent(name=event.kind, value=value, subagent_run_id=speaker)
            case events.AttemptDiscarded(attempt_id=id):
                yield from chat.discard(id)
                if self._streamed:
                    held = {call.id for call in calls_in(chat.messages)}
                    self._streamed = {k: call for k, call in self._streamed.items() if k in held}
                if id in self._typed_attempts:
                    value = {"message_id": id}
                    yield ui.CustomEvent(name=event.kind, value=value, subagent_run_id=speaker)
            case events.ModelReplied(message=reply):
                self._streamed |= yield from chat.accept(shown_message(reply), speaker)
            case events.ToolCalled(call=call) if self._calls.get(event.address) != call:
                self._calls[event.address] = call
                # A client runs such a call when it sees it, and a handler may yet refuse it.
                if call.name not in self._frontend_tools:
                    yield from self._show_call(event.address, speaker)
            case events.ToolReturned(message=result) if event.address in self._calls:
                yield from self._show_result(event.address, result, speaker)
            case events.OutputChunk(chunk=str(text) | Message(text=text)):
                yield from self._output(text)
            case events.Emitted(value=value):
                shown = to_display_json(value)
                if isinstance(shown, dict) and shown.keys() == {FRONTEND_STATE}:
                    yield from self._state.update(shown[FRONTEND_STATE])
                else:
                    yield ui.CustomEvent(name="emit", value=shown, subagent_run_id=speaker)
            case events.StepStarted():
                yield from self._start(event, speaker)
            case events.StepFinished() | events.StepFailed() | events.StepPaused():
                yield from self._stop(event.address, event)

    def close(self, run: RunJson | None) -> Events:
        """End all that is open, and say the run's output unless that has been said."""
        for address in sorted([*self._steps, *self._agents], reverse=True):
            yield from self._stop(address, None)
        if run is not None and self._output_id is None:
            match run.output:
                case str(text) | {"role": "assistant", "text": str(text)}:
                    yield from self._output(text)
        yield from self._chat.finish(None)

    def end(self, end: StreamEnd) -> Events:
        """The calls that are left to the front end, and the last event."""
        run = end.run
        if error := end.error or (run and run.error):
            yield ui.RunErrorEvent(message=error.message, code=error.type_name)
        elif run is not None and (why := CUT_OFF.get(run.stop_reason)):
            yield ui.RunErrorEvent(message=f"The reply is incomplete: {why}.", code="CutOffError")
        elif run is not None:
            asked = run.for_a_person if run.status == "interrupted" else []
            calls = list(filter(None, map(frontend_call, asked)))
            held = {call.id for call in self._chat.unanswered_calls()}
            for call in calls:
                if call.id not in held:
                    yield from self._chat.call(call, None)
            outcome: ui.RunFinishedOutcome = ui.RunFinishedCancelledOutcome()
            if others := [interrupt for interrupt in asked if not frontend_call(interrupt)]:
                shown = [shown_interrupt(other, self._call_id_of(other)) for other in others]
                outcome = ui.RunFinishedInterruptOutcome(interrupts=shown)
            elif calls or run.status == "completed":
                pending = [call.id for call in calls] or None
                outcome = ui.RunFinishedSuccessOutcome(pending_tool_call_ids=pending)
            yield ui.RunFinishedEvent(
                thread_id=self._thread_id, run_id=self._run_id, result=run.output, outcome=outcome
            )

    def _show_call(self, address: str, speaker: str | None) -> Events:
        call = self._calls[address]
        if id := next((id for id, streamed in self._streamed.items() if streamed == call), None):
            self._call_ids[address] = id
            del self._streamed[id]
            return
        function = function_of(call)
        same = [
            held
            for held in self._from_before
            if held.function.name == call.name and call.id in (held.id, held.id.rpartition("~")[0])
        ]
        if same:
            held = next((held for held in same if held.function == function), same[0])
            self._from_before.remove(held)
            self._call_ids[address] = held.id
        else:
            self._call_ids[address] = yield from self._chat.call(call, speaker)

    def _show_result(self, address: str, result: Message, speaker: str | None) -> Events:
        # The front end has the results of its own tools.
        if address not in self._call_ids and FRONTEND_TOOL not in result.metadata:
            yield from self._show_call(address, speaker)
        del self._calls[address]
        if (call_id := self._call_ids.pop(address, None)) is not None:
            yield from self._chat.result(result.id, call_id, result.text, speaker)

    def _start(self, event: events.StepStarted, parent: str | None) -> Events:
        address, nested = event.address, not is_root(event.address)
        if event.step_kind == "agent" and nested:
            # The id must stay the same when the run resumes, and differ for a retry.
            self._starts[address] += 1
            id = self._agents[address] = f"{self._id}/{address}:{self._starts[address]}"
            yield ui.SubagentStartedEvent(
                subagent_run_id=id,
                name=event.name,
                parent_subagent_run_id=parent,
                parent_tool_call_id=_nearest(self._call_ids, address),
            )
        elif event.step_kind == "agent":
            self._agents[address] = None
        elif nested and event.step_kind not in _HIDDEN_KINDS:
            self._steps.append(address)
            yield ui.StepStartedEvent(step_name=without_root(address))

    def _stop(self, address: str, how: events.Event | None) -> Events:
        if address in self._steps:
            self._steps.remove(address)
            yield ui.StepFinishedEvent(step_name=without_root(address))
        if address not in self._agents:
            return
        yield from self._chat.finish(id := self._agents.pop(address))
        if id is None:
            return
        if isinstance(how, events.StepFailed):
            yield ui.SubagentErrorEvent(subagent_run_id=id, message=how.message, code=how.type_name)
        elif isinstance(how, events.StepFinished):
            yield ui.SubagentFinishedEvent(subagent_run_id=id, result=to_display_json(how.output))
        else:
            suspended = ui.SubagentFinishedSuspendedOutcome()
            yield ui.SubagentFinishedEvent(subagent_run_id=id, outcome=suspended)

    def _output(self, text: str) -> Events:
        # An agent's last reply is often the output too, and has been shown.
        if text and (self._output_id or text != self._chat.last_text):
            self._output_id = self._output_id or new_id()
            yield from self._chat.say(self._output_id, text, None)

    def _call_id_of(self, interrupt: InterruptJson) -> str | None:
        """The call that an interrupt is in. One that stayed paused has sent no event this time."""
        names = unnumbered(interrupt.address).split("/")
        tools = [name for group, name in pairwise(names) if group == "tools"]
        step = nearest_in(self._call_ids, interrupt.address)
        if step and unnumbered(step).split("/").count("tools") >= len(tools):
            return self._call_ids[step]
        calls = [call for call in self._from_before if [call.function.name] == tools[-1:]]
        if len(calls) > 1 and isinstance(interrupt.info, dict):
            asked = interrupt.info.get("arguments")
            calls = [call for call in calls if _is_among(call.function.arguments, asked)]
        return calls[0].id if len(calls) == 1 else None


def _part_of(event: events.Cited | events.HostedToolCalled | events.HostedToolReturned) -> object:
    if isinstance(event, events.Cited):
        return event.citation
    return event.call if isinstance(event, events.HostedToolCalled) else event.result


def _nearest(by_address: Mapping[str, T], address: str) -> T | None:
    """The entry for an address, or for its closest ancestor that has one."""
    return by_address.get(nearest_in(by_address, address))


def _is_among(arguments: str, asked: object) -> bool:
    """Whether a call's arguments are those of an approval, which has the defaults too."""
    try:
        given = json.loads(arguments)
    except ValueError:
        return False
    return isinstance(given, dict) and isinstance(asked, dict) and given.items() <= asked.items()
