"""A failure in another process than the one that raised it."""

import json
import subprocess
import sys
import textwrap
from datetime import UTC, datetime
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from uuid import UUID

import pytest

from adk import ChatModelAgent, CheckpointMismatchError, Handler, Runner
from graphflow import StepError
from graphflow.journal.failures.copies import remote_copy, replayed_copy
from graphflow.journal.failures.describing import as_step_error, describe_failure
from graphflow.journal.records import ExceptionData
from graphflow.models import RateLimitError
from graphflow.testing import ScriptedModel
from middleware import Failover, Retry

CONSTRUCTED = []

PROGRAM = """
    import sys
    from adk import Runner, SQLiteStore
    from graphflow import Context

    class Declined(Exception):
        def __init__(self, code):
            super().__init__(f"declined with {code}")
            self.code = code

    def fail(error) -> None:
        print("ran")
        raise error()

    def lazy() -> None:
        import vendor
        raise vendor.Busy(16, "busy")

    async def job(ctx: Context) -> None:
        class Local(Exception):
            pass

        try:
            await ctx.step("top", fail, lambda: Declined(51))
        except Declined as error:
            print(error.code)
        try:
            await ctx.step("local", fail, Local)
        except Local:
            print("local")
        try:
            await ctx.step("lazy", lazy)
        except OSError as error:
            print(error.type_name, error.errno)
            if "late" in sys.argv:
                import vendor
            if "look" in sys.argv:
                getattr(error, "transient", False)
        await ctx.wait_for_event("never")
        await ctx.interrupt("go on?")

    async def main():
        runner = Runner(job, store=SQLiteStore("runs.db"))
        if "resume" not in sys.argv:
            return await runner.run(checkpoint_id="a")
        await runner.send_event("a", "never")
        await runner.resume("a")

    import anyio
    anyio.run(main)
"""


def test_a_second_process_takes_the_same_path_and_imports_nothing(tmp_path):
    def run(*words):
        command = [sys.executable, "app.py", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "app.py").write_text(textwrap.dedent(PROGRAM))
    (tmp_path / "vendor.py").write_text("print('imported')\nclass Busy(OSError): pass\n")
    assert run().stdout.split() == ["ran", "51", "ran", "local", "imported", "Busy", "16"]
    assert "vendor:Busy was imported only afterwards" in run("resume", "late").stderr
    assert "has not imported the class vendor:Busy" in run("resume", "look").stderr
    resumed = run("resume")
    assert (resumed.stdout.split(), resumed.stderr) == (["51", "local", "Busy", "16"], "")


@pytest.mark.anyio
async def test_a_handlers_failed_step_is_not_taken_for_the_models_failure():
    tries = []

    def check() -> None:
        tries.append(1)
        raise RateLimitError("slow")

    class Checking(Handler):
        async def wrap_model(self, ctx, request, call):
            await ctx.step("check", check)

    handlers = [Failover.to(ScriptedModel([])), Retry(initial_delay=0), Checking()]
    with pytest.raises(RateLimitError):
        await Runner(ChatModelAgent(model=ScriptedModel([]), handlers=handlers)).run("hi")
    assert tries == [1]


def test_each_kind_of_attribute_comes_back_as_it_was_and_is_in_the_manual():
    moment = datetime(2026, 5, 1, 9, tzinfo=UTC)
    plain = [b"\xff", Decimal("1.0"), UUID(int=1), Path("a"), moment.date(), moment, HTTPStatus.OK]
    values = (*plain, [1.5], (None,), {"a"}, frozenset({2}), {3: True})
    failure = json.loads(json.dumps(describe_failure(ValueError(*values, KeyError("k")))))
    *args, inner = replayed_copy(failure).args
    assert (repr(args), isinstance(inner, KeyError)) == (repr(list(values)), True)
    manual = (Path(__file__).parents[2] / "docs/storage-format.md").read_text(encoding="utf-8")
    kinds = [kind for kind, _ in failure["exception"]["attributes"]["args"][1]]
    assert [
        word for word in (*kinds, *ExceptionData.__annotations__) if f"`{word}`" not in manual
    ] == []


def test_a_failure_of_format_1_replays_as_a_plain_step_error():
    copy = replayed_copy({"error": ["KeyError", "'a'"]})
    assert (type(copy), str(copy)) == (StepError, "KeyError: 'a'")


class Declined(Exception):
    def __init__(self, card):
        CONSTRUCTED.append(card)
        super().__init__(f"card {card} was declined")

    class Twice(OSError):
        pass


def travelled(error, **changes):
    failure = describe_failure(error)
    failure["exception"] |= changes
    return remote_copy(as_step_error(failure))


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        ConnectionResetError(104, "reset"),
        FileNotFoundError(2, "missing", "a.txt"),
        Declined(7),
        Declined.Twice(5, "again"),
        RateLimitError("slow", status=429),
        CheckpointMismatchError("job/pay", "it is gone"),
    ],
)
def test_a_runs_error_arrives_as_a_copy_and_no_constructor_of_a_users_runs(error):
    CONSTRUCTED.clear()
    copy = travelled(error)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
    assert getattr(copy, "errno", None) == getattr(error, "errno", None)
    assert CONSTRUCTED == []


@pytest.mark.parametrize(
    "name", ["builtins:print", "builtins:SystemExit", "builtins:dict", "this:Oops", "os:a.b", ""]
)
def test_a_stored_name_of_anything_but_a_loaded_exception_is_not_used(name, capsys):
    copy = travelled(ValueError("no"), classes=[name])
    assert isinstance(copy, StepError) and not isinstance(copy, SystemExit | dict | ValueError)
    assert "this" not in sys.modules and capsys.readouterr().out == ""
