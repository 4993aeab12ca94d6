import anyio
import pytest

from graphflow import Chain, Context, DefinitionError, tool
from middleware import HistoryTrimming, Prefetch
from tests.agents.support import texts
from tests.middleware.support import pages, runner_for


def shout(query: str) -> str:
    return query.upper()


async def test_sources_of_every_kind_are_shown_before_the_request():
    async def profile(ctx: Context) -> dict[str, str]:
        return {"name": ctx.session["user"]}

    @tool
    def tags() -> list[str]:
        return ["v1"]

    prefetch = Prefetch(shout, profile, lambda: None, tags, Chain(str).then(shout).compile())
    model, runner = runner_for([prefetch], ["done"])
    await runner.run("hi", session={"user": "{Li}"})
    fetched, request = model.requests[0].messages
    assert (fetched.role, request.text) == ("user", "hi")
    assert fetched.text.split("\n\n")[1:] == [
        "[shout]\nHI",
        '[profile]\n{"name":"{Li}"}',
        '[tags]\n["v1"]',
        "[chain]\nHI",
    ]


async def test_sources_run_side_by_side_and_add_nothing_if_they_find_nothing():
    ready = anyio.Event()

    async def first() -> None:
        await ready.wait()

    async def second() -> None:
        ready.set()

    result = await runner_for([Prefetch(first, second)], ["done"])[1].run("hi")
    assert texts(result.messages) == ["hi", "done"]


async def test_it_outlives_trimming_and_gives_way_to_the_next_runs():
    handlers = [Prefetch(shout), HistoryTrimming(max_messages=6, keep=0)]
    model, runner = runner_for(handlers, [*pages(3), "1", "2"])
    for said in "ab":
        await runner.run(said, conversation_id="c")
    fetched = [[t[-1] for t in texts(r.messages) if "[shout]" in t] for r in model.requests]
    assert fetched == [["A"]] * 4 + [["B"]]
    assert texts(await runner.messages("c"), "user") == ["a", "b"]


async def test_a_failing_source_fails_the_run_and_a_resume_asks_only_that_one():
    asked = []

    async def steady() -> str:
        asked.append("steady")
        fetched.set()
        return "ok"

    async def shaky() -> str:
        await fetched.wait()
        asked.append("shaky")
        return str(1 / (asked.count("shaky") - 1))

    fetched = anyio.Event()
    _, runner = runner_for([Prefetch(steady, shaky)], ["done"])
    with pytest.raises(ZeroDivisionError):
        await runner.run("hi", checkpoint_id="r")
    assert (await runner.resume("r")).output == "done"
    assert asked == ["steady", "shaky", "shaky"]


@pytest.mark.parametrize("sources", [(), ("facts",), (lambda a, b: a,)])
def test_what_is_no_source_is_refused(sources):
    with pytest.raises(DefinitionError):
        Prefetch(*sources)
