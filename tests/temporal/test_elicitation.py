"""An MCP server's interrupts and progress, on a fleet behind the server."""

from contextlib import closing
from functools import partial

import pytest

from adk import ChatModelAgent
from adk.mcp import MCPClient
from adk.stores import PostgresStore
from adk.temporal import TemporalRunner
from graphflow.testing import ScriptedModel, tool_call
from tests.mcp_tools import travel
from tests.server.support import answer, emitted, events_of, post, serving
from tests.services import new_schema, shared_server
from tests.temporal.service import temporal_address

pytestmark = pytest.mark.services


@pytest.mark.parametrize("path", ["/mcp", "/old/mcp"])
async def test_a_user_answers_a_server_and_follows_its_progress(path, tmp_path):
    trip, runner = tmp_path / "trip", partial(TemporalRunner, address=temporal_address())
    calls = tool_call("travel_book", {"trip": str(trip)}), tool_call("travel_export", {"name": "a"})
    store = PostgresStore(shared_server().url, schema=new_schema())
    with closing(store), travel.over_http() as origin:
        async with MCPClient.http("travel", origin + path) as agency:
            tools = await agency.tools(idempotent=False)
            agent = ChatModelAgent(
                name="clerk", model=ScriptedModel([*calls, "Done."]), tools=tools
            )
            async with serving(agent, store=store, runner=runner, auth=lambda _: "ann") as client:
                run = await post(client, "/runs", {"input": "Go", "checkpoint_id": "r"})
                assert run["interrupts"][0]["info"]["message"] == "Which seat for 90?"
                run = await answer(client, await answer(client, run, {"row": 2}), {"sure": True})
                progress = emitted(await events_of(client, "r"))
    assert (run["output"], trip.read_text()) == ("Done.", "booked\n")
    assert [(report["progress"], report["message"]) for report in progress] == [(1, ""), (2, "")]
