"""Driving a run from a terminal and showing its progress, until it ends or nobody answers it."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, Unpack

import anyio

from adk.cli import backend
from adk.cli.exits import CommandError, Exit
from adk.cli.terminal import prompts
from adk.cli.terminal.screen import Screen, as_text, brief
from adk.runner.options import RunOptions, StartOptions
from adk.runner.result import RunResult
from adk.runner.runner import Runner
from adk.runner.stream import RunStream
from adk.wire.runs import RunJson, read_run
from graphflow.base.escaping import on_one_line
from graphflow.errors import CheckpointMismatchError, DefinitionError, InvalidAnswerError
from graphflow.journal.address import is_fallback, parent_of, without_root
from graphflow.journal.interrupts import needs_a_person
from graphflow.journal.records import OnChanged
from graphflow.models.chat_model import ChatModel
from graphflow.models.errors import CUT_OFF
from graphflow.runtime.observe import events

_EXITS = {
    "completed": Exit.OK,
    "interrupted": Exit.PAUSED,
    "cancelled": Exit.CANCELLED,
    "failed": Exit.FAILED,
}
_ANSWER_FLAGS = {"approval": ["--approve"], "unknown_outcome": ["--answer", "JSON"]}
_Stream = AbstractAsyncContextManager[RunStream[Any]]


_LISTED = ("node", "step", "function", "agent", "graph")
"""The kinds of step that get a line when they finish. Models and tools have their own events."""


class RunDriver:
    """Shows a run's progress, asks for answers, and prints the command that resumes it."""

    def __init__(
        self,
        runner: Runner[Any],
        deps: Any,
        args: Namespace,
        screen: Screen,
        on_changed: OnChanged | None = None,
    ) -> None:
        self._on_changed = on_changed
        self._runner, self._args, self._screen = runner, args, screen
        self._options: RunOptions = {"deps": deps, "wait": args.wait, "timeout": args.timeout}
        if args.model is not None:
            self._options["options"] = [model_named(args.model)]
        self._may_ask = sys.stdin.isatty() and not args.no_input
        self._progress = ProgressView(screen)

    async def start(self, value: Any, **options: Unpack[StartOptions]) -> Exit:
        """Start a run."""
        merged: StartOptions = {**self._options, **options}
        return await self._drive(self._runner.stream(value, **merged))

    async def resume(self, checkpoint_id: str, answers: Mapping[str, Any]) -> Exit:
        """Resume a stored run."""
        return await self._drive(self._resuming(checkpoint_id, answers))

    def _resuming(self, checkpoint_id: str, answers: Mapping[str, Any]) -> _Stream:
        return self._runner.stream_resume(
            checkpoint_id,
            answers,
            actor=self._args.actor,
            on_changed=self._on_changed,
            **self._options,
        )

    async def _drive(self, stream: _Stream) -> Exit:
        result = await self._follow(stream)
        while result is not None:
            run = await read_run(self._runner, id := result.checkpoint_id)
            if not (answers := self._ask(run)):
                return self._report(result, run)
            try:
                result = await self._follow(self._resuming(id, answers))
            except InvalidAnswerError as error:  # Too late, or refused by the type's own checks.
                self._screen.error(error)
                result = await self._follow(self._resuming(id, {}))
        return Exit.FAILED

    async def _follow(self, stream: _Stream) -> RunResult[Any] | None:
        """Show the run until it next stops. Return None if it fails."""
        self._progress = ProgressView(self._screen)
        async with stream as run:
            if self._args.temporal is not None and not self._args.quiet:
                self._screen.note(f"Run {run.checkpoint_id} goes to a worker.", "dim")
            try:
                async for event in run:
                    if not self._args.quiet:
                        self._progress.show(event)
                return await run.result()
            except anyio.get_cancelled_exc_class():
                self._advise(run.checkpoint_id, "was stopped. To go on")
                raise
            except (InvalidAnswerError, CheckpointMismatchError):
                raise  # These leave the run as it was.
            except Exception as error:
                self._screen.error(error)
                self._advise(run.checkpoint_id, "failed. To try that step again")
                if self._args.json:
                    self._screen.json(await read_run(self._runner, run.checkpoint_id))
                return None

    def _ask(self, run: RunJson) -> dict[str, Any]:
        answers = {}
        if self._may_ask and run.status == "interrupted":
            try:
                for interrupt in run.for_a_person:
                    answers[interrupt.id] = prompts.ask(self._screen, interrupt)
            except EOFError:
                self._may_ask = False
            except KeyboardInterrupt:
                self._advise(run.checkpoint_id, "is paused. To go on")
                raise
        return answers

    def _report(self, result: RunResult[Any], run: RunJson) -> Exit:
        if self._args.json:
            self._screen.json(run)
        elif result.status == "completed" and result.output is not None:
            text = as_text(result.output, 2)
            if not (self._screen.streams_are_merged and text == self._progress.last_text):
                self._screen.result(text)
        if why := CUT_OFF.get(result.stop_reason):
            self._screen.note(f"The reply is incomplete: {why}.", "red")
            return Exit.FAILED
        if result.status == "cancelled":
            self._advise(result.checkpoint_id, "was cancelled. To go on")
        elif result.status == "interrupted":
            self._screen.note(f"Run {run.checkpoint_id} is paused.", "yellow")
            self._list_interrupts(run)
        elif result.status != "completed":
            self._screen.note(f"Run {run.checkpoint_id} has your answer, and is {result.status}.")
            self._list_interrupts(run)
        return _EXITS.get(result.status, Exit.OK)

    def _list_interrupts(self, run: RunJson) -> None:
        for interrupt in run.interrupts:
            options = ["--wait"]
            if needs_a_person(interrupt.kind):
                answer = _ANSWER_FLAGS.get(interrupt.kind, ["--answer", "VALUE"])
                options = ["--pause", interrupt.id, *answer]
            self._screen.note(prompts.describe(interrupt))
            self._suggest(run.checkpoint_id, *options)

    def _advise(self, checkpoint_id: str, what_happened: str) -> None:
        with suppress(BrokenPipeError):
            self._screen.note(f"Run {checkpoint_id} {what_happened}:", "yellow")
            self._suggest(checkpoint_id)

    def _suggest(self, checkpoint_id: str, *options: str) -> None:
        args = self._args
        deps = ["--deps", args.deps] if args.deps else []
        model = ["--model", args.model] if args.model else []
        words = [args.target, checkpoint_id, *options, *deps, *model, *backend.as_arguments(args)]
        self._screen.note(f"  graphflow resume {shlex.join(words)}")


