"""What Graphflow aims for, as ratios within one run."""

from dataclasses import dataclass

from benchmarks.suite.contenders import CONTENDERS, US
from benchmarks.suite.figures import values
from benchmarks.suite.workloads import KINDS, Workload


@dataclass(frozen=True)
class Lead:
    """The best peer's figure is to be at least `factor` times ours."""

    workload: Workload
    figure: str
    factor: float

    def rivals(self):
        if self.figure == "disk":  # whatever can resume a run from its file
            return [n for n, c in CONTENDERS.items() if c.is_peer and n != "openai-agents"]
        return [n for n, c in CONTENDERS.items() if c.layer == KINDS[self.workload.kind].layer]

    def standings(self, results):
        """Our figure and the rivals', or nothing unless both sides were measured."""
        found = values(results, self.workload, self.figure)
        theirs = {name: found[name] for name in self.rivals() if name in found}
        return {US: found[US]} | theirs if theirs and US in found else {}


@dataclass(frozen=True)
class Growth:
    """One figure of ours is to be at most `limit` times another. Each is (workload, figure)."""

    title: str
    before: tuple[str, str]
    after: tuple[str, str]
    limit: float | None = None

    def pair(self, results):
        sides = (self.before, self.after)
        return [values(results, Workload.parse(w), figure).get(US) for w, figure in sides]


LEADS = [
    Lead(Workload.parse(workload), figure, factor)
    for workload, figure, factor in [
        ("chain:100", "cpu", 3),
        ("cycle:1000", "cpu", 3),
        ("fanout:1000", "cpu", 3),
        ("build:1000", "cpu", 1),
        ("stream:10000", "cpu", 4),
        ("agent:20", "cpu", 10),
        ("agent:200", "cpu", 10),
        ("sqlite:20", "cpu", 4),
        ("sqlite:20", "wall", 1),
        ("sqlite:200", "cpu", 4),
        ("sqlite:200", "wall", 1),
        ("sqlite:200", "disk", 4),
        ("crowd:1000", "cpu", 6),
        ("crowd:1000", "peak", 2),
        ("import:1", "cpu", 3),
        ("start:1", "cpu", 1),
        ("http:20", "cpu", 1),
        ("http:200", "cpu", 1),
        ("http_stream:5000", "cpu", 1),
        ("traced:200", "cpu", 1),
        ("traced_stream:10000", "cpu", 1),
    ]
]


def _growth(title, figure, before, after, limit=None):
    return Growth(title, (before, figure), (after, figure), limit)


GROWTHS = [
    _growth("CPU per turn, from 20 to 2,000 turns", "cpu", "agent:20", "agent:2000", 1.5),
    _growth("the same with handlers", "cpu", "handlers:20", "handlers:2000", 1.5),
    _growth("the same on SQLite", "cpu", "sqlite:20", "sqlite:2000", 1.5),
    _growth("CPU, from 1,000 to 10,000 runs at once", "cpu", "crowd:1000", "crowd:10000"),
    _growth("peak memory, from 1,000 to 10,000 runs at once", "peak", "crowd:1000", "crowd:10000"),
    Growth(
        "memory, from 10,000 to 100,000 finished runs on SQLite",
        ("soak:100000", "early"),
        ("soak:100000", "late"),
        1.05,
    ),
    _growth("CPU per turn, from no handlers to six", "cpu", "agent:200", "handlers:200"),
    _growth("CPU per turn, from tracing off to on", "cpu", "agent:200", "traced:200"),
    _growth("CPU per chunk, from tracing off to on", "cpu", "stream:10000", "traced_stream:10000"),
]
