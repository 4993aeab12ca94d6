"""The cards of interrupts, while tools are slow and other people act too."""

import pytest
from playwright.sync_api import expect

from adk import ChatModelAgent, MemoryStore
from adk.server import Server, Staff
from adk.stores import PostgresStore
from graphflow import Context, tool
from graphflow.testing import ScriptedModel, tool_call
from tests.console import targets
from tests.console.support import Console
from tests.services import postgres_url  # noqa: F401

pytestmark = pytest.mark.services
TOKEN = "a-token-for-this-test-only"


@tool(approval=True)
async def refund(order: str) -> str:
    """Refund an order, slowly."""
    targets.world.refunds.append(order)
    await targets.pass_the_gate()
    return "done"


def ask_for_each_word(request):
    if request.messages[-1].role == "tool":
        return " ".join(message.text for message in request.messages if message.role == "tool")
    return [tool_call("refund", {"order": word}) for word in request.messages[-1].text.split()]


desk = ChatModelAgent(name="desk", model=ScriptedModel(ask_for_each_word), tools=[refund])


async def nap(ctx: Context) -> None:
    await ctx.sleep(3600)


def by_cookie(request):
    return Staff(request.cookies.get("name", "Ann"))


@pytest.fixture
def store(request):
    if getattr(request, "param", None) == "postgres":
        return PostgresStore(request.getfixturevalue("postgres_url"), schema="console_cards")
    return MemoryStore()


@pytest.fixture
def ann(open_console, store):
    return open_console(Server(desk, nap, store=store, auth=by_cookie, drain=0).serve)


@pytest.fixture
def bob(ann, browser):
    with browser.new_context() as context:
        context.add_cookies([{"name": "name", "value": "Bob", "url": ann.url}])
        yield Console(context.new_page(), ann.api, ann.url)


def card(console, text):
    return console.page.get_by_role("article").filter(has_text=text)


def press(card, name):
    card.get_by_role("button", name=name, exact=True).click()


def open_inbox(console):
    console.page.goto(f"{console.url}#/inbox")
    poll_often(console)


def poll_often(console):
    wake = "document.dispatchEvent(new Event('visibilitychange'))"
    console.page.evaluate(f"setInterval(() => {wake}, 250)")


def hold_polls(console):
    """Let the page learn nothing unless it acts, as in the moment between two polls."""
    console.page.route("**/interrupts?limit=*", lambda route: None)


@pytest.mark.parametrize("store", ["memory", "postgres"], indirect=True)
def test_the_other_cards_stay_while_an_approved_tool_runs(ann, bob, world):
    ann.start("desk", "kettle lamp sofa")
    ann.open_run()
    poll_often(ann)
    open_inbox(bob)
    press(card(ann, "lamp"), "Reject…")
    card(ann, "lamp").get_by_label("Reason").fill("It was worn.")
    press(card(bob, "kettle"), "Approve")
    expect(card(ann, "kettle")).to_contain_text("Approved by Bob")
    expect(ann.status).to_have_text("running")
    expect(card(ann, "lamp").get_by_label("Reason")).to_have_value("It was worn.")
    press(card(ann, "lamp"), "Reject")
    press(card(ann, "sofa"), "Approve")
    expect(card(bob, "lamp")).to_contain_text("Rejected by Ann")
    expect(card(bob, "sofa")).to_contain_text("Approved by Ann")
    world.open.set()
    expect(ann.status).to_have_text("completed")
    assert world.refunds == ["kettle", "sofa"]
    assert "It was worn." in ann.api.get("runs/r").json()["output"]


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_rejection_that_comes_second_is_told_that_the_call_went_ahead(ann, bob, world, has_ended):
    ann.start("desk", "kettle")
    open_inbox(ann), open_inbox(bob)
    late = card(ann, "kettle")
    press(late, "Reject…")
    late.get_by_label("Reason").fill("It was worn.")
    hold_polls(ann)
    press(card(bob, "kettle"), "Approve")
    expect(card(bob, "kettle")).to_contain_text("Approved by Bob")
    if has_ended:
        world.open.set()
        ann.api.get("runs/r?wait=100")
    press(late, "Reject")
    expect(late.get_by_role("alert")).to_have_text("Your answer was not used.")
    ann.page.get_by_role("link", name="Inbox").focus()
    expect(late).to_contain_text("Approved by Bob")
    expect(late).to_contain_text("The call went ahead.")
    expect(late.get_by_label("Reason")).to_have_value("It was worn.")
    assert world.refunds == ["kettle"]


