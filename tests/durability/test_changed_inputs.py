"""A stored result or answer goes only to the input or question that it was for."""

import asyncio
import enum
import json
import os
import subprocess
import sys
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property, partial, wraps
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import numpy
import pytest
from pydantic import BaseModel, Field, PrivateAttr, SecretStr

from adk import (
    Agent,
    ChatModelAgent,
    CheckpointMismatchError,
    Handler,
    InvalidAnswerError,
    MemoryStore,
    Reject,
    Runner,
)
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Chain, Context, Message, RetryPolicy, StepError, UsageError, tool
from graphflow.components import ToolsNode
from graphflow.models import ModelOptions, ModelRequest
from graphflow.testing import ScriptedModel, tool_call


class Plan(enum.Enum):
    FREE = 1
    PRO = 2


@dataclass(frozen=True)
class Charge:
    cents: int

    def book(self) -> str:
        return f"booked {self.cents}"


@dataclass(frozen=True)
class Refund:
    cents: int


class Order(BaseModel):
    lines: list[str] = Field(default_factory=list)


class Client:
    pass


@dataclass
class Job:
    name: str
    client: Client = field(default_factory=Client)


class Series:
    """As pandas makes one: an array with labels."""

    def __init__(self, labels):
        self._labels = labels

    @property
    def index(self):
        return self._labels

    def __array__(self):
        return numpy.zeros(len(self._labels))


class Version:
    """It caches its hash, which differs in each process."""

    def __init__(self, text):
        self.text, self._hash = text, uuid4().int

    def __eq__(self, other):
        return self.text == other.text

    def __getstate__(self):
        return self.text


def friends(count):
    people = [{"id": number} for number in range(count)]
    for person in people:
        person["friends"] = [other for other in people if other is not person]
    return people[0]


NOON = datetime(2030, 1, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))


async def paused_then_given(before, after):
    """A run that took a step with `before` and paused, and whose code now passes `after`."""
    values, calls = [before], []

    def work(value: object) -> int:
        calls.append(value)
        return len(calls)

    async def job(ctx: Context) -> int:
        result = await ctx.step("work", work, values[-1])
        await ctx.wait_for_event("go")
        return result

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    await runner.send_event("a", "go")
    values.append(after)
    return runner, calls


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (1, True),
        (1, "1"),
        (2**200, 2**200 + 1),
        (Decimal("10.00"), Decimal("1000.00")),
        (date(2030, 1, 1), date(2031, 1, 1)),
        (NOON, NOON.astimezone(ZoneInfo("Europe/Paris"))),
        (timedelta(1), timedelta(2)),
        (UUID(int=1), UUID(int=2)),
        (Path("a"), Path("b")),
        (Plan.FREE, Plan.PRO),
        (b"\xff", b"\xfe"),
        ("\ud800", "\ud801"),
        ({"a"}, {"b"}),
        ({(1, 2): 3}, {(2, 1): 3}),
        ([[1], 2], [[1, 2]]),
        (deque([1]), deque([2])),
        (Charge(5), Refund(5)),
        (Order(), Order(lines=["pen"])),
        (Order(), Order(lines=[])),
        (Job("ann"), Job("bob")),
        (SimpleNamespace(a=1), SimpleNamespace(a=2)),
        (numpy.array([1, 2]), numpy.array([1, 3])),
        (numpy.zeros((2, 3)), numpy.zeros((3, 2))),
        (Series(["ann"]), Series(["bob"])),
        (Version("1"), Version("2")),
        (Charge, Refund),
        ({1: "ann"}.values(), {1: "bob"}.values()),
        (range(10**12), range(10**12 + 1)),
        (partial(print, "ann"), partial(print, "bob")),
        (friends(30), friends(31)),
        ([*range(500), 1], [*range(500), True]),
        (Message.user("a"), Message.system("a")),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_changed_input_is_refused_and_the_run_stays_intact(before, after):
    runner, calls = await paused_then_given(before, after)
    stored = await runner.store.read("a")
    for attempt in (runner.check, runner.resume):
        with pytest.raises(CheckpointMismatchError, match=r"on_changed=\{'job/work': 'keep'"):
            await attempt("a")
    assert (len(calls), await runner.store.read("a")) == (1, stored)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({1, 9, 17}, {17, 9, 1}),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (Client(), Client()),
        (Job("ann"), Job("ann")),
        (SecretStr("old key"), SecretStr("new key")),
        (Message.user("a"), Message.user("a")),
        (ModelOptions(temperature=0), ModelOptions(temperature=1)),
        (
            ModelRequest([Message.user("a")]),
            ModelRequest([Message.user("a")], model=ScriptedModel([])),
        ),
        (float("nan"), float("nan")),
        (Version("1"), Version("1")),
        (friends(30), friends(30)),
        (defaultdict(list, a=[1]), defaultdict(list, a=[1], read=[])),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_order_clients_secrets_and_configuration_are_no_part_of_an_input(before, after):
    runner, calls = await paused_then_given(before, after)
    assert ((await runner.resume("a")).output, len(calls)) == (1, 1)


