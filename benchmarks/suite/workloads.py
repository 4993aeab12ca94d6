"""The workloads: what each is called, and what a full run consists of."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Kind:
    title: str
    """With a place for the size."""
    per: str = ""
    """What the size counts, if times are given for each one of those."""
    layer: str = "agents"
    """Whose job this is. Its targets are set against the peers of that layer."""
    beside: str = ""
    """Another kind that it is compared with, and so is sampled next to."""
    alone: str = ""
    """The module in `alone` that has a function of this name, if no peer takes part."""
    needs: str = ""
    """The servers that it uses."""
    waits: bool = False
    """It waits for a disk, a server or a model, so its wall time differs from its CPU time."""
    is_timed: bool = True
    """If not, only its memory or disk use counts, and one sample is enough."""
    process: Literal["forked", "own", "cold"] = "forked"
    """Where a sample is taken. A fork of the contender's process saves the imports. To measure
    memory takes a process of its "own", and to measure a start a "cold" interpreter."""


_STORED = {"layer": "functions", "waits": True}
_POSTGRES = _STORED | {"needs": "postgres"}
_TEMPORAL = {"needs": "postgres temporal", "waits": True, "alone": "fleet"}
_JOURNAL_SIZE = {"is_timed": False, "alone": "journals"}
_ROUNDS = {"per": "round", "alone": "journals"}

KINDS = {
    "chain": Kind("chain of {:,}", "node", "graphs"),
    "cycle": Kind("cycle of {:,}", "round", "graphs"),
    "fanout": Kind("fan-out of {:,}", "node", "graphs"),
    "build": Kind("build and compile {:,} nodes", layer="graphs"),
    "stream": Kind("stream of {:,} chunks", "chunk"),
    "agent": Kind("{:,} agent turns", "turn"),
    "sqlite": Kind("{:,} turns of 1 KB on SQLite", "turn", waits=True),
    "conversation": Kind("a turn after {:,} turns of conversation on SQLite", waits=True),
    "crowd": Kind("{:,} agent runs at once", process="own"),
    "import": Kind("import of the API", process="cold"),
    "start": Kind("import and first run over HTTP", process="cold"),
    "http": Kind("{:,} turns over HTTP", "turn"),
    "http_stream": Kind("stream of {:,} chunks over HTTP", "chunk"),
    "traced": Kind("{:,} traced turns", "turn", beside="agent"),
    "traced_stream": Kind("traced stream of {:,} chunks", "chunk", beside="stream"),
    "steps": Kind("{:,}-step function on SQLite", "step", **_STORED),
    "pg_steps": Kind("{:,}-step function on PostgreSQL", "step", **_POSTGRES),
    "handlers": Kind("{:,} turns with handlers", "turn", beside="agent"),
    "soak": Kind("{:,} finished runs on SQLite", "run", is_timed=False, process="own"),
    "summarized": Kind("a turn after {:,} summarized turns", alone="conversations"),
    "reopened": Kind("a first turn after {:,} summarized turns", alone="conversations"),
    "images": Kind("a turn after {:,} images", alone="conversations"),
    "files": Kind("{:,} files in one turn", alone="conversations", is_timed=False),
    "state": Kind("{:,} rounds of a growing state", **_ROUNDS),
    "state_models": Kind("{:,} rounds of a growing state of models", **_ROUNDS),
    "edge": Kind("{:,} rounds of a growing value", **_ROUNDS),
    "edge_models": Kind("{:,} rounds of a growing value of models", **_ROUNDS),
    "window": Kind("{:,} rounds of a state that keeps 50 items", **_JOURNAL_SIZE),
    "answers": Kind("{:,} interrupts, answered one by one", **_JOURNAL_SIZE),
    "wake": Kind("a wake after {:,} rounds of polling", alone="workers"),
    "afresh": Kind("a wake after {:,} fresh starts", alone="workers"),
    "short_sleep": Kind("a short sleep after {:,} rounds of polling", alone="workers"),
    "due": Kind("a worker's poll with {:,} due runs", alone="workers"),
    "idle": Kind("an idle worker's second with {:,} runs in memory", alone="workers"),
    "reading": Kind("a refresh of a running run of {:,} steps", alone="serving"),
    "unwatched": Kind("a served run of {:,} steps", "step", alone="serving"),
    "watched": Kind("a watched run of {:,} steps", "step", alone="serving", beside="unwatched"),
    "served": Kind("{:,} large served runs", alone="serving", is_timed=False, process="own"),
    "pg_crowd": Kind("{:,} five-step runs on PostgreSQL", "run", alone="fleet", **_POSTGRES),
    "temporal_steps": Kind("{:,}-step function on Temporal", "step", **_TEMPORAL),
    "temporal_crowd": Kind("{:,} five-step runs on Temporal", "run", **_TEMPORAL),
    "index": Kind("an index of {:,} chunks in a file", alone="index"),
    "pg_index": Kind("an index of {:,} chunks in PostgreSQL", alone="index", needs="pgvector"),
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
    sqlite:200 conversation:1000 crowd:1000 import:1 start:1 http:20 http:200 http_stream:5000
    traced:200 traced_stream:10000 steps:1 steps:100 pg_steps:1 pg_steps:100"""
)
ALONE = _workloads(
    """build:10000 agent:2000 sqlite:2000 handlers:20 handlers:200 handlers:2000 conversation:10
    summarized:10 summarized:1000 reopened:10 reopened:1000 images:0 images:20 files:11
    state:200 state:2000 state_models:200 state_models:2000 edge:200 edge:2000 edge_models:200
    edge_models:2000 window:1000 answers:15 answers:150 wake:100 wake:10000 afresh:100
    afresh:10000 short_sleep:100 short_sleep:10000 due:10000 due:100000 idle:10000 idle:100000
    reading:1000 reading:10000 unwatched:3000 watched:3000 served:200 crowd:10000 soak:30000
    pg_crowd:300 temporal_steps:1 temporal_steps:100 temporal_crowd:300"""
)
"""Left to Graphflow, unless a peer is asked for by name: most would take many minutes."""
SLOW = _workloads("index:10000 index:100000 pg_index:10000 pg_index:100000")
"""These take ten minutes, so they run only if they are named. The page keeps their last figures."""
FULL = COMPARED + ALONE + SLOW


def select(text):
    """`agent:50` is that workload, and `agent` is each of its sizes in a full run."""
    kind, colon, size = text.partition(":")
    if kind not in KINDS:
        raise ValueError(f"There is no workload {kind!r}. Choose from: {', '.join(KINDS)}.")
    in_full = [workload for workload in FULL if workload.kind == kind]
    if not colon:
        return in_full
    if size.isdecimal() and (int(size) > 0 or Workload(kind, 0) in in_full):
        return [Workload(kind, int(size))]
    raise ValueError(f"The size in {text!r} has to be a whole number above 0.")
