"""A span's life: its parent, its link to the run's earlier trace, and its end."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from graphflow.base.redaction import traceback_text
from graphflow.runtime.observe.callbacks import StepInfo
from graphflow.telemetry import attributes
from graphflow.telemetry.attributes import Attributes, exportable
from graphflow.telemetry.endings import StepEnding, enclosing_agent
from graphflow.telemetry.metrics import Metrics
from graphflow.values.display import to_display_json

_CURRENT_STEP = context.create_key("graphflow-step")
# Not the global propagator: that would also put baggage, which may be private, in the journal.
_W3C = TraceContextTextMapPropagator()


class OpenSpan:
    """A running step's span. It is the current one, so the user's own spans nest under it."""

    last_chunk: float | None = None

    def __init__(
        self, info: StepInfo, span: trace.Span, facts: Attributes, outer: context.Context
    ) -> None:
        self.info, self.span, self.facts = info, span, facts
        self.calls: Counter[str] = Counter()
        """For an agent, its own steps by kind."""
        self.input_chunks: list[Any] = []
        self.context = context.set_value(
            _CURRENT_STEP, self, trace.set_span_in_context(span, outer)
        )
        self.attachment = context.attach(self.context)
        self.began = perf_counter()


class Spans:
    """The spans of one OpenTelemetryHandler."""

    def __init__(
        self, provider: trace.TracerProvider | None, metrics: Metrics, capture_content: bool
    ) -> None:
        self._tracer = trace.get_tracer("graphflow", tracer_provider=provider)
        self._metrics, self._content = metrics, capture_content
        self._running: dict[int, OpenSpan] = {}

    def start(self, info: StepInfo, input: Any) -> OpenSpan:
        """Open a step's span."""
        outer, facts = self._outer_context(info), exportable(attributes.at_start(info, input))
        span = self._tracer.start_span(
            attributes.span_name(info),
            outer,
            trace.SpanKind.CLIENT if info.kind == "model" else trace.SpanKind.INTERNAL,
            facts,
            _earlier_trace(info),
        )
        step = self._running[id(info)] = OpenSpan(info, span, facts, outer)
        if info.parent is None:
            info.trace_context.pop("tracestate", None)
            _W3C.inject(info.trace_context, step.context)
        if agent := self._running.get(id(enclosing_agent(info))):
            agent.calls[info.kind] += 1
        self._add_content(step, attributes.input_content, input)
        return step

    def input_chunk(self, step: OpenSpan, chunk: Any) -> None:
        """Keep a chunk that the step has read, to show as its input."""
        if self._content:
            step.input_chunks.append(to_display_json(chunk))

    def chunk(self, step: OpenSpan) -> None:
        """Time a chunk of a model's reply."""
        now = perf_counter()
        if step.last_chunk is None:
            step.span.set_attribute("gen_ai.request.stream", True)
            step.span.set_attribute("gen_ai.response.time_to_first_chunk", now - step.began)
            self._metrics.first_chunk(step.facts, now - step.began)
        else:
            self._metrics.further_chunk(step.facts, now - step.last_chunk)
        step.last_chunk = now

    def end(self, step: OpenSpan, ending: StepEnding) -> None:
        """Close a step's span. Only a failure is an error: a pause or a cancellation is not."""
        info, span, seconds = step.info, step.span, perf_counter() - step.began
        try:
            facts = exportable(attributes.at_end(info, ending))
            span.set_attributes(facts)
            if step.input_chunks:
                self._add_content(step, attributes.input_content, step.input_chunks)
            if ending.outcome == "completed":
                self._add_content(step, attributes.output_content, ending.output)
            elif ending.outcome == "failed":
                self._add_error(span, ending)
            self._metrics.end(
                step.facts | facts, seconds, step.calls if info.kind == "agent" else None
            )
        finally:
            del self._running[id(info)]
            span.end()
            context.detach(step.attachment)

    def _outer_context(self, info: StepInfo) -> context.Context:
        """The context in which a step's span starts.

        That is the current one, so that a span of the user's can be the parent. But a stream's
        producer may start a sibling's task, which inherits the wrong context. Then the parent
        step's context is used.
        """
        parent = self._running.get(id(info.parent))
        if parent is None or context.get_value(_CURRENT_STEP) is parent:
            return context.get_current()
        return parent.context

    def _add_content(
        self, step: OpenSpan, describe: Callable[[StepInfo, Any], Attributes], value: Any
    ) -> None:
        if self._content and step.span.is_recording():
            with suppress(Exception):  # A malformed input must not lose the step its span.
                step.span.set_attributes(exportable(describe(step.info, value)))

    def _add_error(self, span: trace.Span, ending: StepEnding) -> None:
        span.set_status(trace.StatusCode.ERROR)
        if self._content:
            event = exportable(
                {
                    "exception.type": ending.error_type,
                    "exception.message": ending.error_message,
                    "exception.stacktrace": ending.error and traceback_text(ending.error),
                }
            )
            span.add_event("exception", event)
            span.set_status(trace.StatusCode.ERROR, event["exception.message"])


def _earlier_trace(info: StepInfo) -> list[trace.Link]:
    """A link to the run's previous trace. Each segment has its own, as a pause may last weeks."""
    if info.parent is not None:
        return []
    earlier = trace.get_current_span(_W3C.extract(info.trace_context)).get_span_context()
    return [trace.Link(earlier, {"graphflow.link": "resumes"})] if earlier.is_valid else []