async def test_a_class_may_gain_a_field_with_a_default():
    @dataclass(frozen=True)
    class Charge:
        cents: int
        currency: str = "EUR"

    runner, _ = await paused_then_given(globals()["Charge"](5), Charge(5))
    assert (await runner.resume("a")).output == 1


async def test_a_stored_model_is_the_same_input_after_its_default_has_changed():
    def deployed(default):
        class Query(BaseModel):
            limit: int = default

        async def job(ctx: Context, query: Query) -> str:
            found = await ctx.step("search", repr, query)
            await ctx.wait_for_event("go")
            return found

        return Runner(job, store=store), Query

    store = MemoryStore()
    old, query_type = deployed(5)
    await old.run(query_type(), checkpoint_id="a")
    await old.send_event("a", "go")
    assert (await deployed(500)[0].resume("a")).output == "Query(limit=5)"


async def test_deps_are_no_part_of_an_input_and_are_not_copied():
    async def job(ctx: Context) -> None:
        await ctx.step("note", lambda deps: deps["log"].append("noted"), ctx.deps)
        await ctx.wait_for_event("go")

    runner, deps = Runner(job), {"log": []}
    await runner.run(checkpoint_id="a", deps=deps)
    await runner.send_event("a", "go")
    assert (await runner.resume("a", deps=deps)).status == "completed"
    assert deps == {"log": ["noted"]}


@dataclass(frozen=True)
class Mailer:
    host: str

    def send(self, to: str) -> str:
        return f"{to} by {self.host}"


@dataclass
class Settings:
    mailer: Mailer


@dataclass
class Services:
    settings: Settings
    sent: list[str] = field(default_factory=list)


async def test_the_objects_in_deps_may_change_and_are_told_apart_by_their_place():
    def note(sent: list[str], settings: Settings, text: str) -> None:
        sent.append(text)

    async def job(ctx: Context, names: list[str]) -> dict[str, str]:
        sent = {}
        for name in names if ctx.deps["ann"].sent == [] else names[::-1]:
            own = ctx.deps[name]
            sent[name] = await ctx.step("send", own.settings.mailer.send, "cy")
            await ctx.step("note", note, own.sent, own.settings, "sent")
        await ctx.wait_for_event("go")
        return sent

    runner = Runner(job)
    deps = {name: Services(Settings(Mailer(f"{name}.old"))) for name in ("ann", "bob")}
    await runner.run(list(deps), checkpoint_id="a", deps=deps)
    await runner.send_event("a", "go")
    deps["ann"].settings = Settings(Mailer("ann.new"))
    result = await runner.resume("a", deps=deps)
    assert result.output == {"ann": "cy by ann.old", "bob": "cy by bob.old"}
    assert [services.sent for services in deps.values()] == [["sent"], ["sent"]]


async def test_a_value_that_a_step_takes_from_deps_or_puts_there_is_the_same_input_on_replay():
    async def job(ctx: Context) -> int:
        names, draft = await ctx.step("load", lambda: ctx.deps["names"]), ["text"]
        await ctx.step("save", lambda: ctx.deps.update(draft=draft))
        count = await ctx.step("count", len, [names, draft])
        await ctx.wait_for_event("go")
        return count

    runner = Runner(job)
    await runner.run(checkpoint_id="a", deps={"names": ["ann"]})
    await runner.send_event("a", "go")
    assert (await runner.resume("a", deps={"names": ["bob"]})).output == 2


