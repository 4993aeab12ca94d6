"""Two runs side by side."""

from hypothesis import given, settings
from hypothesis import strategies as st

from adk import ChatModelAgent, MemoryStore, Runner
from adk.wire.text_changes import text_changes
from graphflow import Attachment, Message, Usage, tool
from graphflow.testing import ScriptedModel, tool_call
from tests.server.support import answer, desk, echo, get, post, refusal, serving
from tests.server.test_odd_values import ODD


@tool
def lookup(order: str) -> str:
    """Find an order."""
    return f"{order} has shipped"


def clerk(instruction, *orders):
    replies = [*(tool_call("lookup", {"order": order}) for order in orders), "It has shipped."]
    model = ScriptedModel(replies)
    return ChatModelAgent(name="clerk", instruction=instruction, model=model, tools=[lookup])


def differences(parts):
    """What is marked on each side, for the parts that differ."""

    def marks(pieces):
        return pieces and [piece["text"] for piece in pieces if piece["differs"]]

    return {p["name"]: (marks(p["left"]), marks(p["right"])) for p in parts if p["differs"]}


async def test_only_what_differs_is_marked_and_an_extra_round_keeps_the_rest_in_line():
    store = MemoryStore()
    for id, agent in [
        ("a", clerk("Be brief.", "A1")),
        ("same", clerk("Be brief.", "A1")),
        ("b", clerk("Be kind.", "B2", "C3")),
    ]:
        await Runner(agent, store=store).run("Where is it?", checkpoint_id=id, conversation_id=id)
    async with serving(clerk(""), store=store) as client:
        same = await get(client, "/runs/a/comparison", to="same")
        assert [differences(item["parts"]) for item in (same, *same["steps"])] == [{}] * 4

        steps = (await get(client, "/runs/a/comparison", to="b"))["steps"]
        assert [(step["left"], step["right"]) for step in steps] == [
            ("clerk/model", "clerk/model"),
            ("clerk/tools/lookup", "clerk/tools/lookup"),
            ("clerk/model#2", "clerk/model#2"),
            (None, "clerk/tools#2/lookup"),
            (None, "clerk/model#3"),
        ]
        order = (["A1"], ["B2"])
        assert differences(steps[0]["parts"]) == {
            "Instruction": (["brief"], ["kind"]),
            "Reply": order,
        }
        assert differences(steps[1]["parts"]) == {"Arguments": order, "Result": order}
        page = await get(client, "/runs/a/comparison", to="b", offset=1, limit=2)
        assert (page["steps"], page["total"]) == (steps[1:3], 5)
        unknown = await client.get("/runs/a/comparison", params={"to": "nothing"})
        assert refusal(unknown) == (404, "CheckpointNotFoundError")


async def test_two_files_of_one_name_differ_and_so_does_the_end_of_a_long_text():
    store, long = MemoryStore(), "word " * 2000
    for id in "ab":
        file = Attachment.from_bytes(id.encode(), media_type="image/png", name="scan.png")
        said = Message.user(long + id, attachments=[file])
        await Runner(clerk(""), store=store).run(said, checkpoint_id=id)
    async with serving(clerk(""), store=store) as client:
        comparison = await get(client, "/runs/a/comparison", to="b")
    for name, item in (("Input", comparison), ("Messages", comparison["steps"][0])):
        left, right = differences(item["parts"])[name]
        assert (left[0], right[0], len(left)) == ("a", "b", 2)


async def test_odd_values_and_data_that_looks_like_a_message_are_compared():
    lookalikes = [
        {"role": "user", "name": "Ann"},
        {"role": "user", "name": "Bob"},
        {"role": "user", "text": "Hi", "age": 7},
        {"role": "user", "text": "Hi", "age": 8},
        {"role": "user", "attachments": ["a.png"]},
    ]
    runner, values = Runner(echo), [*ODD.values(), *lookalikes]
    for number, value in enumerate(values):
        await runner.run(value, checkpoint_id=str(number))
    async with serving(echo, store=runner.store) as client:
        for number in range(1, len(values)):
            comparison = await get(client, f"/runs/{number}/comparison", to=number - 1)
            assert differences(comparison["parts"]).keys() == {"Input", "Output"}


async def test_runs_whose_conversation_is_lost_are_compared_without_their_requests():
    class Forgetful(MemoryStore):
        async def conversation(self, conversation_id, start=0):
            return [] if is_lost else await super().conversation(conversation_id, start)

    store, is_lost = Forgetful(), False
    for id in "ab":
        await Runner(clerk(""), store=store).run(id, checkpoint_id=id, conversation_id="c")
    async with serving(clerk(""), store=store) as client:
        await get(client, "/runs/b")
        is_lost = True
        (step,) = (await get(client, "/runs/b/comparison", to="a"))["steps"]
    assert differences(step["parts"]).keys() == {"Request", "Model", "Tools", "Messages"}


async def test_a_fork_is_compared_by_its_answers():
    async with serving(desk()) as client:
        await answer(
            client, await post(client, "/runs", {"input": "Hi", "checkpoint_id": "a"}), True
        )
        await client.post("/runs/a/fork", json={"new_id": "b", "at": "desk/tools/refund"})
        await answer(client, await post(client, "/runs/b/resume"), False)
        comparison = await get(client, "/runs/a/comparison", to="b")
    first, approval, *_ = (differences(step["parts"]) for step in comparison["steps"])
    assert (first, approval) == ({}, {"Answer": (["true"], ["false"])})
    assert comparison["left"]["cost"] is None  # The model has no price.


async def test_the_cost_of_a_fork_includes_the_calls_that_it_has_copied():
    class Listed(ScriptedModel):
        provider = "anthropic"

    model = Listed([Message.assistant("Hi", usage=Usage(1000, 100))], name="claude-haiku-4-5")
    runner = Runner(agent := ChatModelAgent(name="clerk", model=model))
    await runner.run("Hello", checkpoint_id="a")
    await runner.fork("a", "b")
    await runner.resume("b")
    async with serving(agent, store=runner.store) as client:
        comparison = await get(client, "/runs/a/comparison", to="b")
    assert (
        comparison["left"]["cost"]
        == comparison["right"]["cost"]
        == (await runner.usage())[None].cost
        > 0
    )


TEXTS = st.builds(str.__mul__, st.text("ab \n中", max_size=12), st.sampled_from([1, 1, 200]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(TEXTS, TEXTS)
def test_the_pieces_make_up_both_texts(left, right):
    pieces = text_changes(left, right)
    for text, other in ((left, "added"), (right, "removed")):
        made = "".join(piece.text for piece in pieces if piece.edit != other)
        assert made == ("" if left == right else text)
