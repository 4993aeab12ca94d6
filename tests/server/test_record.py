"""What a step was given, read by a server that did not run it, and trying a model step again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import pytest

from adk import ChatModelAgent, Handler, MemoryStore, Runner
from adk.teams import SequentialAgent
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import END, START, Chain, Context, Graph, Message, RetryPolicy, Workflow, tool
from graphflow.models import BadRequestError, ModelOptions, OverloadedError, WebSearch
from graphflow.testing import ScriptedModel, tool_call
from middleware import Failover, Retry
from tests.server.support import echo, get, refusal, serving

SECRET = "MadeUpSecret0123456789abc"


@asynccontextmanager
async def after_a_restart(target, value="Hi", *, served=None, **options):
    """A client of a server whose store has the run "r", which another Runner made."""
    runner = Runner(target, store=MemoryStore())
    with suppress(OSError, OverloadedError):
        await runner.run(value, checkpoint_id="r", **options)
    async with serving(served or target, store=runner.store) as client:
        client.runner = runner
        yield client


async def request_of(client, address, **query):
    return (await get(client, "/runs/r/step", address=address, **query))["request"]


async def inputs(client):
    steps = (await get(client, "/runs/r/steps"))["steps"]
    return {
        step["address"].partition("/")[2]: ("from", step["input"])
        if step["input_is_partial"]
        else step["input"]
        for step in steps
    }


def try_again(client, address, **body):
    return client.post("/runs/r/step/try", json={"address": address, **body})


def repeating(name="scripted"):
    """A model that says its name and its instruction."""
    model = ScriptedModel(lambda request: f"{name}: {request.messages[0].text}")
    model.name = name
    return model


@dataclass
class Account:
    name: str
    token: str = field(repr=False)


@tool
def look_up(name: str) -> Account:
    """Find an account."""
    return Account(name, SECRET)


async def test_a_model_step_has_its_whole_request_and_what_has_changed():
    class Hurry(Handler):
        async def wrap_model(self, ctx, request, call):
            if request.messages[-1].role == "tool":
                _, *rest = request.messages
                messages = [Message.system("Be very brief. Be kind."), *rest[1:]]
                options = replace(request.options, temperature=0.0)
                request = replace(request, messages=messages, tools=(), options=options)
            return await call(request)

    model = ScriptedModel(["Hello", tool_call("look_up", {"name": "Ann"}), "Done"])
    options = ModelOptions(temperature=0.5, extra={"key": SECRET})
    agent = ChatModelAgent(
        name="a",
        model=model,
        instruction="Be brief. Be kind.",
        tools=[look_up],
        options=options,
        handlers=[Hurry()],
    )
    runner = Runner(agent, store=MemoryStore())
    await runner.run("Earlier", conversation_id="c")
    await runner.run("Find Ann", conversation_id="c", checkpoint_id="r")
    async with serving(agent, store=runner.store) as client:
        first, second = [await request_of(client, f"a/model{nth}") for nth in ("", "#2")]

    for shown, sent in zip((first, second), model.requests[1:], strict=True):
        said = [(message["role"], message["text"]) for message in shown["messages"]]
        assert [("system", shown["instruction"]), *said] == [
            (m.role, m.text) for m in sent.messages
        ]
    assert (first["model"], first["changes"]) == (model.name, None)
    assert first["options"] == {"temperature": 0.5, "extra": {"key": "***"}}
    assert first["tools"] == [
        {"name": "look_up", "description": "Find an account.", "parameters": look_up.parameters}
    ]
    changes = second["changes"]
    assert changes["since"] == "a/model"
    assert changes["settings"] == [{"name": "temperature", "before": 0.5, "now": 0.0}]
    assert [tuple(piece.values()) for piece in changes["instruction"]] == [
        ("kept", "Be "),
        ("added", "very "),
        ("kept", "brief. Be kind."),
    ]
    assert (changes["removed_tools"], changes["added_messages"]) == (["look_up"], [2, 3])
    assert [message["text"] for message in changes["removed_messages"]] == ["Earlier"]
    assert "Ann" in second["messages"][-1]["text"] and SECRET not in repr([first, second])


@dataclass
class Answer:
    text: str


class WithSchemaMode(ScriptedModel):
    def constrain(self, request, schema):
        added = ModelOptions(extra={"response_format": {"name": "answer", "schema": schema}})
        return replace(request, options=request.options | added)


@pytest.mark.parametrize("handlers", [[], [Retry()]])
@pytest.mark.parametrize("is_refused", [False, True])
async def test_a_request_in_a_vendors_schema_mode_is_stored_as_it_was_sent(handlers, is_refused):
    def reply(request):
        if "response_format" not in request.options.extra:
            return tool_call("final_answer", {"text": "Yes"})
        if is_refused:
            raise BadRequestError("No such mode.")
        return '{"text": "Yes"}'

    model, options = WithSchemaMode(reply), ModelOptions(extra={"key": SECRET})
    agent = ChatModelAgent(
        name="a", model=model, output_type=Answer, options=options, handlers=handlers
    )
    async with after_a_restart(agent) as client:
        shown, sent = await request_of(client, "a/model"), model.requests[-1]
        (await try_again(client, "a/model")).raise_for_status()
    assert [tool["name"] for tool in shown["tools"]] == ["final_answer"] * is_refused
    assert shown["options"]["extra"] == {**sent.options.extra, "key": "***"}
    assert model.requests[-1] is not sent and model.requests[-1].options == sent.options


async def test_each_attempt_of_a_failed_model_step_has_its_request():
    def down(request):
        raise OverloadedError("busy")

    main, backup = ScriptedModel(down), ScriptedModel(down)
    backup.name = "backup"
    agent = ChatModelAgent(name="a", model=main, handlers=[Failover.to(backup)])
    async with after_a_restart(agent) as client:
        step = await get(client, "/runs/r/step", address="a/model")
        assert (step["status"], step["request"]["model"]) == ("failed", "backup")
        assert (await request_of(client, "a/model", attempt=1))["model"] == main.name
        missing = await client.get("/runs/r/step?address=a/model&attempt=3")
        assert refusal(missing) == (404, "UnknownRequest")
        trial = (await try_again(client, "a/model")).json()
    assert (trial["model"], trial["error"]["type_name"]) == ("backup", "OverloadedError")


async def double(number: int) -> int:
    return 2 * number


async def add_one(number: int) -> int:
    return number + 1


async def broken(value: object) -> int:
    raise OSError("down")


async def test_the_nodes_of_loops_and_nested_graphs_have_their_inputs_and_so_has_one_that_failed():
    graph = Graph(int, int, name="g")
    graph.add_node("double", double)
    graph.add_node("inner", Chain(int).then(add_one).then(broken, fallback=double).compile())
    graph.add_node("broken", broken)
    graph.add_edge(START, "double")
    graph.add_branch("double", lambda n: "double" if n < 4 else "inner", ["double", "inner"])
    graph.add_edge("inner", "broken")
    graph.add_edge("broken", END)
    async with after_a_restart(graph.compile(), 1) as client:
        assert await inputs(client) == {
            "double": 1,
            "double:route": 2,
            "double#2": 2,
            "double:route#2": 4,
            "inner/add_one": 4,
            "inner/broken/:fallback": 5,
            "inner/broken": 5,
            "inner": 4,
            "broken": 10,
            "": 1,
        }


async def test_nodes_that_run_side_by_side_and_a_merge_have_their_inputs():
    graph = Graph(int, int, name="g")
    graph.add_node("a", double)
    graph.add_node("b", add_one, output_key="b")
    graph.add_node("c", double, output_key="c")
    graph.add_node("broken", broken)
    for edge in [(START, "a"), (START, "b"), ("a", "c"), ("b", "broken"), ("c", "broken")]:
        graph.add_edge(*edge)
    graph.add_edge("broken", END)
    async with after_a_restart(graph.compile(), 3) as client:
        merged = "from", {"b": 4, "c": 12}
        assert await inputs(client) == {"a": 3, "b": 3, "c": 6, "broken": merged, "": 3}


async def test_a_workflows_node_has_the_outputs_that_it_reads_without_what_their_types_hide():
    async def load(name: str) -> Account:
        return Account(name, SECRET)

    async def shout(name: str) -> str:
        return name.upper()

    flow = Workflow(str, str, name="w")
    flow.add_node("load", load).add_input(START)
    flow.add_node("shout", shout).add_input("load", "name")
    flow.end.add_input("shout")
    async with after_a_restart(flow.compile(), "Ann") as client:
        picked = "from", {"load": {"name": "Ann"}}
        assert await inputs(client) == {"load": "Ann", "shout": picked, "": "Ann"}


async def test_a_streams_reader_and_a_node_whose_input_was_edited_have_what_they_got():
    async def letters(text: str) -> AsyncIterator[str]:
        for letter in text:
            yield letter * 2

    async def count(chunks: AsyncIterator[str]) -> int:
        return len([chunk async for chunk in chunks])

    chain = Chain(str, name="c").then(letters).then(count).then(double)
    async with after_a_restart(chain.compile(interrupt_before=["double"]), "ab") as client:
        (interrupt,) = (await get(client, "/runs/r"))["interrupts"]
        await client.runner.resume("r", {interrupt["id"]: {"value": 7}})
        found = await inputs(client)
    assert [found[node] for node in ("letters", "count", "double")] == ["ab", "aabb", 7]


async def test_a_graph_that_a_function_calls_does_not_show_its_argument():
    inner = Chain(str, name="inner").then(len).then(double).compile()

    async def job(ctx: Context, text: str) -> int:
        return await ctx.call(inner, SECRET)

    async with after_a_restart(job) as client:
        found = await inputs(client)
    assert found == {"inner/len": None, "inner/double": len(SECRET), "inner": None, "": "Hi"}


async def test_a_step_that_a_crash_cut_off_is_shown_as_such_until_it_has_run_again():
    async def send(ctx: Context, text: str) -> str:
        return text

    async def job(ctx: Context, text: str) -> str:
        return await ctx.call(send, text)

    class Idle(Runner):
        def worker(self, **options):
            return Runner(echo, store=self.store).worker(**options)  # It adopts no run of `job`.

    runner = Runner(job, store=CrashingStore(before="send"))
    with pytest.raises(SimulatedCrash):
        await runner.run("Hi", checkpoint_id="r")
    async with serving(job, store=runner.store, runner=Idle) as client:
        page = await get(client, "/runs/r/steps")
        assert [step["status"] for step in page["steps"]] == ["crashed"] * 2
        assert page["unsettled"] == ["job/send", "job"]
        await runner.resume("r")
        page = await get(client, "/runs/r/steps", after=page["next_after"])
    assert [(step["status"], step["retries"]) for step in page["steps"]] == [("completed", 0)] * 2
    assert page["unsettled"] == []


async def test_a_resume_is_no_retry():
    failures = [OSError()] * 3

    async def flaky(text: str) -> str:
        if failures:
            raise failures.pop()
        return text

    chain = Chain(str, name="c").then(flaky, retry=RetryPolicy(max_retries=1, initial_delay=0))
    async with after_a_restart(chain.compile()) as client:
        await get(client, "/runs/r/steps")
        await client.runner.resume("r")
        steps = (await get(client, "/runs/r/steps"))["steps"]
    assert [(step["retries"], len(step["attempts"])) for step in steps] == [(2, 4), (0, 2)]


async def test_trying_a_step_again_sends_all_else_as_it_was_and_changes_nothing():
    ran = []

    def pay() -> str:
        """Pay."""
        ran.append("pay")
        return "Paid"

    model = ScriptedModel([tool_call("pay", {}), "Done", tool_call("pay", {})])
    options = ModelOptions(seed=3, stop="END", extra={"auth": {"key": SECRET}})
    agent = ChatModelAgent(
        name="a",
        model=model,
        instruction="Old",
        tools=[pay, WebSearch(max_uses=2)],
        options=options,
    )
    async with after_a_restart(agent, conversation_id="c") as client:
        store = client.runner.store

        async def stored():
            return await store.find(), await store.read("r"), await store.conversation("c")

        before = await stored()
        trial = (await try_again(client, "a/model#2", instruction="New")).json()
        assert await stored() == before
        assert refusal(await try_again(client, "a/tools/pay")) == (404, "UnknownRequest")
        assert refusal(await try_again(client, "a/nothing")) == (404, "UnknownStep")
    _, old, new = model.requests
    assert list(new.messages) == [Message.system("New"), *old.messages[1:]]
    assert (new.options, [tool.name for tool in new.tools]) == (old.options, ["pay"])
    assert (trial["reply"]["tool_calls"][0]["name"], ran) == ("pay", ["pay"])


def child(name="child"):
    return ChatModelAgent(name=name, description="Knows.", model=repeating(name))


def with_a_child():
    model = ScriptedModel([tool_call("child", {"request": "Hi"}), "Done"])
    return ChatModelAgent(name="t", model=model, tools=[child().as_tool()])


def calling_two():
    agents = [child("other"), child()]
    for agent in agents:
        agent.__work__().config.model.name = "the same"

    async def t(ctx: Context, text: str) -> list[str]:
        return [await ctx.call(agent, text) for agent in agents]

    return t


@pytest.mark.parametrize(
    ("make", "address"),
    [
        (with_a_child, "t/tools/child/run/child/model"),
        (lambda: SequentialAgent([child("other"), child()], name="t"), "t/child/model"),
        (lambda: Chain(str, name="t").then(repeating("child")).compile(), "t/model"),
        (
            lambda: Chain(str, name="t").then(repeating("child").with_output(str)).compile(),
            "t/model/model",
        ),
        (calling_two, "t/child/model"),
    ],
)
async def test_a_step_is_tried_with_its_own_model_in_the_code_of_a_new_process(make, address):
    async with after_a_restart(make(), served=make()) as client:
        trial = (await try_again(client, address, instruction="New")).raise_for_status().json()
    assert trial["reply"]["text"] == "child: New"


async def test_a_step_whose_model_was_replaced_is_tried_with_the_new_one():
    old, new = (ChatModelAgent(name="a", model=repeating(name)) for name in ("old", "new"))
    async with after_a_restart(old, served=new) as client:
        assert (await try_again(client, "a/model")).json()["model"] == "new"


async def test_a_model_is_not_guessed():
    by_tenant = {"Hi": repeating(), "other": repeating()}

    async def job(ctx: Context, tenant: str) -> Message:
        return await ctx.call(by_tenant[tenant], "Hello")

    async with after_a_restart(job) as client:
        assert refusal(await try_again(client, "job/model")) == (409, "UnknownModel")
        del by_tenant["other"]
        assert (await try_again(client, "job/model")).json()["reply"]["text"] == "scripted: Hello"


async def test_a_mask_is_never_sent_in_place_of_a_key():
    agent, options = child("a"), [ModelOptions(extra={"key": SECRET})]
    async with after_a_restart(agent, options=options) as client:
        assert refusal(await try_again(client, "a/model")) == (409, "UnknownOption")