async def test_a_large_value_that_changes_between_steps_is_checked_each_time():
    last = 1

    async def job(ctx: Context) -> None:
        rows = [{"n": n} for n in range(500)]
        await ctx.step("first", len, rows)
        rows[-1]["n"] = last
        await ctx.step("second", len, rows)
        await ctx.wait_for_event("go")

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    await runner.send_event("a", "go")
    last = 2
    with pytest.raises(CheckpointMismatchError, match="job/second"):
        await runner.resume("a")


@pytest.mark.parametrize(("choice", "output"), [("keep", 1), ("new", 2)])
@pytest.mark.parametrize("by_address", [False, True])
async def test_the_choice_is_recorded(choice, output, by_address):
    currency, calls = "EUR", []

    def rate(currency: str) -> int:
        calls.append(currency)
        return len(calls)

    async def job(ctx: Context) -> int:
        found = await ctx.step("rate", rate, currency)
        await ctx.step("log", print)
        await ctx.wait_for_event("go")
        return found

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    currency = "JPY"
    await runner.resume("a", on_changed={"job/rate": choice} if by_address else choice)
    await runner.send_event("a", "go")
    assert ((await runner.resume("a")).output, len(calls)) == (output, output)


def book(cents: int) -> str:
    return f"booked {cents}"


async def by_argument(ctx, cents):
    return await ctx.step("book", book, cents)


async def by_keyword(ctx, cents):
    return await ctx.step("book", book, cents=cents)


async def by_partial(ctx, cents):
    return await ctx.step("book", partial(book, cents))


async def by_closure(ctx, cents):
    return await ctx.step("book", lambda: book(cents))


async def by_method(ctx, cents):
    return await ctx.step("book", Charge(cents).book)


async def by_call(ctx, cents):
    return await ctx.call(book, cents)


BOOKING = Chain(int).then(book).compile()


async def by_graph(ctx, cents):
    return await ctx.call(BOOKING, cents)


async def by_map(ctx, cents):
    return (await ctx.map("book", book, [cents, 0]))[0]


async def by_arm(ctx, cents):
    return (await ctx.gather(lambda ctx: ctx.call(book, cents), lambda ctx: ctx.call(book, 0)))[0]


async def by_helper(ctx, cents):
    async def durably(fn):
        return await ctx.step("book", fn)

    return await durably(lambda: book(cents))


async def by_inner_function(ctx, cents):
    async def attempt():
        return await ctx.step("book", lambda: book(cents))

    return await attempt()


async def by_comprehension(ctx, cents):
    return "".join([await ctx.step("book", lambda n=n: book(cents * n)) for n in [1]])


async def by_another_task(ctx, cents):
    return await asyncio.wait_for(ctx.step("book", lambda: book(cents)), 60)


async def by_function_argument(ctx, cents):
    return await ctx.step("book", asyncio.to_thread, lambda: book(cents))


def logged(fn):
    @wraps(fn)
    def wrapper():
        return fn()

    return wrapper


async def by_decorated_closure(ctx, cents):
    @logged
    def attempt():
        return book(cents)

    return await ctx.step("book", lambda: attempt())


async def by_method_of_a_path(ctx, cents):
    return await ctx.step("book", Path(book(cents)).as_posix)


async def by_method_of_a_text(ctx, cents):
    return await ctx.step("book", book(cents).lower)


WAYS = [by_argument, by_keyword, by_partial, by_closure, by_method]
WAYS += [by_call, by_graph, by_map, by_arm]
WAYS += [by_helper, by_inner_function, by_comprehension, by_another_task, by_function_argument]
WAYS += [by_decorated_closure, by_method_of_a_path, by_method_of_a_text]


@pytest.mark.parametrize("way", WAYS)
async def test_steps_that_only_changed_their_order_find_their_own_results(way):
    amounts = [1, 2, 3]

    async def job(ctx: Context) -> dict[int, str]:
        booked = {cents: await way(ctx, cents) for cents in amounts}
        await ctx.wait_for_event("go")
        return booked

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    steps = len(await runner.history("a"))
    await runner.send_event("a", "go")
    amounts[:] = [3, 1, 2]
    assert (await runner.resume("a")).output == {cents: book(cents) for cents in amounts}
    assert len(await runner.history("a")) == steps + 1


