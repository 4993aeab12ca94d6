"""Turns that do not complete, and rewinding a conversation."""

from contextlib import suppress

import anyio
import pytest

from adk import ChatModelAgent, DeepAgent, Handler, RunConflictError, Runner
from adk.stores import MemoryStore
from adk.stores.wrapper import StoreWrapper
from adk.testing import CrashingStore, SimulatedCrash
from callbacks import UsageHandler
from graphflow import Attachment, Context, InvalidValueError, Message, Usage, concat_messages, tool
from graphflow.models import ChatModel
from graphflow.models.errors import BadRequestError, ContextTooLongError
from graphflow.testing import ScriptedModel, tool_call
from middleware import Guardrail, Summarization
from tests.agents.support import assert_paired, gated, only, texts
from tests.teams.support import heard, member

REFUND = tool_call("refund", {"cents": 5})
UNKNOWN = "The call was cut off, and its outcome is unknown."
C = {"conversation_id": "c"}


class Talker(ChatModel):
    """Refunds when asked, and then starts an answer that ends only when it is asked again."""

    name = "talker"

    def __init__(self):
        self.requests, self.has_hung = [], False

    async def generate(self, request):
        return concat_messages([chunk async for chunk in self.stream(request)])

    async def stream(self, request):
        self.requests.append(request)
        last = request.messages[-1]
        if last.text == "Refund":
            yield Message.assistant(tool_calls=[REFUND], usage=Usage(9, 1))
        elif last.role == "tool" and not self.has_hung:
            self.has_hung = True
            yield Message.assistant("I have ")
            await anyio.sleep_forever()
        else:
            yield Message.assistant("Fine.")


async def press_stop(runner, **options):
    async with runner.stream("Refund", checkpoint_id="1", **C, **options) as run:
        async for event in run:
            if event.kind == "text_delta":
                await runner.cancel("1")
        return await run.result()


async def said(runner):
    return texts(await runner.messages("c"))


async def test_a_stopped_turn_stays_and_cannot_be_resumed_after_the_next(make_runner):
    model, ledger = Talker(), []
    runner = make_runner(ChatModelAgent(model=model, tools=[gated(ledger, approval=False)]))
    stopped = ["Refund", "", "paid 5", "I have "]
    assert texts((await press_stop(runner)).messages) == stopped
    assert texts((await runner.read("1")).messages) == await said(runner) == stopped
    await runner.run("Done?", **C)
    assert texts(model.requests[-1].messages) == [*stopped, "Done?"]
    with pytest.raises(RunConflictError, match="has gone on"):
        await runner.resume("1")
    assert (await runner.status("1"), ledger) == ("cancelled", [5])


@pytest.mark.parametrize("error", [BadRequestError, ContextTooLongError, OSError])
async def test_only_a_file_that_the_model_refused_is_not_sent_again(make_runner, error):
    good, bad = (Attachment.from_bytes(data, media_type="image/png") for data in (b"1", b"2"))
    model = ScriptedModel(["A cup.", error("No."), "Yes?"])
    runner = make_runner(ChatModelAgent(model=model))
    await runner.run(Message.user("One", attachments=[good]), **C)
    with pytest.raises(Exception, match="No"):
        await runner.run(Message.user("Two", attachments=[bad]), **C)
    await runner.run("Three", **C)
    one, _, two, _ = model.requests[-1].messages
    assert one.attachments == (good,)
    if error is OSError:
        assert (two.text, two.attachments) == ("Two", (bad,))
    else:
        assert two.text.startswith("Two\n\n[This message had") and not two.attachments
    assert (await runner.messages("c"))[2] == Message.user("Two", attachments=[bad])


async def test_a_text_that_is_too_long_does_not_fail_later_turns():
    paste = "word " * 10_000

    def reply(request):
        if sum(len(message.text) for message in request.messages) > 10_000:
            raise ContextTooLongError("Too long.")
        return "Yes?"

    model = ScriptedModel(reply)
    runner = Runner(ChatModelAgent(model=model))
    with pytest.raises(ContextTooLongError):
        await runner.run(paste, **C)
    assert (await runner.run("Hello?", **C)).output == "Yes?"
    note = "\n\n[The rest of this message could not be sent to you.]"
    assert texts(model.requests[-1].messages) == [paste[:2000] + note, "Hello?"]
    assert texts(await runner.messages("c")) == [paste, "Hello?", "Yes?"]


