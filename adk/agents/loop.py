"""The loop of a ChatModelAgent: ask the model, run the tools it calls, and ask again."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from adk.agents.agent import is_in_turn, reports_stop_reason
from adk.agents.guard import Guard, checked_already
from adk.agents.handlers.children import Watch, inherited_hooks, require_watchers, watcher_failure
from adk.agents.handlers.data import SPENT, UNREPORTED, HandlerData
from adk.agents.handlers.handler import DataKeys, Handler, ToolRequest
from adk.agents.handlers.hooks import HookRunner, HookWork, Wrapper
from adk.agents.handlers.state import AgentState, TokenCounter, estimate_tokens
from adk.agents.history import PairedView, Transcript
from adk.agents.model_step import ModelStepWork, StreamedReply
from adk.agents.output import EXIT, output_text, premature_answers, without_edit_note
from adk.agents.request_prefix import RequestPrefix
from adk.agents.tool_step import ToolHooksWork
from adk.errors import MaxIterationsError
from adk.report import Report, SafePoint
from adk.turn_records import commit_turn, record_input_check, record_said
from graphflow.journal.address import escape, numbered
from graphflow.journal.requests import CallUsage
from graphflow.messages.history import History
from graphflow.messages.hosted import for_other_text
from graphflow.messages.message import Message
from graphflow.messages.private import PRIVATE_TO
from graphflow.messages.usage import Usage, counts_of
from graphflow.models.answer_tool import FINAL_ANSWER, AnswerTool
from graphflow.models.chat_model import (
    ChatModel,
    ModelOptions,
    ModelRequest,
    OnReply,
    for_sub_agents,
    model_at,
    options_at,
)
from graphflow.models.errors import CUT_OFF, refuse_cut_off
from graphflow.models.spending import counters_of
from graphflow.models.structured_output import OutputRetries, retry_prompt
from graphflow.runtime.core.scope import RepliesHeld
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Paused
from graphflow.runtime.works.fan_out import Jobs
from graphflow.runtime.works.siblings import Execute
from graphflow.tools.tool import Tool
from graphflow.values.codec import Codec
from graphflow.values.schema import explain

AtTheLimit = Literal["raise", "return"]


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopConfig:
    """An agent's options, in the form that its loop uses."""

    model: ChatModel
    options: ModelOptions
    tools: list[Tool]
    hooks: dict[str, dict[str, HookWork]]
    data_keys: DataKeys | None
    watchers: dict[str, dict[str, Handler]]
    holds_input: bool
    holds_replies: bool
    estimates_tokens: bool
    counts_spending: bool
    input_guards: list[Guard]
    model_wrappers: list[Wrapper[ModelRequest]]
    tool_wrappers: list[Wrapper[ToolRequest]]
    parallel_tools: bool
    max_iterations: int
    on_max_iterations: AtTheLimit
    answer: AnswerTool | None
    max_output_retries: int
    output_codec: Codec
    handoffs: frozenset[str] = frozenset()
    """The tools that hand over to another agent. The one that is called is the stop reason."""


