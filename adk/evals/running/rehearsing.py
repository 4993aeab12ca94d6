"""Evaluating cases: each is a rehearsal, whose output and spans go to its evaluators."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Unpack

import anyio
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from pydantic_evals import Case, CaseLifecycle
from pydantic_evals.evaluators import (
    EqualsExpected,
    Evaluator,
    EvaluatorContext,
    FunctionEvaluator,
    ReportEvaluatorContext,
)
from pydantic_evals.otel import SpanTree
from pydantic_evals.reporting import EvaluationReport, ReportCase, ReportCaseFailure

from adk.evals.running.loading import Cases
from adk.evals.running.recordings import recording_for
from adk.evals.running.rewording import ModelWords, Rewording
from adk.evals.saving import SPAN_PREFIX
from adk.runner.differences import Rehearsal
from adk.runner.options import RehearseOptions, check_options
from adk.runner.playback import HOSTED_MCP
from adk.runner.recording import Recording, comparable
from adk.runner.rehearsal import checked_live, checked_options, rehearse
from adk.runner.runner import BaseRunner
from adk.runner.saved_replies import SavedReplies
from adk.runner.target import Target
from graphflow.base.concurrency import task_group
from graphflow.base.validate import check_counts
from graphflow.errors import GraphflowError, InvalidValueError, UsageError
from graphflow.messages.as_data import text_if_reply
from graphflow.telemetry.handler import OpenTelemetryHandler
from graphflow.values.display import to_display_json

Report = EvaluationReport[Any, Any, Any]
CaseResult = ReportCase[Any, Any, Any] | ReportCaseFailure[Any, Any, Any]
DIFFERENCES = "rehearsal"
"""The attribute of a case's result that says what differs from its recording."""


class RehearsalError(GraphflowError):
    """A case's rehearsal has failed or stopped short, so there is nothing to evaluate."""


async def evaluate(
    runner: BaseRunner[Any],
    cases: Cases,
    *,
    concurrency: int = 8,
    **options: Unpack[RehearseOptions],
) -> Report:
    """Rehearse each case with the runner's target, and return pydantic-evals' report.

    Nothing has an effect, apart from what is named in `live`. The store is not used.
    """
    return await run_cases(
        cases, prepare_cases(runner, cases, options), PreparedCase.run, concurrency
    )


@dataclass(frozen=True)
class PreparedCase:
    """One case, which has been checked and is ready to run."""

    name: str
    case: Case[Any, Any, Any]
    recording: Recording
    runner: BaseRunner[Any]
    options: RehearseOptions

    async def rehearse(
        self, options: RehearseOptions, replies: SavedReplies | None
    ) -> Rehearsal[Any]:
        """Rehearse the case's recording."""
        runner = self.runner
        return await rehearse(runner.target, self.recording, runner.clock, options, replies)

    async def would_repeat(self, result: ReportCase[Any, Any, Any], replies: SavedReplies) -> bool:
        """Whether it still sends the requests that got these replies, and makes the same of them.

        No model is asked and nothing is live, so it can tell only as far as the first live call.
        """
        options: RehearseOptions = {**self.options, "live": []}
        if HOSTED_MCP in (live := [*(self.options.get("live") or ())]):
            options["live"] = [HOSTED_MCP]
        rehearsal = await self.rehearse(options, replace(replies, is_closed=True))
        if any(call.name in live for call in rehearsal.unrecorded):
            return True
        is_same = comparable(_output_of(rehearsal)) == comparable(result.output)
        return is_same and rehearsal.status != "failed"

    async def run(self, replies: SavedReplies | None = None) -> CaseResult:
        """Rehearse the case and evaluate it. The result leaves out the recording."""
        lifecycle = _CaseRehearsal(self, replies)
        alone = Cases(name=self.name, cases=[self.case])
        report = await alone.evaluate(
            lifecycle.rehearse, progress=False, lifecycle=lambda _: lifecycle
        )
        results: list[CaseResult] = [*report.cases, *report.failures]
        [result] = results
        if isinstance(result.metadata, dict):
            result.metadata = {k: part for k, part in result.metadata.items() if k != "recording"}
        return result