@pytest.mark.parametrize("way", WAYS)
async def test_every_way_to_pass_an_input_is_checked(way):
    cents = 1

    async def job(ctx: Context) -> str:
        booked = await way(ctx, cents)
        await ctx.wait_for_event("go")
        return booked

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    await runner.send_event("a", "go")
    cents = 2
    with pytest.raises(CheckpointMismatchError):
        await runner.resume("a")
    assert (await runner.resume("a", on_changed="new")).output == "booked 2"


async def test_an_update_is_applied_once_in_a_loop_that_changed_its_order():
    names = ["ann", "bob"]

    async def job(ctx: Context) -> dict[str, int]:
        for name in names:
            await ctx.update_session(lambda seen, name=name: seen.update({name: 1}))
            await ctx.interrupt(name)
        return dict(ctx.session)

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    names.reverse()
    result = await runner.resume("a", on_changed="new")
    while result.interrupts:
        result = await runner.resume("a", {result.interrupts[0].id: True})
    assert result.output == {"ann": 1, "bob": 1}


@pytest.mark.parametrize("asks", [False, True])
@pytest.mark.parametrize("order", list(permutations(["ann", "bad", "cy"])))
async def test_a_caught_failure_of_a_map_stays_with_its_items(order, asks):
    names, paid = ["ann", "bad", "cy"], []

    async def pay(ctx: Context, name: str) -> str:
        if asks and name != "fee":
            await ctx.interrupt(name)
        paid.append(name)
        if name == "bad":
            raise ValueError(name)
        return name

    async def job(ctx: Context) -> dict[str, list[str] | None]:
        results = dict.fromkeys(names)
        for name in names:
            with suppress(StepError):
                results[name] = await ctx.map("pay", pay, ["fee", name], concurrency=1)
        await ctx.interrupt("done?")
        return results

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    for names[:] in (order, order[::-1]) * 5:
        result = await runner.resume("a", on_changed="new")
        result = await runner.resume("a", {result.interrupts[0].id: True}, on_changed="new")
        if result.status == "completed":
            break
    assert result.output == {"ann": ["fee", "ann"], "bad": None, "cy": ["fee", "cy"]}
    assert Counter(paid) == {"fee": 3, "ann": 1, "bad": 1, "cy": 1}


@pytest.mark.parametrize("outcomes", ["ok fail", "fail ok", "hang ok", "fail fail ok"])
async def test_maps_of_the_same_items_replay_their_own_outcomes(outcomes):
    planned, calls = outcomes.split(), []

    async def fetch(page: int) -> str:
        calls.append(page)
        if page == 1 or (outcome := planned.pop(0)) == "ok":
            return "ok"
        await asyncio.sleep(60 if outcome == "hang" else 0)
        raise ConnectionError

    async def job(ctx: Context) -> str:
        seen = []
        for outcome in outcomes.split():
            try:
                async with asyncio.timeout(0.3 if outcome == "hang" else None):
                    seen.append((await ctx.map("fetch", fetch, [1, 2], concurrency=1))[1])
            except StepError:
                seen.append("fail")
            except TimeoutError:
                seen.append("hang")
        await ctx.wait_for_event("go")
        return " ".join(seen)

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    before = list(calls)
    await runner.send_event("a", "go")
    assert ((await runner.resume("a")).output, calls) == (outcomes, before)


async def test_a_constant_in_an_arm_is_checked():
    async def old(ctx: Context) -> None:
        await ctx.gather(lambda ctx: ctx.call(book, 1), lambda ctx: ctx.interrupt("go?"))

    async def new(ctx: Context) -> None:
        await ctx.gather(lambda ctx: ctx.call(book, 2), lambda ctx: ctx.interrupt("go?"))

    new.__name__, store = "old", MemoryStore()
    (pause,) = (await Runner(old, store=store).run(checkpoint_id="a")).interrupts
    with pytest.raises(CheckpointMismatchError, match="old/gather/arm/book"):
        await Runner(new, store=store).resume("a", {pause.id: True})


