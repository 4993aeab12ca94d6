"""Pins the public names and signatures. `python -m tests.test_public_api` rewrites the list."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Unpack, get_args, get_origin

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("public_api.txt")
PACKAGES = ("graphflow", "adk", "middleware", "callbacks")
MODULES = [
    "graphflow",
    "graphflow.components",
    "graphflow.models",
    "graphflow.providers",
    "graphflow.testing",
    "adk",
    "adk.evals",
    "adk.mcp",
    "adk.server",
    "adk.stores",
    "adk.teams",
    "adk.temporal",
    "adk.testing",
    "adk.toolkits",
    "middleware",
    "callbacks",
]


# Graphflow makes these and hands them to users, so their constructors are its own affair.
HANDED_OUT = {"AgentState", "Context", "MCPClient", "MCPTool", "Node", "RunHandle", "RunStream"}
HANDED_OUT |= {"MessageCache", "OutputType", "Runnable", "Worker", "WorkflowNode"}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").split(".")[0] in PACKAGES


def signature_of(function):
    """Names, kinds and plain defaults, with `**options` spelled out. Types are left to mypy."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD and get_origin(parameter.annotation) is Unpack:
            (options,) = get_args(parameter.annotation)
            words += [f"{name}=" for name in sorted(options.__annotations__)]
        elif parameter.name != "self":
            plain = isinstance(parameter.default, str | int | float | None)
            default = (
                ""
                if parameter.default is parameter.empty
                else repr(parameter.default)
                if plain
                else "..."
            )
            form = {
                parameter.POSITIONAL_ONLY: "_?" if default else "_",
                parameter.POSITIONAL_OR_KEYWORD: f"{parameter.name}?{default}"
                if default
                else parameter.name,
                parameter.VAR_POSITIONAL: "*",
                parameter.KEYWORD_ONLY: f"{parameter.name}={default or '!'}",
                parameter.VAR_KEYWORD: "**",
            }
            words.append(form[parameter.kind])
    return f"({', '.join(words)})"


def public_things():
    return [getattr(m, name) for m in map(importlib.import_module, MODULES) for name in m.__all__]


def public_bases(cls):
    known = [base for base in cls.__mro__[1:-1] if base in public_things() or is_builtin(base)]
    return [base for base in known if not any(base in other.__mro__[1:] for other in known)]


def is_builtin(cls):
    return cls.__module__ == "builtins"


def members_of(cls):
    inherited = {ancestor for base in public_bases(cls) for ancestor in base.__mro__}
    own = [base for base in cls.__mro__ if is_ours(base) and base not in inherited]
    has_a_constructor = cls.__name__ not in HANDED_OUT and not getattr(cls, "_is_protocol", False)
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(names):
        if name.startswith(("_", "test_")) and not (name == "__init__" and has_a_constructor):
            continue
        member = inspect.getattr_static(cls, name, None)
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        yield name + (signature_of(getattr(cls, name)) if is_method else "")


def listing():
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        for name in sorted(module.__all__):
            thing, path = getattr(module, name), f"{module_name}.{name}"
            if inspect.isclass(thing):
                yield " < ".join([path, *(base.__name__ for base in public_bases(thing))])
                yield from (f"    {member}" for member in members_of(thing))
            else:
                yield path + (signature_of(thing) if inspect.isfunction(thing) else "")


KEY = "# _ positional only, a?default, a=default keyword only, a=! required keyword"


def test_the_public_api_is_as_pinned():
    assert [KEY, *listing()] == PINNED.read_text(encoding="utf-8").splitlines()


def test_public_names_have_docstrings():
    named = [
        thing for thing in public_things() if inspect.isclass(thing) or inspect.isfunction(thing)
    ]
    assert [thing for thing in named if not thing.__doc__] == []


def test_the_manual_and_the_examples_import_only_public_names():
    private = []
    for file in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]:
        pattern = rf"^from ((?:{'|'.join(PACKAGES)})[\w.]*) import (\([^)]*\)|.*)"
        for module, names in re.findall(pattern, file.read_text(encoding="utf-8"), re.M):
            public = importlib.import_module(module).__all__ if module in MODULES else ()
            private += [(file.name, n) for n in re.findall(r"\w+", names) if n not in public]
    assert private == []


def test_heavy_packages_load_only_on_first_use():
    heavy = "openai anthropic networkx opentelemetry jsonschema mcp psycopg yaml numpy fastapi"
    heavy += " pathspec"
    code = f"import sys, {', '.join(PACKAGES)}; print(*sys.modules.keys() & {heavy.split()})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


if __name__ == "__main__":
    PINNED.write_text("\n".join([KEY, *listing(), ""]), encoding="utf-8")
