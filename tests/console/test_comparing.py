import pytest
from playwright.sync_api import expect

from tests.console.shop import a_day, server_after

pytestmark = pytest.mark.services


def part(place, name):
    return place.get_by_role("group", name=name, exact=True)


def test_two_runs_are_ticked_and_what_differs_is_marked(open_console):
    console = open_console(server_after(a_day))
    page = console.page
    for id in ("other", "ann-where", "kind-where"):  # The last two count.
        page.get_by_label(f"Compare {id}").check()
    expect(page.get_by_label("Compare other")).not_to_be_checked()
    page.get_by_role("link", name="Compare").click()

    outcome, steps = console.panel("Input and outcome"), console.panel("Steps")
    expect(part(outcome, "Input")).not_to_contain_text("differs")
    expect(part(outcome, "Output").locator("mark")).to_contain_text(["Where is", "Good news"])
    expect(part(steps, "Instruction").first.locator("mark")).to_have_text(["brief", "kind"])
    expect(part(steps, "Arguments").locator("mark")).to_have_text(["Where is order "])
    expect(part(steps, "Messages").first).to_contain_text("My kettle leaks.")
    expect(part(page, "Tokens")).to_contain_text("600 in, 40 out -")
    expect(part(page, "Cost")).to_contain_text("Unknown")
    page.get_by_role("link", name="Swap").click()
    expect(part(steps, "Instruction").first.locator("mark")).to_have_text(["kind", "brief"])

    page.get_by_label("Run B").fill("unknown")
    console.button("Compare").click()
    expect(page.get_by_text("No run has the id 'unknown'")).to_be_visible()


def test_a_fork_and_its_origin_lead_to_each_other_and_to_their_comparison(open_console):
    console = open_console(server_after(a_day))
    page = console.page
    console.api.post("runs/ann-where/fork", json={"new_id": "copy", "at": "shop/model#2"})
    console.open_run("ann-where")
    page.get_by_role("link", name="copy").click()
    expect(page.locator(".related")).to_contain_text("Forked fromann-where")
    page.get_by_role("link", name="Compare", exact=True).click()
    steps = console.panel("Steps").locator(".compared > summary")
    expect(steps).to_have_text(["model same", "tools › lookup same", "model #2 only in A"])
