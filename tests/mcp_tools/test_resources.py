import pytest

from adk import ChatModelAgent, Runner
from adk.mcp import MCPPrompt, MCPResource
from graphflow import Context, InvalidValueError, ToolError, UsageError
from graphflow.components import Document
from graphflow.testing import ScriptedModel, tool_call
from tests.mcp_tools.travel import PAGE, TOKEN


async def test_resources_are_listed_and_read_as_documents(agency):
    bags, *others = await agency.resources()
    assert bags == MCPResource(
        uri="docs://bags",
        name="bags",
        description="What you may carry.",
        media_type="text/markdown",
        is_template=False,
    )
    assert [other.uri for other in others if other.is_template] == [
        "trips://{id}",
        "private://{id}",
    ]
    metadata = {"source": "docs://bags", "media_type": "text/markdown"}
    assert await agency.read(bags.uri) == [Document("One bag. ***", id=bags.uri, metadata=metadata)]
    [picture] = await agency.read("docs://map")
    assert (picture.text, picture.metadata["data"]) == ("", b"\x89PNG")
    [trip] = await agency.read("trips://{id}", {"id": "a/b?c"})
    assert trip.id == "trips://a%2Fb%3Fc"
    assert trip.text.startswith("Trip a/b?c,")


async def test_a_read_that_fails_says_why_without_credentials(agency):
    with pytest.raises(ToolError, match=r"did not give 'docs://\*\*\*'") as failure:
        await agency.read(f"docs://{TOKEN}")
    assert TOKEN not in f"{failure.value!r} {failure.value.__context__!r}"
    with pytest.raises(InvalidValueError, match=r"takes \['id'\], but got \['di'\]"):
        await agency.read("trips://{id}", {"di": "7"})
    with pytest.raises(UsageError, match="pass ctx=ctx"):
        await agency.read("private://1")


async def test_prompts_are_listed_and_filled_in_as_messages(agency):
    arguments = {"city": "", "days": ""}
    assert await agency.prompts() == [
        MCPPrompt(name="plan", description="Plan a trip.", arguments=arguments, required=("city",))
    ]
    text, picture, reply = await agency.prompt("plan", {"city": "Oslo", "days": 3})
    assert [(m.role, m.text) for m in (text, reply)] == [
        ("user", "3 days in Oslo"),
        ("assistant", "***"),
    ]
    assert picture.attachments[0].media_type == "image/png"
    with pytest.raises(ToolError, match="did not give 'plan'"):
        await agency.prompt("plan")


async def test_a_server_without_resources_or_prompts_lists_none(shop):
    assert await shop.resources() == await shop.prompts() == []


async def test_a_run_keeps_what_it_read_and_a_read_may_ask(agency):
    passes = []

    async def brief(ctx: Context, id: str) -> str:
        passes.append(
            [
                await ctx.step("resources", agency.resources),
                await ctx.step("prompts", agency.prompts),
                await agency.read("trips://{id}", {"id": id}, ctx=ctx),
                await agency.read("docs://map", ctx=ctx),
                await agency.prompt("plan", {"city": "Oslo"}, ctx=ctx),
            ]
        )
        [private] = await agency.read("private://1", ctx=ctx)
        return private.text

    runner = Runner(brief)
    [interrupt] = (await runner.run("7", checkpoint_id="r")).interrupts
    assert interrupt.info["url"] == PAGE
    assert (await runner.resume("r", {interrupt.id: "accept"})).output == "accept"
    assert passes[0] == passes[1]


async def test_a_model_finds_and_reads_resources(agencies):
    calls = [
        tool_call("travel_list_resources", {"containing": "CARRY"}),
        *(tool_call("travel_read_resource", {"uri": f"docs://{n}"}) for n in ("bags", "map", "x")),
    ]
    model, tools = ScriptedModel([calls, "Done."]), agencies["http"].resource_tools()
    result = await Runner(ChatModelAgent(model=model, tools=tools)).run("Go")
    listing, bags, picture, missing = (m for m in result.messages if m.role == "tool")
    assert listing.text == "docs://bags (bags) What you may carry."
    assert bags.text == "docs://bags:\nOne bag. ***"
    assert picture.attachments[0].media_type == "image/png"
    assert missing.is_error
