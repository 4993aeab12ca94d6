"""Editing a run's value at `interrupt_before`, in the console."""

import pytest
from playwright.sync_api import expect

from adk.server import Server
from graphflow import Chain

pytestmark = pytest.mark.services


def test_the_value_is_shown_and_edited(open_console):
    chain = Chain(str, name="loud").then(str.upper).compile(interrupt_before=["upper"])
    console = open_console(Server(chain, drain=0).serve)
    console.start("loud", "ahoy")
    console.page.get_by_role("link", name="Inbox").click()
    inbox = console.page.locator("article:not(.closed)")
    expect(inbox).to_contain_text("ahoy")
    console.button("Edit the value…").click()
    inbox.get_by_label("The value").fill('"aye"')
    console.button("Go on as edited").click()
    expect(inbox).to_have_count(0)
    assert console.api.get("runs/r?wait=100").json()["output"] == "AYE"
