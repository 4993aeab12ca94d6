"""Feedback in `runs list` and `runs show`."""

import anyio

from adk import Runner, SQLiteStore


async def rate_a_run():
    runner = Runner(str.strip, store=(store := SQLiteStore("runs.db")))
    for id in ("bad", "other"):
        await runner.run("Hi", checkpoint_id=id, user="ann")
    await runner.give_feedback("bad", 0, "Too\nshort.")
    store.close()


def test_runs_are_listed_by_feedback_and_shown_with_it(graphflow):
    anyio.run(rate_a_run)
    store = "--store", "runs.db"
    listed = graphflow("runs", "list", "--feedback", "negative", "--json", *store).json["runs"]
    assert [run["checkpoint_id"] for run in listed] == ["bad"]
    last_line = graphflow("runs", "show", "bad", *store).out.splitlines()[-1]
    assert last_line.split()[:2] == ["ann", "0"] and last_line.endswith("short.")
    [given] = graphflow("runs", "show", "bad", "--json", *store).json["feedback"]
    assert given["comment"] == "Too\nshort."
