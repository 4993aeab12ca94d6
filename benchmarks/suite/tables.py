"""The results as Markdown."""

from benchmarks.suite.contenders import CONTENDERS, US
from benchmarks.suite.figures import NAMES, amount, halves, label, times, values
from benchmarks.suite.targets import COSTS, GROWTHS, INDEXES, LEADS
from benchmarks.suite.workloads import FULL, KINDS, Workload

_RATIO = ["from", "to", "ratio", "spread", "limit", "met"]


def markdown(results):
    """Sections that have no rows are left out."""
    sections = {
        "Compared with the best peer": _table(
            ["workload", "Graphflow", "best peer", "its figure", "lead", "spread", "target", "met"],
            _leads(results),
        ),
        "Growth": _table(["Graphflow alone", *_RATIO], _growths(results, GROWTHS)),
        "Document indexes": _table(["Graphflow alone", *_RATIO], _growths(results, INDEXES)),
        "What the parts cost": _table(["Graphflow alone", *_RATIO], _growths(results, COSTS)),
        "Where Graphflow loses": _table(
            ["workload", "Graphflow", "peers that use less"], _losses(results)
        ),
        "Every contender": _table(["name", "workload", "best first"], _everything(results)),
    }
    return "\n\n".join(f"### {title}\n\n{table}" for title, table in sections.items() if table)


def _table(header, rows):
    rows = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(
        [f"| {' | '.join(header)} |", "|---" * len(header) + "|", *rows] if rows else []
    )


def _verdict(met):
    return "yes" if met else "**no**"


def _spread(goal, results):
    """How far the ratios of the run's two halves are apart."""
    ratios = [goal.ratio(half) for half in halves(results)]
    return f"{max(ratios) / min(ratios) - 1:.0%}" if all(ratios) else ""


def _leads(results):
    for lead in LEADS:
        if theirs := lead.standings(results):
            ours, best, ratio = theirs.pop(US), min(theirs, key=theirs.get), lead.ratio(results)
            yield [
                label(lead.workload, lead.figure) + (f", {lead.note}" if lead.note else ""),
                amount(ours, lead.figure),
                CONTENDERS[best].title,
                amount(theirs[best], lead.figure),
                times(ratio),
                _spread(lead, results),
                f"{lead.factor:.3g}×",
                _verdict(ratio >= lead.factor),
            ]


def _growths(results, growths):
    for growth in growths:
        if ratio := growth.ratio(results):
            (before, after), figure, goal = growth.pair(results), growth.figure, ["", ""]
            if growth.limit:
                goal = [f"{growth.limit}×", _verdict(ratio <= growth.limit)]
            if growth.ceiling:
                goal = [amount(growth.ceiling, figure), _verdict(after <= growth.ceiling)]
            figures = [amount(before, figure), amount(after, figure), times(ratio)]
            yield [growth.title, *figures, _spread(growth, results), *goal]


def _rows(results):
    for workload in map(Workload.parse, results):
        for figure in NAMES:
            wanted = figure != "wall" or KINDS[workload.kind].waits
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
    """A full run's figures of Graphflow alone are in the other tables."""
    is_full = results.keys() >= set(map(str, FULL))
    for workload, figure, found in _rows(results):
        if len(found) > 1 or not is_full:
            yield [f"`{workload}`", label(workload, figure), _listing(found, figure)]