async def test_a_stopped_model_call_counts_as_unreported():
    runner, meter = (
        Runner(ChatModelAgent(model=Talker(), tools=[gated([], approval=False)])),
        UsageHandler(),
    )
    await press_stop(runner, callbacks=[meter])
    assert (meter.total.calls, meter.total.unreported) == (2, 1)


async def test_a_resumed_turn_takes_the_place_of_the_stopped_one(make_runner):
    runner = make_runner(ChatModelAgent(model=Talker(), tools=[gated([], approval=False)]))
    await press_stop(runner)
    question = (await runner.messages("c"))[0]
    await runner.resume("1")
    assert await said(runner) == ["Refund", "", "paid 5", "Fine."]
    assert (await runner.messages("c"))[0].id == question.id


async def test_an_open_turn_is_shown_and_a_call_that_was_not_approved_is_left_out(make_runner):
    agent = member("agent", REFUND, "Kept.", tools=[gated([])])
    runner = make_runner(agent)
    paused = await runner.run("Refund", **C)
    stored = await runner.read(paused.checkpoint_id)
    assert list(stored.messages) == await runner.messages("c") == list(paused.messages)
    assert len(stored.messages) == 2
    await runner.run("No, wait.", if_paused="cancel", **C)
    assert heard(agent) == [("user", "Refund"), ("user", "No, wait.")]


async def test_a_failed_turn_keeps_what_its_tools_did(make_runner):
    agent = member("agent", REFUND, OSError("down"), "Yes.", tools=[gated([], approval=False)])
    runner = make_runner(agent)
    with pytest.raises(Exception, match="down"):
        await runner.run("Refund", **C)
    await runner.run("Done?", **C)
    assert await said(runner) == ["Refund", "", "paid 5", "Done?", "Yes."]


async def test_a_turn_that_has_a_later_open_one_cannot_be_resumed():
    runner = Runner(member("agent", OSError("down"), REFUND, tools=[gated([])]))
    with pytest.raises(OSError, match="down"):
        await runner.run("one", checkpoint_id="1", **C)
    await runner.run("two", **C)
    with pytest.raises(RunConflictError, match="has gone on"):
        await runner.resume("1")


@pytest.mark.parametrize(("side", "result"), [("before", UNKNOWN), ("after", "paid 5")])
async def test_a_crashed_turn_stays_once_it_is_cancelled(side, result):
    agent = member("agent", REFUND, "Yes.", tools=[gated([], approval=False)])
    runner = Runner(agent, store=CrashingStore(**{side: "refund"}))
    with pytest.raises(SimulatedCrash):
        await runner.run("Refund", **C)
    await runner.run("Done?", if_paused="cancel", **C)
    assert [text for _, text in heard(agent)] == ["Refund", "", result, "Done?"]


async def test_of_a_rounds_calls_one_has_ended_one_is_cut_off_and_one_never_began():
    @tool
    async def hang() -> str:
        await runner.cancel("1")
        await anyio.sleep_forever()

    calls = [REFUND, tool_call("hang"), tool_call("refund", {"cents": 6})]
    tools = [hang, gated([], approval=False)]
    reply = Message.assistant(tool_calls=calls)
    runner = Runner(member("agent", reply, tools=tools, parallel_tools=False))
    await runner.run("Go", checkpoint_id="1", **C)
    assert await said(runner) == ["Go", "", "paid 5", UNKNOWN]
    assert_paired(await runner.messages("c"))


async def test_a_functions_failed_turn_keeps_its_input():
    async def answer(ctx: Context, text: str) -> str:
        raise OSError("down")

    runner = Runner(answer)
    with pytest.raises(OSError, match="down"):
        await runner.run("Hello", **C)
    assert await runner.messages("c") == [Message.user("Hello")]


@pytest.mark.parametrize("within_a_function", [False, True])
@pytest.mark.parametrize(
    ("verdict", "kept"), [("my ***", ["my ***"]), (False, []), (OSError("down"), [])]
)
async def test_a_failed_turn_has_only_the_input_that_its_guard_let_in(
    verdict, kept, within_a_function
):
    async def check(text: str):
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    async def chat(ctx: Context, text: str) -> str:
        return await ctx.call(agent, text)

    agent = member("agent", OSError("down"), handlers=[Guardrail(check_input=check)])
    runner = Runner(chat if within_a_function else agent)
    with pytest.raises(Exception, match=r"down|refused"):
        await runner.run("my secret", **C)
    assert await said(runner) == kept


