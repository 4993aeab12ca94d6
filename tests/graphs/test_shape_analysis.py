import subprocess
import sys
from collections import Counter, defaultdict
from random import Random

import networkx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphflow.scheduler.readiness import ReadinessTracker
from graphflow.shape import NodeExit, analyse
from tests.graphs.shape_notation import accepted_shapes, cases, parse, shapes

START, END = 0, 1
seeds = st.integers(0, 2**32)


def faults_of(text):
    wiring = parse(text)
    return [(fault.code, *wiring.named(fault.nodes)) for fault in analyse(wiring.exits).faults]


def digraph(exits):
    return networkx.DiGraph(
        {node: [to for way in ways for to in way.targets] for node, ways in enumerate(exits)}
    )


def mailboxes(shape, node, targets):
    return [(target, shape.is_back(node, target)) for target in targets]


class Run:
    """Keeps mailboxes as the scheduler does, and checks each start that the tracker calls for."""

    def __init__(self, shape):
        self.shape = shape
        self.tracker = ReadinessTracker(shape)
        self.running = {START}
        self.mail = defaultdict(list)
        self.starts = defaultdict(list)  # for each node, the sources of each of its starts

    def finish(self, node, targets):
        self.running.remove(node)
        filled = mailboxes(self.shape, node, targets)
        for box in filled:
            self.mail[box].append(node)
        started = []
        for box in self.tracker.finish(node, filled):
            target, sources = box[0], sorted(self.mail.pop(box))
            assert target not in self.running
            if len(sources) > 1:
                assert target in self.shape.merges
                assert set(sources) <= set(self.shape.together(target))
            self.running.add(target)
            self.starts[target].append(sources)
            started.append(target)
        return started


def simulate(exits, *, choices, order):
    """Run to END. The seed `choices` fixes each visit's branches, and `order` who finishes next."""
    shape = analyse(exits)
    distance = networkx.shortest_path_length(digraph(exits), target=END)
    run, visits, timing = Run(shape), Counter(), Random(order)

    def pick(node, way, random):
        if visits[node] > 3 and way.pick != "all":  # enough rounds: make for END
            return [min(way.targets, key=distance.get)]
        picks = random.sample(way.targets, len(way.targets))
        if way.pick == "one":
            return picks[:1]
        picks = picks[: random.randint(1, len(picks))]
        return [to for to in picks if not shape.splits_a_loop(node, [picks[0], to])]

    while END not in run.running:
        assert run.running, "deadlock"
        assert visits.total() < 10_000
        node = timing.choice(sorted(run.running))
        visits[node] += 1
        random = Random(hash((choices, node, visits[node])))
        run.finish(node, [to for way in exits[node] for to in pick(node, way, random)])
    assert run.running == {END}
    assert not run.mail
    return run.starts


def assert_timing_is_irrelevant(text, choices):
    exits = parse(text).exits
    first, *others = (simulate(exits, choices=choices, order=order) for order in range(4))
    assert all(other == first for other in others), text


def test_listed_shapes_that_compile_run_the_same_in_any_order():
    for choices, case in enumerate(cases()):
        if case.merges is not None:
            assert_timing_is_irrelevant(case.text, choices)


@settings(max_examples=100)
@given(accepted_shapes(), seeds)
def test_accepted_shapes_run_the_same_in_any_order(text, choices):
    assert_timing_is_irrelevant(text, choices)


@settings(max_examples=60)
@given(shapes(loops=False, max_nodes=12), seeds)
def test_in_a_dag_a_node_runs_once_as_soon_as_nothing_can_deliver(text, seed):
    """What a Workflow needs. Any node may be skipped, and then it sends nothing."""
    exits, random = parse(text).exits, Random(seed)
    graph, shape = digraph(exits), analyse(exits)
    assert shape.faults == []
    run = Run(shape)
    while run.running:
        node = random.choice(sorted(run.running))
        picks = [
            target
            for way in exits[node]
            for target in (way.targets if way.pick != "one" else [random.choice(way.targets)])
        ]
        run.finish(node, [] if random.random() < 0.15 else picks)
        waiting = {target for target, _ in run.mail}
        for target in waiting:
            assert networkx.ancestors(graph, target) & (run.running | waiting)
    assert not run.mail
    assert all(len(starts) == 1 for starts in run.starts.values())