def test_no_card_moves_under_the_pointer(ann, bob, world):
    for order in ("sofa", "lamp", "vase", "kettle"):
        ann.start("desk", order, id=order)
    open_inbox(ann), open_inbox(bob)
    aim = card(ann, "sofa").get_by_role("button", name="Approve")
    aim.hover()
    place = aim.bounding_box()
    press(card(bob, "kettle"), "Reject…")
    card(bob, "kettle").get_by_label("Reason").fill("A long story. " * 80)
    press(card(bob, "kettle"), "Reject")
    ann.api.post("runs/vase/cancel")
    press(card(bob, "lamp"), "Approve")
    ann.start("desk", "chair", id="chair")
    for order, said in [("kettle", "Rejected"), ("vase", "Withdrawn"), ("lamp", "Approved")]:
        expect(card(ann, order)).to_contain_text(said)
    expect(card(ann, "chair")).to_be_visible()
    assert aim.bounding_box() == place
    ann.page.mouse.down(), ann.page.mouse.up()
    expect(card(ann, "sofa")).to_contain_text("Approved by Ann")
    ann.button("Clear closed cards").click()
    expect(ann.page.get_by_role("article")).to_have_count(1)
    assert world.refunds == ["lamp", "sofa"]


@pytest.mark.parametrize("is_running", [False, True])
def test_a_cancelled_runs_call_cannot_be_approved(ann, bob, world, is_running):
    ann.start("desk", "kettle lamp")
    open_inbox(ann), bob.open_run()
    card(ann, "kettle").wait_for()
    hold_polls(ann)
    if is_running:
        press(card(bob, "lamp"), "Approve")
        expect(bob.status).to_have_text("running")
    bob.button("Cancel run").click()
    expect(bob.status).to_have_text("cancelled")
    press(card(ann, "kettle"), "Approve")
    expect(card(ann, "kettle")).to_contain_text("Your answer was not used. Withdrawn")
    assert "kettle" not in world.refunds
    assert ann.api.get("runs/r").json()["status"] == "cancelled"


def test_the_badge_counts_approvals_behind_sleeping_runs(ann):
    ann.start("desk", "kettle lamp", id="two")
    ann.start("desk", "sofa", id="one")
    for number in range(51):
        ann.start("nap", id=f"nap-{number}", wait=0)
    ann.page.reload()
    expect(ann.page.get_by_role("link", name="Inbox")).to_have_text("Inbox 3")


def test_the_unknown_outcome_of_a_stopped_turn_is_settled(open_console, world):
    @tool(idempotent=False)
    async def wire() -> str:
        """Send money."""
        await targets.pass_the_gate()

    model = ScriptedModel([tool_call("wire", {}), "Hello."])
    bank = ChatModelAgent(name="bank", model=model, tools=[wire])
    console = open_console(Server(bank, drain=0).serve)
    turn = {"input": "Pay", "conversation_id": "c"}
    console.api.post("runs", json=turn | {"checkpoint_id": "r"})
    console.open_run()
    console.step("wire").wait_for()
    console.button("Cancel run").click()
    expect(console.status).to_have_text("cancelled")
    console.api.post("runs?wait=100", json=turn)
    open_inbox(console)
    console.button("It did…").click()
    console.page.get_by_label("result").fill('"receipt 7"')
    console.button("Go on").click()
    expect(card(console, "wire")).to_contain_text("It took effect: receipt 7")
    expect(console.page.get_by_text("Nothing waits for you")).to_be_visible()
    assert "receipt 7" in console.api.get("conversations/c/messages").text


