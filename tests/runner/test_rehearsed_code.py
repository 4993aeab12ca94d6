"""Rehearsals of durable functions and graphs: which code runs, and which is served."""

import functools
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import pytest

from adk import ChatModelAgent, MemoryStore, Recording, Runner
from graphflow import END, START, Chain, Context, Graph, Message, RetryPolicy, Workflow, pure, tool
from graphflow.components import ToolsNode
from graphflow.testing import FakeClock, ScriptedModel, tool_call

pytestmark = pytest.mark.anyio

effects = []


@pytest.fixture(autouse=True)
def store():
    effects.clear()
    return MemoryStore()


def save(text: str) -> str:
    effects.append(text)
    return f"saved {text}"


def notify(text: str) -> None:
    effects.append(text)


def writer(text):
    return ChatModelAgent(name="writer", model=ScriptedModel(lambda _: text))


def changes(rehearsal):
    return [str(call) for call in rehearsal.differences]


async def recorded(target, value="Go", **options):
    """Run a target, and return its recording as it comes back from a file."""
    runner = Runner(target)
    await runner.run(value, checkpoint_id="a", **options)
    effects.clear()
    return Recording.model_validate_json((await runner.recording("a")).model_dump_json())


async def test_steps_answers_events_timers_and_memory_are_served(store):
    async def order(ctx: Context, item: str) -> list[str]:
        saved = await ctx.step("save", save, item)
        size = await ctx.interrupt(f"Which size of {item}?", str)
        await ctx.sleep(3600)
        paid = await ctx.wait_for_event("paid", str)
        last = await ctx.memory.get("size")
        await ctx.memory.put("size", size)
        return [saved, size, paid, last.text, ctx.user, ctx.session["shop"]]

    runner = Runner(order, store=store, clock=(clock := FakeClock()))
    await runner.memory("ann").put("size", "S")
    paused = await runner.run("hat", checkpoint_id="a", user="ann", session={"shop": "x"})
    asking = await runner.rehearse("a")
    await runner.resume("a", {paused.interrupts[0].id: "L"})
    sleeping = await runner.rehearse("a")
    clock.advance(3600)
    await runner.send_event("a", "paid", "card")
    await runner.resume("a")
    await runner.memory("ann").put("size", "M")

    rehearsal = await runner.rehearse("a")

    assert rehearsal.output == ["saved hat", "L", "card", "S", "ann", "x"]
    assert (changes(rehearsal), effects, rehearsal.result.interrupts) == ([], ["hat"], ())
    assert (await runner.memory("ann").get("size")).text == "M"
    assert [r.result.interrupts[0].kind for r in (asking, sleeping)] == ["input", "timer"]
    assert changes(asking) == changes(sleeping) == []


def posting(text):
    async def post(ctx: Context, topic: str) -> str:
        draft = await ctx.call(writer(text), topic)
        await ctx.step("notify", notify, draft)
        return await ctx.step("save", save, draft)

    return post


async def test_a_step_with_another_input_does_not_get_the_recorded_result():
    recording, runner = await recorded(posting("old")), Runner(posting("new"))

    stopped = await runner.rehearse(recording)
    kept = await runner.rehearse(recording, on_changed="keep")

    assert (stopped.status, stopped.stopped_at, effects) == ("interrupted", "post/save", [])
    assert changes(stopped) == ["changed step notify (not run)", "changed step save (not run)"]
    assert "Stopped at 'post/save'" in str(stopped)
    assert (kept.output, len(kept.unrecorded)) == ("saved old", 2)
    assert (await runner.rehearse(recording, live=["save"])).output == "saved new"
    assert effects == ["new"]


async def test_an_answer_belongs_to_its_question(store):
    def review(text):
        async def review(ctx: Context) -> bool:
            return await ctx.interrupt(await ctx.call(writer(text), "Write"), bool)

        return Runner(review, store=store)

    paused = await review("old").run(checkpoint_id="a")
    await review("old").resume("a", {paused.interrupts[0].id: True})
    rehearsal = await review("new").rehearse("a")
    assert rehearsal.result.interrupts[0].info == "new"
    assert changes(rehearsal) == ['changed input interrupt "old" -> "new" (not run)']


