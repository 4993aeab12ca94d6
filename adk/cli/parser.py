"""The commands and their options."""

from argparse import Action, ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from adk.cli import backend
from adk.cli.commands import (
    checking,
    conversations,
    evals,
    new,
    running,
    runs,
    services,
    users,
    wiring,
)
from adk.cli.values import between, change, duration, identifier, label, moment
from adk.runner.feedback import Rating
from adk.runner.options import When
from adk.stores.store import Status
from adk.wire.runs import MAX_PAGE, PAGE

_TARGET = "an agent, graph or function, as module:attribute or file.py:attribute"
_EXITS = "Exit codes: 0 done, 1 failed, 2 refused, 3 paused, 4 cancelled, 130 stopped by Ctrl-C."
_HOST = f"to listen on (default: 127.0.0.1); any other needs ${services.TOKEN_VARIABLE} or --auth"
_DRAIN = "how long runs get to finish at shutdown (default: 30s)"
_DEPS = "ctx.deps, or a function that makes it"
_MODEL = "use this model in place of the target's own"
_CHECKED_STORE = (
    "also replay the runs in this store; with no value, "
    f"${backend.STORE_VARIABLE} or {backend.DEFAULT_STORE}"
)
_OptionGroup = Callable[[ArgumentParser], object]


def parse(arguments: Sequence[str]) -> Namespace:
    """Read the arguments, or say what is wrong with them and exit."""
    parser = build_parser()
    if not arguments:
        parser.exit(2, parser.format_help())
    args, more = parser.parse_known_args(arguments)
    if more:
        unquoted = getattr(args, "input", None) and not more[0].startswith("-")
        hint = "Put the input in quotes." if unquoted else "The command's --help lists its own."
        parser.error(f"unrecognized arguments: {' '.join(more)}. {hint}")
    return args


def build_parser() -> ArgumentParser:
    """The parser of the whole command. Its result has the function to call as `command`."""
    parser = ArgumentParser(
        prog="graphflow", description="Check, run and serve agents and graphs.", epilog=_EXITS
    )
    parser.add_argument(
        "--version", action="version", version=f"graphflow {version('graphflow-adk')}"
    )
    group = parser.add_subparsers(metavar="COMMAND", required=True)

    option = _add(group, "new", new.new).add_argument
    option("folder", metavar="DIR", type=Path)
    option("--example", choices=new.EXAMPLES, help="start from this example app instead")
    option = _add(group, "check", checking.check, _target, _json).add_argument
    option("--store", nargs="?", const=True, help=_CHECKED_STORE)
    option("--deps", metavar="MODULE:ATTRIBUTE", help=_DEPS)
    option("--strict", action="store_true", help="fail for every run that is listed")
    option = _add(group, "draw", wiring.draw, _target).add_argument
    option("--format", choices=("mermaid", "svg"), help="default: by FILE's name, or mermaid")
    option("-o", "--output", metavar="FILE", type=Path, help="default: standard output")

    option = _add(
        group, "run", running.run, _target, _conversation, _user, _run_options, _json
    ).add_argument
    _optional(option("input", metavar="[INPUT]", help="text if the target takes it, or else JSON"))
    option("-f", "--file", help="read the input from a file, or from standard input for -")
    option("--json-input", action="store_true", help="the input is JSON, though text would fit")
    option("--id", type=identifier, help="the run's checkpoint id (default: a new one)")
    chat = _add(group, "chat", running.chat, _target, _conversation, _user, _run_options)
    chat.set_defaults(json=False)
    _add(group, "resume", running.resume, _target, _id, _answer, _on_changed, _run_options, _json)

    _add(group, "eval", evals.evaluate, _target, _cases, _evaluating)

    text = "List, show, save, fork, cancel, delete and prune stored runs, or send one an event."
    _add_runs(_add_group(group, "runs", text))
    _add_conversations(_add_group(group, "conversations", "List, erase and prune conversations."))
    _add_users(_add_group(group, "users", "List and delete a user's memories, or erase the user."))
    option = _add(group, "usage", users.usage, _user, backend.add_options, _json).add_argument
    option("--by-label", metavar="NAME", type=identifier, help="sum by this label, not by user")
    option("--last", type=duration, metavar="TIME", help="only runs begun since, such as 30d")
    option("--prices", metavar="MODULE:ATTRIBUTE", help="a dict with a Price for each model")

    _add(group, "worker", services.worker, partial(_service, concurrency=100))
    option = _add(group, "serve", services.serve, partial(_service, concurrency=256)).add_argument
    option("--host", default="127.0.0.1", help=_HOST)
    option("--port", type=between(0, 65535), default=8000, help="0 picks one (default: 8000)")
    option("--auth", metavar="MODULE:ATTRIBUTE", help="a function that says who a request is from")
    repeats = partial(option, action="append", default=[])
    repeats("--allow-host", metavar="HOST", help="a name that clients call it by; may repeat")
    repeats("--allow-origin", metavar="ORIGIN", help="a site whose pages may call it; may repeat")
    return parser


