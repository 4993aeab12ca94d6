"""What scripts rely on. After a release these may grow, but nothing in them may change."""

from argparse import _SubParsersAction
from inspect import signature

from adk import Runner
from adk.cli.exits import Exit
from adk.cli.parser import build_parser
from adk.server import Server

STORE = "--store --temporal --pool --place --takeover"
SESSION = f"{STORE} --deps --model --wait --timeout --actor --no-input -q --quiet"
WHOSE = "--conversation --user --label"
FINDING = "--id --target --since --before"
SERVICE = f"{STORE} --deps TARGET --concurrency --drain"
COMMANDS = {
    "": "--version",
    "new": "DIR --example",
    "check": "TARGET --json --store --deps --strict",
    "draw": "TARGET --format -o --output",
    "run": f"TARGET {WHOSE} {SESSION} --json [INPUT] -f --file --json-input --id",
    "chat": f"TARGET {WHOSE} {SESSION}",
    "resume": f"TARGET ID --approve --reject --answer --pause --on-changed {SESSION} --json",
    "eval": (
        "TARGET CASES --baseline --save-baseline --tolerance --live --evaluator --deps --model "
        "--concurrency --timeout"
    ),
    "runs": "",
    "runs list": (
        f"{WHOSE} {FINDING} {STORE} --json --forks-of --feedback --status --limit --cursor"
    ),
    "runs show": f"ID {STORE} --json --step --attempt",
    "runs save": f"ID CASES {STORE} --name",
    "runs fork": f"ID {STORE} [NEW_ID] --at",
    "runs cancel": f"ID {STORE} --when --timeout",
    "runs send": f"ID {STORE} NAME [JSON]",
    "runs delete": f"ID {STORE}",
    "runs prune": f"{STORE} --older-than",
    "conversations": "",
    "conversations list": f"{FINDING} {STORE} --limit --cursor --user",
    "conversations show": f"{STORE} ID",
    "conversations rewind": f"{STORE} ID --to",
    "conversations delete": f"{STORE} ID",
    "conversations prune": f"{STORE} --older-than",
    "users": "",
    "users memories": f"USER {STORE} --json",
    "users forget": f"USER {STORE} KEY",
    "users delete": f"USER {STORE}",
    "usage": f"--user --label {STORE} --json --by-label --last --prices",
    "worker": SERVICE,
    "serve": f"{SERVICE} --host --port --auth --allow-host --allow-origin",
}


def commands_of(parser, name=""):
    words = []
    for action in parser._actions[1:]:  # The first is --help.
        if isinstance(action, _SubParsersAction):
            for word, inner in action.choices.items():
                yield from commands_of(inner, f"{name} {word}".strip())
        else:
            words += action.option_strings or [action.metavar]
    yield name, " ".join(words)


def test_the_commands_and_their_options():
    assert dict(commands_of(build_parser())) == COMMANDS


def test_the_defaults_are_those_of_the_python_api():
    for command, api in (("worker", Runner.worker), ("serve", Server)):
        args, options = build_parser().parse_args([command, "a:b"]), signature(api).parameters
        assert args.concurrency == options["concurrency"].default
        assert args.drain.total_seconds() == options["drain"].default


def test_the_exit_codes():
    codes = {"OK": 0, "FAILED": 1, "REFUSED": 2, "PAUSED": 3, "CANCELLED": 4, "STOPPED": 130}
    assert {code.name: code.value for code in Exit} == codes


def test_with_no_arguments_it_lists_the_commands(graphflow):
    done = graphflow()
    assert done.code == 2 and "Serve the HTTP API" in done.err
