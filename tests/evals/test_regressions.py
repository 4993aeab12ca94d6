"""What the evaluators of a saved case take for a regression, and what they let pass."""

import json
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

import pytest

from adk import ChatModelAgent, Handler, Runner
from adk.evals import evaluate, load_cases, regressions, save_case
from graphflow import Chain, Context, Message, pure
from graphflow.testing import ScriptedModel, tool_call

QUESTION = "Ann Lee asks about A1."


async def failed(before, after, score=None):
    """The evaluators that fail when a run of one target is a case for the other."""
    await (runner := Runner(before)).run(QUESTION, checkpoint_id="r")
    if score is not None:
        await runner.give_feedback("r", score)
    await save_case(runner, "r", "cases.yaml")
    found = regressions(await evaluate(Runner(after), load_cases("cases.yaml")))
    return [line.removeprefix("r: ").removesuffix(" failed") for line in found]


def verify() -> str:
    """Check who is asking."""
    return "verified"


def refund() -> str:
    """Refund the order."""
    return "refunded"


def saying(*replies, **options):
    def script(request):
        return replies[sum(message.role == "assistant" for message in request.messages)]

    return ChatModelAgent(model=ScriptedModel(script), tools=[verify, refund], **options)


@pytest.mark.parametrize(
    ("now", "score", "expected"),
    [
        ("No.", None, []),
        ("", None, ["same_answer"]),
        (" \n", None, ["same_answer"]),
        ("No.", 0, []),
        ("", 0, ["not_empty"]),
    ],
)
async def test_a_text_may_be_reworded_but_not_empty(now, score, expected):
    assert await failed(saying("Yes"), saying(now), score) == expected


@dataclass
class Ticket:
    queue: Literal["needs review", "all done"] = "all done"
    order: str = "A1"
    customer: str = "Ann Lee"
    amount: float = 19.9
    urgent: bool = False
    reason: str | None = "It came late."
    advice: list[str] = field(default_factory=lambda: ["Say sorry.", "Send another."])
    parts: list[int] = field(default_factory=lambda: [1, 2])
    tags: set[str] = field(default_factory=lambda: {"late", "tea"})
    id: uuid.UUID = field(default_factory=uuid.uuid4)


def filing(**fields):
    arguments = {"reason": "It came late.", "advice": ["Say sorry.", "Send another."], **fields}
    return saying(tool_call("final_answer", arguments), output_type=Ticket)


@pytest.mark.parametrize(
    "fields",
    [{}, {"reason": "Delayed"}, {"advice": ["Apologise and resend."]}, {"tags": ["tea", "late"]}],
)
async def test_the_free_text_of_a_typed_answer_may_be_reworded(fields):
    assert await failed(filing(), filing(**fields)) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"queue": "needs review"},
        {"order": "B2"},
        {"customer": "Bob Ray"},
        {"amount": 199},
        {"urgent": True},
        {"reason": ""},
        {"reason": None},
        {"advice": []},
        {"parts": [2, 1]},
        {"tags": ["late"]},
        {"id": str(uuid.UUID(int=1))},
    ],
)
async def test_the_rest_of_a_typed_answer_may_not_differ(fields):
    assert await failed(filing(), filing(**fields)) == ["same_answer"]


@pytest.mark.parametrize(
    ("now", "expected"), [({"reason": "货物\n延误了。"}, []), ({"urgent": True}, ["same_answer"])]
)
async def test_so_it_is_for_a_typed_model_node(now, expected):
    def graph(fields):
        model = ScriptedModel(lambda _: json.dumps(fields))
        return Chain(str).then(model.with_output(Ticket)).compile()

    assert await failed(graph({}), graph(now)) == expected


async def test_text_that_code_picks_is_no_rewording():
    def graph(verdict):
        @pure
        def decide(reply: Message) -> str:
            return "You get a refund." if reply.text == "yes" else "We cannot help."

        return Chain(str).then(ScriptedModel(lambda _: verdict)).then(decide).compile()

    assert await failed(graph("yes"), graph("no")) == ["same_answer"]


def writing(reply="It is late.", **values):
    class Notes(Handler):
        async def after_agent(self, ctx, state):
            fresh = {"at": datetime.now(UTC), "seconds": time.time(), "id": uuid.uuid4().hex}
            await ctx.update_session(lambda session: session.update(values, **fresh))

    return saying(reply, handlers=[Notes()], output_key="said")


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (writing("Sorry for the delay.", state="still open"), []),
        (writing(state="closed for good"), ["same_session"]),
        (writing(state="still open", vip=True), ["same_session"]),
        (writing(), ["same_session"]),
    ],
)
async def test_the_session_has_to_end_the_same(now, expected):
    assert await failed(writing(state="still open"), now) == expected


def stepping(*functions, together=False):
    async def desk(ctx: Context, text: str) -> None:
        arms = [lambda ctx, fn=fn: ctx.step(fn.__name__, fn) for fn in functions]
        if together:
            await ctx.map("each", echo, [fn.__name__ for fn in functions])
        for arm in () if together else arms:
            await arm(ctx)

    return desk


def echo(text: str) -> str:
    return text


VERIFY, REFUND = tool_call("verify"), tool_call("refund")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (saying(VERIFY, REFUND, "Done."), saying(REFUND, VERIFY, "Done."), ["same_calls"]),
        (saying([VERIFY, REFUND], "Done."), saying([REFUND, VERIFY], "Done."), []),
        (saying([VERIFY, REFUND], "Done."), saying(REFUND, VERIFY, "Done."), []),
        (saying(VERIFY, REFUND, "Done."), saying([REFUND, VERIFY], "Done."), []),
        (stepping(verify, refund), stepping(refund, verify), ["same_calls"]),
        (stepping(verify, refund, together=True), stepping(refund, verify, together=True), []),
    ],
)
async def test_calls_that_ran_in_turn_have_to_keep_their_order(before, after, expected):
    assert await failed(before, after) == expected


async def test_a_rehearsal_says_what_has_moved_and_what_was_written():
    await (runner := Runner(saying(VERIFY, REFUND, "Done.", output_key="said"))).run(
        "Go", checkpoint_id="r"
    )
    today = Runner(saying(REFUND, VERIFY, "Fine.", output_key="said"), store=runner.store)
    told = str(await today.rehearse("r"))
    assert "calls:\n  moved tool verify {} (now after refund)\n" in told
    assert 'session:\n  said: "Done." -> "Fine."' in told