async def test_a_prompt_that_a_step_takes_from_outside_its_caller_may_change():
    def deployed(template):
        async def job(ctx: Context) -> str:
            text = await ctx.step("write", lambda: template.format("tea"))
            await ctx.wait_for_event("go")
            return text

        return Runner(job, store=store)

    store = MemoryStore()
    await deployed("On {}").run(checkpoint_id="a")
    await deployed("").send_event("a", "go")
    assert (await deployed("About {}").resume("a")).output == "On tea"


async def test_a_step_in_a_hook_or_an_agent_does_not_bind_the_configuration():
    @dataclass
    class Review(Handler):
        label: str

        async def wrap_model(self, ctx, request, call):
            await ctx.step("log", lambda: f"{self.label}: {len(request.messages)}")
            await ctx.interrupt("ask the model?")
            return await call(request)

    @dataclass
    class Desk(Agent):
        label: str

        def __post_init__(self):
            super().__init__()

        async def run(self, ctx, messages) -> str:
            greeting = await ctx.step("greet", lambda: self.label)
            agent = ChatModelAgent(
                model=ScriptedModel(["!"]), instruction=self.label, handlers=[Review(self.label)]
            )
            return greeting + await ctx.call(agent, messages)

    store = MemoryStore()
    (interrupt,) = (await Runner(Desk("old"), store=store).run("Hi", checkpoint_id="a")).interrupts
    result = await Runner(Desk("new"), store=store).resume("a", {interrupt.id: True})
    assert result.output == "old!"


async def test_a_map_may_gain_items_and_keeps_the_results_of_the_others():
    names, looked_up = ["ann", "bob"], []

    def look_up(name: str) -> str:
        looked_up.append(name)
        return name.upper()

    async def job(ctx: Context) -> list[str]:
        found = await ctx.map("names", look_up, names)
        await ctx.wait_for_event("go")
        return found

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    names[:] = ["cy", "bob", "ann"]
    await runner.resume("a")
    names.remove("bob")
    await runner.send_event("a", "go")
    with pytest.raises(CheckpointMismatchError, match="job/names/item#2"):
        await runner.resume("a")
    assert (await runner.resume("a", on_changed="new")).output == ["CY", "ANN"]
    assert sorted(looked_up) == ["ann", "bob", "cy"]


PAYROLL = """
import json, sys
from adk import CheckpointMismatchError, Runner, SQLiteStore
from graphflow import Context

def pay(name: str) -> str:
    print(json.dumps(["paid", name]))
    return f"receipt for {name}"

async def payroll(ctx: Context, names: list[str]) -> dict[str, str]:
    receipts = {}
    for name in set(names):
        receipts[name] = await ctx.step("pay", pay, name)
        if len(receipts) == 3:
            await ctx.interrupt("Go on?", bool)
    return receipts

runner = Runner(payroll, store=SQLiteStore(sys.argv[1]))
if len(sys.argv) == 2:
    (pause,) = runner.run_sync(list("abcdefghij"), checkpoint_id="a").interrupts
    print(json.dumps(["paused", pause.id]))
else:
    try:
        choice = sys.argv[3] if sys.argv[3:] else None
        result = runner.resume_sync("a", {sys.argv[2]: True}, on_changed=choice)
        print(json.dumps(["done", result.output]))
    except CheckpointMismatchError as error:
        print(json.dumps(["refused", str(error)]))
"""


def test_a_payroll_that_loops_over_a_set_pays_each_person_once(tmp_path):
    def process(seed, *arguments):
        command = [sys.executable, "-c", PAYROLL, str(tmp_path / "runs.db"), *arguments]
        printed = subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed})
        return [json.loads(line) for line in printed.splitlines()]

    *paid, (_, pause_id) = process("1")
    ((outcome, advice),) = process("2", pause_id)
    assert (outcome, "'new'}" in advice) == ("refused", True)
    *rest, (_, receipts) = process("2", pause_id, "new")
    assert Counter(name for _, name in paid + rest) == Counter("abcdefghij")
    assert receipts == {name: f"receipt for {name}" for name in "abcdefghij"}


