"""The command, on runs that older code began."""

import shlex
import sys

import pytest

SOURCE = """
from graphflow import Context

def pay(name: str) -> str:
    print("paying", name)
    return name

async def {function}(ctx: Context) -> str:
    receipt = await ctx.step("pay", pay, {name!r})
    return f"{{receipt}}: {{await ctx.interrupt({question!r}, bool)}}"
"""


@pytest.fixture
def deploy(folder, graphflow, monkeypatch):
    """Writes `hr.py`. Its first version has begun the run "a"."""

    def write(name="ann", question="Book it?", function="job"):
        (folder / "hr.py").write_text(SOURCE.format(**locals()))

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write()
    assert graphflow("run", "hr:job", "--id", "a").code == 3
    return write


def advised(text):
    """The last flag that a refusal advises."""
    return shlex.split(text.strip().rpartition("resume with ")[2].removesuffix("."))


def test_a_mismatch_names_the_flag_that_goes_on(graphflow, deploy):
    before = graphflow("runs", "show", "a", "--json").json
    deploy("bob")
    refused = graphflow("resume", "hr:job", "a", "--answer", "true")
    assert (refused.code, advised(refused.err)) == (2, ["--on-changed", "job/pay=new"])
    assert "on_changed" not in refused.err
    assert graphflow("runs", "show", "a", "--json").json == before
    done = graphflow("resume", "hr:job", "a", "--answer", "true", *advised(refused.err))
    assert (done.code, done.out) == (0, "bob: True\n")


def test_one_word_serves_all_steps_and_the_answers_that_are_typed(graphflow, deploy):
    deploy("Ann")
    done = graphflow("resume", "hr:job", "a", "--on-changed", "keep", typed="y\n")
    assert (done.out, "paying" in done.err) == ("ann: True\n", False)


@pytest.mark.parametrize("words", [["both"], ["keep", "new"], ["keep", "job/pay=new"]])
def test_unclear_choices_are_refused(graphflow, deploy, words):
    refused = graphflow("resume", "hr:job", "a", *(f"--on-changed={word}" for word in words))
    assert (refused.code, "--on-changed" in refused.err) == (2, True)


def test_a_stale_answer_is_refused_and_the_new_question_is_open(graphflow, deploy):
    deploy(question="Delete all?")
    refused = graphflow("resume", "hr:job", "a", "--answer", "true")
    assert (refused.code, advised(refused.err)) == (2, ["--on-changed", "keep"])
    (interrupt,) = graphflow("runs", "show", "a", "--json").json["interrupts"]
    assert interrupt["info"] == "Delete all?"
