import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adk.mcp.tools import safe_name
from graphflow import DefinitionError, ToolError
from tests.mcp_tools.support import call, tools_of


async def test_every_page_is_read(client):
    tools = await client.tools()
    assert len(tools) == 13
    assert (tools[0].name, tools[0].description) == ("shop_add", "Add two numbers.")
    assert tools[0].parameters["required"] == ["a", "b"]
    assert tools[-1].name == "shop_forget"


async def test_pages_that_go_round_in_a_circle_end(shop, offer):
    await offer(loop=True)
    assert len(await shop.tools()) == 13


async def test_tools_are_chosen_and_prefixed(shop):
    chosen = await shop.tools(include=["add", "order", "pid"], exclude=["pid"], prefix="")
    assert [tool.name for tool in chosen] == ["add", "order"]


@pytest.mark.parametrize("option", ["include", "exclude", "approval", "overrides"])
async def test_a_misspelt_name_is_refused(shop, option):
    with pytest.raises(DefinitionError, match=rf"{option}= names 'apend'.*Did you mean 'append'"):
        await shop.tools(**{option: {"apend": {}}})


async def test_a_lone_name_or_an_unknown_option_is_refused(shop):
    with pytest.raises(DefinitionError, match="approval= takes a list"):
        await shop.tools(approval="append")
    with pytest.raises(DefinitionError, match="aproval= is no option"):
        await shop.tools(aproval=True)


async def test_odd_names_get_safe_ones_that_reach_the_right_tool(shop, offer):
    names = ["a/b", "a.b", "a_b", "查询", "x" * 70, "x" * 71]
    await offer(*({"name": name} for name in names))
    tools = await tools_of(shop, include=names)
    assert len({tool.name for tool in tools.values()}) == len(names)
    assert tools["a_b"].name == "shop_a_b"
    for name in names:
        assert (await call(tools[name])).text == f"{name} got {{}}"

    await offer({"name": "a.b"})
    assert (await tools_of(shop))["a.b"].name == tools["a.b"].name


async def test_names_that_collide_after_shortening_are_refused(shop, offer):
    await offer({"name": "a/b"})
    [shortened] = await shop.tools(prefix="", include=["a/b"])
    await offer({"name": "a/b"}, {"name": shortened.name})
    with pytest.raises(DefinitionError, match=r"'a/b' and 'a_b_\w+'.*exclude="):
        await shop.tools(prefix="")
    assert await shop.tools(prefix="", exclude=["a/b"])


NAMES = st.builds(str.__add__, st.sampled_from(["", "x" * 62]), st.text("x_/.é\ud83d", max_size=4))


@given(NAMES, NAMES)
def test_safe_names_are_valid_and_differ(one, other):
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", safe_name(one))
    assert (safe_name(one) == safe_name(other)) == (one == other)


async def with_schema(shop, offer, **schema):
    await offer({"name": "t", "input_schema": {"type": "object", **schema}})
    [tool] = await shop.tools(include=["t"])
    return tool


async def test_a_bare_schema_gets_properties_and_takes_any_names(shop, offer):
    tool = await with_schema(shop, offer, **{"$schema": "http://json-schema.org/draft-07/schema#"})
    assert tool.parameters == {"type": "object", "properties": {}}
    arguments = {"ctx": 1, "self": 2, "a-b": 3}
    assert (await call(tool, **arguments)).text == f"t got {arguments}"


async def test_a_schema_is_mended_without_a_change_of_meaning(shop, offer):
    labels = {"type": "object", "additionalProperties": {"type": "string"}}
    example = {"type": "array", "pattern": "("}
    properties = {
        "list": {"type": ["array", "null"]},
        "word": {"type": "string", "pattern": r"^\p{L}+$"},
        "labels": labels,
        "pattern": {"default": example},
    }
    tool = await with_schema(shop, offer, properties=properties)
    assert tool.parameters["properties"] == {
        "list": {"type": ["array", "null"], "items": {}},
        "word": {"type": "string"},
        "labels": labels,
        "pattern": {"default": example},
    }
    assert "é" in (await call(tool, word="é", list=[1, "x"])).text
    with pytest.raises(ToolError, match=r"invalid arguments for shop_t: labels\.a"):
        await call(tool, labels={"a": 1})


async def test_alternatives_at_the_top_are_told_in_words_and_still_enforced(shop, offer):
    by_id = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
    by_name = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
    schema = {"oneOf": [by_id, {"$ref": "#/$defs/named"}], "$defs": {"named": by_name}}
    tool = await with_schema(shop, offer, **schema)
    assert "oneOf" not in tool.parameters
    assert tool.parameters["properties"] == by_id["properties"] | by_name["properties"]
    assert '"oneOf"' in tool.description
    assert (await call(tool, id=1)).text == "t got {'id': 1}"
    with pytest.raises(ToolError, match="invalid arguments"):
        await call(tool, id=1, name="both")


@pytest.mark.parametrize(
    "broken", [{"type": "int"}, {"required": True}, {"properties": []}, {"pattern": 3}]
)
async def test_one_broken_schema_does_not_cost_the_other_tools(shop, offer, caplog, broken):
    await offer({"name": "t", "input_schema": {"type": "object", "properties": {"a": broken}}})
    assert len(await shop.tools()) == 13
    assert "'t' of the MCP server 'shop' has a schema that is not valid" in caplog.text
    with pytest.raises(DefinitionError, match="not valid"):
        await shop.tools(include=["t"])