async def test_an_answer_goes_only_to_the_question_that_was_seen():
    asks_to_wipe, answers = False, {}

    async def account(ctx: Context) -> None:
        if asks_to_wipe:
            answers["wipe"] = await ctx.interrupt("Delete all data?", bool)
        answers["news"] = await ctx.interrupt("Send the newsletter?", bool)

    runner = Runner(account)
    (news,) = (await runner.run(checkpoint_id="a")).interrupts
    asks_to_wipe = True
    for _ in range(2):
        with pytest.raises(InvalidAnswerError):
            await runner.resume("a", {news.id: True})
    (wipe,) = (await runner.read("a")).interrupts
    assert (wipe.info, answers) == ("Delete all data?", {})
    assert (await runner.resume("a", {wipe.id: False})).interrupts == (news,)
    await runner.resume("a", {news.id: True})
    assert answers == {"wipe": False, "news": True}


async def test_a_question_that_differs_each_time_can_be_kept():
    async def job(ctx: Context) -> bool:
        return await ctx.interrupt(f"Go on? {uuid4()}", bool)

    runner = Runner(job)
    (first,) = (await runner.run(checkpoint_id="a")).interrupts
    with pytest.raises(InvalidAnswerError, match="on_changed='keep'"):
        await runner.resume("a", {first.id: True})
    (second,) = (await runner.read("a")).interrupts
    assert (await runner.resume("a", {second.id: True}, on_changed="keep")).output is True


@pytest.mark.parametrize("choice", ["keep", "new"])
async def test_a_step_that_a_crash_cut_off_gets_its_key_for_the_same_input_only(choice):
    cents, keys = 1, []

    def charge(ctx: Context, cents: int) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) < 3:
            raise ConnectionError

    async def job(ctx: Context) -> None:
        await ctx.step("charge", charge, cents)

    runner = Runner(job, store=CrashingStore(before=3))
    with suppress(SimulatedCrash, ConnectionError):
        await runner.run(checkpoint_id="a")
    assert await runner.status("a") == "crashed"
    with pytest.raises(ConnectionError):
        await runner.resume("a")
    cents = 2
    with pytest.raises(CheckpointMismatchError):
        await runner.resume("a")
    await runner.resume("a", on_changed=choice)
    assert [key == keys[0] for key in keys] == [True, True, choice == "keep"]


async def test_a_retry_does_not_repeat_a_finished_step_under_another_input():
    charged = []

    async def attempt(ctx: Context, _: None) -> None:
        await ctx.step("charge", charged.append, uuid4())
        raise ConnectionError

    chain = Chain(None).then(attempt, retry=RetryPolicy(initial_delay=0)).compile()
    for run in (chain.invoke, Runner(chain).run):
        charged.clear()
        with pytest.raises(CheckpointMismatchError, match="make it inside a step"):
            await run(None)
        assert len(charged) == 1


async def test_a_step_that_the_codes_own_time_limit_cut_off_is_cut_off_again():
    limit, calls = 0.05, []

    async def quote() -> int:
        calls.append(True)
        await asyncio.sleep(60 if len(calls) == 1 else 0)
        return 90_000

    async def order(ctx: Context) -> int:
        try:
            async with asyncio.timeout(limit):
                cents = await ctx.step("quote", quote)
        except TimeoutError:
            cents = 900
        await ctx.wait_for_event("go")
        return cents

    runner = Runner(order)
    await runner.run(checkpoint_id="a")
    await runner.fork("a", "b")
    for id in "ab":
        await runner.send_event(id, "go")
    assert ((await runner.resume("a")).output, len(calls)) == (900, 1)
    limit = None
    with pytest.raises(CheckpointMismatchError, match="time limit"):
        await runner.resume("b")
    assert (await runner.resume("b", on_changed="new")).output == 90_000


@pytest.mark.parametrize("how", ["step", "call", "map"])
async def test_a_step_edits_a_copy_and_has_to_return_it(how):
    def add_and_return(order: Order) -> Order:
        order.lines.append("shipping")
        return order

    def add(order: Order) -> None:
        add_and_return(order)

    async def job(ctx: Context, returns: bool) -> list[list[str]]:
        order, fn = Order(lines=["pen"]), add_and_return if returns else add
        if how == "map":
            new, _ = await ctx.map("add", fn, [order, order])
        else:
            new = await (ctx.step("add", fn, order) if how == "step" else ctx.call(fn, order))
        return [order.lines, new.lines]

    assert (await Runner(job).run(True)).output == [["pen"], ["pen", "shipping"]]
    with pytest.raises(UsageError, match="changed its argument"):
        await Runner(job).run(False)


