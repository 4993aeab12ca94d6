"""The results as an SVG: a panel for each headline figure, with Graphflow and its rivals."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.suite.contenders import CONTENDERS, US
from benchmarks.suite.figures import amount, label
from benchmarks.suite.targets import LEADS

PANELS = [
    ("chain:100", "cpu"),
    ("fanout:1000", "cpu"),
    ("agent:200", "cpu"),
    ("stream:10000", "cpu"),
    ("http:200", "cpu"),
    ("http_stream:5000", "cpu"),
    ("sqlite:200", "cpu"),
    ("sqlite:200", "disk"),
    ("conversation:1000", "cpu"),
    ("steps:100", "wall"),
    ("crowd:1000", "cpu"),
    ("crowd:1000", "peak"),
    ("import:1", "cpu"),
    ("build:1000", "cpu"),
]
OURS, THEIRS = "#1f6feb", "#b1bac4"
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "graphflow", "font.size": 9}


def draw(results, path):
    leads = {(str(lead.workload), lead.figure): lead for lead in LEADS if not lead.against}
    with rc_context(STYLE):
        figure = Figure(figsize=(9.5, 10.5), layout="constrained")
        figure.suptitle("Shorter is better. Each panel has its own linear scale.")
        for axes, panel in zip(figure.subplots(len(PANELS) // 2, 2).flat, PANELS, strict=True):
            _panel(axes, leads[panel], results)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _panel(axes, lead, results):
    found = dict(sorted(lead.standings(results).items(), key=lambda item: -item[1]))
    titles = [CONTENDERS[name].title for name in found]
    bars = axes.barh(titles, found.values(), color=[OURS if n == US else THEIRS for n in found])
    axes.bar_label(bars, [amount(value, lead.figure) for value in found.values()], padding=3)
    axes.set_title(label(lead.workload, lead.figure), loc="left", x=-0.3, size=9, weight="bold")
    axes.set(xticks=[], xlim=(0, 1.3 * max(found.values())))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
