"""`eval`, and `runs save`, which makes its cases."""

import os
import shutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

from adk.cli.backend import open_client
from adk.cli.exits import CommandError, Exit
from adk.cli.loading import load, load_target, open_deps
from adk.cli.terminal.driver import model_named
from adk.cli.terminal.screen import Screen
from adk.runner.options import RehearseOptions
from adk.runner.runner import Runner
from graphflow.errors import InvalidValueError

if TYPE_CHECKING:
    from adk.evals.running.rehearsing import CaseResult, PreparedCase, Report


async def save(args: Namespace, screen: Screen) -> Exit:
    """Add a run, with its recording, to a file of cases for `graphflow eval`."""
    from adk.evals import save_case  # Few commands need YAML.

    async with open_client(args) as client:
        with _refusing():
            await save_case(client, args.id, args.cases, name=args.name)
    screen.result(f"Saved case {args.name or args.id} in {args.cases}.")
    return Exit.OK


async def evaluate(args: Namespace, screen: Screen) -> Exit:
    """Rehearse cases, compare them with their baseline, and fail on a regression."""
    if not args.tolerance >= 0:
        raise CommandError("--tolerance takes a number of 0 or more.")
    with _refusing():
        from adk.evals.files import BASELINE_SUFFIX
        from adk.evals.running import baseline as baselines

        cases = args.cases.resolve()
        path = args.baseline or Path(os.path.relpath(cases.with_suffix(BASELINE_SUFFIX)))
        is_required = args.baseline and not args.save_baseline
        baseline = baselines.read_baseline(path) if is_required or path.exists() else None
        report = await _run(args, screen, path)

    _show(report, baseline, screen)
    if not args.save_baseline:
        problems = baselines.regressions(report, baseline, tolerance=args.tolerance)
    elif not (problems := baselines.crashes(report)):
        with _refusing():
            baselines.write_baseline(path, report)
        screen.result(f"Saved the baseline in {path}.")
        return Exit.OK
    if not problems:
        screen.result(f"Nothing is worse than in {path}." if baseline else "No case failed.")
        return Exit.OK
    if args.save_baseline:
        screen.result("The baseline was not saved, because of these crashes:")
    else:
        screen.result(f"Worse than in {path}:" if baseline else "Failed:")
    screen.result(indent("\n".join(problems), "  "))
    return Exit.FAILED


async def _run(args: Namespace, screen: Screen, baseline: Path) -> "Report":
    from adk.evals.files import case_files
    from adk.evals.running.loading import load_cases
    from adk.evals.running.progress import Progress, code_digest
    from adk.evals.running.rehearsing import prepare_cases, run_cases
    from adk.runner.saved_replies import SavedReplies

    runner, place = Runner(load_target(args.target)), args.cases.resolve()
    cases = load_cases(args.cases, evaluators=[*map(load, args.evaluator)])
    settings = args.target, args.deps, args.model, args.live, args.evaluator, args.timeout
    code = code_digest(settings, ignored=[baseline.resolve(), *case_files(place)])
    progress = Progress(place.with_name(f".{place.name}.progress"), code)
    finished = 0

    async def run(prepared: "PreparedCase") -> "CaseResult":
        nonlocal finished
        earlier, replies = await progress.get(prepared), SavedReplies()
        result = earlier or await prepared.run(replies)
        if not earlier:
            progress.put(prepared, result, replies)
        finished += 1
        note = " (from the interrupted eval)" if earlier else ""
        screen.note(f"[{finished}/{len(prepared_cases)}] {prepared.name}{note}", "dim")
        return result

    async with open_deps(args.deps) as deps:
        options: RehearseOptions = {"deps": deps, "live": args.live, "timeout": args.timeout}
        if args.model is not None:
            options["options"] = [model_named(args.model)]
        prepared_cases = prepare_cases(runner, cases, options)
        if progress and not any(prepared in progress for prepared in prepared_cases):
            screen.note("The files or settings have changed since the interrupted eval.", "dim")
        report = await run_cases(cases, prepared_cases, run, args.concurrency)
    progress.clear()
    return report


def _show(report: "Report", baseline: "Report | None", screen: Screen) -> None:
    from adk.evals.running.rehearsing import DIFFERENCES

    for case in report.cases:
        if differences := case.attributes.get(DIFFERENCES):
            screen.result(f"{case.name}\n{indent(differences, '  ')}\n")
    width = shutil.get_terminal_size((120, 24)).columns
    screen.result(report.render(width, baseline, include_output=True, include_errors=False))


@contextmanager
def _refusing() -> Iterator[None]:
    """A missing extra or a bad file is a refusal, which CI can tell from a regression."""
    try:
        yield
    except (ImportError, InvalidValueError, OSError) as error:
        raise CommandError(str(error)) from None
