import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from callbacks import OpenTelemetryHandler


class Telemetry:
    """The real SDK, exporting to memory."""

    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces = TracerProvider(shutdown_on_exit=False)
        self.traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracer = self.traces.get_tracer("app")

    def handler(self, **options):
        return OpenTelemetryHandler(
            tracer_provider=self.traces, meter_provider=self.meters, **options
        )

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def paths(self):
        """Each span's name, after those of its ancestors."""
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return [path(span) for span in self.spans]

    def points(self, name):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        metrics = [metric for metric in scope.metrics if metric.name == f"gen_ai.{name}"]
        return [point for metric in metrics for point in metric.data.data_points]


@pytest.fixture
def otel():
    return Telemetry()


@pytest.fixture(autouse=True)
def no_handler_fails(caplog, monkeypatch):
    """A handler that raises is only logged, and so is a span that is detached in the wrong task."""
    monkeypatch.delenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", raising=False)
    yield
    assert [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.name == "graphflow" or record.name.startswith("opentelemetry")
    ] == []
