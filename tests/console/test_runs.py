import re
import socket

import anyio
import pytest
import uvicorn
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from adk import MemoryStore, Runner
from adk.server import Server
from tests.console.targets import LONG_ID, MARKUP, careful, desk

pytestmark = pytest.mark.services


def test_start_pause_approve_and_finish(console, world):
    page = console.page
    expect(page.get_by_text("No runs yet")).to_be_visible()
    console.button("New run").click()
    page.get_by_label("Input").fill("A broken kettle")
    console.button("Start").click()

    expect(console.status).to_have_text("paused")
    expect(page.get_by_role("link", name="Inbox")).to_have_text("Inbox 1")
    expect(console.node("read")).to_have_attribute("data-status", "completed")
    expect(console.node("support")).to_have_attribute("data-status", "waiting")
    expect(console.node("ignore")).to_contain_text("not run")
    assert world.refunds == []

    console.button("Approve").click()
    expect(console.status).to_have_text("completed")
    expect(console.panel("Output")).to_contain_text("Refunded 900.")
    expect(console.node("support")).to_have_attribute("data-status", "completed")
    expect(page.get_by_role("listbox").locator('[data-status="waiting"]')).to_have_count(0)
    expect(page.locator(".figures")).to_contain_text("400 in, 30 out")
    assert world.refunds == [(LONG_ID, 900, "A broken kettle")]

    console.step("lookup").click()
    expect(console.panel("Step")).to_contain_text('"query": "A broken kettle"')
    expect(console.panel("Step")).to_contain_text("Found A broken kettle")


def test_the_same_by_keyboard_and_then_a_fork(console, world):
    page = console.page
    console.tab_to(console.button("New run")).press("Enter")
    keys = console.tab_to(page.get_by_label("Input"))
    keys.type("A broken kettle")
    keys.press("Control+Enter")
    console.tab_to(console.button("Approve")).press("Enter")
    expect(console.status).to_have_text("completed")
    expect(console.step("model #3")).to_be_visible()

    console.tab_to(page.get_by_role("listbox"))
    for key in ("End", "ArrowUp", "ArrowUp"):
        keys.press(key)
    expect(console.panel("Step").get_by_role("heading", level=3)).to_have_text(
        re.compile("refund$")
    )
    console.tab_to(console.button("Fork from here…")).press("Enter")
    keys.type("copy")
    keys.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("copy")
    console.tab_to(console.button("Reject…")).press("Enter")
    console.tab_to(console.button("Reject")).press("Space")
    expect(console.status).to_have_text("completed")
    assert len(world.refunds) == 1


def test_text_from_models_tools_and_users_stays_text(console, world):
    page, id = console.page, "<b>a/b?c#d%20é</b>"

    def check(place):
        expect(place).to_contain_text(MARKUP)
        expect(page.locator("main").locator("img, b, script")).to_have_count(0)

    console.start("desk", f"{MARKUP}\u202e", id=id)
    page.get_by_role("link", name="Inbox").click()
    check(page.get_by_role("article"))
    expect(page.get_by_role("article")).to_contain_text("</script>\\u202e")
    page.get_by_role("link", name=id).click()
    console.step("lookup").click()
    check(console.panel("Step"))
    console.button("Approve").click()
    check(console.panel("Output"))
    assert page.title() == f"{id} · Graphflow"

    world.broken = True
    console.start("desk", MARKUP)
    console.open_run()
    check(console.panel("Error"))


def test_a_reply_shows_as_it_streams_and_its_retry_is_counted(console, world):
    console.start("talker", "Talk.", wait=0)
    console.open_run()
    expect(console.panel("Live").locator("pre")).to_have_text(MARKUP)
    expect(console.step("1 retry")).to_have_attribute("data-status", "running")
    world.open.set()
    expect(console.panel("Output")).to_contain_text("Finished.")
    expect(console.panel("Live")).to_be_hidden()


def test_a_run_is_cancelled_and_a_failed_one_resumed(console, world):
    world.broken = True
    console.start("desk", "A kettle")
    console.open_run()
    expect(console.node("read")).to_have_attribute("data-status", "failed")
    expect(console.step("2 retries")).to_contain_text("read")
    world.broken = False
    console.button("Resume").click()
    expect(console.status).to_have_text("paused")
    expect(console.page.get_by_role("listbox").locator('[data-status="failed"]')).to_have_count(0)
    console.button("Cancel run").click()
    expect(console.status).to_have_text("cancelled")
    expect(console.button("Approve")).to_be_hidden()


def test_an_agent_is_drawn_with_its_tools_and_its_run_has_its_input(console):
    console.start("support", "A kettle")
    console.open_run()
    expect(console.panel("Input")).to_contain_text("A kettle")
    expect(console.node("model")).to_contain_text("2 times")
    expect(console.node("lookup()")).to_have_attribute("data-status", "completed")
    expect(console.node("refund()")).to_have_attribute("data-status", "waiting")


