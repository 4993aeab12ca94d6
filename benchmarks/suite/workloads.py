"""The workloads: what each is called, and what a full run consists of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    title: str
    """With a place for the size."""
    per: str = ""
    """What the size counts, if figures are given for each one of those."""
    layer: str = "agents"
    """Whose job this is. Its targets are set against the peers of that layer."""
    beside: str = ""
    """Another kind that it is compared with, and so is sampled in turn with."""


KINDS = {
    "chain": Kind("chain of {:,}", "node", "graphs"),
    "cycle": Kind("cycle of {:,}", "round", "graphs"),
    "fanout": Kind("fan-out of {:,}", "node", "graphs"),
    "build": Kind("build and compile {:,} nodes", layer="graphs"),
    "stream": Kind("stream of {:,} chunks", "chunk"),
    "agent": Kind("{:,} agent turns", "turn"),
    "sqlite": Kind("{:,} turns of 1 KB on SQLite", "turn"),
    "crowd": Kind("{:,} agent runs at once"),
    "import": Kind("import of the API"),
    "start": Kind("import and first run over HTTP"),
    "http": Kind("{:,} turns over HTTP", "turn"),
    "http_stream": Kind("stream of {:,} chunks over HTTP", "chunk"),
    "handlers": Kind("{:,} turns with handlers", "turn", beside="agent"),
    "traced": Kind("{:,} traced turns", "turn", beside="agent"),
    "traced_stream": Kind("traced stream of {:,} chunks", "chunk", beside="stream"),
    "soak": Kind("{:,} finished runs on SQLite", "run"),
}


@dataclass(frozen=True)
class Workload:
    kind: str
    size: int

    @classmethod
    def parse(cls, text):
        kind, size = text.split(":")
        return cls(kind, int(size))

    def __str__(self):
        return f"{self.kind}:{self.size}"

    @property
    def family(self):
        return KINDS[self.kind].beside or self.kind

    @property
    def title(self):
        return KINDS[self.kind].title.format(self.size)


def _workloads(text):
    return [Workload.parse(word) for word in text.split()]


COMPARED = _workloads(
    """chain:100 cycle:1000 fanout:1000 build:1000 stream:10000 agent:20 agent:200 sqlite:20
    sqlite:200 crowd:1000 import:1 start:1 http:20 http:200 http_stream:5000 traced:200
    traced_stream:10000"""
)
ALONE = _workloads(
    "agent:2000 sqlite:2000 handlers:20 handlers:200 handlers:2000 crowd:10000 soak:100000"
)
"""Left to Graphflow, unless a peer is asked for by name: most would take many minutes."""
FULL = COMPARED + ALONE


def select(text):
    """`agent:50` is that workload, and `agent` is each of its sizes in a full run."""
    kind, colon, size = text.partition(":")
    if kind not in KINDS:
        raise ValueError(f"There is no workload {kind!r}. Choose from: {', '.join(KINDS)}.")
    if not colon:
        return [workload for workload in FULL if workload.kind == kind]
    if not size.isdecimal() or int(size) < 1:
        raise ValueError(f"The size in {text!r} has to be a whole number above 0.")
    return [Workload(kind, int(size))]