async def test_a_guarded_turn_has_no_unchecked_text_wherever_it_crashes():
    async def mask(text: str):
        return text.replace("secret", "***")

    def script(request):
        is_first = request.messages[-1].role == "user"
        return Message.assistant("A secret.", tool_calls=[REFUND] * is_first)

    guard = Guardrail(check_input=mask, check_output=mask)
    agent = member("agent", script, tools=[gated([], approval=False)], handlers=[guard])
    for write in range(1, 30):
        runner = Runner(agent, store=(store := CrashingStore(after=write)))
        with suppress(SimulatedCrash):
            await runner.run("my secret", checkpoint_id="1", **C)
        shown = await said(runner)
        await runner.cancel("1")
        assert "secret" not in str([shown, kept := await said(runner)])
        assert not kept or kept[0] == "my ***"
        if not store.crashed:
            break
    assert kept == ["my ***", "A ***.", "paid 5", "A ***."]


async def test_a_stopped_turn_has_a_reply_as_a_hook_left_it():
    class Shout(Handler):
        async def after_model_rewrite_state(self, ctx, state):
            *earlier, reply = state.messages
            state.messages = [*earlier, Message.assistant("OK", tool_calls=reply.tool_calls)]

    reply = Message.assistant("ok", tool_calls=[REFUND])
    agent = member("agent", reply, tools=[gated([], approval=False)], handlers=[Shout()])
    runner = Runner(agent, store=CrashingStore(before="refund"))
    with pytest.raises(SimulatedCrash):
        await runner.run("Refund", checkpoint_id="1", **C)
    await runner.cancel("1")
    assert await said(runner) == ["Refund", "OK", UNKNOWN]


async def test_a_rewind_gives_edit_and_regenerate(make_runner):
    agent = member("agent", "1", "2", "3", "4")
    runner = make_runner(agent)
    await runner.run("a", **C)
    await runner.run("b", **C)
    *_, question, _ = await runner.messages("c")
    assert texts(await runner.rewind("c", to=question.id)) == ["b", "2"]
    await runner.run("B", **C)
    await runner.rewind("c", to=(await runner.messages("c"))[-1].id)
    await runner.run([], **C)
    assert [text for _, text in heard(agent)] == ["a", "1", "B"]
    assert await said(runner) == ["a", "1", "B", "4"]


async def test_what_cannot_be_rewound_is_refused():
    runner = Runner(member("agent", REFUND, "Paid.", tools=[gated([])]))
    paused = await runner.run("Refund", **C)
    with pytest.raises(RunConflictError, match="Cancel that first"):
        await runner.rewind("c", to=paused.messages[0].id)
    done = await runner.resume(paused.checkpoint_id, {only(paused).id: True})
    for to, reason in [(done.messages[2].id, "tool's result"), ("x", "no message"), ("", "to=")]:
        with pytest.raises(InvalidValueError, match=reason):
            await runner.rewind("c", to=to)
    assert len(await said(runner)) == 4


async def test_files_follow_stopped_turns_and_rewinds():
    def write(text):
        return tool_call("write_file", {"path": "a.md", "content": text})

    read = tool_call("read_file", {"path": "a.md"})
    model = ScriptedModel([write("first"), OSError("down"), write("second"), ".", read, "."])
    runner = Runner(DeepAgent(model=model))
    with pytest.raises(OSError, match="down"):
        await runner.run("Write", **C)
    await runner.run(again := Message.user("Again"), **C)
    await runner.rewind("c", to=again.id)
    assert "first" in (await runner.run("Read", **C)).messages[-2].text


class Counting(StoreWrapper):
    """Another process's view of a store, which counts the entries and blobs that it fetches."""

    def __init__(self, store):
        self.inner, self.entries, self.fetched = store, 0, 0
        super().__init__(store)

    async def conversation(self, id, start=0):
        entries = await self.inner.conversation(id, start)
        self.entries += len(entries)
        return entries

    async def blobs(self, digests):
        self.fetched += len(digests)
        return await self.inner.blobs(digests)


