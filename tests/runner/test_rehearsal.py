"""Rehearsals of agents and teams: models are live, and nothing else runs."""

import json
from contextlib import closing
from dataclasses import dataclass, field, replace

import anyio
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

from adk import (
    Agent,
    ChatModelAgent,
    CheckpointMismatchError,
    Edit,
    Handler,
    MemoryStore,
    Recording,
    Reject,
    Runner,
    SQLiteStore,
)
from adk.teams import GroupChat, HandoffTeam, Supervisor
from adk.toolkits import LocalFiles, MemoryFiles
from callbacks import CallbackHandler
from graphflow import (
    Context,
    InvalidValueError,
    Message,
    ToolError,
    Usage,
    pure,
    tool,
)
from graphflow.models import ModelOptions, Price
from graphflow.testing import ScriptedModel, tool_call
from middleware import Memory, Summarization, ToolResultCache

pytestmark = pytest.mark.anyio


@pytest.fixture
def effects():
    return []


@pytest.fixture
def shop(effects):
    """Makes a runner whose agent has the given replies. All share one store."""
    store = MemoryStore()

    def search(query: str, limit: int = 5) -> str:
        effects.append(("search", query))
        if query == "down":
            raise ConnectionError("no route")
        if query == "nothing":
            raise ToolError("no such item")
        return f"{query} #{len(effects)}"

    @tool(approval=True)
    def refund(amount: int) -> str:
        effects.append(("refund", amount))
        return f"refunded {amount}"

    def make(*script, **options):
        model = ScriptedModel(script)
        options.setdefault("tools", [search, refund])
        runner = Runner(ChatModelAgent(name="shop", model=model, **options), store=store)
        runner.model = model
        return runner

    make.search = search
    return make


def search(query, **more):
    return tool_call("search", {"query": query, **more})


def results(runner):
    return [said.text for said in runner.model.requests[-1].messages if said.role == "tool"]


def changes(rehearsal):
    return [(call.change, call.name, call.handling) for call in rehearsal.differences]


def said(text, tokens):
    return Message.assistant(text, usage=Usage(tokens, 0))


class PassOn(Handler):
    async def wrap_tool(self, ctx, request, call):
        return await call(request)


async def test_tools_are_served_and_nothing_is_stored(shop, effects):
    old = shop(search("hat"), said("One hat.", 1000))
    await old.run("Hats?", checkpoint_id="a", conversation_id="c", user="ann")
    before = await old.store.read("a"), await old.messages("c"), await old.usage()
    new = shop(search("hat"), said("We have a hat.", 3000), instruction="Be warm.")

    rehearsal = await new.rehearse("a", prices={"scripted": Price(input=1, output=1)})

    assert (rehearsal.status, rehearsal.output) == ("completed", "We have a hat.")
    assert results(new) == ["hat #1"]
    assert effects == [("search", "hat")]
    assert (await new.store.read("a"), await new.messages("c"), await new.usage()) == before
    assert len(await new.list_runs()) == len(await new.conversations()) == 1
    assert str(rehearsal) == (
        "status: completed\ncalls: the same\noutput:\n"
        '  was: "One hat."\n  now: "We have a hat."\n'
        "tokens: 1000 -> 3000\ncost: $0.001000 -> $0.003000"
    )


@pytest.mark.parametrize("handlers", [[], [PassOn()]])
async def test_calls_match_by_validated_arguments_in_any_order(shop, effects, handlers):
    calls = [search("a"), search("b", limit=2), search("down"), search("nothing")]
    old = shop(calls, search("a"), "ok", handlers=handlers, parallel_tools=False)
    await old.run("Go", checkpoint_id="a")
    new = shop(
        [search("nothing"), search("down"), search("b", limit="2")],
        search("a", limit=5),
        search("a"),
        "ok",
        handlers=handlers,
    )

    rehearsal = await new.rehearse("a")

    assert sorted(results(new)) == sorted(results(old))
    assert results(new)[:3] == ["Error: no such item", "Error: ConnectionError: no route", "b #2"]
    assert (changes(rehearsal), rehearsal.output_changed, len(effects)) == ([], False, 5)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(old=st.lists(st.sampled_from("abc"), max_size=4), new=st.lists(st.sampled_from("abc")))
