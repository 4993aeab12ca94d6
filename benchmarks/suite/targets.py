"""What Graphflow aims for, as ratios within one run."""

from dataclasses import dataclass

from benchmarks.suite.contenders import CONTENDERS, US
from benchmarks.suite.figures import values
from benchmarks.suite.workloads import KINDS, Workload


@dataclass(frozen=True)
class Lead:
    """The best peer's figure is to be at least `factor` times ours."""

    name: str
    figure: str
    factor: float
    against: str = ""
    """One peer, in place of the best of the workload's layer."""
    note: str = ""

    @property
    def workload(self):
        return Workload.parse(self.name)

    def rivals(self):
        if self.against:
            return [self.against]
        if self.figure == "disk":  # whatever can resume a run from its file
            return [n for n, c in CONTENDERS.items() if c.is_peer and n != "openai-agents"]
        return [n for n, c in CONTENDERS.items() if c.layer == KINDS[self.workload.kind].layer]

    def standings(self, results):
        """Our figure and the rivals', or nothing unless both sides were measured."""
        found = values(results, self.workload, self.figure)
        theirs = {name: found[name] for name in self.rivals() if name in found}
        return {US: found[US]} | theirs if theirs and US in found else {}

    def ratio(self, results):
        if found := self.standings(results):
            ours = found.pop(US)
            return min(found.values()) / ours
        return None


@dataclass(frozen=True)
class Growth:
    """Compares two figures of ours.

    `before` and `after` name workloads, as in "agent:20". Each stands for that workload's `figure`,
    unless it names another, as in "images:20/added".
    """

    title: str
    before: str
    after: str
    limit: float | None = None
    """The most that the second may be, in multiples of the first."""
    figure: str = "cpu"
    ceiling: float | None = None
    """The most that the second may be in seconds, where no ratio says what is wanted."""

    def pair(self, results):
        sides = (side.partition("/") for side in (self.before, self.after))
        return [
            values(results, Workload.parse(name), figure or self.figure).get(US)
            for name, _, figure in sides
        ]

    def ratio(self, results):
        before, after = self.pair(results)
        return after / before if before and after else None


def _kept(name, figure, released_lead):
    """The released version's lead is to shrink by no more than a tenth."""
    return Lead(name, figure, 0.9 * released_lead)


_BURR = {"against": "burr", "note": "beside a hand-written loop"}
_DBOS = {"against": "dbos", "note": "beside the defaults"}

LEADS = [
    _kept("chain:100", "cpu", 25.9),
    _kept("cycle:1000", "cpu", 7.57),
    _kept("fanout:1000", "cpu", 4.55),
    Lead("build:1000", "cpu", 1),
    _kept("stream:10000", "cpu", 4.14),
    Lead("agent:20", "cpu", 15),
    Lead("agent:200", "cpu", 15),
    Lead("agent:20", "cpu", 1, **_BURR),
    Lead("agent:200", "cpu", 1, **_BURR),
    _kept("sqlite:20", "cpu", 4.27),
    _kept("sqlite:20", "wall", 3.48),
    _kept("sqlite:200", "cpu", 5.56),
    _kept("sqlite:200", "wall", 4.53),
    _kept("sqlite:200", "disk", 4.17),
    Lead("conversation:1000", "cpu", 10),
    Lead("steps:100", "wall", 10, **_DBOS),
    Lead("steps:1", "wall", 10, **_DBOS),
    Lead("pg_steps:100", "wall", 3, **_DBOS),
    Lead("pg_steps:1", "wall", 3, **_DBOS),
    Lead("steps:100", "wall", 1),
    Lead("steps:1", "wall", 1),
    Lead("pg_steps:100", "wall", 1),
    Lead("pg_steps:1", "wall", 1),
    Lead("crowd:1000", "cpu", 8),
    Lead("crowd:1000", "peak", 2.5),
    _kept("import:1", "cpu", 3.81),
    Lead("start:1", "cpu", 1.5),
    _kept("http:20", "cpu", 2.99),
    _kept("http:200", "cpu", 5.53),
    _kept("http_stream:5000", "cpu", 3.68),
    _kept("traced:200", "cpu", 31.1),
    _kept("traced_stream:10000", "cpu", 14.0),
]


def _sizes(title, kind, small, large, limit=None, **options):
    """One kind at two sizes. The title has a place for them."""
    title = title.format(f"{small:,} to {large:,}")
    return Growth(title, f"{kind}:{small}", f"{kind}:{large}", limit, **options)