async def test_reading_a_cached_property_or_a_defaultdict_is_no_edit():
    @dataclass
    class Cart:
        prices: list[int]

        @cached_property
        def total(self):
            return sum(self.prices)

    class Invoice(BaseModel):
        cents: int

        @cached_property
        def tax(self):
            return self.cents // 5

    def read(cart, invoice, coupons) -> int:
        return cart.total + invoice.tax + len(coupons["ann"])

    async def job(ctx: Context) -> int:
        return await ctx.step("read", read, Cart([1, 2]), Invoice(cents=50), defaultdict(list))

    assert (await Runner(job).run()).output == 13


async def test_a_model_with_a_private_client_is_not_copied():
    class Api(BaseModel):
        url: str = "http://127.0.0.1"
        _client: Client = PrivateAttr(default_factory=Client)

    api = Api()

    async def job(ctx: Context) -> bool:
        return await ctx.step("use", lambda given: given is api, api)

    assert (await Runner(job).run()).output is True


async def test_an_attempt_does_not_see_the_edits_of_the_one_before():
    seen = []

    def flaky(items: list[int]) -> list[int]:
        seen.append(list(items))
        items.append(2)
        if len(seen) == 1:
            raise ConnectionError
        return items

    chain = Chain(list[int]).then(flaky, retry=RetryPolicy(initial_delay=0)).compile()
    assert (await chain.invoke([1]), seen) == ([1, 2], [[1], [1]])


def refund_tool(refunded, default=500, name="refund"):
    class Note(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        fee: int = default // 100

    @tool(approval=True, name=name)
    def refund(order: str, note: Note, cents: int = default) -> str:
        """Refund an order."""
        refunded.append(cents)
        return "done"

    return refund


REFUND = tool_call("refund", {"order": "A1", "note": {}})


def agent_with(refund):
    model = ScriptedModel(lambda r: r.messages[-1].text if r.messages[1:] else REFUND)
    return ChatModelAgent(name="desk", model=model, tools=[refund])


def graph_with(refund):
    ask = Chain(str, name="desk").then(ScriptedModel(lambda request: REFUND))
    return ask.then(ToolsNode([refund])).compile()


@pytest.mark.parametrize("target", [agent_with, graph_with])
async def test_an_approval_covers_the_defaults_that_it_was_asked_with(target):
    store, refunded = MemoryStore(), []
    old, new = (Runner(target(refund_tool(refunded, n)), store=store) for n in (500, 50_000))
    (first,) = (await old.run("Refund A1", checkpoint_id="a")).interrupts
    with pytest.raises(InvalidAnswerError):
        await new.resume("a", {first.id: True})
    (second,) = (await new.read("a")).interrupts
    assert [interrupt.info.arguments["cents"] for interrupt in (first, second)] == [500, 50_000]
    assert refunded == []
    await new.resume("a", {second.id: True})
    assert refunded == [50_000]


@tool(approval=True, name="refund")
def with_a_new_parameter(order: str, note: dict, reason: str) -> str:
    """Refund an order."""
    raise AssertionError


@pytest.mark.parametrize("target", [agent_with, graph_with])
@pytest.mark.parametrize("changed", [with_a_new_parameter, refund_tool([], name="repay")], ids=repr)
async def test_an_answer_whose_tool_has_changed_is_not_dropped(target, changed):
    store = MemoryStore()
    old, new = (Runner(target(refund), store=store) for refund in (refund_tool([]), changed))
    (pause,) = (await old.run("Refund A1", checkpoint_id="a")).interrupts
    with pytest.raises(CheckpointMismatchError, match="tool 'refund'"):
        await new.check("a")
    with pytest.raises(CheckpointMismatchError, match="tool 'refund'"):
        await new.resume("a", {pause.id: Reject("fraud")})
    assert (await new.read("a")).interrupts == (pause,)
    assert (await new.resume("a", on_changed="new")).status == "completed"