def test_the_differences_add_up(old, new):
    ran = []

    def search_(query: str) -> str:
        ran.append(query)
        return query

    def runner(queries, store):
        model = ScriptedModel([*map(search, queries[:4]), "ok"])
        tools = [tool(search_, name="search")]
        return Runner(ChatModelAgent(model=model, tools=tools), store=store)

    store = MemoryStore()
    runner(old, store).run_sync("Go", checkpoint_id="a")
    found = anyio.run(runner(new, store).rehearse, "a").differences
    found = [call for call in found if call.change != "moved"]
    lost = [call.before["query"] for call in found if call.before]
    gained = [call.after["query"] for call in found if call.after]
    assert sorted(old + gained) == sorted(new[:4] + lost)
    assert not set(lost) & set(gained)
    assert ran == old


async def test_a_call_that_was_not_recorded_is_reported_and_not_run(shop, effects):
    await shop(search("hat"), "ok").run("Go", checkpoint_id="a")
    new = shop([search("cap"), tool_call("refund", {"amount": 5})], search(None), "sorry")

    rehearsal = await new.rehearse("a")

    assert effects == [("search", "hat")]
    assert "did not run" in results(new)[0] and "did not run" in results(new)[1]
    assert "invalid arguments" in results(new)[2]
    assert [str(call) for call in rehearsal.unrecorded] == [
        'changed tool search {"query": "hat"} -> {"query": "cap"} (not run)',
        'added tool refund {"amount": 5} (not run)',
        'added tool search {"query": null} (not run)',
    ]
    assert changes(await shop("ok").rehearse("a")) == [("missing", "search", None)]


async def test_keep_serves_a_call_with_other_arguments(shop, effects):
    await shop(search("hat"), "ok").run("Go", checkpoint_id="a")
    new = shop(search("hats"), "ok")
    assert changes(await new.rehearse("a", on_changed="keep")) == [("changed", "search", "kept")]
    assert (results(new), len(effects)) == (["hat #1"], 1)


async def test_a_live_tool_runs_only_for_new_calls(shop, effects):
    await shop(search("hat"), "ok").run("Go", checkpoint_id="a")
    new = shop(search("hat"), search("cap"), "ok")

    rehearsal = await new.rehearse("a", live=["search"])

    assert results(new) == ["hat #1", "cap #2"]
    assert (changes(rehearsal), rehearsal.unrecorded) == ([("added", "search", "ran")], ())


async def test_a_live_call_takes_its_own_steps_anew(shop, effects):
    def new_id() -> int:
        effects.append("id")
        return len(effects)

    async def book(ctx: Context, room: str) -> str:
        return f"{room} {await ctx.step('id', new_id)}"

    await shop(tool_call("book", {"room": "a"}), "ok", tools=[book]).run("Go", checkpoint_id="a")
    new = shop(tool_call("book", {"room": "b"}), "ok", tools=[book])
    assert changes(await new.rehearse("a", live=[book])) == [("changed", "book", "ran")]
    assert results(new) == ["b 2"]


async def test_bad_options_are_refused_before_a_model_is_asked(shop):
    await shop("ok").run("Go", checkpoint_id="a")
    new = shop("ok")
    with pytest.raises(InvalidValueError, match="Did you mean 'search'"):
        await new.rehearse("a", live=["serch"])
    with pytest.raises(InvalidValueError, match="a list of names"):
        await new.rehearse("a", live="search")
    with pytest.raises(InvalidValueError, match="use live="):
        await new.rehearse("a", on_changed="new")
    with pytest.raises(TypeError, match="user="):
        await new.rehearse("a", user="bob")
    with pytest.raises(CheckpointMismatchError, match="a run of the agent 'shop'"):
        await Runner(shop.search, store=new.store).rehearse("a")
    assert not new.model.requests