def prepare_cases(
    runner: BaseRunner[Any], cases: Cases, options: RehearseOptions
) -> list[PreparedCase]:
    """Check all the cases, before any is paid for."""
    check_options(options, RehearseOptions)
    if not cases.cases:
        raise InvalidValueError(f"There are no cases in {cases.name!r}.")
    prepared_cases = []
    for case in cases.cases:
        # Not by its position, which would give it another's baseline after an insertion.
        name = case.name or " ".join(str(case.inputs).split())[:60] or "(empty)"
        try:
            recording = recording_for(case, runner.target)
            checked_options(options, runner.target, recording)
            _check_expected(case, runner)
        except InvalidValueError as error:
            raise InvalidValueError(f"Case {name!r}: {error}") from None
        evaluators = [*case.evaluators, *cases.evaluators]
        if case.expected_output is not None and not any(map(_may_read_expected, evaluators)):
            evaluators.append(EqualsExpected())  # Otherwise nothing would ever compare it.
        complete = Case(
            name=name,
            inputs=case.inputs,
            metadata=case.metadata,
            expected_output=case.expected_output,
            evaluators=tuple(evaluators),
        )
        prepared_cases.append(PreparedCase(name, complete, recording, runner, options))
    [(name, count)] = Counter(prepared.name for prepared in prepared_cases).most_common(1)
    if count > 1:
        raise InvalidValueError(f"Two cases are called {name!r}. Give each a name of its own.")
    return _with_known_names(prepared_cases, runner.target, options.get("live") or ())


def _with_known_names(
    prepared_cases: list[PreparedCase], target: Target, live: Iterable[Any]
) -> list[PreparedCase]:
    """Check `live` against all the cases together: it may name a step that only one has."""
    known = {call.name for prepared in prepared_cases for call in prepared.recording.calls}
    known = known.union(*(prepared.recording.tools for prepared in prepared_cases))
    if target.work.kind == "function":  # Only running it would show its steps.
        known |= {name for name in live if isinstance(name, str)}
    names = {"tools": sorted(known)}
    prepared_cases = [
        replace(prepared, recording=prepared.recording.model_copy(update=names))
        for prepared in prepared_cases
    ]
    checked_live(live, target, prepared_cases[0].recording)
    return prepared_cases


async def run_cases(
    cases: Cases,
    prepared_cases: list[PreparedCase],
    run: Callable[[PreparedCase], Awaitable[CaseResult]],
    concurrency: int,
) -> Report:
    """Get the results side by side, and make one report of them."""
    check_counts(concurrency=concurrency)
    results: dict[str, CaseResult] = {}
    slots = anyio.Semaphore(concurrency)

    async def run_one(prepared: PreparedCase) -> None:
        async with slots:
            results[prepared.name] = await run(prepared)

    async with task_group() as group:
        for prepared in prepared_cases:
            group.start_soon(run_one, prepared)
    ordered = [results[prepared.name] for prepared in prepared_cases]
    report = Report(
        name=prepared_cases[0].runner.target.name,
        dataset_name=cases.name,
        cases=[result for result in ordered if isinstance(result, ReportCase)],
        failures=[result for result in ordered if isinstance(result, ReportCaseFailure)],
    )
    context = ReportEvaluatorContext(name=report.name, report=report, experiment_metadata=None)
    for evaluator in cases.report_evaluators:
        analyses = await evaluator.evaluate_async(context)
        report.analyses += analyses if isinstance(analyses, list) else [analyses]
    return report


def _may_read_expected(evaluator: Evaluator[Any, Any, Any]) -> bool:
    is_stock = type(evaluator).__module__.startswith("pydantic_evals.")
    if not is_stock or isinstance(evaluator, EqualsExpected | FunctionEvaluator):
        return True
    return bool(getattr(evaluator, "include_expected_output", False))


def _check_expected(case: Case[Any, Any, Any], runner: BaseRunner[Any]) -> None:
    """YAML reads an unquoted `no` or `42` as a value that no text equals."""
    if runner.target.work.output_type is str and not isinstance(case.expected_output, str | None):
        raise InvalidValueError(
            f"The output is text, but expected_output is {case.expected_output!r:.80}. "
            "Put it in quotes."
        )


