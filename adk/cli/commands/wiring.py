"""A target's wiring: its mistakes, and `draw`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from adk.agents.outline import outline_of_target
from adk.cli.exits import CommandError, Exit
from adk.cli.loading import load_target
from adk.cli.terminal.screen import Screen
from adk.runner.target import Target
from graphflow.compiler.problems import CompileError, Problem
from graphflow.compose.drawing import to_mermaid, to_svg
from graphflow.errors import DefinitionError, UnstorableValueError
from graphflow.runtime.core.step import Work
from graphflow.typecheck import describe


def wiring_report(reference: str) -> tuple[list[dict[str, Any]], str]:
    """A target's wiring mistakes and unstorable types: as data, and as text."""
    problems: list[dict[str, Any]] = []
    try:
        work = _work_of(reference)
        verdict = f"The {work.kind} {work.name!r} has no problems{_signature(work)}."
    except CompileError as error:
        problems, verdict = [*map(_as_data, error.problems)], str(error)
    except (DefinitionError, UnstorableValueError) as error:
        code = "bad-definition" if isinstance(error, DefinitionError) else "unstorable"
        problems, verdict = [{"code": code, "message": str(error)}], f"[{code}] {error}"
    return problems, verdict


def draw(args: Namespace, screen: Screen) -> Exit:
    """Draw a graph or an agent, as a Mermaid flowchart or an SVG image."""
    outline = outline_of_target(work := _work_of(args.target))
    if outline is None:
        raise CommandError(
            f"The {work.kind} {work.name!r} chooses its steps as it runs, so there is nothing to "
            "draw. `graphflow runs show` lists the steps of a run."
        )
    file: Path | None = args.output
    as_svg = args.format == "svg" if args.format else file and file.suffix.lower() == ".svg"
    picture = to_svg(outline) if as_svg else to_mermaid(outline)
    if picture is None:
        raise CommandError(f"{work.name!r} is too large for an image. Use --format mermaid.")
    if file is None:
        screen.result(picture)
        return Exit.OK
    if not args.format and file.suffix.lower() not in (".svg", ".mmd", ".mermaid"):
        raise CommandError(f"Name the file {file.stem}.svg or {file.stem}.mmd, or give --format.")
    try:
        file.write_text(f"{picture}\n", encoding="utf-8")
    except OSError as error:
        raise CommandError(f"Cannot write {file}: {error.strerror}.") from None
    return Exit.OK


def _work_of(reference: str) -> Work[Any, Any]:
    return Target(load_target(reference)).work


def _signature(work: Work[Any, Any]) -> str:
    given = "text" if work.kind == "agent" else describe(work.input_type)
    return f": {given} -> {describe(work.output_type)}"


def _as_data(problem: Problem) -> dict[str, Any]:
    names = ("code", "message", "hint", "nodes", "file", "line")
    return {name: getattr(problem, name) for name in names} | {
        "types": [describe(declared) for declared in problem.types]
    }
