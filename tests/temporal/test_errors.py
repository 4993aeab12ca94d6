"""An exception on its way from a worker to a client. No service is needed."""

import json
import sys

import pytest

from adk import CheckpointMismatchError
from adk.temporal.errors import describe_error, rebuild_error
from graphflow import StepError

CONSTRUCTED = []


class Declined(Exception):
    def __init__(self, card):
        CONSTRUCTED.append(card)
        super().__init__(f"card {card} was declined")

    class Twice(OSError):
        pass


class Slotted(Exception):
    __slots__ = ("code",)


def local_error():
    class Local(Exception):
        pass

    return Local("no")


def travelled(error, **changes):
    details = json.loads(json.dumps(describe_error(error))) | changes
    return rebuild_error(StepError(type(error).__name__, str(error)), details)


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        ConnectionResetError(104, "reset"),
        Declined(7),
        Declined.Twice(5, "again"),
        CheckpointMismatchError("job/pay", "it is gone"),
    ],
)
def test_an_error_arrives_as_a_copy_and_no_constructor_of_a_users_runs(error):
    error.add_note("In step 'pay'.")
    CONSTRUCTED.clear()
    copy = travelled(error)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
    assert getattr(copy, "errno", None) == getattr(error, "errno", None)
    assert CONSTRUCTED == []


@pytest.mark.parametrize(
    "error", [local_error(), Slotted("no"), FileNotFoundError(2, "missing", "a.txt")]
)
def test_what_cannot_be_copied_whole_arrives_as_a_step_error(error):
    copy = travelled(error)
    assert type(copy) is StepError
    assert (copy.type_name, copy.message) == (type(error).__name__, str(error))


@pytest.mark.parametrize(
    "name", ["builtins:print", "builtins:SystemExit", "builtins:dict", "this:Error", "os:a.b", ""]
)
def test_a_stored_name_of_anything_but_a_loaded_exception_is_not_used(name, capsys):
    assert type(travelled(ValueError("no"), **{"class": name})) is StepError
    assert "this" not in sys.modules and capsys.readouterr().out == ""