def _stored(title, name, limit):
    """From the bytes that a workload adds to those that it stores."""
    return Growth(title, f"{name}/added", name, limit, "disk")


def _memory(title, name, limit):
    """From a workload's early reading of memory to its late one."""
    return Growth(title, f"{name}/early", name, limit, "late")


_INDEX_FIGURES = {
    "cpu": "indexing {} chunks",
    "peak": "the memory to index {} chunks",
    "first": "a process's first search of {} chunks",
    "search": "a later search of {} chunks",
    "held": "the memory to search {} chunks",
    "edit": "indexing one edited file among {} chunks",
}
INDEXES = [
    _sizes(f"{title} {where}", kind, 10_000, 100_000, 12, figure=figure)
    for kind, where in (("index", "in a file"), ("pg_index", "in PostgreSQL"))
    for figure, title in _INDEX_FIGURES.items()
]

GROWTHS = [
    _sizes("a turn of one run, from {} turns", "agent", 20, 2000, 1.5),
    _sizes("the same with handlers", "handlers", 20, 2000, 1.5),
    _sizes("the same on SQLite", "sqlite", 20, 2000, 1.5),
    _sizes("a turn of a conversation, from {} turns", "conversation", 10, 1000, 2),
    _sizes("the same with `Summarization`", "summarized", 10, 1000, 2),
    _sizes("the same for the first turn of a new Runner", "reopened", 10, 1000, 2),
    _sizes("a text turn, from {} earlier images of 2 MB", "images", 0, 20, 2),
    _stored("those images, from their size to disk", "images:20", 1.5),
    _stored("eleven files of 5 MB in one turn, from their size to disk", "files:11", 1.5),
    _sizes("a round that adds 1 KB to a state, from {} rounds", "state", 200, 2000, 1.5),
    _sizes("the same with pydantic models", "state_models", 200, 2000, 1.5),
    _sizes("a round that adds 1 KB to a value on an edge, from {} rounds", "edge", 200, 2000, 1.5),
    _sizes("the same with pydantic models", "edge_models", 200, 2000, 1.5),
    _stored("a state that keeps 50 items, from what is added to its journal", "window:1000", 3),
    _sizes("the journal, from {} answers given one by one", "answers", 15, 150, 12, figure="disk"),
    # A fifth of what the released version takes on the same machine.
    _sizes("a polling loop's wake, from {} rounds", "wake", 100, 10_000, ceiling=0.23),
    _sizes("the same with `continue_as_new`", "afresh", 100, 10_000, 1.5),
    _sizes("the same after a short sleep under a worker", "short_sleep", 100, 10_000, 1.5),
    _sizes("a refresh of a running run's page, from {} steps", "reading", 1000, 10_000, 1.5),
    Growth("a step, from no open page to one", "unwatched:3000", "watched:3000", 1.2),
    _memory("the server's memory, from 100 to 200 runs of 1 MB", "served:200", 1.1),
    _sizes("a worker's poll, from {} due runs", "due", 10_000, 100_000, 1.5),
    _sizes("an idle worker's second, from {} runs in memory", "idle", 10_000, 100_000, 1.5),
    _memory("memory, from 3,000 to 30,000 finished runs on SQLite", "soak:30000", 1.05),
    _sizes("building and compiling, from {} nodes", "build", 1000, 10_000, 12),
    _sizes("all runs, from {} at once", "crowd", 1000, 10_000),
    _sizes("their peak memory", "crowd", 1000, 10_000, figure="peak"),
]

COSTS = [
    Growth("CPU per turn, from no handlers to six", "agent:200", "handlers:200"),
    Growth("CPU per turn, from tracing off to on", "agent:200", "traced:200"),
    Growth("CPU per chunk, from tracing off to on", "stream:10000", "traced_stream:10000"),
    Growth(
        "wall time per step on PostgreSQL, from `Runner` to `TemporalRunner`",
        "pg_steps:100",
        "temporal_steps:100",
        figure="wall",
    ),
    Growth("the same for a run of one step", "pg_steps:1", "temporal_steps:1", figure="wall"),
    Growth(
        "the same per run of five steps, with 300 at once",
        "pg_crowd:300",
        "temporal_crowd:300",
        figure="wall",
        ceiling=1 / 52,  # twice the released version's 26 runs a second, on the same machine
    ),
]
