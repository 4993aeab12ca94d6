import pytest
from playwright.sync_api import expect

from adk import Runner
from tests.console.shop import a_day, assistant, server_after
from tests.console.targets import MARKUP

pytestmark = pytest.mark.services


def find(console, **fields):
    for label, value in fields.items():
        console.page.get_by_label(label.replace("_", " "), exact=True).fill(value)
    console.button("Find").click()


def listed(console):
    return console.page.locator("tbody td:first-child a")


def test_runs_are_found_by_each_filter_which_the_address_keeps(open_console):
    console = open_console(server_after(a_day))
    page, runs = console.page, listed(console)
    page.context.new_cdp_session(page).send(
        "Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"}
    )
    find(console, Id=" where ")
    expect(runs).to_have_text(["kind-where", "ann-where"])
    find(console, User="ann")
    expect(runs).to_have_text(["ann-where"])
    runs.click()
    expect(console.status).to_have_text("completed")
    page.go_back()
    expect(runs).to_have_text(["ann-where"])
    page.reload()
    expect(page.get_by_label("User")).to_have_value("ann")

    find(console, Id="", Started_since="2026-03-01T22:00", Started_before="2026-03-01T23:00")
    expect(runs).to_have_text(["ann-break"])
    expect(page.get_by_label("Started since")).to_have_value("2026-03-01T22:00")
    page.get_by_role("link", name="completed").click()
    expect(page.get_by_text("No runs match")).to_be_visible()

    page.get_by_role("link", name="Clear").click()
    expect(runs).to_have_count(6)
    find(console, Label="tenant=acme")
    expect(runs).to_have_count(4)
    page.get_by_role("link", name="plan=pro").click()
    expect(runs).to_have_text(["bob-refund"])
    page.get_by_role("link", name="Remove the filter plan=pro").click()
    expect(runs).to_have_count(4)
    find(console, Conversation="toaster")
    expect(runs).to_have_text(["bob-refund"])

    page.get_by_role("link", name="Clear").click()
    expect(runs).to_have_count(6)
    page.get_by_label("Target").select_option("careful")
    find(console)
    expect(runs).to_have_text(["other"])
    page.goto(f"{console.url}#/runs?target=gone")
    expect(page.get_by_text("No target is named 'gone'")).to_be_visible()


def test_an_older_page_stays_as_it_is_while_runs_arrive_and_back_returns_to_its_place(open_console):
    async def prepare(store):
        runner = Runner(assistant(), store=store)
        for number in range(104):
            user = "bob" if number % 2 else "ann"
            await runner.run("Hi", checkpoint_id=f"r{number}", user=user)

    console = open_console(server_after(prepare))
    page, runs = console.page, listed(console)
    find(console, User="ann")
    expect(runs).to_have_text([f"r{number}" for number in range(102, 3, -2)])
    page.get_by_role("link", name="Older").click()
    expect(runs).to_have_text(["r2", "r0"])
    console.api.post("runs", json={"target": "shop", "input": "Hi"}, headers={"x-user": "ann"})
    page.reload()
    expect(runs).to_have_text(["r2", "r0"])
    page.go_back()
    expect(page.get_by_role("link", name="r6", exact=True)).to_be_in_viewport()


def test_feedback_is_shown_given_and_found(open_console):
    console = open_console(server_after(a_day))
    page, feedback = console.page, console.panel("Feedback")
    page.get_by_role("combobox", name="Feedback").select_option("negative")
    find(console)
    expect(listed(console)).to_have_text(["ann-where"])
    expect(page.get_by_role("table")).to_contain_text("negative")
    listed(console).click()
    expect(feedback).to_contain_text("It only repeats my question.")

    console.open_run("other")
    expect(page.get_by_role("heading", level=1)).to_have_text("other")
    feedback.get_by_text("Give feedback").click()
    feedback.get_by_label("Comment").fill(MARKUP)
    page.get_by_role("link", name="Inbox").click()
    expect(feedback).to_be_hidden()
    page.go_back()
    console.button("Negative").click()
    expect(feedback).to_contain_text("negative Score 0 · sam")
    expect(feedback.get_by_role("paragraph")).to_have_text(MARKUP)
    page.go_back()
    page.go_back()
    expect(listed(console)).to_have_text(["other", "ann-where"])


def test_conversations_are_found(open_console):
    console = open_console(server_after(a_day))
    console.page.get_by_role("link", name="Conversations").click()
    expect(listed(console)).to_have_text(["toaster", "kettle"])
    find(console, Id="ett")
    expect(listed(console)).to_have_text(["kettle"])
    find(console, Id="", User="bob")
    expect(listed(console)).to_have_text(["toaster"])
    find(console, Last_active_before="2020-01-01T00:00")
    expect(console.page.get_by_text("No conversations match")).to_be_visible()
