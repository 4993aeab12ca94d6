import anyio

from adk import ChatModelAgent, MemoryStore, Runner
from adk.server import Staff
from graphflow import Chain, Context, RetryPolicy, tool
from graphflow.testing import BrokenStream, ScriptedModel, tool_call
from middleware import Retry
from tests.server.support import answer, answers_to, ask, desk, gated, get, post, refusal, serving


def columns(steps, *names):
    return [tuple(step[name] for name in names) for step in steps]


async def test_an_agents_steps_have_inputs_outputs_and_tokens():
    store = MemoryStore()
    async with serving(desk(), store=store, auth=lambda request: Staff("ada")) as client:
        run = await post(client, "/runs", {"input": "Refund A1", "checkpoint_id": "r"})
        nodes = dict(columns((await get(client, "/runs/r/nodes"))["nodes"], "path", "status"))
        assert (nodes["desk/model"], nodes["desk/tools/refund"]) == ("completed", "waiting")
        await answer(client, run, True)
        reply, approval, result, _, agent = (await get(client, "/runs/r/steps"))["steps"]
    assert (reply["input"][0]["text"], reply["usage"]["input_tokens"]) == ("Refund A1", 10)
    assert columns([approval], "input", "output", "actor") == [
        (run["interrupts"][0]["info"], True, "ada")
    ]
    assert result["output"]["text"] == "900 cents sent"
    assert (agent["input"], agent["usage"]["input_tokens"]) == ("Refund A1", 20)

    async with serving(desk(), store=store) as client:
        steps = (await get(client, "/runs/r/steps"))["steps"]
    assert columns(steps[::2], "input", "retries") == [
        (reply["input"], 0),
        ({"order_id": "A1", "cents": 900}, 0),
        ("Refund A1", 0),
    ]


async def test_retries_of_models_and_nodes_are_counted():
    failures = [OSError(), OSError()]

    async def flaky(text: str) -> str:
        if failures:
            raise failures.pop()
        return text

    model = ScriptedModel([BrokenStream("Hel"), "Hello"])
    agent = ChatModelAgent(model=model, handlers=[Retry(initial_delay=0)])
    chain = Chain(str, name="c").then(flaky, retry=RetryPolicy(initial_delay=0)).then(agent)
    async with serving(chain.compile()) as client:
        await post(client, "/runs", {"input": "Hi", "checkpoint_id": "r"})
        steps = (await get(client, "/runs/r/steps"))["steps"]
    assert columns(steps, "address", "status", "retries") == [
        ("c/flaky", "completed", 2),
        ("c/agent/model", "completed", 1),
        ("c/agent", "completed", 0),
        ("c", "completed", 0),
    ]


async def test_a_step_goes_on_through_its_fallback_and_tells_why_it_needed_one():
    async def broken(count: int) -> str:
        raise OSError("down")

    async def states():
        page = await get(client, "/runs/r/steps")
        return {s["address"]: (s["status"], s["error"]) for s in page["steps"] + page["running"]}

    gate, why = anyio.Event(), {"type_name": "OSError", "message": "down"}
    chain = Chain(int, name="c").then(broken, fallback=gated).compile()
    async with serving(chain, deps=gate) as client:
        await client.post("/runs", json={"input": 1, "checkpoint_id": "r"})
        while "c/broken/:fallback" not in await states():
            await anyio.sleep(0.01)
        assert (await states())["c/broken"] == ("running", why)
        gate.set()
        await get(client, "/runs/r", wait=60)
        assert (await states())["c/broken"] == ("completed", why)


async def test_a_node_and_a_tool_that_fell_back_say_so_after_a_restart_too():
    def broken(text: str) -> str:
        """Fail."""
        raise OSError("down")

    def spare(text: str) -> str:
        return text

    model = ScriptedModel([tool_call("broken", {"text": "a"}), "Done"])
    agent = ChatModelAgent(model=model, tools=[tool(broken, fallback=spare)])
    chain = Chain(str, name="c").then(broken, fallback=spare).then(agent).compile()
    store, pages = MemoryStore(), []
    for _ in range(2):
        async with serving(chain, store=store) as client:
            await post(client, "/runs", {"input": "Hi", "checkpoint_id": "r"})
            pages.append(await get(client, "/runs/r/steps"))
    for page in pages:
        fell_back = [step["address"] for step in page["steps"] if step["fell_back"]]
        assert fell_back == ["c/broken", "c/agent/tools/broken"]