async def test_only_functions_that_take_steps_are_entered():
    async def durable(ctx: Context, text: str) -> str:
        return await ctx.step("save", save, text) + await ctx.call(writer(ctx.deps), "Go")

    async def direct(ctx: Context, text: str) -> str:
        return save(text)

    async def flow(ctx: Context, items: list[str]) -> list[str]:
        if ctx.deps == "new":
            items = items[::-1]
        return [
            *await ctx.map("each", durable, items),
            *await ctx.map("plain", save, items),
            *await ctx.gather(lambda ctx: ctx.call(direct, "c"), lambda ctx: direct(ctx, "d")),
            await ctx.call(tool(save), {"text": "e"}, retry=RetryPolicy()),
        ]

    rehearsal = await Runner(flow).rehearse(await recorded(flow, [*"ab"], deps="old"), deps="new")

    assert rehearsal.output == [f"saved {text}" for text in ("bnew", "anew", *"bacde")]
    assert (changes(rehearsal), effects) == ([], [])
    for plain in (save, direct):
        assert (await Runner(plain).rehearse(await recorded(plain))).output == "saved Go"
    assert effects == []


@pytest.mark.parametrize("catches", [True, False])
async def test_a_failed_step_fails_again_without_running(store, catches):
    def charge() -> str:
        effects.append("charge")
        raise PermissionError("declined")

    async def pay(ctx: Context, fixed: bool) -> str:
        try:
            return await ctx.step("charge", charge)
        except PermissionError as error:
            if not (fixed or ctx.deps):
                raise
            return await ctx.step("save", pure(lambda text: text), error.args[0])

    runner = Runner(pay, store=store)
    try:
        await runner.run(catches, checkpoint_id="a")
    except PermissionError:
        assert (await runner.rehearse("a")).result.error.type_name == "PermissionError"
    assert (await runner.rehearse("a", deps=True)).output == "declined"
    assert effects == ["charge"]


async def test_a_wrapper_of_a_pure_function_is_not_pure():
    @functools.wraps(pure(lambda text: text))
    def logged(text):
        return save(text)

    assert (await Runner(logged).rehearse(await recorded(logged))).output == "saved Go"
    assert effects == []


def text_of(reply: Message) -> str:
    return reply.text


def chain(prefix, mark=lambda fn: fn):
    def build(topic: str) -> str:
        return prefix + topic

    model = ScriptedModel(lambda request: request.messages[-1].text.upper())
    nodes = Chain(str).then(save).then(mark(build)).then(model)
    return nodes.then(pure(functools.partial(text_of))).then(save, name="publish").compile()


async def test_nodes_are_served_while_their_input_is_the_same():
    rehearsal = await Runner(chain("new ")).rehearse(await recorded(chain("old ")))
    assert (rehearsal.output, changes(rehearsal), effects) == ("saved OLD SAVED GO", [], [])
    assert "Not tried: 'save', 'build' and 'publish'" in str(rehearsal)


async def test_a_pure_or_live_node_runs_and_what_follows_is_not_guessed():
    recording = await recorded(chain("old "))
    for rehearsal in (
        await Runner(chain("new ", pure)).rehearse(recording),
        await Runner(chain("new ")).rehearse(recording, live=["build"]),
    ):
        assert (changes(rehearsal), effects) == (["changed node publish (not run)"], [])
        assert rehearsal.stopped_at.endswith("/publish")
    rehearsal = await Runner(chain("new ", pure)).rehearse(recording, live=["publish"])
    assert (rehearsal.output, effects) == ("saved NEW SAVED GO", ["NEW SAVED GO"])


@pytest.mark.parametrize("names", ["bac", "ac", "acb"])
async def test_a_node_that_is_wired_to_another_sender_is_not_served(names):
    def in_order(names):
        nodes = Chain(str)
        for name in names:
            nodes = nodes.then(save, name=name)
        return nodes.compile()

    rehearsal = await Runner(in_order(names)).rehearse(await recorded(in_order("abc")))
    moved = "b" if names == "bac" else "c"
    assert (rehearsal.status, effects) == ("interrupted", [])
    assert rehearsal.stopped_at.endswith(f"/{moved}")


