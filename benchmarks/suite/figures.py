"""Reading and wording the results: `{workload: {contender: [{figure: value} for each round]}}`."""

from benchmarks.suite.workloads import KINDS

NAMES = {"cpu": "CPU", "wall": "wall time", "disk": "disk", "peak": "peak memory"}
IN_BYTES = ("disk", "peak", "added", "early", "late", "held")
"""The figures in bytes. All others are in seconds."""


def least(samples):
    """Each figure's least value. Whatever else the machine does can only add to a figure."""
    return {figure: min(sample[figure] for sample in samples) for figure in samples[0]}


def halves(results):
    """The results of the odd rounds and of the even ones, which share no process."""
    return [
        {
            workload: {name: samples[first::2] for name, samples in row.items()}
            for workload, row in results.items()
        }
        for first in (0, 1)
    ]


def values(results, workload, figure):
    """The figure of each contender that has it. A time is for one item, if the kind has items."""
    items = workload.size if _per(workload, figure) else 1
    row = {name: least(taken) for name, taken in results.get(str(workload), {}).items() if taken}
    return {name: cell[figure] / items for name, cell in row.items() if figure in cell}


def _per(workload, figure):
    return KINDS[workload.kind].per if figure not in IN_BYTES and workload.size > 1 else ""


def label(workload, figure):
    per = _per(workload, figure)
    return f"{workload.title}, {NAMES[figure]}" + (f" per {per}" if per else "")


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def amount(value, figure):
    if figure in IN_BYTES:
        return f"{number(value / 1e6)} MB"
    unit, scale = ("s", 1) if value >= 1 else ("ms", 1e3) if value >= 1e-3 else ("µs", 1e6)
    return f"{number(value * scale)} {unit}"


def times(ratio):
    return f"{number(ratio)}×"