def _add_runs(group: "_SubParsersAction[ArgumentParser]") -> None:
    store = backend.add_options
    listing = _add(group, "list", runs.list_runs, _conversation, _user, _finding, store, _json)
    option = listing.add_argument
    option("--forks-of", metavar="ID", type=identifier, help="the run that they were copied from")
    option("--feedback", choices=get_args(Rating), help="lowest score: below, at or above 0.5")
    option("--status", action="append", choices=get_args(Status), help="may repeat")
    _paging(listing)
    option = _add(group, "show", runs.show, _id, store, _json).add_argument
    option("--step", metavar="STEP", help="the address of a step to show in full")
    option("--attempt", type=between(1, 10**6), metavar="N", help="whose request to show")
    option = _add(group, "save", evals.save, _id, _cases, store).add_argument
    option("--name", type=identifier, help="the case's name (default: the run's id)")
    option = _add(group, "fork", runs.fork, _id, store).add_argument
    _optional(option("new_id", metavar="[NEW_ID]", type=identifier, help="default: a new one"))
    option("--at", metavar="STEP", help="the address of the first step to run again")
    option = _add(group, "cancel", runs.cancel, _id, store).add_argument
    option("--when", choices=get_args(When), default="now", help="default: now")
    option("--timeout", type=duration, metavar="TIME", help="how long to wait for that point")
    option = _add(group, "send", runs.send, _id, store).add_argument
    option("name", metavar="NAME", type=identifier)
    _optional(option("value", metavar="[JSON]", default="null"))
    _add(group, "delete", runs.delete, _id, store)
    _add(group, "prune", runs.prune, store, _age)


def _add_conversations(group: "_SubParsersAction[ArgumentParser]") -> None:
    store = backend.add_options
    listing = _add(group, "list", conversations.list_conversations, _finding, store, _paging)
    option = listing.add_argument
    option("--user", metavar="NAME", type=identifier, help="whose conversations they are")
    option = _add(group, "show", conversations.show, store).add_argument
    option("conversation", metavar="ID", type=identifier)
    option = _add(group, "rewind", conversations.rewind, store).add_argument
    option("conversation", metavar="ID", type=identifier)
    option("--to", metavar="MESSAGE_ID", required=True, help="the first message to drop")
    option = _add(group, "delete", conversations.delete, store).add_argument
    option("conversation", metavar="ID", type=identifier)
    _add(group, "prune", conversations.prune, store, _age)


def _add_users(group: "_SubParsersAction[ArgumentParser]") -> None:
    def user(parser: ArgumentParser) -> None:
        parser.add_argument("user", metavar="USER", type=identifier)
        backend.add_options(parser)

    _add(group, "memories", users.memories, user, _json)
    _add(group, "forget", users.forget, user).add_argument("key", metavar="KEY", type=identifier)
    _add(group, "delete", users.delete, user)


def _add_group(
    group: "_SubParsersAction[ArgumentParser]", name: str, text: str
) -> "_SubParsersAction[ArgumentParser]":
    parser = group.add_parser(name, help=text, description=text)
    return parser.add_subparsers(metavar="COMMAND", required=True)


def _add(
    group: "_SubParsersAction[ArgumentParser]",
    name: str,
    fn: Callable[..., Any],
    *parts: _OptionGroup,
) -> ArgumentParser:
    parser = group.add_parser(name, help=fn.__doc__, description=fn.__doc__, allow_abbrev=False)
    parser.set_defaults(command=fn)
    for add_part in parts:
        add_part(parser)
    return parser


