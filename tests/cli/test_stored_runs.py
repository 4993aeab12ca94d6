import time
from functools import partial
from pathlib import Path

import pytest

from tests.cli.support import finish
from tests.services import postgres_server, postgres_url  # noqa: F401


@pytest.fixture
def runs(graphflow):
    graphflow("run", "app:agent", "hi", "--id", "done", "--conversation", "c")
    graphflow("run", "app:agent", "fail", "--id", "failed")
    graphflow("run", "app:agent", "refund 5", "--id", "paused")
    return lambda *arguments: graphflow("runs", *arguments)


def ids(outcome):
    return [run["checkpoint_id"] for run in outcome.json["runs"]]


def test_list_filters_and_pages(runs):
    assert [line.split()[:3] for line in runs("list").out.splitlines()] == [
        ["ID", "TARGET", "STATUS"],
        ["paused", "desk", "interrupted"],
        ["failed", "desk", "failed"],
        ["done", "desk", "completed"],
    ]
    assert ids(runs("list", "--json", "--status", "failed", "--status", "completed")) == [
        "failed",
        "done",
    ]
    assert ids(runs("list", "--json", "--conversation", "c")) == ["done"]
    cursor = runs("list", "--limit", "2").err.split()[-1]
    assert ids(runs("list", "--json", "--cursor", cursor)) == ["done"]


def test_list_finds_runs_by_user_label_and_target(graphflow):
    graphflow("run", "app:agent", "hi", "--id", "anns", "--user", "ann", "--conversation", "c")
    graphflow("run", "app:agent", "hi", "--id", "acmes", "--label", "tenant=a=b")
    refused = graphflow("run", "app:agent", "hi", "--user", "bob", "--conversation", "c")
    assert "no conversation 'c'" in refused.err
    listed = partial(graphflow, "runs", "list", "--json")
    assert ids(listed("--user", "ann", "--target", "desk")) == ["anns"]
    assert ids(listed("--label", "tenant=a=b")) == ["acmes"]
    assert ids(listed("--target", "other")) == []


def test_list_finds_runs_by_id_time_and_origin(graphflow):
    graphflow("run", "app:agent", "hi", "--id", "order-1", "--conversation", "talk-1")
    graphflow("runs", "fork", "order-1", "copy")
    listed = partial(graphflow, "runs", "list", "--json")
    assert ids(listed("--id", "der-", "--since", "2h", "--before", "2999-01-01")) == ["order-1"]
    assert ids(listed("--before", "2h")) == ids(listed("--since", "2999-01-01 14:30Z")) == []
    assert ids(listed("--forks-of", "order-1")) == ["copy"]
    assert "is not a time" in listed("--since", "03/01/2026").err
    assert "talk-1" in graphflow("conversations", "list", "--id", "alk", "--since", "2h").out
    assert "talk-1" not in graphflow("conversations", "list", "--target", "other").out


def test_show_has_steps_pauses_and_errors(runs, graphflow):
    assert "calls refund" in runs("show", "paused").out
    assert 'Approval needed: refund {"cents": 5}' in runs("show", "paused").out
    assert "ValueError: no luck" in runs("show", "failed").out
    graphflow("resume", "app:agent", "paused", "--approve", "--actor", "desk 4")
    shown = runs("show", "paused", "--json").json
    assert (shown["status"], shown["input"]) == ("completed", "refund 5")
    assert [step["actor"] for step in shown["steps"] if step["kind"] == "approval"] == ["desk 4"]


def test_a_fork_runs_again_from_its_step(runs, graphflow):
    graphflow("resume", "app:agent", "paused", "--approve")
    copy = runs("fork", "paused", "--at", "desk/tools/refund").out.strip()
    assert graphflow("resume", "app:agent", copy, typed='e\n{"cents": 2}\n').code == 0
    assert Path("refunds").read_text() == "5\n2\n"
    assert runs("fork", "paused", "--at", "desk/nowhere").code == 2
    assert runs("fork", "paused", "done").code == 2


def test_prune_spares_recent_and_unfinished_runs(runs):
    time.sleep(0.002)
    assert runs("prune", "--older-than", "1D").out == "Deleted 0 runs.\n"
    assert runs("prune", "--older-than", "0.001s").out == "Deleted 2 runs.\n"
    assert ids(runs("list", "--json")) == ["paused"]
    assert runs("prune").code == 2


def test_cancel(runs):
    assert "has stopped" in runs("cancel", "paused").err
    assert "already ended: it is cancelled" in runs("cancel", "paused").err
    assert runs("cancel", "unknown").code == 2


def test_delete(runs):
    assert runs("delete", "failed").code == 0
    assert ids(runs("list", "--json")) == ["paused", "done"]
    again = runs("delete", "failed")
    assert again.code == 2 and "`graphflow runs list`" in again.err


def test_an_event_is_checked_and_delivered(graphflow):
    assert "the event 'paid'" in graphflow("run", "app:payment", "--id", "r").err
    assert graphflow("runs", "send", "r", "paid", '"lots"').code == 2
    assert graphflow("runs", "send", "r", "paid", "12").code == 0
    assert graphflow("resume", "app:payment", "r").out == "12\n"


def test_looking_makes_no_store(graphflow):
    for command in (["runs", "list"], ["runs", "show", "r"], ["resume", "app:agent", "r"]):
        done = graphflow(*command)
        assert done.code == 2 and "There is no store" in done.err
    assert not Path("runs.db").exists()


def test_the_store_comes_from_the_option_and_then_the_environment(graphflow, monkeypatch):
    monkeypatch.setenv("GRAPHFLOW_STORE", "env.db")
    graphflow("run", "app:echo", "hi", "--id", "a")
    graphflow("run", "app:echo", "hi", "--id", "b", "--store", "app:store")
    assert ids(graphflow("runs", "list", "--json")) == ["a"]
    assert ids(graphflow("runs", "list", "--json", "--store", "own.db")) == ["b"]


@pytest.mark.services
def test_a_postgres_url_is_a_store_and_is_never_printed(postgres_url):  # noqa: F811
    store = ("--store", postgres_url)
    paused = finish("run", "app:agent", "refund 5", "--id", "r", *store)
    assert paused.code == 3 and "--store URL" in paused.err and postgres_url not in paused.err
    assert finish("resume", "app:agent", "r", "--approve", *store).out == "Done: refunded 5\n"


def test_a_table_spells_out_control_characters(graphflow):
    graphflow("run", "app:echo", "\x1b[2Jgone", "--id", "a\nb\x07")
    assert "a b\\u0007" in graphflow("runs", "list").out
    assert "\\u001b[2Jgone" in graphflow("runs", "show", "a\nb\x07").out
