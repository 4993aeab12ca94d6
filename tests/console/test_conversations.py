from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from adk import Runner
from tests.console.shop import a_day, assistant, server_after
from tests.console.targets import MARKUP

pytestmark = pytest.mark.services


def open_conversation(console, id):
    console.page.goto(f"{console.url}#/conversation?{urlencode({'id': id})}")


def send(console, text):
    console.page.get_by_label("Message").fill(text)
    console.button("Send").click()


def test_a_conversation_is_read_and_leads_to_its_runs(open_console):
    console = open_console(server_after(a_day))
    page = console.page
    page.get_by_role("link", name="kettle").first.click()
    expect(console.panel("Turn 1").get_by_role("img", name="kettle.png")).to_be_visible()
    expect(console.panel("Turn 2").locator(".badge")).to_have_text("failed")
    expect(console.panel("Turn 2").locator(".error")).to_be_visible()
    console.panel("Turn 3").locator("summary").click()
    expect(page.get_by_text('"query": "Where is order A17"')).to_be_visible()

    page.get_by_label("Message").fill("Half a thought")
    console.panel("Turn 2").get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("ann-break")
    page.get_by_role("link", name="kettle").click()
    expect(page.get_by_label("Message")).to_have_value("Half a thought")
    open_conversation(console, "unknown")
    expect(page.get_by_text("There is no such conversation")).to_be_visible()


def test_staff_chat_on_for_the_user_and_answer_and_stop_turns(open_console, world):
    console = open_console(server_after(a_day))
    page, ann = console.page, {"x-user": "ann"}
    open_conversation(console, "kettle")
    send(console, "Half Finished.")
    expect(page.locator(".drafts pre")).to_have_text("You said Half")
    expect(console.button("Send")).to_be_disabled()
    console.button("Stop this turn").click()
    expect(console.panel("Turn 4").locator(".badge")).to_have_text("cancelled")
    expect(page.get_by_text("You said Half")).to_have_count(1)
    expect(console.panel("Turn 4")).to_contain_text("stopped here")

    send(console, "All Finished.")
    expect(page.locator(".drafts pre")).to_have_text("You said All")
    world.open.set()
    expect(console.panel("Turn 5")).to_contain_text("You said All Finished.")
    expect(page.get_by_text("You said All")).to_have_count(1)

    send(console, "Refund it")
    console.button("Approve").click()
    expect(console.panel("Turn 6").locator(".said").last).to_contain_text("Refunded 900.")
    expect(console.panel("Turn 6")).to_contain_text("sent by sam")
    assert world.refunds == [(17, 900, "")]
    hers = console.api.get("conversations/kettle/messages", headers=ann).json()["messages"]
    assert hers[-1]["text"] == "Refunded 900."
    assert len(console.api.get("runs", headers=ann).json()["runs"]) == 6


def test_a_long_conversation_opens_at_its_end_and_follows_a_rewind(open_console):
    async def prepare(store):
        runner = Runner(assistant(), store=store)
        for number in range(1, 24):
            await runner.run(f"Message {number}", conversation_id="long")

    console = open_console(server_after(prepare))
    turns = console.page.locator("section.turn")
    open_conversation(console, "long")
    expect(console.panel("Turn 23")).to_be_in_viewport()
    expect(turns).to_have_count(20)
    console.button("Show earlier turns").click()
    expect(turns.locator("h2")).to_have_text([f"Turn {number}" for number in range(1, 24)])
    third = console.api.get("conversations/long/messages").json()["messages"][4]
    console.api.post("conversations/long/rewind", json={"to": third["id"]})
    expect(turns.locator("h2")).to_have_text(["Turn 1", "Turn 2"])


def test_text_stays_text_in_lists_conversations_and_comparisons(open_console):
    odd = "<b>a/b?c#d&e=%20é</b>"

    async def prepare(store):
        for id, instruction in ((odd, MARKUP), ("plain", "kind")):
            whose = {"user": MARKUP, "conversation_id": odd, "labels": {"<b>": MARKUP}}
            runner = Runner(assistant(instruction), store=store)
            await runner.run(f"Where {MARKUP}\u202e", checkpoint_id=id, **whose)

    console = open_console(server_after(prepare))
    page, main = console.page, console.page.locator("main")

    def check(title, text=MARKUP):
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(main).to_contain_text(text)
        expect(main.locator("img, b, script")).to_have_count(0)

    page.get_by_role("link", name=f"<b>={MARKUP}").first.click()
    expect(page.get_by_role("link", name="Remove the filter")).to_be_visible()
    check("Runs")
    for id in (odd, "plain"):
        page.get_by_label(f"Compare {id}").check()
    page.get_by_role("link", name="Compare").click()
    check("Compare runs", f"{MARKUP}\\u202e")
    page.get_by_role("link", name="Conversations").click()
    check("Conversations")
    page.get_by_role("link", name=odd).click()
    check(odd, f"Found Where {MARKUP}\\u202e")
    send(console, MARKUP)
    check(odd, f"You said {MARKUP}")


def test_a_resumed_turn_shows_one_reply(open_console):
    console = open_console(server_after(a_day))
    page = console.page
    open_conversation(console, "kettle")
    send(console, "Half Finished.")
    expect(page.locator(".drafts pre")).to_have_text("You said Half")
    console.button("Stop this turn").click()
    expect(console.panel("Turn 4")).to_contain_text("stopped here")
    [run] = console.api.get("runs?status=cancelled").json()["runs"]
    console.api.post(f"runs/{run['checkpoint_id']}/resume", json={})
    expect(page.locator(".drafts pre")).to_have_text("You said Half")
    expect(page.get_by_text("You said Half")).to_have_count(1)
