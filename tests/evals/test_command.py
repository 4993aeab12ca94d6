"""`graphflow eval` and `runs save`."""

import signal
from pathlib import Path

import pytest

from tests.cli.support import finish

THREE = "cases:\n" + "".join(f"- inputs: Say {w}\n  expected_output: {w}\n" for w in "abc")
ONE_BY_ONE = "eval", "shop:agent", "cases.yaml", "--concurrency", "1"


def verdict(outcome):
    listed = outcome.out.rpartition("┘")[2].partition(":\n")[2]
    return outcome.code, [line.strip() for line in listed.splitlines()]


def test_a_saved_run_fails_once_the_agent_calls_another_tool(graphflow, taken):
    graphflow("run", "shop:agent", "Where is A1", "--id", "r1")
    assert graphflow("runs", "save", "r1", "cases.yaml", "--name", "where").code == 0
    assert graphflow("runs", "save", "r1", "cases.yaml", "--name", "where").code == 2
    assert taken("effects") == ["refund A1"]

    same = graphflow("eval", "shop:agent", "cases.yaml")
    assert (same.code, same.err) == (0, "[1/1] where\n")
    other = graphflow("eval", "shop:careful", "cases.yaml")
    assert verdict(other) == (1, ["where: same_calls failed"])
    assert 'added tool lookup {"order_id": "A1"} (not run)' in other.out
    assert taken("effects") == []


def test_what_counts_as_a_regression(graphflow):
    def run(target, cases, *options):
        Path("cases.yaml").write_text("cases:\n" + "".join(f"- {case}\n" for case in cases))
        own = "--evaluator", "shop:brevity", "--evaluator", "shop:fussy"
        return verdict(graphflow("eval", f"shop:{target}", "cases.yaml", *own, *options))

    scored = "{inputs: Say a, evaluators: [brevity]}"
    wrong = "{name: Say b, inputs: Say half, evaluators: [Equals: c]}"
    fussy = "{inputs: Say c, evaluators: [fussy]}"
    cases = [scored, wrong, fussy]
    assert run("agent", cases) == (1, ["Say b: Equals failed"])
    assert run("agent", cases, "--baseline", "none.json")[0] == 2
    assert run("agent", cases, "--live", "lokup")[0] == 2
    assert run("loud", cases, "--save-baseline")[0] == 1
    assert not Path("cases.baseline.json").exists()
    assert run("agent", cases, "--save-baseline")[0] == 0

    assert run("agent", cases[::-1]) == (0, [])
    crash = "Say c: fussy crashed: ZeroDivisionError: division by zero"
    assert run("loud", cases) == (1, [crash, "Say a: brevity fell from 1 to 0.5"])
    assert run("loud", cases, "--tolerance", "0.5") == (1, [crash])
    assert run("agent", ["inputs: Say a", wrong.replace(": c", ": d")]) == (
        1,
        ["Say a: brevity is missing", "Say b: Equals failed", "Say c: the case is missing"],
    )
    code, lines = run("agent", [*cases, "inputs: boom"])
    assert code == 1 and lines[0].startswith("boom: ") and "The model is down." in "".join(lines)


def test_cases_run_side_by_side(graphflow):
    Path("cases.yaml").write_text(f"{THREE}evaluators: [meets_another]")
    done = graphflow("eval", "shop:agent", "cases.yaml", "--evaluator", "shop:meets_another")
    assert done.code == 0, done.out


def interrupt(graphflow, *command):
    """Press Ctrl-C as the model gets "Say c"."""
    Path("stop.log").write_text("SIGINT Say c")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job may ignore it.
    try:
        assert graphflow(*command).code == 130
    finally:
        signal.signal(signal.SIGINT, handler)


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.mark.services
@pytest.mark.parametrize(
    ("change", "paid_again"),
    [
        (lambda _: None, ""),
        (lambda _: edit("cases.yaml", "output: a", "output: z"), "a"),
        (lambda _: edit("cases.yaml", "cases:", "evaluators: [Contains: b]\ncases:"), "ab"),
        (lambda _: edit("shop.py", "Refund orders.", "Refund them."), "ab"),
        (lambda _: Path("prompt.txt").write_text("Be brief."), "ab"),
        (lambda monkeypatch: monkeypatch.setenv("OPENAI_MODEL", "another"), "ab"),
    ],
)
def test_it_goes_on_after_ctrl_c_with_what_has_not_changed(
    graphflow, taken, monkeypatch, change, paid_again
):
    Path("cases.yaml").write_text(THREE)
    interrupt(graphflow, *ONE_BY_ONE)
    taken("paid")
    change(monkeypatch)
    graphflow(*ONE_BY_ONE)
    assert taken("paid") == [f"Say {word}" for word in f"{paid_again}c"]


@pytest.mark.services
@pytest.mark.parametrize("target", ["reading", "delegating", "chain"])
@pytest.mark.parametrize(("instruction", "paid_again"), [("Be kind.", ""), ("Be brief.", "ab")])
def test_an_instruction_from_outside_the_project_is_noticed_too(
    graphflow, taken, monkeypatch, tmp_path_factory, target, instruction, paid_again
):
    (path := tmp_path_factory.mktemp("prompts") / "desk.txt").write_text("Be kind.")
    monkeypatch.setenv("INSTRUCTION_FILE", str(path))
    Path("cases.yaml").write_text("cases:\n" + "".join(f"- inputs: Say {w}\n" for w in "abc"))
    command = "eval", f"shop:{target}", *ONE_BY_ONE[2:]
    interrupt(graphflow, *command)
    assert Path(".cases.yaml.progress").stat().st_mode & 0o077 == 0
    taken("paid")
    path.write_text(instruction)
    assert graphflow(*command).code == 0
    assert taken("paid") == [f"Say {word}" for word in f"{paid_again}c"]


@pytest.mark.services
def test_a_finished_case_does_not_run_its_live_tool_again(graphflow, taken):
    Path("cases.yaml").write_text("cases:\n- inputs: Where is A1\n- inputs: Say c")
    interrupt(graphflow, *ONE_BY_ONE, "--live", "refund")
    taken("paid")
    assert graphflow(*ONE_BY_ONE, "--live", "refund").code == 0
    assert (taken("paid"), taken("effects")) == (["Say c"], ["refund A1"])


@pytest.mark.services
def test_it_goes_on_after_a_kill_and_then_starts_afresh(taken):
    Path("cases.yaml").write_text(THREE)
    Path("stop.log").write_text("SIGKILL Say c")
    assert (finish(*ONE_BY_ONE).code, taken("paid")) == (-9, ["Say a", "Say b"])
    with Path(".cases.yaml.progress").open("ab") as file:
        file.write(b'\n0123 {"name": "torn')
    assert (finish(*ONE_BY_ONE).code, taken("paid")) == (0, ["Say c"])
    assert (finish(*ONE_BY_ONE).code, len(taken("paid"))) == (0, 3)


def test_the_case_of_a_new_project_passes(graphflow):
    graphflow("new", ".")
    done = graphflow("eval", "app:agent", "cases.yaml")
    assert (done.code, "✔✔" in done.out) == (0, True), done
