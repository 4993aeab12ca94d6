"""The metrics, which are read off the spans' attributes."""

from collections.abc import Mapping, Sequence

from opentelemetry.metrics import Histogram, MeterProvider, get_meter

from graphflow.telemetry.attributes import Attributes

# Ids and addresses stay out: each value of a label is a time series.
_LABELS = (
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "gen_ai.request.model",
    "gen_ai.response.model",
    "gen_ai.agent.name",
    "gen_ai.tool.name",
    "gen_ai.tool.type",
    "graphflow.outcome",
    "error.type",
)
_TOKEN_COUNTERS = {
    "input_tokens": "Tokens sent to models, cached ones included.",
    "output_tokens": "Tokens that models wrote, reasoning included.",
    "cache_read.input_tokens": "Input tokens that a provider read from its cache.",
    "reasoning.output_tokens": "Output tokens that models spent on reasoning.",
}
_CALL_SECONDS = [0.01 * 2**power for power in range(14)]
_AGENT_SECONDS = [0.1 * 2**power for power in range(13)]
_CALLS = [2**power for power in range(8)]
_TOKENS = [4**power for power in range(14)]


class Metrics:
    """The instruments of one OpenTelemetryHandler."""

    def __init__(self, provider: MeterProvider | None) -> None:
        meter = get_meter("graphflow", meter_provider=provider)

        def histogram(
            name: str, unit: str, buckets: Sequence[float], description: str
        ) -> Histogram:
            return meter.create_histogram(
                f"gen_ai.{name}", unit, description, explicit_bucket_boundaries_advisory=buckets
            )

        def timer(name: str, description: str) -> Histogram:
            return histogram(name, "s", _CALL_SECONDS, description)

        agent = histogram("invoke_agent.duration", "s", _AGENT_SECONDS, "An agent or a workflow.")
        self._durations = {
            "chat": timer("client.inference.duration", "One attempt at a model call."),
            "execute_tool": timer("execute_tool.duration", "A tool call."),
            "invoke_agent": agent,
            "invoke_workflow": agent,
        }
        self._first_chunk = timer(
            "client.inference.time_to_first_chunk", "From a request to its reply's first chunk."
        )
        self._further_chunk = timer(
            "client.inference.time_per_output_chunk", "From one chunk of a reply to the next."
        )
        self._calls = {
            kind: histogram(
                f"invoke_agent.{call}s", f"{{{call}}}", _CALLS, f"An agent's own {kind} calls."
            )
            for kind, call in (("model", "inference_call"), ("tool", "tool_call"))
        }
        self._tokens = {
            name: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}", text)
            for name, text in _TOKEN_COUNTERS.items()
        }
        self._tokens_per_call = {
            name: histogram(
                f"client.inference.operation.{name}", "{token}", _TOKENS, "Tokens in one call."
            )
            for name in ("input_tokens", "output_tokens")
        }

    def first_chunk(self, facts: Attributes, seconds: float) -> None:
        """Record the wait for a reply's first chunk."""
        self._first_chunk.record(seconds, _labels(facts))

    def further_chunk(self, facts: Attributes, seconds: float) -> None:
        """Record the time between two chunks of a reply."""
        self._further_chunk.record(seconds, _labels(facts))

    def end(self, facts: Attributes, seconds: float, calls: Mapping[str, int] | None) -> None:
        """Record a finished step. `calls` counts an agent's steps by kind."""
        duration = self._durations.get(facts.get("gen_ai.operation.name", ""))
        if duration is None:
            return
        labels = _labels(facts)
        duration.record(seconds, labels)
        for name, counter in self._tokens.items():
            if tokens := facts.get(f"gen_ai.usage.{name}"):
                # Required by the conventions. A Usage does not tell text from images.
                counter.add(tokens, labels | {"gen_ai.token.modality": "unknown"})
                if name in self._tokens_per_call:
                    self._tokens_per_call[name].record(tokens, labels)
        if calls is not None:
            for kind, histogram in self._calls.items():
                histogram.record(calls.get(kind, 0), labels)


def _labels(facts: Attributes) -> Attributes:
    return {name: facts[name] for name in _LABELS if name in facts}
