"""A journal grows with what is new."""

import cProfile
import random
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial, reduce
from typing import Any

import pytest
from pydantic import BaseModel

from adk import ChatModelAgent, MemoryStore, Runner, SQLiteStore
from graphflow import END, START, Context, Graph, Message, UnstorableValueError, tool
from graphflow.journal.blobs import digests_in
from graphflow.testing import ScriptedModel, tool_call
from tests.runner.support import answer, echo


def page(n: int) -> str:
    """1 KB that is like no other."""
    return random.Random(n).randbytes(512).hex()


def reader(turns):
    """It reads that many pages, and then needs an approval."""

    def script(request):
        turn = len(request.messages) // 2
        if turn < turns:
            return tool_call("page", {"n": turn})
        return tool_call("echo", {"text": "sent"}) if turn == turns else "done"

    tools = [tool(page, inline=True), tool(echo, approval=True)]
    return ChatModelAgent(model=ScriptedModel(script), tools=tools, max_iterations=turns + 2)


async def on_disk(folder, turns):
    folder.mkdir()
    runner = Runner(reader(turns), store=SQLiteStore(folder / "runs.db", fsync=False))
    result = await answer(runner, await runner.run("go"), True)
    assert len(result.messages) == 2 * turns + 4
    return sum(path.stat().st_size for path in folder.iterdir())


async def test_an_agents_turns_take_little_more_room_than_their_content(tmp_path, empty_size):
    small = await on_disk(tmp_path / "200", 200) - empty_size
    assert small <= 352_000
    assert await on_disk(tmp_path / "600", 600) - empty_size <= 3.1 * small


async def test_the_work_of_a_resume_grows_no_faster_than_the_run():
    async def calls(turns):
        runner = Runner(reader(turns))
        paused = await runner.run("go")
        with cProfile.Profile() as profile:
            await answer(runner, paused, True)
        return sum(entry.callcount for entry in profile.getstats())

    await calls(1)  # Loads what is imported on first use.
    assert await calls(200) <= 10 * await calls(20)


@dataclass
class Pages:
    read: list[str] = field(default_factory=list)


def loop(node, rounds, value_type, count, **options):
    graph = Graph(value_type, value_type, **options)
    graph.add_node("read", node)
    graph.add_edge(START, "read")
    graph.add_branch(
        "read", lambda v: END if count(v) == rounds else "read", ["read", END], inline=True
    )
    return graph.compile()


async def into_state(ctx: Context[None, Pages], n: int) -> int:
    await ctx.update_state(lambda pages: pages.read.append(page(n)))
    return n + 1


async def into_session(ctx: Context, n: int) -> int:
    await ctx.update_session(lambda session: session.setdefault("read", []).append(page(n)))
    return n + 1


async def into_value(pages: Pages) -> Pages:
    return Pages([*pages.read, page(len(pages.read))])


@pytest.mark.parametrize(
    ("make", "value"),
    [
        (lambda rounds: loop(into_state, rounds, int, int, state=Pages), 0),
        (lambda rounds: loop(into_session, rounds, int, int), 0),
        (lambda rounds: loop(into_value, rounds, Pages, lambda pages: len(pages.read)), Pages()),
    ],
    ids=["state", "session", "value"],
)
async def test_what_a_graph_appends_is_stored_once(make, value):
    for rounds in (10, 100):
        runner = Runner(make(rounds))
        await runner.run(value, checkpoint_id="a")
        assert 1024 < sum(map(len, await runner.store.read("a"))) / rounds < 1800


def without(entries, key):
    return {other: value for other, value in entries.items() if other != key}


def least_recently_used(entries, n):
    used = f"key {n - 3}"
    if used in entries:
        entries = without(entries, used) | {used: entries[used]}
    return dict([*entries.items(), (f"key {n}", page(n))][-10:])


def with_flags(old, n):
    flags = old.get("flags") or random.Random(0).choices([True, False], k=1500)
    return {"flags": [n % 3 == 0, *flags[:-1]], "page": page(n)}


BOUNDED = {
    "last items": (list[str], lambda old, n: [*old, page(n)][-10:]),
    "first items": (list[str], lambda old, n: [page(n), *old][:10]),
    "prepended": (list[str], lambda old, n: [page(n), *old]),
    "first and last items": (list[str], lambda old, n: [*old[:3], *old[3:][-7:], page(n)]),
    "best items": (list[str], lambda old, n: sorted([*old, page(n)])[:15]),
    "shuffled": (list[str], lambda old, n: [*random.Random(n).sample(old, len(old))[:9], page(n)]),
    "messages": (list[Message], lambda old, n: [*old, Message.user(page(n))][-10:]),
    "edited items": (
        list[dict[str, Any]],
        lambda old, n: [*old[:-1], *({**last, "seen": True} for last in old[-1:]), {"a": page(n)}],
    ),
    "repeated items": (dict[str, Any], with_flags),
    "tail of a text": (str, lambda old, n: (old + page(n))[-20_000:]),
    "head of a text": (str, lambda old, n: (page(n) + old)[:10_000]),
    "heading and tail": (str, lambda old, n: f"Round {n}: {old[-9000:]}{page(n)} (end)"),
    "last keys": (dict[int, str], lambda old, n: without(old, n - 10) | {n: page(n)}),
    "first keys": (dict[int, str], lambda old, n: {n: page(n)} | without(old, n - 10)),
    "used keys": (dict[str, str], least_recently_used),
}


