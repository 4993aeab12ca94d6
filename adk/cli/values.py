"""From what a person types to a value."""

import re
import shlex
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, cast, get_args

from pydantic_core import from_json

from adk.cli.exits import CommandError
from adk.wire.inputs import InputReader
from graphflow.base.text_files import decode_text
from graphflow.base.validate import checked_id
from graphflow.errors import InvalidValueError
from graphflow.journal.framing import MAX_RECORD_BYTES
from graphflow.journal.records import Choice, OnChanged
from graphflow.typecheck import describe, misfit

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"(\d{1,4}(?:\.\d+)?) ?([smhdw])", re.IGNORECASE)


def duration(text: str) -> timedelta:
    """An argument such as 90s, 15m, 2h, 30d or 1w."""
    if not (found := _DURATION.fullmatch(text)) or not float(found[1]):
        raise ArgumentTypeError(
            f"{text!r} is not a time above zero. Write it as 90s, 15m, 2h or 30d."
        )
    return timedelta(seconds=float(found[1]) * _UNITS[found[2].lower()])


def moment(text: str) -> datetime:
    """An argument such as 2026-03-01, "2026-03-01 14:30", or 2h for that long ago.

    A time without a zone is in the machine's.
    """
    try:
        is_age = _DURATION.fullmatch(text)
        time = datetime.now(UTC) - duration(text) if is_age else datetime.fromisoformat(text)
        return time.astimezone(UTC)
    except (ValueError, OverflowError):
        raise ArgumentTypeError(
            f"{text!r} is not a time. Write it as 2026-03-01, 2026-03-01T14:30, or 2h for two "
            "hours ago."
        ) from None


def identifier(text: str) -> str:
    """An argument that is an id or a name."""
    try:
        return checked_id(text, "it")
    except InvalidValueError as error:
        raise ArgumentTypeError(str(error)) from None


def label(text: str) -> tuple[str, str]:
    """An argument such as tenant=acme."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"{text!r} is not a label. Write it as tenant=acme.")
    return name, value


def between(least: int, most: int) -> Callable[[str], int]:
    """The reader of an argument that is a whole number in this range."""

    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise ArgumentTypeError(f"{text} is not from {least} to {most}.")
        return int(text)

    return number


def change(text: str) -> tuple[str, Choice]:
    """An argument such as `keep` or `order/pay=new`. The address is empty if it is for all."""
    address, _, choice = text.rpartition("=")
    if choice not in get_args(Choice):
        raise ArgumentTypeError(f"{text!r} is not keep, new, ADDRESS=keep or ADDRESS=new.")
    return address, cast(Choice, choice)


def as_on_changed(changes: Sequence[tuple[str, Choice]]) -> OnChanged | None:
    """The `on_changed=` that these arguments stand for."""
    by_address = dict(changes)
    if len(by_address) < len(set(changes)) or ("" in by_address and len(by_address) > 1):
        raise CommandError("Give --on-changed one word for all steps, or one for each address.")
    return by_address.get("") or by_address or None


def as_flag(address: str | None, choice: str) -> str:
    """A choice of `on_changed=`, as it is typed."""
    return f"--on-changed {shlex.quote(f'{address}={choice}' if address else choice)}"


def read_file(name: str) -> str:
    """The text of a file, or of standard input for "-", with LF line ends."""
    try:
        source = sys.stdin.fileno() if name == "-" else Path(name)
        with open(source, "rb", closefd=name != "-") as file:
            content = file.read(MAX_RECORD_BYTES + 1)
    except OSError as error:
        raise CommandError(f"Cannot read {name}: {error.strerror}.") from None
    if len(content) > MAX_RECORD_BYTES:
        raise CommandError(f"{name} is over {MAX_RECORD_BYTES >> 20} MiB. Pass its name instead.")
    try:
        return decode_text(content).text.replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError:
        raise CommandError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def as_input(text: str | None, declared: Any, *, is_json: bool = False) -> Any:
    """A run's input: the text itself if the target takes text, and else that text as JSON."""
    inputs = InputReader(declared)
    if text is None and misfit(None, inputs.declared):
        wanted = "some text" if inputs.takes_text else f"JSON for {describe(inputs.declared)}"
        raise CommandError(f"Give an input: {wanted}.")
    if text is None or (inputs.takes_text and not is_json):
        return text
    try:
        return inputs.load(text)
    except InvalidValueError as error:
        raise CommandError(str(error)) from None


def as_answer(text: str, schema: Mapping[str, Any] | None) -> Any:
    """An answer: the text itself if the interrupt asks for text, and else that text as JSON."""
    if (word := text.strip().lower()) in words_beside_form(schema or {}):
        return word
    return text if asks_for_text(schema or {}) else as_json(text)


def words_beside_form(schema: Mapping[str, Any]) -> Sequence[str]:
    """The words that an interrupt takes in place of its fields, such as "decline"."""
    match schema.get("anyOf"):
        case [{"properties": _}, {"type": "string", "enum": list(words)}]:
            return words
    return ()


def as_json(text: str) -> Any:
    """Parse JSON."""
    try:
        return from_json(text.encode("utf-8", "replace"), allow_inf_nan=False)
    except ValueError as error:
        raise CommandError(f"That is not JSON: {error}. Text needs double quotes.") from None


def asks_for_text(schema: Mapping[str, Any]) -> bool:
    """Whether every answer that fits is a string."""
    return bool(resolve(schema).get("type") == "string")


def resolve(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """A schema, or the definition that it only refers to."""
    name = schema.get("$ref", "").removeprefix("#/$defs/")
    found: Mapping[str, Any] = schema.get("$defs", {}).get(name, schema)
    return found
