"""Through the real exporters, from two processes, to a receiver on loopback."""

import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PROGRAM = """
import sys
from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from adk import Runner, SQLiteStore
from callbacks import OpenTelemetryHandler, add_global_handlers
from graphflow.testing import tool_call
from tests.callbacks.support import agent, say

add_global_handlers(OpenTelemetryHandler(capture_content=True))

origin, database, *pause = sys.argv[1:]
traces = TracerProvider()
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{origin}/v1/traces")))
trace.set_tracer_provider(traces)
reader = PeriodicExportingMetricReader(OTLPMetricExporter(f"{origin}/v1/metrics"))
metrics.set_meter_provider(MeterProvider([reader]))

reply = say("Half a pair: \\ud83d") if pause else say("", tool_call("refund", {"id": "A1"}))
runner = Runner(agent(reply), store=SQLiteStore(database))
if pause:
    runner.resume_sync("r", {pause[0]: True})
else:
    print(runner.run_sync("Refund A1", checkpoint_id="r").interrupts[0].id)
"""


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.bodies = defaultdict(list)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_a_run_that_resumes_in_another_process_is_two_linked_traces(receiver, tmp_path):
    def run(*pause):
        origin = f"http://127.0.0.1:{receiver.server_port}"
        command = [sys.executable, "-c", PROGRAM, origin, tmp_path / "runs.db", *pause]
        done = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        batches = map(ExportTraceServiceRequest.FromString, receiver.bodies.pop("/v1/traces"))
        spans = [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]
        return done.stdout.strip(), sorted(spans, key=lambda span: span.start_time_unix_nano)

    pause, before = run()
    _, after = run(pause)

    assert [span.name for span in before + after] == [
        *("invoke_agent support", "chat small", "execute_tool refund"),
        *("invoke_agent support", "execute_tool refund", "chat small"),
    ]
    for root, *children in (before, after):
        assert {(s.trace_id, s.parent_span_id) for s in children} == {(root.trace_id, root.span_id)}
    assert {span.status.code for span in before + after} == {0}
    [link] = after[0].links
    assert (link.trace_id, link.span_id) == (before[0].trace_id, before[0].span_id)
    said = {attribute.key: attribute.value.string_value for attribute in after[-1].attributes}
    assert "Half a pair" in said["gen_ai.output.messages"]

    exported = ExportMetricsServiceRequest.FromString(receiver.bodies["/v1/metrics"][-1])
    metrics = {
        metric.name: metric for metric in exported.resource_metrics[0].scope_metrics[0].metrics
    }
    assert metrics["gen_ai.client.inference.usage.input_tokens"].sum.data_points[0].as_int == 10
    assert metrics["gen_ai.execute_tool.duration"].histogram.data_points[0].count == 1
