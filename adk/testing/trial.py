"""Taking a program from its start to its end, through interrupts and at most one crash."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic_core import to_jsonable_python

from adk.errors import CheckpointNotFoundError
from adk.runner.options import ResumeOptions, StartOptions
from adk.runner.result import RunResult
from adk.runner.runner import Runner
from adk.stores.store import Store
from adk.testing.crashes import SimulatedCrash
from adk.testing.effects import Observer, current_visit, surplus
from graphflow.base.concurrency import maybe_await
from graphflow.errors import InvalidAnswerError, UsageError
from graphflow.journal.address import parent_of
from graphflow.journal.interrupts import Interrupt, needs_a_person
from graphflow.journal.log import RunLog
from graphflow.messages.message import Message
from graphflow.messages.text import to_model_text
from graphflow.models.chat_model import ModelRequest
from graphflow.testing import FakeClock, ScriptedModel, before_request
from graphflow.tools import wording
from graphflow.tools.answers import Completed, Edit, Rerun

Answers = Sequence[Any] | Callable[[Interrupt], Any]
InterruptKey = tuple[str, str, int]
"""Stands for one interrupt in every run of a program: a kind, an address and a count."""

_MAX_SEGMENTS = 1000


class Script:
    """What the outside gives a program: answers, events and the replies of scripted models.

    The first run takes them in order. Later runs get the same ones at the same addresses, so it
    does not matter that a crash repeats a request, or changes the order of concurrent ones.
    """

    def __init__(self, answers: Answers, events: Sequence[tuple[str, Any]]) -> None:
        self.events = events
        self._ask = answers if callable(answers) else None
        self.unused_answers = [] if callable(answers) else list(answers)
        self._given: dict[InterruptKey, Any] = {}
        self._earlier_requests: dict[tuple[int, str, int], list[ModelRequest]] = {}

    async def answer(self, interrupt: Interrupt, key: InterruptKey) -> Any:
        """The answer to an interrupt, or the class TimeoutError to leave it unanswered."""
        if key not in self._given:
            if self._ask is not None:
                self._given[key] = await maybe_await(self._ask(interrupt))
            elif self.unused_answers:
                self._given[key] = self.unused_answers.pop(0)
            else:
                raise UsageError(
                    f"answers= has no answer left for the {interrupt.kind} interrupt at "
                    f"{interrupt.address!r}, which shows {interrupt.info!r:.200}."
                )
        return self._given[key]

    def edit_of(self, tool_address: str) -> Edit | None:
        """The Edit that approved a tool call, if one did."""
        answer = self._given.get(("approval", tool_address, 0))
        return answer if isinstance(answer, Edit) else None

    def rewind(self, model: ScriptedModel, address: str, attempt: int) -> None:
        """Put a model at the place in its script where it first got this request.

        That place is the number of requests that it has had.
        """
        call = id(model), address, attempt
        model.requests[:] = self._earlier_requests.setdefault(call, list(model.requests))


@dataclass
class Crash:
    """Where a crash left a run."""

    segment: int
    committed: list[str]
    """The addresses of the steps that were stored, in order."""
    reruns: list[str] = field(default_factory=list)
    """The tools whose unknown outcome was then answered with Rerun."""


class Trial:
    """One run of the program. A `baseline` is an earlier one that had no crash."""

    result: RunResult[Any]

    def __init__(
        self,
        target: Any,
        store: Store,
        script: Script,
        options: StartOptions,
        baseline: "Trial | None",
    ) -> None:
        self._script, self._options, self._baseline = script, options, baseline
        self._clock = FakeClock()
        self._model_calls: Counter[tuple[int, str, int]] = Counter()
        self._tool_interrupts: dict[tuple[str, str], dict[str, int]] = {}
        self.id = cast(str, options["checkpoint_id"])
        self.runner: Runner[Any] = Runner(target, store=store, clock=self._clock)
        self.observer = Observer(self.id)
        self.unsent_events = list(script.events)
        self.conversation: list[Message] = []
        self.crash: Crash | None = None

    async def run(self, value: Any) -> None:
        """Go on until the run completes. Its failure is raised."""
        token = before_request.set(self._rewind_model)
        try:
            await self._run_segments(value)
        finally:
            before_request.reset(token)

    async def _run_segments(self, value: Any) -> None:
        result = None
        for segment in range(_MAX_SEGMENTS):
            self.observer.segment = segment
            try:
                result = await (self._go_on(result) if result else self._start_or_recover(value))
            except SimulatedCrash:
                result, self.crash = None, await self._crash_in(segment)
                continue
            if result.status == "completed":
                self.result = result
                if (conversation_id := self._options.get("conversation_id")) is not None:
                    self.conversation = await self.runner.messages(conversation_id)
                return
        raise UsageError(f"The run has not completed after {_MAX_SEGMENTS} resumes.")

    async def _start_or_recover(self, value: Any) -> RunResult[Any]:
        if await self._is_stored():
            return await self._resume()
        return await self.runner.run(value, **self._options)

    async def _is_stored(self) -> bool:
        try:
            await self.runner.status(self.id)
        except CheckpointNotFoundError:
            return False
        return True

    async def _crash_in(self, segment: int) -> Crash:
        if not await self._is_stored():
            return Crash(segment, [])
        log = await RunLog.read(self.runner.store, self.id)
        self.observer.times_continued, finished = log.times_continued, log.finished_addresses()
        committed = (step.address for step in log.steps() if step.address in finished)
        return Crash(segment, [*map(self.observer.unique, committed)])

    async def _resume(self, answers: Mapping[str, Any] | None = None) -> RunResult[Any]:
        names = ResumeOptions.__optional_keys__
        options = {name: option for name, option in self._options.items() if name in names}
        return await self.runner.resume(self.id, answers, **cast(ResumeOptions, options))

    async def _go_on(self, result: RunResult[Any]) -> RunResult[Any]:
        """Close one interrupt, and resume. Time passes only when nothing else can happen."""
        for interrupt in result.interrupts:
            if self._is_left_by_crash(interrupt):
                return await self._answer_unknown_outcome(interrupt)
        for interrupt in result.interrupts:
            if needs_a_person(interrupt.kind):
                answer = await self._script.answer(interrupt, self._key_of(interrupt))
                if answer is not TimeoutError:
                    return await self._resume({interrupt.id: answer})
            elif interrupt.kind == "event" and await self._send_event(interrupt.info["event"]):
                return await self._resume()
        deadlines = [interrupt.wake_at for interrupt in result.interrupts if interrupt.wake_at]
        if not deadlines:
            waits = ", ".join(f"{found.kind} at {found.address!r}" for found in result.interrupts)
            raise UsageError(
                f"The run is {result.status}, and would wait for ever: {waits or 'no interrupt'}. "
                "Give what it needs in answers= or events=."
            )
        self._clock.advance(min(deadlines) - self._clock())
        return await self._resume()

    def _key_of(self, interrupt: Interrupt) -> InterruptKey:
        """A tool's interrupts go by the tool, since their own addresses differ between runs.

        An approval's address has a hash of the arguments, which may hold a fresh id. An unknown
        outcome's is numbered, and a crash adds one.
        """
        if interrupt.kind not in ("approval", "unknown_outcome"):
            return interrupt.kind, self.observer.unique(interrupt.address), 0
        tool = self._tool_of(interrupt)
        seen = self._tool_interrupts.setdefault((interrupt.kind, tool), {})
        return interrupt.kind, tool, seen.setdefault(interrupt.address, len(seen))

    def _tool_of(self, interrupt: Interrupt) -> str:
        return self.observer.unique(parent_of(interrupt.address))

    async def _send_event(self, name: str) -> bool:
        for index, (event_name, value) in enumerate(self.unsent_events):
            if event_name == name:
                del self.unsent_events[index]
                await self.runner.send_event(self.id, name, value)
                return True
        return False

    def _is_left_by_crash(self, interrupt: Interrupt) -> bool:
        """A tool's own timeout leaves an unknown outcome too, and that is for `answers=`."""
        if interrupt.kind != "unknown_outcome" or self.crash is None or self._baseline is None:
            return False
        tool, segment = self._tool_of(interrupt), self.crash.segment
        return tool not in self.crash.reruns and any(
            visit.address == tool and visit.segment == segment and not visit.paused
            for visit in self.observer.visits
        )

    async def _answer_unknown_outcome(self, interrupt: Interrupt) -> RunResult[Any]:
        """Answer as someone would who has looked up whether the call took effect."""
        assert self.crash is not None and self._baseline is not None
        tool, baseline = self._tool_of(interrupt), self._baseline.observer
        expected = baseline.effects_within(tool)
        took_effect = expected and not surplus(expected, self.observer.effects_within(tool))
        if took_effect and tool in baseline.outputs:
            for result in _possible_results(baseline.outputs[tool], self._script.edit_of(tool)):
                with suppress(InvalidAnswerError):
                    return await self._resume({interrupt.id: Completed(result)})
        self.crash.reruns.append(tool)
        return await self._resume({interrupt.id: Rerun()})

    def _rewind_model(self, model: ScriptedModel) -> None:
        if (visit := current_visit.get()) is not None:
            self._model_calls[call := (id(model), visit.address, visit.segment)] += 1
            self._script.rewind(model, visit.address, self._model_calls[call])


def _possible_results(output: Any, edit: Edit | None) -> Iterator[Any]:
    """What a tool may have returned. In an agent, callbacks see only the message that it became."""
    if isinstance(output, Message) and output.role == "tool" and not output.attachments:
        note = "" if edit is None else wording.EDITED(arguments=to_model_text(edit.arguments))
        yield (text := output.text.removesuffix(note))
        with suppress(ValueError):
            yield json.loads(text)
    yield output
    yield to_jsonable_python(output)  # For an interrupt that opened without its tool's type.