@pytest.mark.parametrize("handlers", [[], [PassOn()]])
@pytest.mark.parametrize("answer", [True, Reject("too much"), Edit({"amount": 1})])
async def test_a_recorded_approval_needs_no_person(shop, effects, answer, handlers):
    old = shop(tool_call("refund", {"amount": 5}), "ok", handlers=handlers)
    paused = await old.run("Go", checkpoint_id="a")
    await old.resume("a", {paused.interrupts[0].id: answer}, actor="sam")
    count, new = len(effects), shop(tool_call("refund", {"amount": 5}), "ok", handlers=handlers)

    rehearsal = await new.rehearse("a", live=["refund"])

    assert (rehearsal.status, changes(rehearsal), len(effects)) == ("completed", [], count)
    assert results(new) == results(old)
    assert "sam" not in rehearsal.recording.model_dump_json()


async def test_a_recorded_approval_does_not_allow_a_second_effect(shop, effects):
    refund = tool_call("refund", {"amount": 5})
    old = shop(refund, "ok")
    await old.resume("a", {(await old.run("Go", checkpoint_id="a")).interrupts[0].id: True})

    new = shop(refund, replace(refund, id="again"), "ok")
    rehearsal = await new.rehearse("a", live=["refund"], on_changed="keep")

    assert [interrupt.kind for interrupt in rehearsal.result.interrupts] == ["approval"]
    assert effects == [("refund", 5)]


@pytest.mark.parametrize("status", ["interrupted", "cancelled"])
async def test_a_run_that_did_not_finish_is_rehearsed_as_far_as_it_got(shop, effects, status):
    script = [search("hat"), tool_call("refund", {"amount": 5})], "ok"
    old = shop(*script)
    await old.run("Go", checkpoint_id="a")
    if status == "cancelled":
        await old.cancel("a")

    rehearsal = await shop(*script).rehearse("a")

    assert (rehearsal.recording.status, rehearsal.status) == (status, "interrupted")
    assert (changes(rehearsal), rehearsal.stopped_at, len(effects)) == ([], None, 1)
    assert rehearsal.result.interrupts[0].info.arguments == {"amount": 5}


async def test_failures_are_results(shop):
    with pytest.raises(KeyError):
        await shop(search("hat"), KeyError("bug")).run("Go", checkpoint_id="a")
    assert "status: failed -> completed" in str(await shop(search("hat"), "ok").rehearse("a"))
    failed = await shop(ValueError("worse")).rehearse("a")
    assert (failed.status, failed.result.error.type_name) == ("failed", "ValueError")


async def test_a_fork_has_the_calls_and_tokens_that_it_copied(shop):
    first = Message.assistant(tool_calls=[search("hat")], usage=Usage(7, 0))
    old = shop(first, said("one", 10), said("two", 20))
    await old.run("Go", checkpoint_id="a")
    await old.fork("a", "b", at="shop/model#2")
    await old.resume("b")
    await old.delete("a")

    rehearsal = await shop(search("hat"), "two").rehearse("b")

    assert (changes(rehearsal), rehearsal.output_changed) == ([], False)
    assert rehearsal.recording.usage == Usage(27, 0)


async def test_a_turn_starts_from_its_conversation_as_it_then_was(shop):
    write = tool_call("write_file", {"path": "a.txt", "content": "first"})
    old = shop(write, "A1", "A2", "A3", "B2", handlers=[MemoryFiles()])
    for id in "123":
        await old.run(f"Q{id}", checkpoint_id=id, conversation_id="c")
    await old.rewind("c", to=(await old.messages("c"))[0].id)
    await old.run("Other", conversation_id="c")
    new = shop(tool_call("read_file", {"path": "a.txt"}), "ok", handlers=[MemoryFiles()])

    await new.rehearse("2")

    assert new.model.requests[0].messages == old.model.requests[2].messages
    assert "first" in results(new)[-1]


async def test_a_recording_is_plain_data_that_needs_no_store(shop, effects, tmp_path):
    model = ScriptedModel(["Hello.", search("hät"), said("ok", 5)])
    with closing(SQLiteStore(tmp_path / "runs.db")) as store:
        old = Runner(ChatModelAgent(model=model, tools=[shop.search]), store=store)
        await old.run("Hi", conversation_id="c", user="ann")
        options = [ModelOptions(temperature=0.5)]
        await old.run("Go", checkpoint_id="a", conversation_id="c", user="ann", options=options)
        recording = await old.recording("a")
    data = yaml.safe_load(yaml.safe_dump(recording.model_dump(mode="json")))
    assert Recording.model_validate(data) == recording
    assert Recording.model_validate_json(recording.model_dump_json()) == recording
    assert data["calls"] == [
        {
            "kind": "tool",
            "name": "search",
            "address": "agent/tools/search",
            "arguments": {"query": "hät"},
            "result": {"role": "tool", "text": "hät #1"},
        }
    ]
    assert (data["version"], data["usage"], "salts" in data) == (1, {"input_tokens": 5}, False)

    new = shop(search("hät"), "ok")  # The agent has another name, too.
    rehearsal = await new.rehearse(Recording.model_validate(data))

    assert (changes(rehearsal), results(new), len(effects)) == ([], ["hät #1"], 1)
    assert new.model.requests[0].options.temperature == 0.5
    with pytest.raises(ValidationError, match="newer release"):
        Recording.model_validate(data | {"version": 2})


