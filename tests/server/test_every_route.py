"""Every route, as a stranger, as another user, as the owner and as staff.

A new route fails here until it has an entry in ROUTES.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

import pytest

from adk import ChatModelAgent, MemoryStore, Runner
from adk.server import Staff
from graphflow import Message, tool
from graphflow.testing import ScriptedModel, tool_call
from tests.server.support import get, serving

OWN, INTERNAL = "anns-own", "staff-only"
"""What is marked with the first is for Ann and staff, and with the second for staff."""
RUN, TALK = f"{OWN}-run", f"{OWN}-talk"
ONE_RUN = "/runs/{checkpoint_id}"
ONE_TALK = "/conversations/{conversation_id}"


@dataclass
class Route:
    """Who may call a route, and a request to it that is about Ann's run or conversation."""

    allows: str
    """"anyone", "users" or "staff"."""
    body: Callable | dict | None = None
    query: str = ""
    shows_own: bool = False
    """The owner's response has something of hers."""


def ag_ui(stage):
    said = [{"id": "m", "role": "user", "content": "Hello"}]
    return {"threadId": TALK, "runId": RUN, "messages": said}


def last_question(stage):
    questions = [message for message in stage.messages if message.role == "user"]
    return {"to": questions[-1].id, "if_paused": "cancel"}


def mcp(stage):
    call = {"name": "wait_for_run", "arguments": {"checkpoint_id": RUN}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}


ROUTES = {
    "GET /health": Route("anyone"),
    "GET /sign-in": Route("anyone"),
    "POST /sign-in": Route("anyone", {"token": "t"}),
    "DELETE /sign-in": Route("anyone"),
    "GET /targets": Route("users"),
    "GET /runs": Route("users", shows_own=True),
    "POST /runs": Route(
        "users", {"input": "Hi", "conversation_id": TALK, "if_paused": "cancel"}, "wait=9", True
    ),
    f"GET {ONE_RUN}": Route("users", shows_own=True),
    f"GET {ONE_RUN}/events": Route("users", shows_own=True),
    f"POST {ONE_RUN}/resume": Route("users", query="wait=9", shows_own=True),
    f"POST {ONE_RUN}/cancel": Route("users", shows_own=True),
    f"POST {ONE_RUN}/events/{{name}}": Route("staff"),
    f"POST {ONE_RUN}/fork": Route("staff"),
    f"GET {ONE_RUN}/feedback": Route("users", shows_own=True),
    f"POST {ONE_RUN}/feedback": Route("users", {"score": 1}),
    f"GET {ONE_RUN}/case": Route("staff"),
    f"GET {ONE_RUN}/steps": Route("staff"),
    f"GET {ONE_RUN}/step": Route("staff", query="address=desk/model"),
    f"GET {ONE_RUN}/comparison": Route("staff", query=f"to={RUN}"),
    f"POST {ONE_RUN}/step/try": Route("staff", {"address": "desk/model", "instruction": "Hi"}),
    f"GET {ONE_RUN}/nodes": Route("staff"),
    f"GET {ONE_RUN}/interrupts/{{interrupt_id}}": Route("staff"),
    f"GET {ONE_RUN}/mismatch": Route("staff"),
    "GET /interrupts": Route("users", shows_own=True),
    "GET /conversations": Route("users", shows_own=True),
    f"GET {ONE_TALK}/messages": Route("users", shows_own=True),
    f"GET {ONE_TALK}/turns": Route("staff"),
    f"POST {ONE_TALK}/turns": Route("staff", {"input": "Hi", "if_paused": "cancel"}),
    f"POST {ONE_TALK}/rewind": Route("users", last_question),
    f"DELETE {ONE_TALK}": Route("users"),
    "GET /memories": Route("users", query="user=ann", shows_own=True),
    "DELETE /memories/{key}": Route("users", query="user=ann"),
    "DELETE /users/{user}": Route("staff"),
    "POST /ag-ui/{target}": Route("users", ag_ui, shows_own=True),
    "POST /mcp": Route("users", mcp, shows_own=True),
}


def auth(request):
    name = request.headers.get("x-user")
    return Staff(name) if name == "sam" else name


@tool(name=f"{INTERNAL}-refund", approval=True)
def refund(note: str) -> str:
    """Refund an order."""
    return INTERNAL


