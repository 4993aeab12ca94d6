import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from adk import InvalidOutputError, Runner
from adk.teams import MessageHub, TeamMessage
from graphflow import Context, InvalidValueError, StepError, StepTimeoutError
from tests.agents.support import only
from tests.teams.support import final, heard, member, run


class Vote(BaseModel):
    score: int = Field(le=10)


async def never(request):
    await anyio.sleep_forever()


async def through_a_pause(members, use, **options):
    """What `use` makes of a hub, which has to be the same live and replayed."""
    seen = []

    async def meeting(ctx: Context) -> None:
        hub = MessageHub(ctx, members, **options)
        seen.append((await use(hub), hub.messages))
        await ctx.interrupt("Go on?")

    runner = Runner(meeting)
    paused = await runner.run()
    await runner.resume(paused.checkpoint_id, {only(paused).id: True})
    live, replayed = seen
    assert live == replayed
    return live[0]


async def test_a_broadcast_reaches_all_and_a_message_only_its_addressee():
    a, b = member("a", "a1", "a2"), member("b", "b1")

    async def use(hub):
        hub.broadcast(
            TeamMessage("Agenda", sender="chair", payload=Vote(score=1), metadata={"n": 1})
        )
        hub.broadcast(await hub.send("a", "Between us"))
        return await hub.gather("Last words?")

    replies = await through_a_pause([a, b], use)
    agenda, last = ("user", 'chair said:\nAgenda\n{"score":1}'), ("user", "Last words?")
    assert heard(a) == [agenda, ("user", "Between us"), ("assistant", "a1"), last]
    assert heard(b) == [agenda, ("user", "a said:\na1"), last]
    assert b.requests[0].messages[0].metadata == {"n": 1}
    assert [(reply.sender, reply.text) for reply in replies] == [("a", "a2"), ("b", "b1")]
    assert len({reply.id for reply in replies} - {""}) == 2


async def test_a_message_from_another_hub_displaces_none():
    a, b = member("a", "a1"), member("b", "b1")

    async def meeting(ctx: Context) -> None:
        first, second = MessageHub(ctx, [a]), MessageHub(ctx, [b])
        second.broadcast(await first.send("a", "Well?"), "Background")
        await second.send("b", "And you?")

    await run(meeting, None)
    assert [text for _, text in heard(b)] == ["a said:\na1", "Background", "And you?"]


async def test_a_reply_that_fails_its_schema_goes_back_to_its_sender_alone():
    sloppy = member("sloppy", "Eleven!", '{"score": 11}', '```json\n{"score": 9}\n```')
    typed = member("typed", final(score=2), output_type=Vote)
    replies = await through_a_pause([sloppy, typed], lambda hub: hub.gather("?", output_type=Vote))
    assert [reply.payload for reply in replies] == [Vote(score=9), Vote(score=2)]
    assert '"maximum":10' in heard(sloppy, 0)[-1][1]
    assert "less than or equal to 10" in heard(sloppy)[-1][1]
    assert heard(typed) == [("user", "?")]


@pytest.mark.parametrize("match_inputs", [True, False])
@pytest.mark.parametrize("delays", [(0, 0, 0), (0.002, 0.003, 0), (0, 0.003, 0.002)])
async def test_retries_side_by_side_replay_however_they_took_turns(delays, match_inputs):
    def slow_member(name, delay, *texts):
        unsaid = iter(texts)

        async def reply(request):
            await anyio.sleep(delay)
            return next(unsaid)

        return member(name, reply)

    members = [
        slow_member("a", delays[0], "no", "never", "1"),
        slow_member("b", delays[1], "2"),
        slow_member("c", delays[2], "no", "never", "3"),
    ]
    replies = await through_a_pause(
        members, lambda hub: hub.gather("?", output_type=int), match_inputs=match_inputs
    )
    assert [reply.payload for reply in replies] == [1, 2, 3]