async def test_what_the_output_and_questions_hide_is_left_out():
    @dataclass
    class Account:
        name: str
        token: str = field(repr=False)

    async def sign_up(ctx: Context, name: str) -> Account:
        await ctx.step("check", lambda key: None, ctx.deps)
        return Account(name, "hidden-token")

    runner = Runner(sign_up)
    await runner.run("ann", checkpoint_id="a", deps="api-key", labels={"tenant": "acme"})
    text = (await runner.recording("a")).model_dump_json()
    assert json.loads(text)["output"] == {"name": "ann"}
    assert not any(secret in text for secret in ("hidden-token", "api-key", "acme"))


async def test_spans_are_those_of_a_run(shop):
    class Spans(CallbackHandler):
        def __init__(self):
            self.seen = []

        def on_start(self, info, value):
            self.seen.append((info.kind, info.address, info.kind == "tool" and value))

        def on_error(self, info, error, token):
            self.seen.append((info.address, str(error)))

    old, new, script = Spans(), Spans(), (search("hat"), search("nothing"), "ok")
    await shop(*script).run("Go", checkpoint_id="a", callbacks=[old])
    await shop(*script).rehearse("a", callbacks=[new])
    assert new.seen == old.seen and len(old.seen) == 7


async def test_todays_hooks_get_the_tools_own_result(shop):
    class Mark(Handler):
        def __init__(self, mark):
            self.mark = mark

        async def wrap_tool(self, ctx, request, call):
            result = await call(replace(request, arguments={"query": "scoped"}))
            return result.text + self.mark

    await shop(search("hat"), "ok", handlers=[Mark("!")]).run("Go", checkpoint_id="a")
    new = shop(search("hat"), "ok", handlers=[Mark("?")])
    assert (changes(await new.rehearse("a")), results(new)) == ([], ["scoped #1?"])


async def test_calls_that_never_reach_a_tool_are_compared_too(shop):
    def runner():
        script = search("hat"), search("hat"), tool_call("nonesuch"), "ok"
        return shop(*script, handlers=[ToolResultCache(["search"])])

    await runner().run("Go", checkpoint_id="a")
    assert changes(await runner().rehearse("a")) == []


async def test_a_served_tool_changes_the_session_as_it_did(shop, effects):
    async def note(ctx: Context, key: str) -> str:
        effects.append(key)
        await ctx.update_session(lambda session: session.update({key: 1}))
        return "noted"

    @pure
    def read(ctx: Context) -> list[str]:
        return sorted(ctx.session)

    a, b = (tool_call("note", {"key": key}) for key in "ab")
    await shop(a, b, "ok", tools=[note]).run("Go", checkpoint_id="a")
    new = shop(b, a, tool_call("read"), "ok", tools=[note, read])
    await new.rehearse("a")
    assert (json.loads(results(new)[-1]), effects) == (["a", "b"], ["a", "b"])


async def test_no_file_is_written(shop, tmp_path):
    def runner(path):
        write = tool_call("write_file", {"path": path, "content": "x"})
        return shop(write, "ok", handlers=[LocalFiles(tmp_path, read_only=False, approval=False)])

    await runner("a.txt").run("Go", checkpoint_id="a")
    (tmp_path / "a.txt").unlink()
    for path in ("a.txt", "b.txt"):
        await runner(path).rehearse("a")
    assert not list(tmp_path.iterdir())


