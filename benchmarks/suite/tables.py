"""The results as Markdown."""

from benchmarks.suite.contenders import CONTENDERS, US
from benchmarks.suite.figures import NAMES, amount, label, times, values
from benchmarks.suite.targets import GROWTHS, LEADS
from benchmarks.suite.workloads import Workload


def markdown(results):
    """Sections that have no rows are left out."""
    sections = {
        "Compared with the best peer": _table(
            ["workload", "Graphflow", "best peer", "its figure", "lead", "target", "met"],
            _leads(results),
        ),
        "Growth, handlers and tracing": _table(
            ["Graphflow alone", "from", "to", "ratio", "limit", "met"], _growths(results)
        ),
        "Where Graphflow loses": _table(
            ["workload", "Graphflow", "peers that use less"], _losses(results)
        ),
        "Every figure": _table(["name", "workload", "results, best first"], _everything(results)),
    }
    return "\n\n".join(f"### {title}\n\n{table}" for title, table in sections.items() if table)


def _table(header, rows):
    rows = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(
        [f"| {' | '.join(header)} |", "|---" * len(header) + "|", *rows] if rows else []
    )


def _verdict(met):
    return "yes" if met else "**no**"


def _leads(results):
    for lead in LEADS:
        if theirs := lead.standings(results):
            ours, best = theirs.pop(US), min(theirs, key=theirs.get)
            ratio = theirs[best] / ours
            yield [
                label(lead.workload, lead.figure),
                amount(ours, lead.figure),
                CONTENDERS[best].title,
                amount(theirs[best], lead.figure),
                times(ratio),
                f"{lead.factor}×",
                _verdict(ratio >= lead.factor),
            ]


def _growths(results):
    for growth in GROWTHS:
        before, after = growth.pair(results)
        if before and after:
            ratio, limit, figure = after / before, growth.limit, growth.before[1]
            goal = [f"{limit}×", _verdict(ratio <= limit)] if limit else ["", ""]
            yield [growth.title, amount(before, figure), amount(after, figure), times(ratio), *goal]


def _rows(results):
    """Wall time says something new only where a run waits for the disk or for a model."""
    for workload in map(Workload.parse, results):
        for figure in NAMES:
            wanted = figure != "wall" or workload.kind in ("sqlite", "crowd", "soak")
            if wanted and (found := values(results, workload, figure)):
                yield workload, figure, dict(sorted(found.items(), key=lambda item: item[1]))


def _listing(found, figure):
    entries = {name: f"{CONTENDERS[name].title} {amount(found[name], figure)}" for name in found}
    return "; ".join(f"**{text}**" if name == US else text for name, text in entries.items())


def _losses(results):
    for workload, figure, found in _rows(results):
        ours = found.get(US, 0)
        if better := {n: v for n, v in found.items() if CONTENDERS[n].is_peer and v < ours}:
            yield [label(workload, figure), amount(ours, figure), _listing(better, figure)]


def _everything(results):
    for workload, figure, found in _rows(results):
        yield [f"`{workload}`", label(workload, figure), _listing(found, figure)]
