"""The benchmark's Graphflow side, at tiny sizes. Nothing here looks at how long anything took."""

import json
import sys
from dataclasses import replace

import pytest

from benchmarks.suite.__main__ import main
from benchmarks.suite.contenders import CONTENDERS, US
from benchmarks.suite.contenders.graphflow import conversing, runner_for, streaming
from benchmarks.suite.driver import FRESH
from benchmarks.suite.sampler import Sampler
from benchmarks.suite.script import Script, WrongResultError
from benchmarks.suite.server import loopback_server
from benchmarks.suite.tables import markdown
from benchmarks.suite.workloads import KINDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Memory is read from /proc.")


@pytest.fixture(scope="module")
def url():
    with loopback_server() as server:
        yield server.base_url


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in FRESH])
async def test_a_workload_passes_its_own_check(kind, url):
    sample = await Sampler(CONTENDERS[US].load(), url).prepare(kind, 3)()
    assert sample.keys() >= {"cpu", "wall"}


@pytest.mark.parametrize(("consuming", "field"), [(conversing, "turns"), (streaming, "chunks")])
async def test_a_run_that_does_too_little_fails_its_check(consuming, field):
    script = Script(**{field: 3})
    with pytest.raises(WrongResultError):
        await consuming(script, runner_for(replace(script, **{field: 2})))()


def test_the_command_measures_graphflow_alone(tmp_path, capsys):
    saved = tmp_path / "figures.json"
    main(["chain:3", *FRESH, "-c", US, "--rounds", "1", "--json", str(saved)])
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
        ("soak -c burr", "None of these contenders"),
    ],
)
def test_the_command_refuses(arguments, complaint, capsys):
    with pytest.raises(SystemExit):
        main(arguments.split())
    assert complaint in capsys.readouterr().err


def test_targets_are_set_against_the_same_layer_and_losses_against_any_peer():
    cpu = {US: 0.004, "langchain": 0.03, "agentscope": 0.02, "burr": 0.002, "floor": 0.001}
    row = {name: {"cpu": seconds} for name, seconds in cpu.items()}
    tables = markdown({"agent:20": row, "agent:2000": {US: {"cpu": 0.5}}})
    assert "| 200 µs | AgentScope | 1.00 ms | 5.00× | 10× | **no** |" in tables
    assert "| 200 µs | 250 µs | 1.25× | 1.5× | yes |" in tables
    assert "| 20 agent turns, CPU per turn | 200 µs | Burr 100 µs |" in tables
