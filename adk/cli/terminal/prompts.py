"""Describing interrupts, and asking a person for their answers."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from adk.cli.exits import CommandError
from adk.cli.terminal.screen import Screen, as_text, to_json
from adk.cli.values import as_answer, as_json, asks_for_text, resolve, words_beside_form
from adk.wire.runs import InterruptJson
from graphflow.journal.address import AFTER, BEFORE, unnumbered
from graphflow.values.schema import schema_violation

_YES, _NO = ("y", "yes"), ("n", "no")


def local_time(moment: datetime) -> str:
    """A time, in the machine's zone."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def describe(interrupt: InterruptJson) -> str:
    """What an interrupt waits for. Nothing is cut short, since a person may approve it."""
    until = f" until {local_time(interrupt.wake_at)}" if interrupt.wake_at else ""
    match interrupt.kind:
        case "timer":
            return f"Sleeping{until}."
        case "event":
            return f"Waiting for the event {interrupt.info['event']!r}{until}."
        case "approval":
            return f"Approval needed{until}: {_call(interrupt)}"
        case "unknown_outcome":
            return f"This call was cut off, and may have taken effect: {_call(interrupt)}"
    return f"Answer needed{until}: {as_text(interrupt.info)}"


def ask(screen: Screen, interrupt: InterruptJson) -> Any:
    """Ask until the answer fits. Raise EOFError if the person leaves it for later."""
    screen.note(describe(interrupt), "bold")
    schema = interrupt.answer_schema or {}
    readers = {"approval": _approval, "unknown_outcome": _outcome}
    is_at_a_node = unnumbered(interrupt.address).endswith((BEFORE, AFTER))
    read_answer = _go_on if is_at_a_node else readers.get(interrupt.kind, _input)
    while True:
        try:
            answer = read_answer(screen.ask, schema)
            if (reason := schema_violation(answer, schema)) is None:
                return answer
            screen.note(f"That does not fit: {reason}.", "red")
        except CommandError as error:
            screen.note(str(error), "red")


def _call(interrupt: InterruptJson) -> str:
    return f"{interrupt.info['tool']} {to_json(interrupt.info['arguments'])}"


def _approval(ask: Callable[[str], str], schema: Mapping[str, Any]) -> Any:
    choice = ask("[y]es, [n]o, [e]dit the arguments, or [l]ater? ").strip().lower()
    if choice in _YES:
        return True
    if choice in _NO:
        reason = ask("A reason for the model, if any: ").strip()
        return {"reason": reason} if reason else False
    if choice in ("e", "edit"):
        return {"arguments": as_json(ask("All the arguments, as JSON: "))}
    raise _other_choice(choice, "y, n, e or l")


def _outcome(ask: Callable[[str], str], schema: Mapping[str, Any]) -> Any:
    choice = ask("[r]un it again, say it is [d]one, or [l]ater? ").strip().lower()
    if choice in ("r", "run"):
        return {"rerun": True}
    if choice in ("d", "done"):
        return {"result": as_json(ask("Its result, as JSON: "))}
    raise _other_choice(choice, "r, d or l")


def _go_on(ask: Callable[[str], str], schema: Mapping[str, Any]) -> Any:
    choice = ask("[g]o on, [e]dit, or [l]ater? ").strip().lower()
    if choice in ("g", "go", "go on", "true", *_YES):
        return True
    if choice in ("e", "edit"):
        return as_json(ask('JSON with "value", "state" or both: '))
    raise _other_choice(choice, "g, e or l")


def _input(ask: Callable[[str], str], schema: Mapping[str, Any]) -> Any:
    if schema.get("type") == "boolean":
        choice = ask("[y]es, [n]o, or [l]ater? ").strip().lower()
        if choice in _YES + _NO:
            return choice in _YES
        raise _other_choice(choice, "y, n or l")
    if schema.get("type") == "null":
        ask("Press Enter to go on. ")
        return None
    shape = resolve(schema)
    if choices := shape.get("enum"):
        wanted = f"One of {', '.join(map(as_text, choices))}"
    elif words := words_beside_form(schema):
        names = ", ".join(schema["anyOf"][0]["properties"])
        wanted = ", or ".join([f"JSON with {names}" if names else "{}", *words])
    elif fields := shape.get("properties"):
        wanted = f"JSON with {', '.join(fields)}"
    else:
        wanted = "Your answer" if asks_for_text(schema) else f"JSON {shape.get('type', 'value')}"
    return as_answer(ask(f"{wanted}: "), schema)


def _other_choice(choice: str, choices: str) -> Exception:
    return EOFError() if choice in ("l", "later") else CommandError(f"Type {choices}.")