def _optional(argument: Action) -> None:
    """Make a positional optional. With nargs="?", argparse would miss it after an option."""
    argument.required = False


def _target(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help=_TARGET)


def _id(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", type=identifier, help="the run's checkpoint id")


def _cases(parser: ArgumentParser) -> None:
    parser.add_argument("cases", metavar="CASES", type=Path, help="a YAML or JSON file of cases")


def _evaluating(parser: ArgumentParser) -> None:
    option = parser.add_argument
    repeats = partial(option, action="append", default=[])
    option("--baseline", metavar="FILE", type=Path, help="default: NAME.baseline.json, by CASES")
    option("--save-baseline", action="store_true", help="make these results the baseline")
    option("--tolerance", type=float, default=0.0, help="how far a score may fall (default: 0)")
    repeats("--live", metavar="NAME", help="a tool, step or node that may really run; may repeat")
    repeats("--evaluator", metavar="MODULE:ATTRIBUTE", help="one of your own; may repeat")
    option("--deps", metavar="MODULE:ATTRIBUTE", help=_DEPS)
    option("--model", metavar="VENDOR:NAME", help=_MODEL)
    option("--concurrency", type=between(1, 1000), default=8, help="cases at once (default: 8)")
    option("--timeout", type=duration, metavar="TIME", help="for each case, such as 90s")


def _json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _finding(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--id", metavar="TEXT", type=identifier, help="an id, or a part of one")
    option("--target", metavar="NAME", help="the name of an agent, graph or function")
    option("--since", metavar="TIME", type=moment, help="such as 2026-03-01T14:30, or 2h ago as 2h")
    option("--before", metavar="TIME", type=moment, help="written as --since is")


def _paging(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--limit", type=between(1, MAX_PAGE), default=PAGE, help=f"default: {PAGE}")
    option("--cursor", help="the cursor that the previous page printed")


def _age(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--older-than", type=duration, metavar="TIME", required=True, help="such as 30d")


def _conversation(parser: ArgumentParser) -> None:
    parser.add_argument("--conversation", metavar="ID", type=identifier, help="a conversation's id")


def _user(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--user", metavar="NAME", type=identifier, help="whose runs they are")
    text = "a label of the runs; may repeat"
    option("--label", metavar="NAME=VALUE", type=label, action="append", default=[], help=text)


def _deps(parser: ArgumentParser) -> None:
    backend.add_options(parser)
    parser.add_argument("--deps", metavar="MODULE:ATTRIBUTE", help=_DEPS)


def _run_options(parser: ArgumentParser) -> None:
    _deps(parser)
    option = parser.add_argument
    option("--model", metavar="VENDOR:NAME", help=_MODEL)
    option("--wait", action="store_true", help="wait for timers and events")
    option("--timeout", type=duration, metavar="TIME", help="fail after this long, such as 90s")
    option("--actor", type=identifier, help="who answers, for the run's history")
    option("--no-input", action="store_true", help="leave interrupts open, even at a terminal")
    option("-q", "--quiet", action="store_true", help="show no progress")


def _answer(parser: ArgumentParser) -> None:
    option = parser.add_mutually_exclusive_group().add_argument
    option("--approve", action="store_true", help="let the tool run")
    option("--reject", metavar="REASON", nargs="?", const="", help="do not let it run")
    option("--answer", metavar="VALUE", help="text if the interrupt asks for text, or else JSON")
    parser.add_argument(
        "--pause", metavar="ID", help="the interrupt to answer, if there are several"
    )


def _on_changed(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--on-changed",
        metavar="[ADDRESS=]CHOICE",
        type=change,
        action="append",
        default=[],
        help="keep or new, for a stored step that no longer matches, or for all; may repeat",
    )


def _service(parser: ArgumentParser, concurrency: int) -> None:
    _deps(parser)
    option = parser.add_argument
    option("targets", metavar="TARGET", nargs="+", help=_TARGET)
    text = f"runs at once (default: {concurrency})"
    option("--concurrency", type=between(1, 10**6), default=concurrency, help=text)
    option("--drain", type=duration, default="30s", metavar="TIME", help=_DRAIN)