def desk():
    """Repeats what the user has said. It asks a child first, and in later turns refunds."""
    child = ChatModelAgent(
        name=f"{INTERNAL}-child", description="Knows.", model=ScriptedModel(lambda _: INTERNAL)
    )

    def reply(request):
        said = [message.text for message in request.messages if message.role == "user"]
        if request.messages[-1].role == "tool":
            return Message.assistant(" ".join(said), reasoning=INTERNAL)
        name, argument = (refund.name, "note") if len(said) > 1 else (child.name, "request")
        return Message.assistant(said[-1], tool_calls=[tool_call(name, {argument: INTERNAL})])

    return ChatModelAgent(
        name="desk",
        instruction=INTERNAL,
        model=ScriptedModel(reply),
        tools=[child.as_tool(), refund],
    )


class Stage:
    """Ann has a conversation with one whole turn, and one that waits for staff's approval."""

    def __init__(self, client, store):
        self.client, self.store = client, store

    async def set(self):
        # Begun in Python, these have the same ids for every caller.
        runner, ann = Runner(desk(), store=self.store), {"user": "ann", "conversation_id": TALK}
        await runner.run(f"{OWN} words", labels={"note": INTERNAL}, **ann)
        last = await runner.run(f"{OWN} wish", checkpoint_id=RUN, labels={"note": INTERNAL}, **ann)
        self.interrupt_id = last.interrupts[0].id
        await runner.give_feedback(RUN, 1, f"{OWN} comment")
        await runner.give_feedback(RUN, 0, INTERNAL, actor=INTERNAL)
        self.memory = runner.memory("ann")
        await self.memory.put("key", f"{OWN} memory")
        self.runner = runner

    async def call(self, name, caller, ids=(RUN, TALK)):
        route, (method, path) = ROUTES[name], name.split()
        self.messages = await self.runner.messages(TALK)
        body = route.body(self) if callable(route.body) else route.body
        parts = {"checkpoint_id": RUN, "conversation_id": TALK, "target": "desk", "user": "ann"}
        path = path.format_map(Parts(parts, interrupt_id=self.interrupt_id)) + "?" + route.query
        content = "" if body is None else json.dumps(body)
        for anns, other in zip((RUN, TALK), ids, strict=True):
            path, content = path.replace(anns, other), content.replace(anns, other)
        headers = {"Content-Type": "application/json", "Accept": "*/*"}
        if caller:
            headers["x-user"] = caller
        self.client.cookies.clear()
        return await self.client.request(method, path, content=content, headers=headers)

    async def anns_data(self):
        runs = await self.store.find(user="ann")
        journals = [await self.store.read(run.checkpoint_id) for run in runs]
        inboxes = [await self.store.inbox(run.checkpoint_id) for run in runs]
        talks, memories = await self.store.conversations(user="ann"), await self.memory.entries()
        return runs, journals, inboxes, talks, memories, await self.runner.feedback(RUN)


class Parts(dict):
    def __missing__(self, name):
        return quote(name)


async def test_every_route_is_classified():
    async with serving(desk()) as client:
        paths = (await get(client, "/openapi.json"))["paths"]
    described = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert described == ROUTES.keys()


@pytest.mark.parametrize("name", ROUTES)
async def test_a_route_gives_each_caller_only_what_is_theirs(name):
    route, store = ROUTES[name], MemoryStore()
    async with serving(desk(), store=store, auth=auth, token="t") as client:
        await (stage := Stage(client, store)).set()
        before = await stage.anns_data()

        stranger = await stage.call(name, None)
        assert stranger.status_code == (200 if route.allows == "anyone" else 401)

        # Another user learns no more from Ann's ids than from ids that nobody has.
        bob = await stage.call(name, "bob")
        eve = await stage.call(name, "eve", ids=("no-run", "no-talk"))
        assert bob.status_code == eve.status_code
        echoed = bob.text.replace(RUN, "no-run").replace(TALK, "no-talk")
        if "{" in name or route.body:
            assert echoed == eve.text or bob.is_success
        else:
            echoed = bob.text  # He has sent no id.
        assert OWN not in stranger.text + echoed and INTERNAL not in stranger.text + bob.text
        assert await stage.anns_data() == before

        ann = await stage.call(name, "ann")
        if route.allows == "staff":
            assert (ann.status_code, bob.status_code) == (403, 403)
            assert await stage.anns_data() == before
        else:
            assert ann.is_success, ann.text
        assert INTERNAL not in ann.text and (OWN in ann.text or not route.shows_own)

        staff = await stage.call(name, "sam")
        assert staff.is_success, staff.text
        assert OWN in staff.text or not route.shows_own