class Loop:
    """One run of an agent. On resume it starts over, and its finished steps replay."""

    def __init__(
        self, config: LoopConfig, step: Step, prefix: RequestPrefix, earlier: History
    ) -> None:
        self.config, self.step, self.prefix = config, step, prefix
        self.data = data = HandlerData(step)
        tools = config.tools
        if step.scope.options:
            from adk.agents.frontend import with_frontend_tools

            tools = with_frontend_tools(step, tools)
        self.state = AgentState(prefix.instruction, earlier, list(tools), data)
        self.hook_runner = HookRunner(self.state, data, config.output_codec)
        self.hooks = config.hooks
        is_checked = config.answer or self.hooks["after_model"] or self.hooks["after_agent"]
        self.model_step = ModelStepWork(
            config.model_wrappers,
            data,
            config.answer,
            holds_replies=config.holds_replies,
            text_ends_run=step.parent is None and not is_checked,
        )
        if step.parent is not None:
            for phase, hooks in inherited_hooks(step).items():
                self.hooks = {**self.hooks, phase: hooks | config.hooks[phase]}
        self.transcript, self.view = Transcript(), PairedView()
        self.model, self.options = config.model, config.options
        if step.scope.options:
            require_watchers(step, config.watchers)
            self.model, self.options = model_at(step, self.model), options_at(step, self.options)
            step.replace_options(for_sub_agents(step.scope.options))
        if config.holds_replies:
            step.extend_scope((), (RepliesHeld(),))
        if config.data_keys is not None:
            step.extend_scope((), (config.data_keys,))
        if config.estimates_tokens or config.counts_spending:
            step.extend_scope((), (OnReply(partial(self._count, TokenCounter())),))
        if config.input_guards:
            self.state.checked_by = checked_already(step)
        self._recorded_prefix: RequestPrefix | None = None
        self.results: list[Message | None] = []
        """The results so far of the tool calls in progress, for the report of a run that stops."""
        self.turn = 0
        self.retries = OutputRetries(config.max_output_retries, f"The agent {step.work.name!r}")
        self.accepted: tuple[Any, str] | None = None
        """A typed output, and the JSON that it was read from."""
        self.own_stop_reason = ""
        """The stop reason, if the loop ended the agent. It is empty if a hook did."""

    async def run(self, given: list[Message]) -> Any:
        """Return the output. However this ends, a Report is attached to the step."""
        state = self.state
        try:
            self.transcript.open(state.messages)
            self.transcript.show(*given)
            state.messages += given
            state.input = [message for message in given if not _is_own_reply(self.step, message)]
            await self._begin()
            while not state.stop_reason:
                await self._take_turn()
            await self._conclude()
            if self.accepted is not None and self.accepted[0] is state.output:
                self.model_step.settle_answer(self.accepted[1])
            return state.output
        finally:
            self.model_step.settle_answer(None)
            self.transcript.close(state.messages)
            if (text := self.model_step.partial_reply()) is not None:
                self._record_said(numbered("model", self.turn), [text])
            unfinished = [*self.results, text]
            report = Report(
                messages=[*state.messages, *filter(None, unfinished)],
                own=self.transcript.messages,
                stop_reason=state.stop_reason,
                condensed=state.condensed,
                handed_over=state.stop_reason in self.config.handoffs,
            )
            self.step.attach(report)

    async def _begin(self) -> None:
        """Run the `before_agent` hooks, and record what they make of the input."""
        state, step = self.state, self.step
        given, is_new = state.messages, not self._has_passed("before_agent")
        checks = is_new and self.config.holds_input
        if checks:
            record_input_check(step, passed=False)
        if self._has_hooks("before_agent"):
            await self._run_hooks("before_agent")
        has_changed = is_new and state.messages is not given and step.parent is None
        if has_changed:
            record_said(step, "before_agent", self.transcript.added(state.messages))
        if checks:
            record_input_check(step, passed=True)
        if checks or has_changed:
            await commit_turn(step)

    def _record_said(self, name: str, messages: list[Message]) -> None:
        if self.step.parent is None or is_in_turn(self.step):
            record_said(self.step, name, messages)

    async def _take_turn(self) -> None:
        state = self.state
        if self.turn >= self.config.max_iterations and not self._went_on():
            return self._give_up()
        self.turn += 1
        self.model_step.settle_answer(None)
        self.transcript.close(state.messages)
        if self._has_hooks("before_model"):
            await self._run_hooks("before_model")
        self.transcript.open(state.messages)
        if state.stop_reason:
            return None
        step = self.step.child("model", self.model_step)
        is_stored = step.replay.outcome is not None
        reply = await step.execute(self._request_for(step))
        self.transcript.show(reply)
        state.messages += (reply,)
        if self._has_hooks("after_model"):
            reply = await self._review(reply)
        if state.stop_reason or reply.role != "assistant":
            return None  # A hook has ended the run, or has added a message for the model.
        if not reply.tool_calls:
            if reply.finish_reason in CUT_OFF:
                return self._answer_cut_off(reply, is_stored=is_stored)
            return self._answer(reply, "completed")
        self._stop_if_asked("after_model")
        await self._run_tools(reply)
        return None if state.stop_reason else self._stop_if_asked("after_tools")

    async def _review(self, reply: Message) -> Message:
        """Run the `after_model` hooks, and return the message that the history then ends with."""
        state, with_reply = self.state, self.state.messages
        await self._run_hooks("after_model")
        self._correct_stream(with_reply)
        if state.messages is with_reply:
            return reply
        if not self._has_passed("after_model"):
            self._record_said(numbered("model", self.turn), self.transcript.added(state.messages))
            await commit_turn(self.step)
        return _last_of(state.messages)

    def _has_hooks(self, phase: str) -> bool:
        """A stored run may have the steps of hooks that a deploy has removed."""
        return bool(self.hooks[phase] or self.step.replay.pending)

    async def _run_hooks(self, phase: str) -> None:
        step, hooks = self.step, self.hooks[phase]
        name = numbered(phase, self.turn if phase.endswith("model") else 1)
        if hooks or step.replay.has(name):
            group = step.group(name)
            self._hold_beneath(group)
            await self.hook_runner.run_phase(group, hooks, passed=self._has_passed(phase))

    def _request_for(self, step: Step) -> ModelRequest:
        state = self.state
        self.prefix = prefix = self.prefix.changed_to(state.instruction, state.tools)
        self._hold_beneath(step)
        # A check compares this where it is stored: with the first reply that the prefix gets.
        if prefix is not self._recorded_prefix:
            step.annotate(given=prefix.fingerprint)
            if step.replay.outcome is None:
                self._recorded_prefix = prefix
        return ModelRequest(
            self.view.of(state.messages).after(*prefix.messages),
            tools=prefix.tools,
            options=self.options,
            model=self.model,
            data=state.data,
        )

    async def _run_tools(self, reply: Message) -> None:
        calls, tools = reply.tool_calls, self.prefix.tools_by_name
        if self.prefix.tool_list != self.state.tools:  # An `after_model` hook has changed them.
            tools = {tool.name: tool for tool in self.state.tools}
        group = self.step.group(numbered("tools", self.turn))
        group.attach(self.state.messages)  # For an agent that is a tool with `history=True`.
        if watchers := self.config.watchers:
            watch = Watch(self.step, watchers, self.config.data_keys, self.hook_runner, self.data)
            group.extend_scope((), (watch,))
        arguments = (tools, self.config.tool_wrappers, self.data, reply.finish_reason)
        steps = [
            group.child(escape(call.name[:64]) or "_", ToolHooksWork(*arguments)) for call in calls
        ]
        self.results = [None] * len(calls)

        stops: list[Exception] = []

        async def run(index: int, execute: Execute = Step.execute) -> None:
            self._hold_beneath(steps[index])
            try:
                self.results[index] = await execute(steps[index], calls[index])
            except Exception as error:
                if error is not watcher_failure(steps[index]):
                    raise
                stops.append(error)  # To raise it now would cut off the calls beside it.

        if len(calls) > 1 and self.config.parallel_tools:
            jobs = Jobs()
            await jobs.map(lambda index: run(index, jobs.execute), range(len(calls)))
        else:
            for index in range(len(calls)):
                if not stops:
                    await run(index)
        if stops:
            raise stops[0]
        results = [*filter(None, self.results)]
        refused = {} if len(calls) == 1 or self._has_ended() else premature_answers(calls, results)
        if refused:
            self.state.messages += [refused.get(at, result) for at, result in enumerate(results)]
            results = [result for at, result in enumerate(results) if at not in refused]
        else:
            self.state.messages += results
        self.results = []
        direct = [
            result
            for result in results
            if result.name in tools and tools[result.name].return_directly
        ]
        if direct and not self._went_on():
            self._return_directly(direct)

    def _return_directly(self, direct: list[Message]) -> None:
        good = [without_edit_note(result) for result in direct if not result.is_error]
        # A hand-off has told the model that it took effect, so no other ending may replace it.
        if handoffs := [result for result in good if result.name in self.config.handoffs]:
            self._finish(handoffs[-1].text, handoffs[-1].name)
        elif good:
            reasons = {FINAL_ANSWER: "completed", EXIT: "exit"}
            self._answer(good[-1], reasons.get(good[-1].name, "return_directly"))
        elif direct[-1].name == FINAL_ANSWER:
            self._count_invalid_output(direct[-1].text)

    def _answer(self, message: Message, stop_reason: str) -> None:
        if self.config.answer is None:
            return self._finish(message.text, stop_reason)
        try:
            output = self.config.answer.output.parse(message)
        except ValueError as error:
            return self._ask_again(explain(error))
        if self._went_on():  # The stored run refused it, and its later turns have to replay.
            return self._ask_again("it was not in the form that was asked for")
        self.accepted = output, message.text
        return self._finish(output, stop_reason)

    def _answer_cut_off(self, reply: Message, *, is_stored: bool) -> None:
        if self.config.answer or reports_stop_reason(self.step):
            self._answer(reply, reply.finish_reason)
        elif is_stored:  # It has failed the agent before, so a resume or a retry asks again.
            self.state.messages = self.state.messages[:-1]
        else:
            refuse_cut_off(reply, self.step.work.name)

    def _ask_again(self, reason: str) -> None:
        self._count_invalid_output(reason)
        id = f"{self.step.key[:12]}-{self.turn}"
        self.state.messages += (Message.user(retry_prompt(reason, tool=FINAL_ANSWER), id=id),)

    def _finish(self, output: Any, stop_reason: str) -> None:
        self.state.finish(output, stop_reason=stop_reason)
        self.own_stop_reason = stop_reason

    def _count_invalid_output(self, reason: str) -> None:
        self.retries.count(reason, enforce=not self._went_on())

    def _give_up(self) -> None:
        if self.config.on_max_iterations == "raise":
            raise MaxIterationsError(
                f"The agent {self.step.work.name!r} had no answer after {self.turn} model calls. "
                'Raise max_iterations, or set on_max_iterations="return".'
            )
        texts = (
            message.text for message in reversed(self.state.messages) if message.role == "assistant"
        )
        output = None if self.config.answer else next(texts, "")
        self._finish(output, "max_iterations")

    async def _conclude(self) -> None:
        """Run `after_agent`. If it changes only the output or the last reply, update the other."""
        state = self.state
        output, before = state.output, state.messages
        if self._has_hooks("after_agent"):
            await self._run_hooks("after_agent")
        last = _last_of(state.messages)
        new_output = state.output is not output
        new_last = state.messages is not before and last != _last_of(before)
        if _is_answer(last) and new_output and not new_last:
            text = output_text(state.output)
            last = replace(last, text=text, citations=for_other_text(last.citations, text))
            state.messages = [*state.messages[:-1], last]
        elif _is_answer(last) and new_last and not new_output and not self.config.answer:
            state.output = last.text
        self._correct_stream(before)
        if state.stop_reason != self.own_stop_reason:
            self._add_output_message(output_text(state.output))
        if _is_answer(last := _last_of(state.messages)):
            self.transcript.show(last)

    def _add_output_message(self, text: str) -> None:
        """Put the output that a hook has set in the history and the stream, as a reply would be."""
        last = _last_of(self.state.messages)
        if last.text != text or last.role == "user":
            said = Message.assistant(text, id=f"{self.step.key[:12]}-end")
            self.state.messages += (said,)
            if self.step.run.events is not None:
                StreamedReply(self.step.run.events, f"{self.step.address}/after_agent", said, None)

    def _count(
        self, counter: TokenCounter, model: ChatModel, request: ModelRequest, reply: Message
    ) -> None:
        """Count a call, by an estimate if it reported no usage. That commits with the next step."""
        usage = reply.usage
        if not (usage and usage.total_tokens):
            sent = request.messages
            sent = sent if isinstance(sent, History) else History(sent)
            usage = Usage(counter.count("", request.tools, sent, len(sent)), estimate_tokens(reply))
            self.data[UNREPORTED] = self.data.get(UNREPORTED, 0) + usage.total_tokens
        elif not self.config.counts_spending:
            return
        if self.config.counts_spending:
            call = CallUsage(model.name, model.provider, "completed", counts_of(usage))
            self.data[SPENT] = dict(Counter(self.data.get(SPENT)) + Counter(counters_of([call])))
        self.data.save(self.step, early=True)

    def _hold_beneath(self, step: Step) -> None:
        """Keep from clients what the handlers have yet to see: attempts, and children's words."""
        if self.config.holds_replies and step.run.events is not None:
            step.run.events.hide_beneath(step.address)

    def _correct_stream(self, before: History) -> None:
        """Tell clients if hooks have changed the reply that they were sent."""
        if self.model_step.streamed is not None:
            self.model_step.streamed.correct(before, self.state.messages)

    def _stop_if_asked(self, point: SafePoint) -> None:
        if point in self.step.run.stop.points and not self._went_on():
            raise Paused

    def _has_passed(self, phase: str) -> bool:
        """Whether the stored run has a step that comes after this phase."""
        replay = self.step.replay
        if not replay.pending or phase == "after_agent":
            return False
        if phase == "before_model":
            return replay.has(numbered("model", self.turn))
        if phase == "after_model" and replay.has(numbered("tools", self.turn)):
            return True
        return replay.has("after_agent") or self._went_on()

    def _has_ended(self) -> bool:
        """Whether the stored run ended with this turn."""
        return self.step.replay.has("after_agent") and not self._went_on()

    def _went_on(self) -> bool:
        """Whether the stored run took another turn. That replays even if a limit is lower now."""
        replay, turn = self.step.replay, self.turn + 1
        return replay.has(numbered("before_model", turn)) or replay.has(numbered("model", turn))


def _last_of(history: History) -> Message:
    return history[-1] if history else Message("user")


def _is_own_reply(agent: Step, message: Message) -> bool:
    """Whether a team remembers it for the agent, or a hub made it of its output in this run."""
    if PRIVATE_TO in message.metadata:
        return True
    above = agent.parent if message.role == "assistant" else None
    while above is not None and not message.id.startswith(f"{above.key[:12]}-"):
        above = above.parent
    return above is not None


def _is_answer(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls
