"""A step's failure is caught by its class, and looks the same live and replayed."""

import errno
import json
import subprocess
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from typing import ClassVar

import anyio
import httpx2
import pytest
from pydantic import BaseModel, ValidationError

from adk import ChatModelAgent, CheckpointMismatchError
from graphflow import (
    Chain,
    Context,
    RetryPolicy,
    StepError,
    StepTimeoutError,
    UnstorableValueError,
)
from graphflow.models import ContextTooLongError, ModelError, RateLimitError
from graphflow.testing import ScriptedModel
from tests.runner.support import answer, in_one_process

KEY = "sk-made-up"


class Declined(Exception):
    def __init__(self, card, *, amount, key=KEY):
        super().__init__(f"card {card} was declined for {amount}")
        self.card, self.amount, self.key, self.final = card, amount, key, True


@dataclass(frozen=True)
class Frozen(Exception):
    code: int
    status: HTTPStatus


class Slotted(LookupError):
    __slots__ = ("code",)

    def __init__(self, code):
        super().__init__(f"code {code}")
        self.code = code


class Listed(Exception):
    stored_attributes = ("hint",)

    def __init__(self):
        super().__init__("no")
        self.hint = {"try": ["later"]}


class Registered(Exception):
    known: ClassVar = {}

    def __init_subclass__(cls, *, code):
        cls.known[code] = cls


class Missing(Registered, code=404):
    pass


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class Person(BaseModel):
    age: int


def throw(error):
    raise error


def not_found():
    url = f"http://ann:{KEY}@127.0.0.1/a?key={KEY}"
    request = httpx2.Request("GET", url, headers={"authorization": KEY})
    httpx2.Response(404, request=request).raise_for_status()


EXIT = [sys.executable, "-c", "exit(3)"]
CASES = {
    "model": (
        lambda: throw(RateLimitError("slow", status=429, retry_after=1.5)),
        ModelError,
        lambda e: (e.status, e.retry_after, e.transient),
        (429, 1.5, True),
    ),
    "key": (lambda: {}["a", 1], LookupError, lambda e: e.args, (("a", 1),)),
    "file": (
        lambda: Path("no/such").read_text(),
        OSError,
        lambda e: (e.errno, e.filename, isinstance(e, FileNotFoundError)),
        (errno.ENOENT, "no/such", True),
    ),
    "constructor": (
        lambda: throw(Declined(7, amount=Decimal("1.50"))),
        Declined,
        lambda e: (e.card, e.amount, e.final, str(e)),
        (7, Decimal("1.50"), True, "card 7 was declined for 1.50"),
    ),
    "frozen": (
        lambda: throw(Frozen(5, HTTPStatus.GONE)),
        Frozen,
        lambda e: (e.code, e.status.phrase),
        (5, "Gone"),
    ),
    "slots": (lambda: throw(Slotted(9)), Slotted, lambda e: e.code, 9),
    "listed": (lambda: throw(Listed()), Listed, lambda e: e.hint, {"try": ["later"]}),
    "registry": (lambda: throw(Missing()), Registered, lambda e: e.known, {404: Missing}),
    "unprintable": (lambda: throw(Unprintable()), Unprintable, lambda e: e.args, ()),
    "bare": (lambda: throw(Exception("no")), Exception, lambda e: e.args, ("no",)),
    "json": (lambda: json.loads("{"), json.JSONDecodeError, lambda e: (e.pos, e.colno), (1, 2)),
    "unicode": (lambda: b"\xff".decode(), UnicodeDecodeError, lambda e: e.encoding, "utf-8"),
    "syntax": (lambda: compile("a b", "f.py", "exec"), SyntaxError, lambda e: e.lineno, 1),
    "pydantic": (
        lambda: Person(age="old"),
        ValidationError,
        lambda e: (e.title, e.error_count(), [(p["loc"], p["input"]) for p in e.errors()]),
        ("Person", 1, [(("age",), "old")]),
    ),
    "http": (not_found, httpx2.HTTPStatusError, lambda e: e.response.status_code, 404),
    "process": (
        lambda: subprocess.run(EXIT, check=True),
        subprocess.CalledProcessError,
        lambda e: (e.returncode, e.cmd),
        (3, EXIT),
    ),
    "group": (
        lambda: throw(ExceptionGroup("both", [KeyError("a"), OSError(5, "io")])),
        ExceptionGroup,
        lambda e: (e.message, [member.errno for member in e.subgroup(OSError).exceptions]),
        ("both", [5]),
    ),
}


async def twice(runner):
    """Run up to the one interrupt, and then replay."""
    return await answer(runner, await runner.run(checkpoint_id="a"), None)


@pytest.mark.parametrize("case", CASES)
async def test_a_handler_sees_the_same_error_live_and_replayed(make_runner, case):
    fail, cls, look, expected = CASES[case]
    seen, tried = [], []

    async def job(ctx: Context) -> None:
        try:
            await ctx.step("fail", lambda: tried.append(1) or fail())
        except cls as error:
            assert isinstance(error, StepError) and look(error) == expected
            assert "Raised in step 'job/fail'" in "".join(traceback.format_exception(error))
            seen.append((repr(error), error.type_name, error.__cause__, error.__context__))
        await ctx.interrupt("go on?")

    runner = make_runner(job)
    await twice(runner)
    assert seen == [seen[0]] * 2 and tried == [1]
    assert KEY.encode() not in b"".join(await runner.store.read("a"))


def too_long(request):
    raise ContextTooLongError("too long", status=400)


async def nested(ctx: Context) -> None:
    await ctx.step("inner", too_long, None)


async def cleans_up(ctx: Context) -> None:
    try:
        await nested(ctx)
    finally:
        await ctx.step("clean", lambda: None)


WAYS = {
    "model": lambda ctx: ctx.call(ScriptedModel(too_long), "hi"),
    "agent": lambda ctx: ctx.call(ChatModelAgent(model=ScriptedModel(too_long)), "hi"),
    "chain": lambda ctx: ctx.call(Chain(str).then(too_long).compile(), "hi"),
    "map": lambda ctx: ctx.map("each", too_long, [1, 2]),
    "gather": lambda ctx: ctx.gather(nested, lambda ctx: ctx.call(too_long, 1)),
    "nested": lambda ctx: ctx.step("outer", nested),
    "raised again": lambda ctx: ctx.step("outer", cleans_up),
}


@pytest.mark.parametrize("way", WAYS)
async def test_the_same_clause_catches_however_the_step_was_started(make_runner, way):
    seen = []

    async def job(ctx: Context) -> None:
        try:
            await WAYS[way](ctx)
        except RateLimitError:
            seen.append("wrong")
        except ContextTooLongError as error:
            seen.append((error.status, error.type_name, error.message))
        await ctx.interrupt("go on?")

    await twice(make_runner(job))
    assert seen == [(400, "ContextTooLongError", "too long")] * 2


async def test_classes_that_are_defined_in_functions_are_caught(make_runner):
    seen = []

    def fail() -> None:
        class Hidden(KeyError):
            pass

        raise Hidden("a")

    async def job(ctx: Context) -> None:
        class Local(Exception):
            pass

        try:
            await ctx.step("local", lambda: throw(Local("no")))
        except Local:
            seen.append("local")
        try:
            await ctx.step("hidden", fail)
        except KeyError as error:
            seen.append(type(error).__name__)
        await ctx.interrupt("go on?")

    await twice(make_runner(job))
    assert seen == ["local", "Hidden"] * 2


async def test_a_steps_timeout_and_the_members_of_a_group_are_caught(make_runner):
    seen = []

    async def job(ctx: Context) -> None:
        try:
            await ctx.call(anyio.sleep_forever, timeout=0.01)
        except StepTimeoutError:
            seen.append("timeout")
        try:
            await ctx.step("group", CASES["group"][0])
        except* KeyError:
            seen.append("key")
        except* OSError:
            seen.append("os")
        await ctx.interrupt("go on?")

    await twice(make_runner(job))
    assert seen == ["timeout", "key", "os"] * 2