def test_a_node_that_falls_back_has_not_failed(console, world):
    world.broken = True
    console.start("careful", "No route", wait=0)
    console.open_run()
    expect(console.step("fell back")).to_have_attribute("data-status", "running")
    expect(console.node("read")).to_have_attribute("data-status", "running")
    world.open.set()
    expect(console.step("fell back")).to_have_attribute("data-status", "completed")
    console.step("fell back").click()
    expect(console.panel("Step")).to_contain_text("Fell back afterConnectionError: No route")
    expect(console.panel("Where the time went").get_by_role("button")).to_have_count(2)


def test_a_queued_run_says_what_it_waits_for_and_can_be_cancelled(open_console, world):
    store, world.broken = MemoryStore(), True

    class Idle(Runner):
        def worker(self, **options):
            return Runner(desk, store=store).worker(**options)  # It takes up no run of `careful`.

    async def serve(**options):
        async with Runner(careful, store=store).worker(drain=0) as worker:
            await worker.start("A kettle", checkpoint_id="r")
        await Server(careful, store=store, runner=Idle).serve(**options)

    console = open_console(serve)
    console.page.get_by_role("link", name="queued").click()
    console.page.get_by_role("link", name="r", exact=True).click()
    expect(console.status).to_have_text("queued")
    expect(console.panel("Waiting for a worker")).to_be_visible()
    console.button("Cancel run").click()
    expect(console.status).to_have_text("cancelled")


def test_runs_are_filtered_and_paged(console):
    console.start("support", "A kettle", id="waits")
    for number in range(50):
        console.start("desk", "", id=f"done-{number}")
    links = console.page.get_by_role("table").get_by_role("link")
    expect(links).to_have_count(50)
    console.page.get_by_role("link", name="Older").click()
    expect(links).to_have_text(["waits"])
    console.page.get_by_role("link", name="Newest").click()
    expect(links).to_have_count(50)
    console.page.get_by_role("link", name="paused").click()
    expect(links).to_have_text(["waits"])
    console.open_run("unknown")
    expect(console.page.get_by_text("There is no such run")).to_be_visible()


def test_a_taken_id_is_refused_and_the_input_kept(console):
    console.start("desk", "")
    console.button("New run").click()
    console.page.get_by_label("Input").fill("A kettle")
    console.page.get_by_label("Run id").fill("r")
    console.button("Start").click()
    expect(console.page.get_by_role("dialog")).to_contain_text("another input has the id")
    expect(console.page.get_by_label("Input")).to_have_value("A kettle")


def test_a_run_of_5000_steps_opens_page_by_page_and_draws_only_what_is_in_sight(console):
    page, held = console.page, []
    console.start("loop", 0)
    page.route(re.compile("steps.after=[1-9]"), lambda route: held.append(route), times=1)
    console.open_run()
    console.step("count #2 node").click()  # It works while most of the steps have yet to come.
    expect(console.panel("Step")).to_contain_text("loop/count#2")
    while not held:
        page.wait_for_timeout(10)
    held[0].continue_()

    expect(page.locator(".figures")).to_contain_text("5,002")
    page.keyboard.press("End")
    expect(console.step("dawdle")).to_be_in_viewport()
    assert page.locator("main *").count() < 1000
    expect(console.node("count")).to_contain_text(re.compile("2,500 times.*busy"))
    expect(console.node("finish")).to_contain_text("slow")

    console.node("finish").click()
    console.node("dawdle").click()
    expect(console.step("")).to_have_count(1)
    console.button("Show all steps").click()
    page.get_by_label("Filter").fill("COUNT #1234")
    expect(console.step("")).to_have_count(1)


def test_signing_in_to_a_mounted_server(open_console):
    server = Server(desk, token="a-token-for-this-test-only")
    app = Starlette(routes=[Mount("/agents", server)], lifespan=server.lifespan)
    host = uvicorn.Server(uvicorn.Config(app, ws="none", log_config=None))

    async def serve(port, on_ready):
        async def run():
            with socket.create_server(("127.0.0.1", port)) as bound, anyio.CancelScope(shield=True):
                on_ready(f"http://127.0.0.1:{bound.getsockname()[1]}")
                await host.serve([bound])

        async with anyio.create_task_group() as group:
            group.start_soon(run)
            try:
                await anyio.sleep_forever()
            finally:
                host.should_exit = True

    console = open_console(serve, "/agents/")
    token = console.page.get_by_label("token")
    token.fill("a guess")
    token.press("Enter")
    expect(console.page.get_by_text("not this server's token")).to_be_visible()
    token.fill("a-token-for-this-test-only")
    token.press("Enter")
    expect(console.page.get_by_text("No runs yet")).to_be_visible()
    console.page.context.clear_cookies()
    expect(token).to_be_visible()


def test_a_user_is_told_that_the_console_is_for_staff(open_console):
    console = open_console(Server(desk, auth=lambda request: "ann").serve)
    expect(console.page.get_by_text("The console is for staff.")).to_be_visible()


def test_a_lost_connection_is_shown_until_it_is_back(console):
    trouble = console.page.get_by_text("cannot be reached")
    expect(console.page.get_by_text("No runs yet")).to_be_visible()
    console.page.context.set_offline(True)
    expect(trouble).to_be_visible()
    console.page.context.set_offline(False)
    expect(trouble).to_be_hidden()
