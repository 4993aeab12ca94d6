"""The loop of a ChatModelAgent: ask the model, run the tools it calls, and ask again."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from adk.agents.answer import EXIT, FINAL_ANSWER, output_text
from adk.agents.data import RunData
from adk.agents.hooks import Workspace, run_phase
from adk.agents.model_step import Reply, Shown
from adk.agents.pairing import PairedView
from adk.agents.report import Transcript
from adk.agents.state import AgentState
from adk.agents.tool_step import Result
from adk.errors import MaxIterationsError
from adk.report import Report
from graphflow.journal.address import escape, numbered
from graphflow.journal.fingerprint import fingerprint
from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.models.chat_model import ModelRequest, options_at
from graphflow.models.errors import InvalidOutputError
from graphflow.models.structured_output import retry_prompt
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Paused
from graphflow.runtime.works.fan_out import map_concurrently
from graphflow.tools.tool import Tool
from graphflow.values.schema import explain

if TYPE_CHECKING:
    from adk.agents.chat_model_agent import Setup


class Loop:
    """One run of an agent. On resume it starts over, and its finished steps replay."""

    def __init__(self, setup: "Setup", step: Step, instruction: str, earlier: History) -> None:
        self.setup, self.step = setup, step
        data = RunData(step)
        self.state = AgentState(instruction, earlier, list(setup.tools), data)
        self.workspace = Workspace(self.state, data, setup.outputs)
        self.reply = Reply(setup.model_wrappers, data)
        self.transcript, self.view = Transcript(), PairedView()
        self.options = options_at(step, setup.options)
        self.offer = _Offer("", [])
        self.results: list[Message | None] = []
        self.turn = self.bad_answers = 0
        self.own_ending = ""
        """The stop reason, if it was the loop that ended the agent and no hook."""

    async def run(self, given: list[Message]) -> Any:
        """Return the output. The step gets a report, however this ends."""
        state = self.state
        try:
            self.transcript.open(state.messages)
            state.messages += given
            await self._hooks("before_agent")
            while not state.stop_reason:
                await self._take_turn()
            await self._conclude()
            return state.output
        finally:
            self.transcript.close(state.messages)
            report = Report(
                messages=[*state.messages, *filter(None, self.results), *self.reply.cut_off()],
                own=self.transcript.messages,
                stop_reason=state.stop_reason,
                condensed=state._condensed,
                handed_over=state.stop_reason in self.setup.handoffs,
            )
            self.step.attach(report)

    async def _take_turn(self) -> None:
        state = self.state
        if self.turn >= self.setup.max_iterations and not self._went_on():
            return self._give_up()
        self.turn += 1
        self.transcript.close(state.messages)
        await self._hooks("before_model")
        self.transcript.open(state.messages)
        if state.stop_reason:
            return None
        reply = await self._ask_model()
        state.messages += (reply,)
        with_reply = state.messages
        await self._hooks("after_model")
        self._correct(with_reply)
        if state.stop_reason or not state.messages or state.messages[-1].role != "assistant":
            return None  # A hook has ended the run, or has put in something for the model.
        reply = state.messages[-1]
        if not reply.tool_calls:
            cut_short = reply.finish_reason in ("length", "content_filter")
            return self._answer(reply, reply.finish_reason if cut_short else "completed")
        self._safe_point("after_model")
        await self._run_tools(reply)
        return None if state.stop_reason else self._safe_point("after_tools")

    async def _hooks(self, phase: str) -> None:
        step, hooks = self.step, self.setup.hooks[phase]
        if not hooks and not step.replay.pending:
            return
        name = numbered(phase, self.turn if phase.endswith("model") else 1)
        if hooks or step.replay.has(name):
            group = step.group(name)
            await run_phase(group, hooks, self.workspace, passed=self._has_passed(phase))

    async def _ask_model(self) -> Message:
        state = self.state
        if self.offer.instruction != state.instruction or self.offer.listed != state.tools:
            self.offer = _Offer(state.instruction, state.tools)
        request = ModelRequest(
            self.view.of(state.messages).after(*self.offer.head),
            tools=self.offer.tools,
            options=self.options,
            model=self.setup.model,
            data=state.data,
        )
        step = self.step.child("model", self.reply)
        step.annotate(given=self.offer.fingerprint)
        reply: Message = await step.execute(request)
        return reply

    async def _run_tools(self, reply: Message) -> None:
        calls, tools = reply.tool_calls, {each.name: each for each in self.state.tools}
        group = self.step.group(numbered("tools", self.turn))
        arguments = (tools, self.setup.tool_wrappers, self.workspace.data, reply.finish_reason)
        steps = [group.child(escape(call.name[:64]) or "_", Result(*arguments)) for call in calls]
        self.results = [None] * len(calls)

        async def run(index: int) -> Message:
            result: Message = await steps[index].execute(calls[index])
            self.results[index] = result
            return result

        if self.setup.parallel_tools:
            results = await map_concurrently(run, range(len(calls)))
        else:
            results = [await run(index) for index in range(len(calls))]
        self.state.messages += results
        self.results = []
        self._return_directly(results, tools)

    def _return_directly(self, results: list[Message], tools: dict[str, Tool]) -> None:
        direct = [r for r in results if r.name in tools and tools[r.name].return_directly]
        if not direct or self._went_on():
            return
        good = [result for result in direct if not result.is_error]
        if good and good[-1].name in self.setup.handoffs:
            self._finish(good[-1].text, good[-1].name)
        elif good:
            reasons = {FINAL_ANSWER: "completed", EXIT: "exit"}
            self._answer(good[-1], reasons.get(good[-1].name, "return_directly"))
        elif direct[-1].name == FINAL_ANSWER:
            self._count_bad_answer(direct[-1].text)

    def _answer(self, message: Message, stop_reason: str) -> None:
        if self.setup.answer is None:
            return self._finish(message.text, stop_reason)
        try:
            output = self.setup.answer.parse(message)
        except ValueError as error:
            return self._ask_again(explain(error))
        if self._went_on():  # It was refused before a deploy, and the turns since then stand.
            return self._ask_again("it was not in the form that was asked for")
        return self._finish(output, stop_reason)

    def _ask_again(self, reason: str) -> None:
        self._count_bad_answer(reason)
        id = f"{self.step.key[:12]}-{self.turn}"
        self.state.messages += (Message.user(retry_prompt(reason, tool=FINAL_ANSWER), id=id),)

    def _finish(self, output: Any, stop_reason: str) -> None:
        self.state.finish(output, stop_reason=stop_reason)
        self.own_ending = stop_reason

    def _count_bad_answer(self, reason: str) -> None:
        self.bad_answers += 1
        if self.bad_answers > self.setup.max_output_retries and not self._went_on():
            raise InvalidOutputError(
                f"The agent {self.step.work.name!r} gave no valid output in {self.bad_answers} "
                f"tries. Raise max_output_retries, or loosen output_type. The last: {reason}"
            )

    def _give_up(self) -> None:
        if self.setup.on_max_iterations == "raise":
            raise MaxIterationsError(
                f"The agent {self.step.work.name!r} had no answer after {self.turn} model calls. "
                'Raise max_iterations, or set on_max_iterations="return".'
            )
        texts = (each.text for each in reversed(self.state.messages) if each.role == "assistant")
        output = None if self.setup.answer else next(texts, "")
        self._finish(output, "max_iterations")

    async def _conclude(self) -> None:
        """Run the last hooks, and keep the output and the last message in step with each other."""
        state = self.state
        output, before = state.output, state.messages
        await self._hooks("after_agent")
        last = _last_of(state.messages)
        new_output, new_last = state.output is not output, last != _last_of(before)
        if _is_answer(last) and new_output and not new_last:
            state.messages = [*state.messages[:-1], replace(last, text=output_text(state.output))]
        elif _is_answer(last) and new_last and not new_output and not self.setup.answer:
            state.output = last.text
        self._correct(before)
        if state.stop_reason != self.own_ending:
            self._say(output_text(state.output))

    def _say(self, text: str) -> None:
        """Put the output that a hook has set in the history and the stream, as a reply would be."""
        last = _last_of(self.state.messages)
        if last.text != text or last.role == "user":
            said = Message.assistant(text, id=f"{self.step.key[:12]}-end")
            self.state.messages += (said,)
            if self.step.run.events is not None:
                Shown(self.step.run.events, f"{self.step.address}/after_agent", said, None)

    def _correct(self, before: History) -> None:
        if self.reply.shown is not None:
            self.reply.shown.correct(before, self.state.messages)

    def _safe_point(self, point: str) -> None:
        if point in self.step.run.stop.points and not self._went_on():
            raise Paused

    def _has_passed(self, phase: str) -> bool:
        ahead = self.step.replay.pending
        if not ahead or phase == "after_agent":
            return False
        if phase == "before_model":
            return numbered("model", self.turn) in ahead
        tools = phase == "after_model" and numbered("tools", self.turn) in ahead
        return tools or "after_agent" in ahead or self._went_on()

    def _went_on(self) -> bool:
        """Whether the journal has another turn, which stands even if limits have changed since."""
        ahead = self.step.replay.pending
        return any(numbered(name, self.turn + 1) in ahead for name in ("before_model", "model"))


def _last_of(history: History) -> Message:
    return history[-1] if history else Message("user")


def _is_answer(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls


class _Offer:
    """The part of a request that seldom changes from turn to turn."""

    def __init__(self, instruction: str, tools: list[Tool]) -> None:
        self.instruction, self.listed, self.tools = instruction, tools.copy(), tuple(tools)
        self.head = (Message("system", instruction),) if instruction else ()
        self.fingerprint = fingerprint([instruction, [each.digest for each in tools]])
