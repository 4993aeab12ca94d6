from dataclasses import dataclass

import pytest

from adk import ChatModelAgent, Reject
from graphflow import Context, DefinitionError, InvalidValueError, Message
from graphflow.testing import BrokenStream, ScriptedModel, tool_call
from middleware import AgentStoppedError, Guardrail, Retry
from tests.agents.support import only, texts
from tests.middleware.support import Screen, noting, runner_for, use


def redact(text):
    return text.replace("secret", "***")


def refuse(text):
    return Reject("a secret") if "secret" in text else True


@dataclass
class Note:
    text: str


async def test_every_new_user_message_is_checked_once():
    seen = []
    guard = Guardrail(check_input=lambda text: seen.append(text) or redact(text))
    model, runner = runner_for([guard], ["1", "2"])
    await runner.run("a secret", conversation_id="c")
    given = [Message.user("b secret"), Message.assistant("ok"), Message.user("c")]
    await runner.run(given, conversation_id="c")
    assert seen == ["a secret", "b secret", "c"]
    assert texts(model.requests[1].messages, "user") == ["a ***", "b ***", "c"]
    assert texts(await runner.messages("c"), "user") == ["a ***", "b ***", "c"]


async def test_refused_input_never_reaches_the_model_not_in_a_later_run_either():
    model, runner = runner_for([Guardrail(check_input=refuse, answer="No.")], ["hello"])
    refused = await runner.run("secret", conversation_id="c")
    await runner.run("hi", conversation_id="c")
    assert (refused.output, refused.stop_reason) == ("No.", "guardrail")
    assert texts(model.requests[0].messages) == ["[This message was withheld.]", "No.", "hi"]


@pytest.mark.parametrize("side", ["input", "output"])
async def test_without_an_answer_a_refusal_is_an_error_with_the_reason(side):
    _, runner = runner_for([Guardrail(**{f"check_{side}": refuse})], ["secret"])
    with pytest.raises(AgentStoppedError, match=rf"{side} \(a secret\)") as raised:
        await (screen := Screen()).follow(runner.stream("secret"))
    assert (raised.value.stop_reason, screen.ever) == ("guardrail", "")


async def test_only_checked_text_is_streamed():
    aside = Message.assistant("One secret. ", tool_calls=[use("a")])
    script = [BrokenStream("secret"), aside, "All is well."]
    handlers = [Retry(initial_delay=0), Guardrail(check_output=redact)]
    _, runner = runner_for(handlers, script, tools=[noting([])])
    result = await (screen := Screen()).follow(runner.stream("go"))
    assert screen.ever == screen.text == "One ***. All is well."
    assert (result.messages[1].text, result.stop_reason) == ("One ***. ", "completed")


async def test_the_calls_of_a_refused_reply_do_not_run():
    ledger, script = [], [Message.assistant("secret", tool_calls=[use("a")])]
    guard = Guardrail(check_output=lambda text: "secret" not in text, answer="No.")
    _, runner = runner_for([guard], script, tools=[noting(ledger)])
    result = await (screen := Screen()).follow(runner.stream("go"))
    assert (texts(result.messages), result.stop_reason) == (["go", "No."], "guardrail")
    assert (ledger, screen.ever) == ([], "No.")


@pytest.mark.parametrize(
    "reply", [tool_call("final_answer", {"text": "secret"}), '{"text": "secret"}']
)
@pytest.mark.parametrize(
    ("check", "ending"),
    [(redact, (Note("***"), "completed")), (refuse, (Note("No."), "guardrail"))],
)
async def test_a_typed_output_is_checked(reply, check, ending):
    guard = Guardrail(check_output=check, answer=Note("No."))
    result = await runner_for([guard], [reply], output_type=Note)[1].run("go")
    assert (result.output, result.stop_reason) == ending


async def test_a_result_that_is_returned_directly_is_checked_and_others_are_not():
    tools = [noting([]), noting([], "end", return_directly=True)]
    script = [use("secret"), use("secret", "end")]
    result = await runner_for([Guardrail(check_output=redact)], script, tools=tools)[1].run("go")
    assert (result.messages[2].text, result.output) == ("value of secret", "value of ***")


async def test_a_check_can_be_an_agent():
    judge = ChatModelAgent(name="judge", model=ScriptedModel(["false"]), output_type=bool)
    _, runner = runner_for([Guardrail(check_input=judge, answer="No.")], [])
    assert (await runner.run("go")).output == "No."


async def test_a_person_who_checks_a_reply_lets_through_that_very_reply():
    async def ask(ctx: Context, text: str) -> bool:
        return await ctx.interrupt(text, bool)

    _, runner = runner_for([Guardrail(check_output=ask)], ["Seen.", "Unseen."])
    paused = await (screen := Screen()).follow(runner.stream("go", checkpoint_id="r"))
    assert (screen.ever, texts(paused.messages)) == ("", ["go"])
    result = await screen.follow(runner.stream_resume("r", {only(paused).id: True}))
    assert result.output == screen.ever == "Seen."


@pytest.mark.parametrize(
    ("check", "error"),
    [(lambda text: None, InvalidValueError), (lambda text: 1 / 0, ZeroDivisionError)],
)
async def test_a_check_that_gives_no_verdict_lets_nothing_through(check, error):
    with pytest.raises(error):
        await runner_for([Guardrail(check_input=check, answer="No.")], ["hi"])[1].run("go")


@pytest.mark.parametrize("options", [{}, {"check_input": "secret"}])
def test_it_needs_a_check(options):
    with pytest.raises(DefinitionError):
        Guardrail(**options)


@pytest.mark.parametrize("reply", ["secret", tool_call("final_answer", {"value": "secret"})])
async def test_a_refusal_ends_a_typed_agent_whose_answer_is_text(reply):
    guard = Guardrail(check_output=refuse, answer="No.")
    result = await runner_for([guard], [reply], output_type=Note | str)[1].run("go")
    assert (result.output, result.stop_reason) == ("No.", "guardrail")


def test_an_answer_of_another_type_than_the_output_is_refused_before_any_run():
    with pytest.raises(DefinitionError, match=r"answer= of Guardrail is a str.*output_type"):
        runner_for([Guardrail(check_output=refuse, answer="No.")], [], output_type=Note)
