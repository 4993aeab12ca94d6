"""The benchmark's Graphflow side, at tiny sizes. Nothing here looks at how long anything took."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.suite import page
from benchmarks.suite.__main__ import main
from benchmarks.suite.contenders import CONTENDERS, US
from benchmarks.suite.contenders.graphflow import conversing, runner_for, streaming
from benchmarks.suite.driver import ROOT
from benchmarks.suite.sampler import Sampler
from benchmarks.suite.script import Script, Talk, WrongResultError
from benchmarks.suite.services import services_for
from benchmarks.suite.tables import markdown
from benchmarks.suite.targets import COSTS, GROWTHS, INDEXES, LEADS
from benchmarks.suite.workloads import FULL, KINDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Memory is read from /proc.")

COLD = [name for name, kind in KINDS.items() if kind.process == "cold"]


@pytest.fixture(scope="module")
def services():
    with services_for([]) as services:
        yield services


@pytest.mark.services  # These sleep, serve or store megabytes.
@pytest.mark.parametrize(
    "kind", [name for name, kind in KINDS.items() if name not in COLD and not kind.needs]
)
async def test_a_workload_passes_its_own_check(kind, services):
    size = 1 if kind in ("images", "files") else 3
    sample = await Sampler(CONTENDERS[US].load(), services).prepare(kind, size)()
    assert sample.keys() >= {"cpu", "wall"}


@pytest.mark.services
def test_the_command_starts_the_servers_that_it_needs():
    """In a process of its own, since it changes the settings of the shared PostgreSQL."""
    workloads = ["pg_crowd:2", "temporal_steps:2", "pg_index:20"]
    command = [sys.executable, "-m", "benchmarks.suite", *workloads, "--rounds", "1"]
    tables = subprocess.check_output(command, cwd=ROOT, text=True)
    assert [f"| `{workload}` |" in tables for workload in workloads] == [True] * 3


async def test_a_turn_that_lacks_its_history_fails_its_check(tmp_path):
    with pytest.raises(WrongResultError):
        async with CONTENDERS[US].load().conversation(Talk(2), tmp_path / "empty.db") as turn:
            await turn()


@pytest.mark.parametrize(("consuming", "field"), [(conversing, "turns"), (streaming, "chunks")])
async def test_a_run_that_does_too_little_fails_its_check(consuming, field):
    script = Script(**{field: 3})
    with pytest.raises(WrongResultError):
        await consuming(script, runner_for(replace(script, **{field: 2})))()


def test_the_command_measures_graphflow_alone(tmp_path, capsys):
    saved = tmp_path / "figures.json"
    main(["chain:3", *COLD, "-c", US, "--rounds", "1", "--json", str(saved)])
    assert list(json.loads(saved.read_text())) == ["chain:3", "import:1", "start:1"]
    assert "| `chain:3` | chain of 3, CPU per node | **Graphflow " in capsys.readouterr().out


def test_the_command_profiles(capsys):
    main(["agent:3", "--profile", "--rounds", "1"])
    assert "adk/agents/" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("chian", "no workload 'chian'"),
        ("chain:0", "whole number above 0"),
        ("agent --update -c graphflow", "a ratio comes from one run"),
        ("soak -c burr", "None of these contenders"),
    ],
)
def test_the_command_refuses(arguments, complaint, capsys):
    with pytest.raises(SystemExit):
        main(arguments.split())
    assert complaint in capsys.readouterr().err


def rounds(*seconds):
    return [{"cpu": cpu} for cpu in seconds]


def test_targets_are_set_against_the_same_layer_and_losses_against_any_peer():
    cpu = {US: 0.004, "langchain": 0.03, "agentscope": 0.02, "burr": 0.002, "floor": 0.001}
    row = {name: rounds(seconds) for name, seconds in cpu.items()}
    tables = markdown({"agent:20": row, "agent:2000": {US: rounds(0.5)}})
    assert "| 200 µs | AgentScope | 1.00 ms | 5.00× |  | 15× | **no** |" in tables
    assert "| 200 µs | Burr | 100 µs | 0.500× |  | 1× | **no** |" in tables
    assert "| 200 µs | 250 µs | 1.25× |  | 1.5× | yes |" in tables
    assert "| 20 agent turns, CPU per turn | 200 µs | Burr 100 µs |" in tables


def test_a_slow_round_moves_no_figure_and_the_spread_compares_the_halves():
    row = {US: rounds(0.009, 0.0044, 0.004, 0.008), "agentscope": rounds(0.02, 0.04, 0.03, 0.02)}
    assert "| 200 µs | AgentScope | 1.00 ms | 5.00× | 10% |" in markdown({"agent:20": row})


def test_a_full_run_has_the_workloads_of_every_target():
    growths = GROWTHS + INDEXES + COSTS
    sides = [side for growth in growths for side in (growth.before, growth.after)]
    named = {side.partition("/")[0] for side in sides} | {lead.name for lead in LEADS}
    assert named == set(map(str, FULL))


def test_an_update_keeps_the_other_rows_and_names_those_that_are_missing(tmp_path):
    files = {"page": tmp_path / "page.md", "saved": tmp_path / "results.json"}
    page.update({"chain:100": {US: rounds(1)}, "cycle:1000": {US: rounds(2)}}, **files)
    missing = page.update({"cycle:1000": {US: rounds(3)}}, **files)
    saved = json.loads(files["saved"].read_text())
    assert (saved["chain:100"], saved["cycle:1000"]) == ({US: rounds(1)}, {US: rounds(3)})
    assert missing == [str(workload) for workload in FULL[2:]]
    assert not files["page"].exists()
