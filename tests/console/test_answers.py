from pathlib import Path

import pytest
from playwright.sync_api import expect
from pydantic import Field

from adk.mcp import MCPClient
from adk.server import Server
from graphflow import Context, tool
from tests.console.targets import LONG_ID, support
from tests.mcp_tools import travel

pytestmark = pytest.mark.services


@pytest.fixture
def inbox(console):
    console.page.get_by_role("link", name="Inbox").click()
    return console.page.locator("article:not(.closed)")


def output_of(console, id="r"):
    return console.api.get(f"runs/{id}?wait=100").json()["output"]


def test_an_edit_changes_only_what_was_edited(console, inbox, world):
    console.start("support", "two\r\nlines")
    expect(inbox).to_contain_text(str(LONG_ID))
    console.button("Edit…").click()
    inbox.get_by_label("cents").fill("450")
    console.start("support", "another", id="other")
    expect(inbox).to_have_count(2)
    console.button("Approve as edited").click()
    expect(inbox).to_have_count(1)
    output_of(console)
    assert world.refunds == [(LONG_ID, 450, "two\r\nlines")]


def test_a_rejections_reason_reaches_the_model(console, inbox, world):
    console.start("support", "A kettle")
    console.button("Reject…").click()
    inbox.get_by_label("Reason").fill("It is out of warranty.")
    console.button("Reject").click()
    expect(console.page.get_by_text("Nothing waits for you")).to_be_visible()
    assert "It is out of warranty." in output_of(console)
    assert world.refunds == []


def test_a_double_click_does_not_approve_the_next_call_too(console, inbox, world):
    console.start("support", "first")
    console.start("support", "second", id="other")
    expect(inbox).to_have_count(2)
    console.button("Approve").first.hover()
    for clicks in (1, 2):
        console.page.mouse.down(click_count=clicks)
        console.page.mouse.up(click_count=clicks)
        expect(inbox).to_have_count(1)
    console.button("Reject…").click()
    console.button("Reject").click()
    expect(inbox).to_have_count(0)
    output_of(console), output_of(console, "other")
    assert len(world.refunds) == 1


def test_forms_come_from_the_answers_schema(console):
    console.start("ship")
    console.open_run()
    card = console.page.locator("article:not(.closed)")
    card.get_by_label("carrier").select_option("courier")
    card.get_by_label("boxes").fill("02")
    card.get_by_label("city").fill("Atlantis")
    console.button("Add to Tags").click()
    console.button("Send").click()
    expect(card.get_by_label("Tags item")).to_have_accessible_description("Fill this in.")
    card.get_by_label("Tags item").fill("fragile")
    console.button("Send").click()
    expect(card.get_by_label("city")).to_have_accessible_description("Nobody delivers there.")
    card.get_by_label("city").fill("Oslo")
    console.button("Send").click()
    console.button("No").click()
    card.get_by_label("Value").fill("1.5")
    console.button("Send").click()
    expect(console.status).to_have_text("completed")
    plan = {"carrier": "courier", "boxes": 2, "to": {"city": "Oslo"}, "tags": ["fragile"]}
    assert output_of(console) == [plan | {"express": False, "note": None}, False, 1.5]


def test_the_manuals_chat_page_works(open_console, world):
    manual = (Path(__file__).parents[2] / "docs/serving.md").read_text(encoding="utf-8")
    script = manual.partition("```js")[2].partition("```")[0].replace("/agents", "")
    page = open_console(Server(support, drain=0).serve).page
    page.on("dialog", lambda dialog: dialog.accept())
    page.evaluate(f"async () => {{ {script} }}")
    expect(page.locator("body")).to_contain_text("Refunded 900. Refund A1")
    assert len(world.refunds) == 1


def test_an_mcp_servers_form_is_filled_in_or_declined(open_console, tmp_path):
    with travel.over_http() as origin:
        client = MCPClient.http("travel", f"{origin}/mcp")

        async def book(ctx: Context) -> str:
            [remote] = await client.tools(include=["book"])
            return (await ctx.call(remote, {"trip": str(tmp_path / "trip")})).text

        console = open_console(Server(book, drain=0).serve)
        console.start("book")
        console.open_run()
        console.button("Answer…").click()
        console.page.get_by_label("row").fill("4")
        console.button("Send").click()
        expect(console.page.locator("article:not(.closed)")).to_contain_text("Are you sure?")
        console.button("decline").click()
        expect(console.page.locator("article:not(.closed)")).to_have_count(0)
        assert "decline" in console.api.get("runs/r?wait=100").json()["error"]["message"]


def test_an_unknown_outcome_is_settled(console, inbox):
    console.start("pay")
    expect(inbox).to_contain_text("Did wire take effect?")
    console.button("It did…").click()
    inbox.get_by_label("result").fill('"sent"')
    console.button("Go on").click()
    expect(inbox).to_have_count(0)
    assert output_of(console) == "sent"


@pytest.mark.parametrize(
    "change, refusal", [("name", "no longer fits the code"), ("question", "answer was not used")]
)
def test_an_answer_that_changed_code_refuses_shows_why(open_console, change, refusal):
    async def job(ctx: Context) -> bool:
        await ctx.step("pay", str.upper, code["name"])
        return await ctx.call(sign, {"what": "it"})

    @tool(approval=True)
    def sign(what: str, by: str = Field(default_factory=lambda: code["question"])) -> bool:
        """Sign."""
        return True

    code = {"name": "old", "question": "old"}
    console = open_console(Server(job, drain=0).serve)
    console.start("job")
    console.open_run()
    console.button("Approve").wait_for()
    code[change] = "new"
    console.button("Approve").click()
    if change == "question":
        expect(console.page.locator("article:not(.closed)")).to_contain_text("new")
        expect(console.page.locator("article.closed")).to_contain_text("asks something else")
    else:
        console.button("Close").click()
    expect(console.page.get_by_role("alert").filter(has_text=refusal)).to_be_visible()
