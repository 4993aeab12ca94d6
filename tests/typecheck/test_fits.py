import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVarTuple

import pytest

from graphflow.typecheck import Fit, Unresolved, fits
from tests.typecheck.zoo import Out, T, parse

ROOT = Path(__file__).parents[2]
VERDICTS = {"YES": Fit.YES, "ANY": Fit.MAYBE, "WIDER": Fit.MAYBE, "NO": Fit.NO}


class Row(NamedTuple):
    source: str
    target: str
    verdict: str
    difference: str | None


ROWS = [
    Row(*re.fullmatch(r"(.+) -> (.+): ([A-Z]+)(?: but (.+))?", line).groups())
    for line in Path(__file__).with_name("pairs.txt").read_text().splitlines()
    if line and not line.startswith("#")
]
HEADER = """\
import collections, datetime, enum, io, pydantic, queue, re, typing, typing_extensions
from typing import *
from tests.typecheck.zoo import *  # type: ignore[assignment]  # Backports hide names of typing.
"""


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.source} -> {row.target}")
def test_verdict(row):
    assert fits(parse(row.source), parse(row.target)) is VERDICTS[row.verdict]


@pytest.mark.checkers
def test_mypy_agrees_except_where_the_table_says_why(tmp_path):
    program = tmp_path / "pairs.py"
    program.write_text(
        HEADER
        + "".join(
            f"def take{n}(value: {row.target}) -> None: ...\n"
            f"def give{n}(value: {row.source}) -> None: take{n}(value)\n"
            for n, row in enumerate(ROWS)
        )
    )
    options = ["--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    run = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "--explicit-package-bases", str(program)],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    errors = re.findall(r"pairs\.py:(\d+): error: .*\[([a-z-]+)\]$", run.stdout, re.MULTILINE)
    # Any other error would mean that mypy did not understand a row.
    assert {code for _, code in errors} == {"arg-type", "type-var", "misc"}, run.stdout + run.stderr
    refused = {ROWS[(int(line) - HEADER.count("\n") - 1) // 2] for line, _ in errors}
    differing = [row for row in ROWS if (row in refused) == (row.verdict in ("YES", "ANY"))]
    assert set(differing) ^ {row for row in ROWS if row.difference} == set()


def test_an_unresolved_annotation_counts_as_any():
    assert fits(Unresolved("Missing"), int) is Fit.MAYBE
    assert fits(int, Unresolved("Missing")) is Fit.YES


def test_a_free_variable_in_the_source_stands_for_its_bound():
    assert fits(parse("list[T]"), list[int]) is Fit.MAYBE
    assert fits(parse("Pet"), parse("Animal")) is Fit.YES
    assert fits(parse("Pet"), int) is Fit.NO


P = ParamSpec("P")
Ts = TypeVarTuple("Ts")


class Task(Generic[P, T]): ...


class Array(Generic[*Ts]): ...


@pytest.mark.parametrize("odd", [3, "no such name", "1 +", object(), len, [int], {}, P.args])
def test_what_is_no_type_may_fit(odd):
    assert fits(odd, int) is Fit.MAYBE
    assert fits(list[int], list[odd]) in (Fit.YES, Fit.MAYBE)
    assert fits(int, odd) in (Fit.YES, Fit.MAYBE)


def test_variadic_generics():
    function = parse("Callable")
    assert fits(function[[int, str], int], function[P, int]) is Fit.YES
    assert fits(function[[int, str], int], function[Concatenate[int, P], str]) is Fit.NO
    assert fits(tuple[int, str], tuple[*Ts]) is Fit.YES
    assert fits(tuple[int, str], tuple[str, *Ts]) is Fit.NO
    assert fits(Task[[int], str], Task[[int], int]) is Fit.NO
    assert fits(Task[[int], str], Task[..., Any]) is not Fit.NO
    assert fits(Array[int, str], Array[*Ts]) is not Fit.NO


class Grows(Protocol[Out]):
    def grow(self) -> "Grows[tuple[Out]]": ...


class Weed(Generic[T]):
    def grow(self) -> "Weed[tuple[T]]": ...


def test_a_comparison_that_would_never_end_may_fit():
    assert fits(Weed[int], Grows[int]) is Fit.MAYBE


NEW_SYNTAX = """
from dataclasses import dataclass
from pydantic import BaseModel

class Reader[T]:
    def read(self) -> T: ...
    def fork(self) -> "Reader[T]": ...
class Writer[T]:
    def write(self, item: T) -> None: ...
class Queue[T](list[T]): ...
@dataclass(frozen=True)
class Frozen[T]:
    item: T
class Model[T](BaseModel):
    item: T
class FrozenModel[T](BaseModel, frozen=True):
    item: T
type Rose[T] = T | tuple[Rose[T], ...]
type Broken = Missing
"""


@pytest.mark.skipif(sys.version_info < (3, 12), reason="The syntax is new in Python 3.12.")
def test_variance_is_inferred_for_the_new_syntax():
    names = {"__name__": __name__}
    exec(NEW_SYNTAX, names)
    upward = {"Reader", "Frozen", "FrozenModel", "Rose"}
    for name in (*upward, "Writer", "Queue", "Model"):
        narrow, wide = names[name][bool], names[name][int]
        assert (fits(narrow, wide) is Fit.YES) == (name in upward), name
        assert (fits(wide, narrow) is Fit.YES) == (name == "Writer"), name
    assert fits(names["Reader"][int], names["Reader"][str]) is Fit.NO
    assert fits(names["Broken"], int) is Fit.MAYBE