async def test_a_turn_fetches_only_what_is_new():
    runner = Runner(member("agent", lambda request: "Seen."), store=Counting(MemoryStore()))
    for number in range(5):
        photo = Attachment.from_bytes(bytes([number]) * 20_000, media_type="image/png")
        await runner.run(Message.user("Look", attachments=[photo]), **C)
    await runner.run("Well?", **C)
    runner.store.entries = runner.store.fetched = 0
    result = await runner.run("And?", **C)
    assert (runner.store.entries, runner.store.fetched, len(result.messages)) == (2, 0, 14)


async def test_editing_the_messages_that_were_returned_changes_no_later_turn():
    @tool
    async def find(order: dict[str, str]) -> str:
        """Find an order."""
        return "found"

    model = ScriptedModel([tool_call("find", {"order": {"id": "A1"}}), "Yes.", "No.", "Bye."])
    runner = Runner(ChatModelAgent(model=model, tools=[find]))
    await runner.run("Find it.", **C)
    (await runner.messages("c"))[1].tool_calls[0].arguments["order"]["id"] = "***"
    result = await runner.run("More?", **C)
    assert model.requests[-1].messages[1].tool_calls[0].arguments == {"order": {"id": "A1"}}
    result.messages[0].metadata["shown"] = True
    assert (await runner.messages("c"))[0].metadata == {}


class CountingCommits(StoreWrapper):
    def __init__(self, store):
        self.inner, self.commits = store, 0
        super().__init__(store)

    async def append(self, *arguments):
        self.commits += 1
        await self.inner.append(*arguments)


async def test_the_last_reply_is_committed_with_the_end_unless_a_hook_acts_on_it():
    store, seen = CountingCommits(MemoryStore()), []
    await Runner(member("agent", "Hello."), store=store).run("Hi", **C)
    assert store.commits == 1

    class Sending(Handler):
        async def after_agent(self, ctx, state):
            seen.append([step.value["text"] for step in await runner.history("a") if step.value])

    runner = Runner(member("agent", "Hello.", handlers=[Sending()]), store=store)
    await runner.run("Hi", checkpoint_id="a")
    assert seen == [["Hello."]]


async def test_a_new_process_starts_from_the_last_summary_and_a_rewind_undoes_that():
    handler = Summarization(ScriptedModel(lambda request: "Gist."), max_messages=10)
    agent, store = member("agent", lambda request: "Yes.", handlers=[handler]), MemoryStore()
    for number in range(60):
        last = await Runner(agent, store=store).run(f"q{number}", **C)
    runner = Runner(agent, store=Counting(store))
    await runner.run("next", **C)
    assert runner.store.entries <= 32
    assert [text for _, text in heard(agent)] == [*texts(last.messages), "next"]
    await runner.rewind("c", to=(await runner.messages("c"))[4].id)
    for runner in Runner(agent, store=store), Runner(agent, store=Counting(store)):
        await runner.run("again", **C)
        assert [text for _, text in heard(agent)][:5] == ["q0", "Yes.", "q1", "Yes.", "again"]


async def test_a_conversation_that_another_process_has_begun_anew_is_read_anew():
    agent, store = member("agent", lambda request: "Yes."), MemoryStore()
    here, there = Runner(agent, store=store), Runner(agent, store=Counting(store))
    for text in "ab":
        await here.run(text, **C)
    await there.delete_conversation("c")
    for text in "xy":
        await there.run(text, **C)
    await here.run("z", **C)
    assert [text for role, text in heard(agent) if role == "user"] == ["x", "y", "z"]


async def test_an_input_that_never_reached_its_guard_is_checked_in_the_next_turn():
    async def chat(ctx: Context, text: str) -> str:
        if not ctx.conversation:
            raise OSError("down")
        return await ctx.call(agent, [*ctx.conversation, Message.user(text)])

    async def mask(text: str):
        return text.replace("secret", "***")

    agent = member("agent", "Hm.", handlers=[Guardrail(check_input=mask)])
    runner = Runner(chat)
    with pytest.raises(OSError, match="down"):
        await runner.run("my secret", **C)
    await runner.run("Well?", **C)
    assert heard(agent) == [("user", "my ***"), ("user", "Well?")]