async def test_a_bare_invoke_and_retry_on_see_the_class():
    attempts = []

    async def flaky(ctx: Context, text: str) -> str:
        attempts.append(text)
        if len(attempts) == 1:
            await cleans_up(ctx)
        with suppress(ContextTooLongError):
            await nested(ctx)
        return "recovered"

    retry = RetryPolicy(retry_on=ContextTooLongError, initial_delay=0)
    assert await Chain(str).then(flaky, retry=retry).compile().invoke("a") == "recovered"


@pytest.mark.parametrize(
    ("case", "read", "name"),
    [
        ("constructor", lambda e: getattr(e, "key", None), r"Declined\.key"),
        ("http", lambda e: e.response.text, r"HTTPStatusError\.response\.text"),
    ],
)
async def test_reading_what_was_not_stored_fails_the_first_pass(make_runner, case, read, name):
    async def job(ctx: Context) -> None:
        try:
            await ctx.step("fail", CASES[case][0])
        except StepError as error:
            with suppress(Exception):
                read(error)
        await ctx.interrupt("go on?")

    with pytest.raises(UnstorableValueError, match=f"{name}.*inside the step"):
        await make_runner(job).run()


def new_class():
    class Twin(Exception):
        pass

    return Twin


class NoSubclasses(type):
    def __init__(cls, name, bases, body):
        if any(isinstance(base, NoSubclasses) for base in bases):
            raise TypeError("it is final")


class Final(Exception, metaclass=NoSubclasses):
    pass


@pytest.mark.parametrize("name", ["Twin", "Final"])
async def test_going_on_past_a_class_that_has_no_copy_fails_the_first_pass(make_runner, name):
    classes = {"Twin": new_class(), "Final": Final}

    async def job(ctx: Context) -> None:
        other = new_class()
        with suppress(other, StepError):
            await ctx.step("fail", lambda: throw(classes[name]()))

    with pytest.raises(UnstorableValueError, match=f"The {name} of step.*Catch it inside"):
        await make_runner(job).run()


@in_one_process("The very object cannot travel.")
@pytest.mark.parametrize("cls", [KeyError, Final])
async def test_an_uncaught_failure_is_the_original_with_the_notes_added_to_it(make_runner, cls):
    original = cls("a")

    async def job(ctx: Context) -> None:
        try:
            await ctx.step("fail", lambda: throw(original))
        except StepError as error:
            error.add_note("While paying.")
            raise

    with pytest.raises(cls, match="While paying") as raised:
        await make_runner(job).run()
    assert raised.value is original


async def test_a_long_message_reaches_the_caller_whole(make_runner):
    with pytest.raises(ValueError, match=r"x{5000}"):
        await make_runner(lambda: throw(ValueError("x" * 5000))).run()


async def test_a_class_that_a_deploy_removed_is_refused_until_it_has_its_name_again(
    make_runner, monkeypatch
):
    old = type("Old", (Exception,), {"__module__": __name__})
    monkeypatch.setitem(globals(), "Old", old)
    current = [old]

    async def job(ctx: Context) -> str:
        try:
            await ctx.step("fail", lambda: throw(current[0]()))
        except current[0]:
            path = "narrow"
        except Exception:
            path = "wide"
        await ctx.interrupt("go on?")
        return path

    runner = make_runner(job)
    paused = await runner.run(checkpoint_id="a")
    old.__qualname__, current[0] = "Gone", type("New", (Exception,), {})
    del globals()["Old"]
    with pytest.raises(CheckpointMismatchError, match="no longer has the class"):
        await runner.check("a")
    with pytest.raises(CheckpointMismatchError, match=r"class \S+:Old.*OldError = NewError"):
        await answer(runner, paused, None)
    globals()["Old"] = current[0]
    assert (await answer(runner, paused, None)).output == "narrow"