def payroll(code, pause):
    async def job(ctx: Context) -> list[str]:
        paid = [await ctx.step(name, str.upper, code[name]) for name in code]
        await pause(ctx)
        return paid

    return job


def choose(console, step, choice, *, for_all=False):
    dialog = console.page.get_by_role("dialog").filter(has_text=f"› {step}")
    dialog.get_by_role("radio", name=choice).check()
    if for_all:
        dialog.get_by_label("every step").check()
    press(dialog, "Go on")


@pytest.mark.parametrize("for_all, paid", [(False, ["OLD", "NEW"]), (True, ["OLD", "OLD"])])
def test_an_answer_goes_on_after_a_choice_for_each_changed_step(open_console, for_all, paid):
    code = {"first": "old", "second": "old"}
    job = payroll(code, lambda ctx: ctx.interrupt("Sure?", bool))
    console = open_console(Server(job, drain=0).serve)
    console.start("job")
    code |= {"first": "new", "second": "new"}
    open_inbox(console)
    console.button("Yes").click()
    choose(console, "first", "Keep", for_all=for_all)
    if not for_all:
        choose(console, "second", "New")
    expect(card(console, "Sure?")).to_contain_text("Answered by you")
    assert console.api.get("runs/r?wait=100").json()["output"] == paid


@pytest.mark.parametrize("woken_by", ["an event", "Resume"])
def test_a_run_that_a_deploy_has_blocked_is_settled_on_its_page(open_console, woken_by):
    code = {"first": "old"}
    console = open_console(Server(payroll(code, lambda c: c.wait_for_event("go")), drain=0).serve)
    console.start("job", wait=0)
    poll_often(console)
    console.open_run()
    expect(console.status).to_have_text("paused")
    code["first"] = "new"
    if woken_by == "Resume":
        console.button("Cancel run").click()
        expect(console.status).to_have_text("cancelled")
        console.api.post("runs/r/events/go", json=1)
        console.button("Resume").click()
    else:
        console.api.post("runs/r/events/go", json=1)
        console.button("Choose how to go on…").click()
    choose(console, "first", "New")
    expect(console.status).to_have_text("completed")
    expect(console.panel("This run cannot go on")).to_be_hidden()
    assert console.api.get("runs/r").json()["output"] == ["NEW"]


def sign_in(console):
    console.page.get_by_label("token").fill(TOKEN)
    console.button("Sign in").click()


def test_typed_text_outlasts_a_link_esc_and_signing_in_again(open_console):
    console = open_console(Server(desk, token=TOKEN, drain=0).serve)
    page = console.page
    poll_often(console)
    console.api.headers["Authorization"] = f"Bearer {TOKEN}"
    console.start("desk", "kettle")
    sign_in(console)
    page.get_by_role("link", name="Inbox").click()
    console.button("Reject…").click()
    reason, input = page.get_by_label("Reason"), page.get_by_role("dialog").get_by_label("Input")
    reason.fill("It was worn.")
    page.get_by_role("link", name="r", exact=True).click()
    expect(console.status).to_be_visible()
    expect(reason).to_have_value("It was worn.")
    console.button("New run").click()
    input.fill("lamp")
    page.keyboard.press("Escape")
    page.go_back()
    console.button("New run").click()
    expect(input).to_have_value("lamp")
    page.context.clear_cookies()
    sign_in(console)
    expect(input).to_have_value("lamp")
    expect(reason).to_have_value("It was worn.")
    console.button("Start").click()
    expect(card(console, "lamp")).to_be_visible()
    console.button("New run").click()
    expect(input).to_have_value("")


def test_a_cookie_is_refused_after_signing_out(open_console):
    console = open_console(Server(desk, token=TOKEN, drain=0).serve)
    sign_in(console)
    console.button("Sign out").wait_for()
    [cookie] = console.page.context.cookies()
    old = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    assert console.api.get("runs", headers=old).status_code == 200
    console.button("Sign out").click()
    expect(console.page.get_by_label("token")).to_be_visible()
    assert console.api.get("runs", headers=old).status_code == 401