def test_a_fast_arm_goes_round_its_loop_while_a_slow_one_runs():
    wiring = parse("START>model START>slow model>tools|join tools>model slow>join join>END")
    model, slow, tools, join = map(wiring.names.index, ["model", "slow", "tools", "join"])
    shape = analyse(wiring.exits)
    tracker = ReadinessTracker(shape)

    def finish(node, targets):
        return list(tracker.finish(node, mailboxes(shape, node, targets)))

    assert finish(START, [slow, model]) == [(model, False), (slow, False)]
    assert finish(model, [tools]) == [(tools, False)]
    assert finish(tools, [model]) == [(model, True)]
    assert finish(model, [join]) == []
    assert finish(slow, [join]) == [(join, False)]
    assert finish(join, [END]) == [(END, False)]


def test_two_edges_to_one_target_merge_and_start_it_once():
    shape = analyse(parse("START>END START>END").exits)
    assert shape.merges == {END}
    assert list(ReadinessTracker(shape).finish(START, [(END, False)] * 2)) == [(END, False)]


def test_an_edge_between_two_heads_is_a_back_edge():
    wiring = parse("START>a|b a>b|END b>a|END")
    shape, a, b = analyse(wiring.exits), *map(wiring.names.index, "ab")
    assert shape.is_back(a, b)
    assert shape.is_back(b, a)
    assert not shape.is_back(START, a)


def test_a_hubs_first_value_does_not_meet_those_of_its_workers():
    wiring = parse("START>hub hub>{a,b,END} a>hub b>hub")
    together = analyse(wiring.exits).together(wiring.names.index("hub"))
    assert wiring.named(together) == ["a", "b"]


def test_loops_and_the_picks_that_split_them():
    wiring = parse("START>h h>a a>{t,u,j,END} t>a u>a j>h")
    h, a, t, u, j = map(wiring.names.index, "hatuj")
    shape = analyse(wiring.exits)
    assert set(shape.loop_of(t)) == {a, t, u}
    assert set(shape.loop_of(j)) == {h, a, t, u, j}
    assert shape.loop_of(END) == ()
    assert not shape.splits_a_loop(a, [t, u])
    assert shape.splits_a_loop(a, [t, j])
    assert shape.splits_a_loop(a, [j, END])


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("", [("dead-end", "START")]),
        ("START>a a>b b>c", [("dead-end", "c")]),
        ("START>a a>b|c|END", [("dead-end", "b"), ("dead-end", "c")]),
        ("START>a a>b b>c c>b", [("endless-loop", "b", "c")]),
        ("START>a a>a|b b>b", [("endless-loop", "b")]),
        ("START>a a>b a>c b>a c>a", [("endless-loop", "a", "b", "c")]),
        ("START>a a>b b>a|c", [("dead-end", "c")]),
        ("START>END y>z x>y", [("unreachable", "x", "y", "z")]),
        ("START>END x>y y>x", [("unreachable", "x", "y")]),
        ("START>m m>t|END t>m t>log", [("dead-end", "log")]),
        ("START>m m>t|END t>m|u t>log u>m|END", [("dead-end", "log")]),
        (
            "START>m|d|e m>t|END t>m t>END e>e x>END",
            [("unreachable", "x"), ("endless-loop", "e"), ("dead-end", "d"), ("timing", "t")],
        ),
    ],
)
def test_faults_name_causes_and_not_their_effects(text, faults):
    assert sorted(faults_of(text)) == sorted(faults)


@pytest.mark.parametrize(
    ("text", "node", "advice"),
    [
        ("START>m m>t|END t>m t>log log>END", "t", "back to the loop's head"),
        ("START>h h>{a,b} a>h|END b>h", "a", "let the node that joins them decide"),
        ("START>A START>B A>B|END B>A|END", "A", "let the node that joins them decide"),
        ("START>a START>b a>t|j t>a b>j j>a|END", "j", "pass-through node"),
    ],
)
def test_timing_faults_give_the_fitting_hint(text, node, advice):
    wiring = parse(text)
    [fault] = analyse(wiring.exits).faults
    assert wiring.names[fault.nodes[0]] == node
    assert advice in fault.hint