def model_named(text: str) -> ChatModel:
    """The model that `--model` names."""
    from graphflow.providers import model_from  # Most commands need no provider.

    try:
        return model_from(text)
    except DefinitionError as error:
        raise CommandError(f"--model: {error}") from None


@dataclass
class _StreamedText:
    """The text that one step has streamed."""

    chunks: list[str] = field(default_factory=list)
    sources: dict[str, None] = field(default_factory=dict)
    """The labels of what it cites, in order."""
    finished: bool = False


class ProgressView:
    """Shows a run's events, and text as it streams.

    When steps stream side by side, only the first one's text is written. The others' is buffered
    until it finishes, so that texts never mix.
    """

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._texts: dict[str, _StreamedText] = {}
        self._kinds: dict[str, str] = {}
        self._failures: dict[str, str] = {}
        self._saw_model_text = False
        self.last_text = ""
        """The last text that was shown whole."""

    def show(self, event: events.Event) -> None:
        """Take the next event."""
        address = event.address
        # A fallback's result is shown under the name of the step that it stands in for.
        shown = parent_of(address) if is_fallback(address) else address
        path = without_root(shown)
        match event:
            case events.TextDelta(text=text):
                self._saw_model_text = True
                self._append(address, text)
            case events.OutputChunk(chunk=str(text)) if not self._saw_model_text:
                self._append(address, text)
            case events.AttemptDiscarded():
                self._discard(address)
            case events.ModelReplied():
                self._close(address)
            case events.Cited(citation=citation):
                self._texts.setdefault(address, _StreamedText()).sources[citation.label] = None
            case events.HostedToolReturned(result=result):
                found = result.text or ", ".join(source.label for source in result.sources)
                self._screen.note(f"<- {brief(found)}", "red" if result.is_error else "dim")
            case events.ToolCalled(call=call) | events.HostedToolCalled(call=call):
                self._screen.note(f"-> {call.name} {brief(call.arguments)}", "dim")
            case events.ToolReturned(message=message):
                self._screen.note(f"<- {brief(message.text)}", "red" if message.is_error else "dim")
            case events.Emitted(value=value):
                self._screen.note(f"* {brief(value)}", "dim")
            case events.StepStarted(step_kind=kind):
                self._kinds[address] = kind
                if is_fallback(address) and (reason := self._failures.get(shown)):
                    self._screen.note(f"{path} falls back: {reason}", "yellow")
            case events.StepFinished(output=output):
                self._close(address)
                if self._kinds.pop(address, "") in _LISTED and path:
                    self._screen.note(f"{path}: {brief(output)}", "dim")
            case events.StepFailed(type_name=name, message=message):
                self._failures[address] = f"{name}: {brief(message)}"
                if self._kinds.pop(address, "") == "model" and name != "CancelledError":
                    self._screen.note(f"The model failed: {name}: {brief(message)}", "yellow")

    def _append(self, address: str, text: str) -> None:
        self._texts.setdefault(address, _StreamedText()).chunks.append(text)
        if address == next(iter(self._texts)):
            self._screen.write(text)

    def _discard(self, address: str) -> None:
        waiting = address in self._texts and address != next(iter(self._texts))
        if waiting:
            del self._texts[address]
            return
        if address in self._texts or self.last_text:
            self._screen.note("(That reply was discarded.)", "yellow")
        self._close(address, discarded=True)

    def _close(self, address: str, *, discarded: bool = False) -> None:
        if discarded:
            self.last_text = ""
        if (streamed := self._texts.get(address)) is None:
            return
        streamed.finished = True
        if discarded:
            streamed.chunks, streamed.sources = [], {}
        while self._texts and self._texts[first := next(iter(self._texts))].finished:
            shown = self._texts.pop(first)
            self.last_text = "".join(shown.chunks)
            self._screen.end_line()
            for number, label in enumerate(shown.sources, 1):
                self._screen.note(f"[{number}] {on_one_line(label)}", "dim")
            self._screen.write("".join(next(iter(self._texts.values()), _StreamedText()).chunks))
