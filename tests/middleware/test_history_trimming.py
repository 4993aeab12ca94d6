import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adk import Handler
from graphflow import Attachment, DefinitionError, Message, Usage
from graphflow.testing import tool_call
from middleware import HistoryTrimming
from tests.agents.support import assert_paired, texts
from tests.middleware.support import page, pages, runner_for, say


class Watch(Handler):
    """Notes the state as it is, before the loop has mended any pairs."""

    def __init__(self):
        self.histories, self.tokens = [], []

    async def before_model_rewrite_state(self, ctx, state):
        self.histories.append(list(state.messages))
        self.tokens.append(state.tokens)


@settings(max_examples=40)
@given(
    widths=st.lists(st.integers(1, 3), max_size=8),
    limit=st.integers(1, 12),
    keep=st.sampled_from([0, 0.5, 1]),
)
def test_calls_go_with_their_results_and_the_task_and_the_last_round_stay(widths, limit, keep):
    watch, script = Watch(), [*map(pages, widths), "done"]
    _, runner = runner_for([HistoryTrimming(max_messages=limit, keep=keep), watch], script)
    runner.run_sync("task")
    for history, calls in zip(watch.histories[1:], script, strict=False):
        assert_paired(history)
        assert history[0].text == "task"
        assert history[-len(calls) - 1].tool_calls == tuple(calls)
        assert len(history) <= max(limit, 2 + len(calls))


async def test_a_token_limit_holds_and_cuts_are_rare_so_that_prompt_caches_last():
    watch = Watch()
    handlers = [HistoryTrimming(max_tokens=2500), watch]
    await runner_for(handlers, [*pages(80), "done"], max_iterations=99)[1].run("task")
    cuts = sum(now < before for before, now in zip(watch.tokens, watch.tokens[1:], strict=False))
    assert 2400 < max(watch.tokens) <= 2500
    assert 5 < cuts < 15


async def test_a_chat_is_cut_at_a_user_message_and_its_transcript_is_whole():
    model, runner = runner_for([HistoryTrimming(max_messages=4, keep=1)], list("1234"))
    for said in "abcd":
        await runner.run(said, conversation_id="c")
    assert texts(model.requests[-1].messages) == ["c", "3", "d"]
    assert "".join(texts(await runner.messages("c"))) == "a1b2c3d4"


async def test_leading_system_messages_and_pinned_ones_stay():
    given = [Message.system("rules"), Message.user("fact", metadata={"pinned": True})]
    given += [Message.assistant("ok"), Message.system("reminder"), Message("user", "task")]
    model, runner = runner_for([HistoryTrimming(max_messages=1)], [*pages(2, size=0), "done"])
    await runner.run(given)
    assert texts(model.requests[-1].messages) == ["rules", "fact", "task", "", "page 1 "]


async def test_a_later_user_message_does_not_take_the_place_of_the_task():
    script = ["not a number", *pages(2), "7"]
    model, runner = runner_for([HistoryTrimming(max_messages=3)], script, output_type=int)
    await runner.run("task")
    assert texts(model.requests[-1].messages, "user") == ["task"]


async def test_tokens_go_by_the_last_usage_until_the_history_is_rewritten():
    before, after = Watch(), Watch()
    one, two = pages(2)
    script = [say("", one, usage=Usage(900, 10)), say("", two, usage=Usage(1900, 10)), "done"]
    await runner_for([before, HistoryTrimming(max_tokens=1500), after], script)[1].run("task")
    assert before.tokens[1:] == [910 + 104, 1910 + 104]
    assert after.tokens[2] < 200


async def test_tokens_count_the_instruction_the_tools_bytes_and_attachments():
    async def tokens(given, **options):
        await runner_for([watch := Watch()], ["done"], **{"tools": [], **options})[1].run(given)
        return watch.tokens[0] - 4

    image = Attachment("https://example.com/a.png", media_type="image/png")
    call = Message.assistant(tool_calls=[tool_call("page", {"text": "x" * 384})])
    assert await tokens("x" * 400, instruction="y" * 40) == 110
    assert await tokens("字" * 400) == 300
    assert await tokens(call) == 100
    assert await tokens(Message.user("", attachments=[image])) == 2000
    assert await tokens("", tools=[page]) > 20


@pytest.mark.parametrize(
    "options",
    [{}, {"max_tokens": 0}, {"max_messages": "9"}, {"max_tokens": 9, "keep": 4}],
)
def test_limits_that_cannot_work_are_refused(options):
    with pytest.raises(DefinitionError, match=f"{[*options][-1] if options else 'max_tokens'}="):
        HistoryTrimming(**options)