any_exit = st.builds(
    NodeExit, st.lists(st.integers(0, 5), max_size=3).map(tuple), st.sampled_from(["one", "some"])
)


@settings(max_examples=100)
@given(st.lists(st.lists(any_exit, max_size=2), min_size=6, max_size=6))
def test_any_wiring_at_all_gets_answers(exits):
    shape = analyse(exits)
    graph = digraph([[] if node == END else ways for node, ways in enumerate(exits)])
    graph.remove_edges_from(list(graph.in_edges(START)))
    on_a_path = networkx.descendants(graph, START) & networkx.ancestors(graph, END)
    assert any(fault.code != "timing" for fault in shape.faults) == (len(on_a_path) < 4)
    for node, target in graph.edges:
        if shape.is_back(node, target):
            assert node in shape.loop_of(target)
        assert not shape.splits_a_loop(node, [target])
        assert set(shape.together(target)) <= set(graph.predecessors(target))


def nested_loops(depth):
    steps = (f"n{i}>n{i - 1}|n{i + 1}" for i in range(1, depth))
    return " ".join(["START>n0 n0>n1", *steps, f"n{depth}>n{depth - 1}|END"])


def test_loops_nest_up_to_a_stated_limit():
    assert faults_of(nested_loops(32)) == []
    for depth in (33, 100):
        [fault] = analyse(parse(nested_loops(depth)).exits).faults
        assert fault.code == "too-deep"
        assert "32" in fault.hint


def repeat(template, times):
    return " ".join(template.format(i=i, next=i + 1) for i in range(times))


def in_sequence(template, times):
    return f"START>n0 {repeat(template, times)} n{times}>END"


def hub(workers):
    names = ",".join(f"w{i}" for i in range(workers))
    return f"START>hub hub>{{{names},END}} " + repeat("w{i}>hub", workers)


DIAMOND = "n{i}>a{i} n{i}>b{i} a{i}>n{next} b{i}>n{next}"
LONE_DIAMOND = "START>f{i} f{i}>a{i} f{i}>b{i} a{i}>j{i} b{i}>j{i} j{i}>END"
LARGE = {  # for about n nodes: the shape, and how many merges it has
    "chain": lambda n: (in_sequence("n{i}>n{next}", n), 0),
    "fan-out": lambda n: (repeat("START>n{i} n{i}>END", n), 1),
    "chain of diamonds": lambda n: (in_sequence(DIAMOND, n // 3), n // 3),
    "parallel diamonds": lambda n: (repeat(LONE_DIAMOND, n // 4), n // 4 + 1),
    "chain of loops": lambda n: (in_sequence("n{i}>t{i}|n{next} t{i}>n{i}", n // 2), 0),
    "hub": lambda n: (hub(n), 1),
    "chain with side arms": lambda n: (in_sequence("n{i}>n{next} n{i}>s{i} s{i}>END", n // 2), 1),
    "chain fed by START": lambda n: (in_sequence("n{i}>n{next} START>n{next}", n), n),
}


def run_each_loop_once(exits, shape):
    """Return the mailboxes in order of starting. A branch takes its last target on a revisit."""
    tracker, started, visited = ReadinessTracker(shape), [(START, False)], set()
    for node, _ in started:
        part = slice(-1, None) if node in visited else slice(-1)
        visited.add(node)
        picks = [way.targets if way.pick == "all" else way.targets[part] for way in exits[node]]
        targets = [target for picked in picks for target in picked]
        started += tracker.finish(node, mailboxes(shape, node, targets))
    return started


@pytest.mark.parametrize("name", LARGE)
def test_a_shape_larger_than_the_stack_is_deep(name):
    text, merges = LARGE[name](1500)
    exits = parse(text).exits
    shape = analyse(exits)
    assert shape.faults == []
    assert len(shape.merges) == merges
    started = run_each_loop_once(exits, shape)
    assert sorted(node for node, back in started if not back) == list(range(len(exits)))
    assert started[-1] == (END, False)


def test_a_graph_with_no_loop_does_not_load_networkx():
    code = """
import sys
from graphflow.shape import NodeExit, analyse
assert analyse([[NodeExit((1, 2), "some")], [], [NodeExit((1,), "all")]]).merges == {1}
assert "networkx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
