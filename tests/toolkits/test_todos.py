import json

import pytest

from adk import ChatModelAgent, Handler, Runner
from adk.toolkits import Todo, Todos
from tests.toolkits.support import call, journal, runner_for, scripted, use

READ = call("read_todos")


def todos(*items):
    return call("write_todos", todos=list(items))


def status(id, value):
    return {"id": id, "status": value}


PLAN = todos(
    {"id": "pour", "content": "Pour it", "depends_on": ["boil"]},
    {"id": "boil", "content": "烧水"},
)


async def test_an_item_is_ready_once_those_before_it_are_completed():
    assert await use(
        Todos(),
        PLAN,
        todos(status("boil", "in_progress") | {"content": None}),
        todos(status("boil", "completed")),
        todos(status("pour", "completed")),
    ) == [
        "0 of 2 completed. Ready to start: boil.",
        "0 of 2 completed.",
        "1 of 2 completed. Ready to start: pour.",
        "2 of 2 completed.",
    ]


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (status("pour", "in_progress"), "'pour' has to wait for boil"),
        (status("pour", "completed"), "'pour' has to wait for boil"),
        ({"id": "boil", "depends_on": ["pour"]}, "wait for one another"),
        ({"id": "boil", "depends_on": ["boil"]}, "wait for one another"),
        ({"id": "boil", "depends_on": ["fill"]}, "no item 'fill'"),
        (status("fill", "deleted"), "no item 'fill'"),
        (status("fill", "pending"), "needs content"),
        ({"id": "boil", "state": "completed"}, "invalid arguments"),
    ],
)
async def test_a_bad_change_is_refused_with_those_beside_it(item, reason):
    said = await use(Todos(), PLAN, READ, todos({"id": "ok", "content": "Fine"}, item), READ)
    assert reason in said[2] and said[3] == said[1]


async def test_deleting_an_item_frees_those_that_waited():
    said = await use(Todos(), PLAN, todos(status("boil", "deleted")), READ)
    assert json.loads(said[2]) == [
        {"id": "pour", "content": "Pour it", "status": "pending", "depends_on": []}
    ]


async def test_the_list_has_a_limit_and_ids_may_be_numbers():
    many = [{"id": n, "content": "x", "depends_on": [n - 1] if n else []} for n in range(501)]
    said = await use(Todos(), todos(*many[:500]), todos(many[500]))
    assert said[0] == "0 of 500 completed. Ready to start: 0." and "at most 500" in said[1]


async def test_listeners_and_hooks_see_the_list():
    class Report(Handler):
        async def after_agent(self, ctx, state):
            state.output = ", ".join(todo.content for todo in await Todos.current(ctx))

    agent = ChatModelAgent(model=scripted(PLAN), handlers=[Todos(), Report()])
    async with Runner(agent).stream("go") as run:
        (seen,) = [event.value async for event in run if event.kind == "custom"]
        assert (await run.result()).output == "Pour it, 烧水"
    assert seen == [
        Todo("pour", "Pour it", "pending", ("boil",)),
        Todo("boil", "烧水", "pending", ()),
    ]


async def test_a_change_does_not_store_the_list_again():
    flips = [todos(status("boil", new_status)) for new_status in ("in_progress", "pending") * 5]
    counts = []
    for runner in (runner_for(Todos(), PLAN), runner_for(Todos(), PLAN, *flips)):
        await runner.run("go", checkpoint_id="r")
        counts.append((await journal(runner, "r")).count(b"Pour it"))
    assert counts[0] == counts[1] > 0
