"""Reading and wording the results, which are `{workload: {contender: {figure: value}}}`."""

from benchmarks.suite.workloads import KINDS

NAMES = {
    "cpu": "CPU",
    "wall": "wall time",
    "disk": "disk",
    "peak": "peak memory",
    "early": "memory after the first tenth",
    "late": "highest memory after that",
}
TIMES = ("cpu", "wall")


def values(results, workload, figure):
    """The figure of each contender that has it. A time is for one item, if the kind has items."""
    items = workload.size if figure in TIMES and KINDS[workload.kind].per else 1
    row = results.get(str(workload), {})
    return {name: cell[figure] / items for name, cell in row.items() if cell and figure in cell}


def label(workload, figure):
    per = KINDS[workload.kind].per if figure in TIMES else ""
    return f"{workload.title}, {NAMES[figure]}" + (f" per {per}" if per else "")


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def amount(value, figure):
    if figure not in TIMES:
        return f"{number(value / 1e6)} MB"
    unit, scale = ("s", 1) if value >= 1 else ("ms", 1e3) if value >= 1e-3 else ("µs", 1e6)
    return f"{number(value * scale)} {unit}"


def times(ratio):
    return f"{number(ratio)}×"
