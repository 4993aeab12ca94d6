import re

import pytest

from adk import ChatModelAgent, MaxIterationsError, Runner, exit_tool
from adk.teams import GroupChat, Verdict
from graphflow import DefinitionError, InvalidValueError
from graphflow.models import OverloadedError
from graphflow.testing import ScriptedModel, tool_call
from middleware import Retry
from tests.agents.support import only
from tests.teams.support import Person, final, heard, leave, member, run, speakers

YES, NO = final(approved=True), final(approved=False, reason="too risky")


def critic(*verdicts):
    return member("critic", *verdicts, output_type=Verdict)


async def test_speakers_take_turns_until_the_limit():
    result = await run(GroupChat([member("a", "a1", "a2"), member("b", "b1")], max_rounds=3))
    assert (speakers(result), result.output) == (["a", "b", "a"], "a2")
    assert result.stop_reason == "max_rounds"


async def test_a_condition_or_an_exit_ends_the_chat():
    a, b = member("a", "a1", "a2"), member("b", "DONE", leave("bye"), tools=[exit_tool])
    by_word = await run(GroupChat([a, b], until=lambda said: re.search("DONE", said[-1].text)))
    by_exit = await run(GroupChat([a, b], output_from="a"))
    assert (by_word.output, by_word.stop_reason) == ("DONE", "completed")
    assert (by_exit.output, by_exit.stop_reason) == ("a2", "completed")


async def test_a_model_chooses_by_the_descriptions_and_is_held_to_the_names():
    model = ScriptedModel([OverloadedError("busy"), final(value="zed"), final(value="b"), '"a"'])
    agents = [member("a", "a1"), member("b", "b1", description="Knows {figures}.")]
    chat = GroupChat(agents, speaker=model, handlers=[Retry(initial_delay=0)], max_rounds=2)
    assert speakers(await run(chat)) == ["b", "a"]
    assert "- a\n- b: Knows {figures}." in model.requests[0].messages[0].text
    assert "b said:\nb1" in [message.text for message in model.requests[-1].messages]


async def test_a_member_may_be_named_for_its_part_in_the_chat():
    agents = [member("moderator", "Welcome."), member("speaker", "Thanks.")]
    model = ScriptedModel([final(value="moderator"), final(value="speaker")])
    assert (await run(GroupChat(agents, speaker=model, max_rounds=2))).output == "Thanks."


async def test_a_functions_choice_is_stored_unless_it_is_no_name():
    choices = ["nobody", "a", "Person", "a"]
    chat = GroupChat(
        [member("a", "1", "2"), Person()], speaker=lambda _: choices.pop(0), max_rounds=3
    )
    runner = Runner(chat)
    with pytest.raises(InvalidValueError, match="'nobody' is not a member's name"):
        await runner.run("go", checkpoint_id="x")
    result = await runner.resume("x", {only(await runner.resume("x")).id: "Hi"})
    assert speakers(result) == ["a", "Person", "a"]


async def test_a_vetoed_reply_goes_back_and_counts_for_nothing():
    a, b = member("a", "DONE rashly", "Carefully"), member("b", "DONE")
    chat = GroupChat(
        [a, b], critic=critic(NO, YES, YES), until=lambda said: "DONE" in said[-1].text
    )
    result = await run(chat)
    assert [message.text for message in result.messages] == ["go", "Carefully", "DONE"]
    assert heard(a)[-2] == ("assistant", "DONE rashly") and "too risky" in heard(a)[-1][1]
    assert heard(b) == [("user", "go"), ("user", "a said:\nCarefully")]


async def test_a_vetoed_reply_is_never_the_output():
    chat = GroupChat([member("a", "fine", "bad")], critic=critic(YES, NO), max_rounds=2)
    assert (await run(chat)).output == "fine"
    with pytest.raises(MaxIterationsError, match="every reply vetoed"):
        await run(GroupChat([member("a", "bad")], critic=critic(NO), max_rounds=1))


async def test_a_team_speaks_the_language_of_the_agent_above_it():
    b = member("b", "b1")
    chat = GroupChat([member("a", "a1"), b], max_rounds=2, name="chat")
    model = ScriptedModel([tool_call("chat", {"request": "go"}), "好"])
    await run(ChatModelAgent(model=model, tools=[chat.as_tool()], language="zh"))
    assert heard(b)[-1] == ("user", "a 说：\na1")


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"critic": member("critic")}, "output_type=Verdict"),
        ({"speaker": "auto"}, "ChatModel or a function"),
        ({"handlers": [Retry()]}, "speaker= model"),
        ({"critic": critic(), "output_from": "critic"}, "not a member's name"),
    ],
)
def test_a_chat_that_cannot_work_is_refused(options, hint):
    with pytest.raises(DefinitionError, match=hint):
        GroupChat([member("a")], **options)