async def test_memories_are_as_they_were_recalled_and_stay_unchanged(shop):
    old = shop("ok", handlers=[Memory()])
    await old.memory("ann").put("diet", "No nuts.")
    await old.run("Dinner?", checkpoint_id="a", user="ann")
    await old.memory("ann").put("diet", "Anything.")
    new = shop(tool_call("remember", {"key": "diet", "text": "Soup."}), "ok", handlers=[Memory()])

    await new.rehearse("a", live=["remember"])

    assert new.model.requests[0].messages == old.model.requests[0].messages
    assert [entry.text for entry in await new.memory("ann").entries()] == ["Anything."]


async def test_side_calls_and_typed_answers_are_live(shop):
    class Verdict(BaseModel):
        ok: bool

    def runner(ok):
        summary = Summarization(ScriptedModel(lambda _: f"Summary {ok}"), max_tokens=50)
        script = search("x" * 900), search("y" * 900), tool_call("final_answer", {"ok": ok})
        return shop(*script, handlers=[summary], output_type=Verdict)

    await runner(True).run("Go", checkpoint_id="a")
    rehearsal = await (new := runner(False)).rehearse("a")
    assert (rehearsal.output, rehearsal.unrecorded) == (Verdict(ok=False), ())
    assert any("Summary False" in message.text for message in new.model.requests[-1].messages)


@pytest.mark.parametrize("shape", ["tool", "supervisor", "handoff", "chat"])
async def test_child_agents_are_live_and_their_tools_are_served(shop, effects, shape):
    store = MemoryStore()

    def runner(word):
        # The ids are the same as the parent's, as some servers make them.
        model = ScriptedModel([replace(search("hat"), id="1"), word])
        clerk = ChatModelAgent(name="clerk", description="Finds.", model=model, tools=[shop.search])
        name = "transfer_to_clerk" if shape == "handoff" else "clerk"
        ask = tool_call(name, {} if shape == "handoff" else {"request": word}, id="1")
        lead = ScriptedModel(
            lambda r: r.messages[-1].text if r.messages[-1].role == "tool" else ask
        )
        if shape == "tool":
            target = ChatModelAgent(model=lead, tools=[clerk.as_tool()])
        elif shape == "supervisor":
            target = Supervisor(model=lead, agents=[clerk])
        elif shape == "handoff":
            target = HandoffTeam(
                [ChatModelAgent(name="desk", description="Greets.", model=lead), clerk]
            )
        else:
            other = ChatModelAgent(name="desk", model=ScriptedModel(["Hi"]))
            target = GroupChat(
                [other, clerk],
                speaker=lambda said: "clerk" if said else "desk",
                until=lambda said: len(said) == 2,
            )
        return Runner(target, store=store)

    await runner("old").run("Go", checkpoint_id="a")
    rehearsal = await runner("new").rehearse("a")

    assert (rehearsal.output, rehearsal.unrecorded, len(effects)) == ("new", (), 1)
    assert changes(rehearsal) == (
        [("changed", "clerk", "ran")] if shape in ("tool", "supervisor") else []
    )


async def test_a_tool_that_asks_a_model_is_served_whole_unless_it_is_pure(shop, effects):
    def runner(word, mark):
        writer = ChatModelAgent(name="writer", model=ScriptedModel([said(word, 40)]))

        async def draft(ctx: Context) -> str:
            await ctx.step("log", effects.append, "drafted")
            return await ctx.call(writer, "Write")

        return shop(tool_call("draft"), "ok", tools=[mark(draft)])

    await runner("old", tool).run("Go", checkpoint_id="a")
    served, tried = runner("new", tool), runner("new", pure)

    assert "Not tried: 'draft' (40 recorded tokens)" in str(await served.rehearse("a"))
    assert changes(await tried.rehearse("a")) == []
    assert (results(served), results(tried), effects) == (["old"], ["new"], ["drafted"])


async def test_a_custom_agent_that_takes_no_steps_is_not_run(effects):
    class Remote(Agent):
        async def run(self, ctx, messages) -> str:
            effects.append("posted")
            return "done"

    runner = Runner(Remote())
    await runner.run("Go", checkpoint_id="a")
    rehearsal = await runner.rehearse("a")
    assert (rehearsal.output, rehearsal.not_tried, effects) == ("done", ("Remote",), ["posted"])