async def test_the_silent_the_failed_and_the_hopeless_get_placeholders(caplog):
    members = [
        member("silent", never),
        member("failed", OSError("down")),
        member("hopeless", "no", "no"),
        member("good", "7"),
    ]

    async def use(hub):
        late = await hub.gather("?", to=["silent"], timeout=0.01, require_all=False)
        rest = ["good", "failed", "hopeless"]
        return late + await hub.gather("?", to=rest, output_type=int, require_all=False)

    replies = await through_a_pause(members, use, max_output_retries=1)
    assert [(reply.sender, reply.payload, reply.error.partition(":")[0]) for reply in replies] == [
        ("silent", None, "StepTimeoutError"),
        ("good", 7, ""),
        ("failed", None, "OSError"),
        ("hopeless", None, "InvalidOutputError"),
    ]
    assert replies[0].text == "(silent gave no reply.)"
    assert "Going on without 'failed': OSError: down" in caplog.text


async def test_with_require_all_silence_fails_the_run_and_a_resume_asks_again():
    patience, members = [0.01], [member("a", never)]

    async def meeting(ctx: Context) -> str:
        return (await MessageHub(ctx, members).gather("?", timeout=patience[0]))[0].text

    runner = Runner(meeting)
    with pytest.raises(StepTimeoutError, match="'a' took longer"):
        await runner.run(checkpoint_id="x")
    patience[0], members[0] = None, member("a", "Here.")
    assert (await runner.resume("x")).output == "Here."


async def test_a_failed_gather_that_is_caught_replays_the_same():
    async def use(hub):
        try:
            await hub.gather("?")
        except StepError as error:
            return error.type_name, await hub.send("a", "You, then.")

    members = [member("a", lambda request: "Yes."), member("b", OSError("down"))]
    failure, reply = await through_a_pause(members, use)
    assert (failure, reply.text) == ("OSError", "Yes.")


@pytest.mark.parametrize(
    ("use", "error", "hint"),
    [
        (lambda hub: hub.send("b", "?"), InvalidValueError, r"The names are \['a'\]"),
        (lambda hub: hub.gather("?", to=["b"]), InvalidValueError, "not a member's name"),
        (lambda hub: hub.send("a", {"x": 1}), InvalidValueError, r"TeamMessage\(payload"),
        (lambda hub: hub.send("a", TeamMessage(payload=object())), InvalidValueError, "JSON"),
        (lambda hub: hub.send("a", "?", output_type=int), InvalidOutputError, "in 3 tries"),
    ],
)
async def test_mistakes_are_named(use, error, hint):
    async def meeting(ctx: Context) -> None:
        await use(MessageHub(ctx, [member("a", lambda request: "no")]))

    with pytest.raises(error, match=hint):
        await run(meeting, None)


@settings(max_examples=20)
@given(st.lists(st.sampled_from(["a", "b", "all", "gather"]), max_size=8))
def test_a_member_hears_what_was_meant_for_it_once_and_in_order(moves):
    members = [member(name, lambda request: "ok") for name in "ab"]

    async def use(hub):
        for number, move in enumerate([*moves, "gather"]):
            if move == "all":
                hub.broadcast(str(number))
            else:
                await (hub.gather(str(number)) if move == "gather" else hub.send(move, str(number)))

    anyio.run(through_a_pause, members, use)
    for agent, other in zip(members, "ba", strict=True):
        meant = [str(number) for number, move in enumerate([*moves, "gather"]) if move != other]
        assert [text for role, text in heard(agent) if role == "user"] == meant


async def test_a_hidden_field_is_kept_when_a_reply_is_read_as_another_type():
    class Secret(BaseModel):
        score: int = Field(repr=False)

    voter = member("a", final(score=7), output_type=Secret)
    reply = await through_a_pause([voter], lambda hub: hub.send("a", "Vote.", output_type=Vote))
    assert reply.payload == Vote(score=7)