async def test_a_journal_is_read_whole_only_once():
    class Counting(MemoryStore):
        reads = 0

        async def read(self, checkpoint_id, start=0):
            self.reads += start == 0
            return await super().read(checkpoint_id, start)

    store = Counting()
    async with serving(ask, store=store) as client:
        run = await post(client, "/runs", {"input": "?", "checkpoint_id": "r"})
        before = store.reads
        for path in ("", "/steps", "/steps?offset=1", "/nodes", "/step?address=ask/interrupt"):
            (await client.get(f"/runs/r{path}")).raise_for_status()
        assert store.reads == before
        await Runner(ask, store=store).resume("r", answers_to(run, 4)["answers"])
        before = store.reads
        assert (await get(client, "/runs/r"))["output"] == 4
        assert columns((await get(client, "/runs/r/steps"))["steps"], "output") == [(4,), (4,)]
        assert store.reads == before


async def test_the_step_that_failed_a_run_shows_but_not_a_steps_arguments():
    async def login(key: str) -> None:
        raise PermissionError("locked out")

    async def job(ctx: Context) -> None:
        await ctx.step("login", login, "hunter2")

    async with serving(job) as client:
        run = await post(client, "/runs", {"checkpoint_id": "r"})
        response = await client.get("/runs/r/steps")
    assert run["error"] == {"type_name": "PermissionError", "message": "locked out"}
    failed = response.json()["steps"][0]
    assert (failed["address"], failed["error"]) == ("job/login", run["error"])
    assert "hunter2" not in response.text


async def test_steps_under_way_are_listed_apart():
    async with serving(gated, deps=anyio.Event()) as client:
        await client.post("/runs", json={"input": 3, "checkpoint_id": "r"})
        while not (page := await get(client, "/runs/r/steps"))["running"]:
            await anyio.sleep(0.01)
        assert columns(page["running"], "address", "status", "input") == [("gated", "running", 3)]
        await post(client, "/runs/r/cancel")
        page = await get(client, "/runs/r/steps")
        assert columns(page["steps"], "address", "status") == [("gated", "cancelled")]
        assert (page["total"], page["running"]) == (1, [])


async def test_failures_and_attempts_are_there_after_a_restart():
    async def down(text: str) -> str:
        raise OSError("down")

    store = MemoryStore()
    chain = Chain(str, name="c").then(down, retry=RetryPolicy(initial_delay=0)).compile()
    async with serving(chain, store=store) as client:
        await post(client, "/runs", {"input": "Hi", "checkpoint_id": "r"})
    async with serving(chain, store=store) as client:
        steps = (await get(client, "/runs/r/steps"))["steps"]
    assert columns(steps, "address", "status", "retries") == [
        ("c/down", "failed", 2),
        ("c", "failed", 0),
    ]
    error = {"type_name": "OSError", "message": "down"}
    assert columns(steps[0]["attempts"], "status", "error") == [("failed", error)] * 3


async def test_5000_steps_come_in_pages_with_long_values_clipped():
    async def text(number: int) -> str:
        return "x" * (3000 if number == 0 else 1)

    async def long(ctx: Context) -> None:
        for number in range(4999):
            await ctx.call(text, number)

    async with serving(long) as client:
        await post(client, "/runs", {"checkpoint_id": "r"})
        pages = [await get(client, "/runs/r/steps", offset=at, limit=1000) for at in (0, 4000)]
        whole = await get(client, "/runs/r/step", address="long/text")
        nodes = (await get(client, "/runs/r/nodes"))["nodes"]
        assert refusal(await client.get("/runs/r/step?address=x")) == (404, "UnknownStep")
    assert [page["total"] for page in pages] == [5000, 5000]
    last = [*(f"long/text#{number}" for number in range(4001, 5000)), "long"]
    assert [(step["address"], step["input"]) for step in pages[1]["steps"]] == [
        (address, None) for address in last
    ]
    assert columns(pages[0]["steps"][:2], "output", "clipped") == [("x" * 2000, True), ("x", False)]
    assert whole["output"] == "x" * 3000
    assert columns(nodes, "path", "count") == [("long/text", 4999), ("long", 1)]