class _CaseRehearsal(CaseLifecycle[Any, Any, Any]):
    """Rehearses one case, and hands its spans and its usage to the evaluators.

    The spans have a provider of their own. With the global one they would be exported with all
    their content, and be counted twice if the application traces its runs too.
    """

    _rehearsal: Rehearsal[Any]

    def __init__(self, prepared: PreparedCase, replies: SavedReplies | None) -> None:
        super().__init__(prepared.case)
        self._replies = replies
        self._prepared, self._spans = prepared, InMemorySpanExporter()
        self._provider = TracerProvider(sampler=ALWAYS_ON, shutdown_on_exit=False)
        self._provider.add_span_processor(SimpleSpanProcessor(self._spans))

    async def rehearse(self, inputs: Any) -> Any:
        prepared = self._prepared
        handler = OpenTelemetryHandler(
            tracer_provider=self._provider, meter_provider=NoOpMeterProvider(), capture_content=True
        )
        options, said = prepared.options.copy(), ModelWords()
        given = options.get("callbacks") or ()
        by_path = given if isinstance(given, Mapping) else {"": given}
        options["callbacks"] = {**by_path, "": [handler, said, *by_path.get("", ())]}
        with self._provider.get_tracer("graphflow").start_as_current_span("rehearsal") as span:
            if not span.is_recording():
                raise UsageError("Evaluators read spans. Unset OTEL_SDK_DISABLED for evals.")
            rehearsal = self._rehearsal = await prepared.rehearse(options, self._replies)
            _check_ending(rehearsal)
            output = _output_of(rehearsal)
            rewording = Rewording(rehearsal, prepared.runner.target.work.output_type, said.words)
            same_calls, same_session = rewording.has_same_calls(), rewording.has_same_session()
            facts = {
                "completed": rehearsal.status == "completed",
                "same_calls": same_calls and not rehearsal.ending_changed,
                "same_answer": rewording.has_same_answer(),
                "same_session": same_session,
                "repeated": same_calls and same_session and not rehearsal.output_changed,
                "empty": isinstance(output, str) and not output.strip(),
            }
            span.set_attributes({SPAN_PREFIX + name: fact for name, fact in facts.items()})
        return output

    async def prepare_context(
        self, ctx: EvaluatorContext[Any, Any, Any]
    ) -> EvaluatorContext[Any, Any, Any]:
        rehearsal, tree = self._rehearsal, SpanTree()
        tree.add_readable_spans(list(self._spans.get_finished_spans()))
        requests = tree.find({"has_attributes": {"gen_ai.operation.name": "chat"}})
        spent = {
            "input_tokens": rehearsal.usage.input_tokens,
            "output_tokens": rehearsal.usage.output_tokens,
            "cost": rehearsal.cost,
        }
        ctx.metrics.update({name: n for name, n in spent.items() if n}, requests=len(requests))
        if rehearsal.recording.checkpoint_id:
            ctx.attributes[DIFFERENCES] = str(rehearsal)
        elif rehearsal.unrecorded:
            ctx.attributes[DIFFERENCES] = "\n".join(map(str, rehearsal.unrecorded))
        parts = {part.name: getattr(ctx, part.name) for part in fields(ctx)}
        return _ContextWithSpans(**parts, spans=tree)


@dataclass(kw_only=True)
class _ContextWithSpans(EvaluatorContext[Any, Any, Any]):
    """pydantic-evals' own context has only the spans of the global provider."""

    spans: SpanTree = field(repr=False)

    @property
    def span_tree(self) -> SpanTree:
        return self.spans


def _output_of(rehearsal: Rehearsal[Any]) -> Any:
    return text_if_reply(to_display_json(rehearsal.output))


def _check_ending(rehearsal: Rehearsal[Any]) -> None:
    """A pause is a result only if the recorded run, too, had not completed."""
    if rehearsal.status == "completed":
        return
    may_pause = rehearsal.recording.status != "completed" and not rehearsal.stopped_at
    if not (may_pause and rehearsal.status == "interrupted"):
        raise RehearsalError(f"The rehearsal did not complete.\n{rehearsal}")
