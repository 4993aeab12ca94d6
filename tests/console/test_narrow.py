import pytest
from playwright.sync_api import expect

from adk import Runner
from adk.server import Server
from tests.console.shop import a_day, assistant, server_after
from tests.console.targets import desk

pytestmark = pytest.mark.services

LONG = "x" * 200
# What sticks out at the side. A graph and the totals scroll in their panels, and a cell clips.
STICKING_OUT = """() => [document.documentElement, ...document.querySelectorAll("body *")]
  .filter((node) => node.checkVisibility() && !node.closest(".graph *, .totals *, td *"))
  .filter((node) => node.getBoundingClientRect().right > 320.5
    || (node.matches("html, dialog, .listing") && node.scrollWidth > node.clientWidth))
  .map((node) => `${node.localName}.${node.className}`)"""


def assert_fits(page, text):
    expect(page.locator("body")).to_contain_text(text)
    assert page.evaluate(STICKING_OUT) == [], page.url


def test_every_page_fits_320_pixels(open_console):
    async def prepare(store):
        await a_day(store)
        runner = Runner(assistant(), store=store)
        whose = {"user": LONG, "conversation_id": LONG, "labels": {"y" * 100: LONG}}
        await runner.run(f"Where {LONG}", checkpoint_id=LONG, **whose)
        await runner.run(f"Refund {LONG}", checkpoint_id=f"{LONG}2", **whose)
        await runner.fork(LONG, f"{LONG}3")

    console = open_console(server_after(prepare))
    page = console.page
    page.set_viewport_size({"width": 320, "height": 640})
    page.get_by_label(f"Compare {LONG}2").check()
    for address, text in [
        ("runs", "ann-photo"),
        (f"runs?label={'y' * 100}={LONG}", "×"),
        ("conversations", "kettle"),
        ("conversation?id=kettle", "Turn 3"),
        (f"conversation?id={LONG}", "Approve"),
        (f"compare?left={LONG}&right={LONG}2", "only in"),
        ("inbox", "Approve"),
        (f"run?id={LONG}3", "Forked from"),
        (f"run?id={LONG}2", "Working time"),
        (f"run?id={LONG}", "Forks"),
    ]:
        page.goto(f"{console.url}#/{address}")
        assert_fits(page, text)
    console.step("model #2").click()
    assert_fits(page, "Address")
    console.button("New run").click()
    assert_fits(page, "Conversation id")


def test_signing_in_and_out_fits_too(open_console):
    console = open_console(Server(desk, token="a-token-for-this-test-only").serve)
    page = console.page
    page.set_viewport_size({"width": 320, "height": 640})
    assert_fits(page, "The server's token")
    page.get_by_label("token").fill("a-token-for-this-test-only")
    console.button("Sign in").click()
    assert_fits(page, "No runs yet")
    expect(console.button("Sign out")).to_be_in_viewport(ratio=1)
