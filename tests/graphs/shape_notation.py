"""Graph shapes as text: the cases of tests/data/shapes.txt, and random ones in the same form.

`a>b` is an edge, `a>b|c` a branch that picks one, and `a>{b,c}` a branch that picks a set.
"""

from dataclasses import dataclass
from pathlib import Path

from hypothesis import strategies as st

from graphflow.shape import NodeExit, analyse

SHAPES_FILE = Path(__file__).parents[1] / "data" / "shapes.txt"


@dataclass(frozen=True)
class Wiring:
    """A parsed shape. Node `i` is called `names[i]`; 0 is START and 1 is END."""

    names: list[str]
    exits: list[list[NodeExit]]

    def named(self, nodes):
        return [self.names[node] for node in nodes]


@dataclass(frozen=True)
class Case:
    """A line of shapes.txt. `merges` is None for a shape that must be refused."""

    text: str
    merges: frozenset[str] | None
    title: str


def parse(text):
    index = {"START": 0, "END": 1}
    ways = []
    for word in text.split():
        source, right = word.split(">")
        pick = "some" if "{" in right else "one" if "|" in right else "all"
        names = [source, *right.strip("{}").replace("|", ",").split(",")]
        node, *targets = [index.setdefault(name, len(index)) for name in names]
        ways.append((node, NodeExit(tuple(targets), pick)))
    exits = [[] for _ in index]
    for node, way in ways:
        exits[node].append(way)
    return Wiring(list(index), exits)


def cases():
    found = []
    for number, line in enumerate(SHAPES_FILE.read_text(encoding="utf-8").splitlines(), 1):
        content, _, title = line.partition("#")
        if content.strip():
            text, verdict = (part.strip() for part in content.split(";"))
            names = frozenset(verdict.removeprefix("merge ").split(",")) - {"-"}
            merges = None if verdict == "refuse" else names
            found.append(Case(text, merges, title.strip() or f"line {number}"))
    return found


def random_shape(random, *, max_nodes=8, loops=True):
    """The text of a shape whose nodes all lie on a path from START to END."""
    names = ["START", *(f"n{i}" for i in range(random.randint(1, max_nodes))), "END"]
    last = len(names) - 1
    targets = [{random.randint(node + 1, min(node + 3, last))} for node in range(last)]
    for node in range(1, last):
        if not any(node in earlier for earlier in targets[:node]):
            targets[random.randrange(node)].add(node)
    for _ in range(random.randint(0, last)):
        node = random.randrange(last)
        targets[node].add(random.randint(1 if loops else node + 1, last))

    words = []
    for node, chosen in enumerate(targets):
        left = [names[target] for target in sorted(chosen)]
        random.shuffle(left)
        while left:
            size = random.choice([len(left), random.randint(1, len(left))])
            group, left = left[:size], left[size:]
            several = size > 1 and random.random() < 0.4
            right = "{" + ",".join(group) + "}" if several else "|".join(group)
            words.append(f"{names[node]}>{right}")
    return " ".join(words)


def shapes(**options):
    """A strategy for the text of a random shape, which may be refused for its timing."""
    return st.randoms(use_true_random=True).map(lambda random: random_shape(random, **options))


def accepted_shapes(**options):
    """A strategy for the text of a random shape with no faults."""
    return shapes(**options).filter(lambda text: not analyse(parse(text).exits).faults)