@pytest.mark.parametrize(
    ("kind", "place"),
    [(kind, place) for kind in BOUNDED for place in ("state", "edge")]
    + [("last items", "session"), ("tail of a text", "session"), ("used keys", "session")],
)
async def test_what_drops_or_moves_its_parts_is_stored_by_what_it_adds(kind, place):
    (declared, change), rounds = BOUNDED[kind], 24

    @dataclass
    class Box:
        held: declared = field(default_factory=declared)
        rounds: int = 0

    async def add(box: Box) -> Box:
        return Box(change(box.held, box.rounds), box.rounds + 1)

    def add_to_session(session, n):
        session["held"] = change(session.get("held", declared()), n)

    async def job(ctx: Context[None, Box]) -> Box:
        if place == "edge":
            box = await ctx.call(loop(add, rounds, Box, lambda box: box.rounds), Box())
        elif place == "state":
            for _ in range(rounds):
                await ctx.update_state(add)
            box = ctx.state
        else:
            for n in range(rounds):
                await ctx.update_session(partial(add_to_session, n=n))
            box = Box(ctx.session["held"])
        await ctx.interrupt("Go on?", bool)  # So that the value is loaded from the store.
        return box

    runner = Runner(job)
    paused = await runner.run(checkpoint_id="a")
    records = await runner.store.read("a")
    blobs = await runner.store.blobs(digests_in(records))
    assert sum(map(len, [*records, *blobs.values()])) < 2 * rounds * 1024
    held = (await answer(runner, paused, True)).output.held
    expected = reduce(change, range(rounds), declared())
    assert (held, list(held)) == (expected, list(expected))


async def test_an_update_copies_none_of_the_text_that_the_state_holds():
    seen = []

    def add(pages):
        pages.read.append(page(len(seen)))
        seen.append(pages.read[0])

    async def job(ctx: Context[None, Pages]) -> None:
        for _ in range(3):
            await ctx.update_state(add)

    await Runner(job).run()
    assert seen[1] is seen[2]


class Page(BaseModel):
    text: str
    is_read: bool = False


@pytest.mark.parametrize("place", ["state", "edge"])
@pytest.mark.parametrize(
    ("make", "most"),
    [(page, 0.5), (lambda n: Message.user(page(n)), 12), (lambda n: Page(text=page(n)), 40)],
    ids=["texts", "messages", "models"],
)
async def test_a_round_makes_few_calls_for_each_item_that_it_keeps(make, most, place):
    @dataclass
    class Box:
        items: list[type(make(0))] = field(default_factory=list)
        updated: datetime = datetime(2030, 1, 2)

    async def add(box: Box) -> Box:
        return Box([*box.items, make(len(box.items))])

    async def calls(kept, rounds):
        async def job(ctx: Context[None, Box]) -> None:
            first = Box(list(map(make, range(kept))))
            await ctx.update_state(lambda _: first)
            for _ in range(rounds):
                await ctx.update_state(add)

        graph = loop(add, kept + rounds, Box, lambda box: len(box.items))
        given = [Box(list(map(make, range(kept))))] if place == "edge" else []
        with cProfile.Profile() as profile:
            await Runner(graph if given else job).run(*given)
        return sum(entry.callcount for entry in profile.getstats())

    await calls(1, 1)  # Loads what is imported on first use.
    long, short = [await calls(kept, 4) - await calls(kept, 2) for kept in (110, 10)]
    assert (long - short) / 2 / 100 < most


async def test_a_conversation_stores_each_message_once():
    runner = Runner(ChatModelAgent(model=ScriptedModel(lambda _: "noted")))
    for n in range(30):
        await runner.run(page(n), conversation_id="c", checkpoint_id=str(n))
    first, last = [sum(map(len, await runner.store.read(id))) for id in ("0", "29")]
    assert last < first + 50
    assert max(map(len, await runner.store.conversation("c"))) < 1300


async def test_a_record_past_the_limit_is_refused_and_the_run_can_be_mended(monkeypatch):
    monkeypatch.setattr("graphflow.journal.framing.MAX_RECORD_BYTES", 1 << 20)
    sizes = [10, 1 << 20]

    async def job(ctx: Context, text: str) -> int:
        await ctx.step("first", echo, text)
        return len(await ctx.step("fetch", lambda: "x" * sizes.pop()))

    runner = Runner(job, store=MemoryStore())
    with pytest.raises(UnstorableValueError, match=r"1 MiB\. Keep it in a file"):
        await runner.run("x" * sizes[-1])
    assert await runner.list_runs() == []
    with pytest.raises(UnstorableValueError, match=r"'job/fetch' takes more than a record's 1 MiB"):
        await runner.run("", checkpoint_id="a")
    assert (await runner.resume("a")).output == 10
