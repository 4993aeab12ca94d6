"""The OpenTelemetry callback. The library is imported only when the first one is made."""

import os
from typing import TYPE_CHECKING, Any

from graphflow.runtime.observe.callbacks import StepInfo
from graphflow.telemetry.endings import BaseCallback, StepEnding

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from graphflow.telemetry.spans import OpenSpan

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class OpenTelemetryHandler(BaseCallback):
    """Makes a span of each step, and measures models, tools, agents and workflows.

    Args:
        tracer_provider: The default is OpenTelemetry's global one.
        meter_provider: The default is OpenTelemetry's global one.
        capture_content: Whether spans hold messages, arguments, results and error messages.
            By default they do only if OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT is
            SPAN_ONLY or SPAN_AND_EVENT.
    """

    def __init__(
        self,
        *,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
        capture_content: bool | None = None,
    ) -> None:
        from graphflow.telemetry.metrics import Metrics
        from graphflow.telemetry.spans import Spans

        super().__init__()
        if capture_content is None:
            mode = os.environ.get(CONTENT_VARIABLE, "").strip().upper()
            capture_content = mode in ("SPAN_ONLY", "SPAN_AND_EVENT")
        self._spans = Spans(tracer_provider, Metrics(meter_provider), capture_content)

    def on_start(self, info: StepInfo, input: Any) -> Any:
        return self._spans.start(info, input)

    def on_input_chunk(self, info: StepInfo, chunk: Any, token: Any) -> None:
        self._spans.input_chunk(token, chunk)

    def on_chunk(self, info: StepInfo, chunk: Any, token: Any) -> None:
        if info.kind == "model":
            self._spans.chunk(token)

    def _finish(self, info: StepInfo, ending: StepEnding, token: "OpenSpan") -> None:
        self._spans.end(token, ending)