async def test_a_node_is_served_if_its_sender_gives_the_same_after_an_earlier_change():
    def graph(text):
        nodes = Chain(str).then(writer(text), name="draft").then(writer("same"), name="final")
        return nodes.then(save).compile()

    rehearsal = await Runner(graph("new")).rehearse(await recorded(graph("old")))
    assert (rehearsal.output, changes(rehearsal), effects) == ("saved same", [], [])


@pure
def both(text: str) -> dict[str, str]:
    return {"a": "first", "b": "second"}


@pure
async def both_in_chunks(text: str) -> AsyncIterator[dict[str, str]]:
    yield both(text)


def save_all(fields: dict[str, str]) -> str:
    return save(str(fields))


async def save_chunks(chunks: AsyncIterator[str]) -> str:
    return save("".join([chunk async for chunk in chunks]))


def mapped(fields, static=None, node=save_all, sender=both):
    flow = Workflow(str, str)
    flow.add_node("both", sender).add_input(START)
    flow.add_node("save", node).add_input("both", fields).add_static(static or {})
    flow.end.add_input("save")
    return flow.compile()


WIRINGS = {
    "a field": lambda key: mapped({"text": key}),
    "a target": lambda key: mapped({key: "a"}),
    "a function": lambda key: mapped({"text": lambda fields: fields[key]}),
    "a static value": lambda key: mapped({"text": "a"}, {"note": key}),
    "a nested graph": lambda key: mapped(key, node=Chain(str).then(save).compile()),
    "a stream": lambda key: mapped(key, node=save_chunks, sender=both_in_chunks),
    "input_key": lambda key: Chain(str).then(both).then(save, input_key=key).compile(),
    "output_key": lambda key: Chain(str).then(save, output_key=key).then(save_all).compile(),
}


@pytest.mark.parametrize("graph", WIRINGS.values(), ids=WIRINGS)
async def test_a_node_whose_input_is_put_together_in_another_way_is_not_served(graph):
    recording = await recorded(graph("a"))
    same = await Runner(graph("a")).rehearse(recording)
    assert (same.status, changes(same)) == ("completed", [])
    other = await Runner(graph("b")).rehearse(recording)
    assert (other.status, effects) == ("interrupted", [])
    assert "/save" in other.stopped_at


async def test_a_node_is_served_if_only_a_field_that_it_does_not_take_has_changed():
    recording = await recorded(mapped({"text": "a"}))
    reworded = mapped({"text": "a"}, sender=pure(lambda text: both(text) | {"b": "other"}))
    assert (await Runner(reworded).rehearse(recording)).output == recording.output


async def test_a_change_reaches_only_the_nodes_that_it_leads_to():
    def graph(text):
        graph = Graph(str, dict[str, str])
        graph.add_node("write", writer(text), output_key="text")
        graph.add_node("slow", writer("same"))
        graph.add_node("slower", writer("same"))
        graph.add_node("save", save, output_key="saved")
        for edge in [(START, "write"), (START, "slow"), ("slow", "slower"), ("slower", "save")]:
            graph.add_edge(*edge)
        graph.add_edge("write", END)
        graph.add_edge("save", END)
        return graph.compile()

    rehearsal = await Runner(graph("new")).rehearse(await recorded(graph("old")))
    assert (rehearsal.output, effects) == ({"text": "new", "saved": "saved same"}, [])


async def test_updates_side_by_side_come_out_as_they_were_recorded():
    async def add(ctx: Context, n: int) -> None:
        for _ in range(20 * (n == 1)):
            await anyio.lowlevel.checkpoint()
        await ctx.update_session(lambda s: s.update(n=s.get("n", 0) + n, seen=[*s["seen"], n]))

    async def total(ctx: Context, numbers: list[int]) -> dict:
        await ctx.map("each", tool(add), [{"n": n} for n in numbers])
        return dict(ctx.session)

    recording = await recorded(total, [1, 2], session={"seen": []})
    assert (await Runner(total).rehearse(recording)).output == {"seen": [2, 1], "n": 3}


@dataclass
class Notes:
    seen: list[str] = field(default_factory=list)


