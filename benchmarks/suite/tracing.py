"""A real OpenTelemetry tracer whose spans are counted and go nowhere."""

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from benchmarks.suite.script import check


class Tracing(SpanProcessor):
    def __init__(self):
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self._operations = []

    def on_end(self, span):
        self._operations.append(span.attributes.get("gen_ai.operation.name"))

    def checked(self, run, script):
        """`run`, which also has to make a span of each model call and each tool call."""

        async def traced_run():
            self._operations.clear()
            await run()
            counts = [self._operations.count(name) for name in ("chat", "execute_tool")]
            check(counts, [script.turns + 1, script.turns])

        return traced_run