async def test_a_served_node_updates_the_state_and_one_that_reads_it_notices_a_change():
    def graph(word):
        async def first(ctx: Context[None, Notes], text: str) -> str:
            await ctx.update_state(lambda notes: notes.seen.append(save(text)))
            return text

        @pure
        async def second(ctx: Context[None, Notes], text: str) -> str:
            await ctx.update_state(lambda notes: notes.seen.append(word))
            return text

        def third(ctx: Context[None, Notes], text: str) -> str:
            return save(" ".join(ctx.state.seen))

        return Chain(str, state=Notes).then(first).then(second).then(third).compile()

    recording = await recorded(graph("old"))
    assert (await Runner(graph("old")).rehearse(recording)).output == "saved saved Go old"
    assert (await Runner(graph("new")).rehearse(recording)).stopped_at.endswith("/third")
    assert effects == []


async def test_a_tools_node_serves_its_calls():
    def graph(*texts):
        calls = [tool_call("save", {"text": text}) for text in texts]
        model = ScriptedModel([[*calls, tool_call("nonesuch")]])
        return Chain(str).then(model).then(ToolsNode([save])).compile()

    rehearsal = await Runner(graph("c", "a")).rehearse(await recorded(graph("a", "b")))
    assert [said.is_error or said.text for said in rehearsal.output] == [True, "saved a", True]
    assert changes(rehearsal) == ['changed tool save {"text": "b"} -> {"text": "c"} (not run)']
    assert effects == []


async def test_streams_keep_their_chunks_and_a_changed_one_is_noticed():
    async def words(text: str) -> AsyncIterator[str]:
        for word in save(text).split():
            yield word

    @pure
    async def dashes(chunks: AsyncIterator[str]) -> str:
        return "-".join([chunk async for chunk in chunks])

    async def count(chunks: AsyncIterator[Message]) -> str:
        return save(str(len([chunk async for chunk in chunks if chunk.text])))

    def graph(more):
        model = ScriptedModel(lambda request: request.messages[-1].text + more)
        return Chain(str).then(words).then(dashes).then(model).then(count).compile()

    recording = await recorded(graph(""))
    assert (await Runner(graph("")).rehearse(recording)).output == "saved 1"
    assert (await Runner(graph(" more")).rehearse(recording)).stopped_at.endswith("/count")
    assert effects == []


async def test_a_nodes_interrupt_gets_its_recorded_edit(store):
    nodes = Chain(str).then(writer("draft")).then(save)
    runner = Runner(nodes.compile(interrupt_before=["save"]), store=store)
    paused = await runner.run("Go", checkpoint_id="a")
    await runner.resume("a", {paused.interrupts[0].id: {"value": "edited"}})
    rehearsal = await runner.rehearse("a")
    assert (rehearsal.output, changes(rehearsal), effects) == ("saved edited", [], ["edited"])


async def shipping(ctx: Context, item: str) -> str:
    saved = await ctx.step("save", save, item)
    model = ScriptedModel([tool_call("save", {"text": saved}), "sent"])
    clerk = ChatModelAgent(model=model, tools=[save])
    return await ctx.call(Chain(str).then(clerk).then(save).compile(), saved)


async def test_a_recording_of_version_1_keeps_working():
    """Users commit recordings, so this file must never be replaced."""
    text = (Path(__file__).parents[1] / "data/recording-1.json").read_text()
    rehearsal = await Runner(shipping).rehearse(Recording.model_validate_json(text))
    assert (rehearsal.output, changes(rehearsal), effects) == ("saved sent", [], [])


async def test_only_live_code_sees_another_run_id_than_the_recorded_one():
    def sign(ctx: Context, text: str) -> str:
        return ctx.checkpoint_id

    def signing(text):
        async def link(ctx: Context, _: str) -> list[str]:
            saved = await ctx.step("save", save, f"/runs/{ctx.checkpoint_id}")
            return [saved, await ctx.step("sign", sign, text)]

        return link

    recording = await recorded(signing("old"))
    assert changes(await Runner(signing("old")).rehearse(recording)) == []

    saved, signed = (await Runner(signing("new")).rehearse(recording, live=["sign"])).output
    assert (saved, effects) == ("saved /runs/a", [])
    assert signed.startswith("rehearsal-")
