"""`runs`: what can be done with stored runs without their code."""

import os
from argparse import Namespace
from dataclasses import asdict, fields
from typing import Any

from adk.cli.backend import open_archive
from adk.cli.exits import CommandError, Exit
from adk.cli.terminal.questions import describe, local
from adk.cli.terminal.screen import Screen, brief, error_data
from adk.cli.values import as_json
from adk.runner.result import StepRecord
from adk.runner.stored import StoredRun
from graphflow.errors import InvalidValueError, StepError

_KINDS = {"reply": "model", "result": "tool"}


async def list_runs(args: Namespace, screen: Screen) -> Exit:
    """List runs, the newest first."""
    async with open_archive(args) as archive:
        runs = await archive.list_runs(
            status=args.status,
            conversation_id=args.conversation,
            limit=args.limit,
            cursor=args.cursor,
        )
    if args.json:
        screen.json(runs)
        return Exit.OK
    screen.table(
        ("ID", "TARGET", "STATUS", "STARTED", "CONVERSATION"),
        (
            (r.checkpoint_id, r.target, r.status, local(r.created_at), r.conversation_id or "")
            for r in runs
        ),
    )
    if len(runs) == args.limit:
        screen.note(f"For older runs, add --cursor {runs[-1].cursor}", "dim")
    return Exit.OK


async def show(args: Namespace, screen: Screen) -> Exit:
    """Show a run's steps and open pauses."""
    async with open_archive(args) as archive:
        info = await archive.store.info(args.id)
        stored = await StoredRun.read(archive.store, args.id)
    steps, pauses = stored.history(), stored.interrupts if info.status != "running" else ()
    failed = info.status == "failed" and "error" in stored.end
    error = StepError(*stored.end["error"]) if failed else None
    if args.json:
        more = {"input": stored.start["input"], "error": error_data(error), "interrupts": pauses}
        screen.json(asdict(info) | more | {"steps": [*map(_as_data, steps)]})
        return Exit.OK
    facts = [info.checkpoint_id, info.target, info.status, local(info.created_at)]
    head = ("ID", "TARGET", "STATUS", "STARTED", "INPUT")
    screen.table(head, [(*facts, brief(stored.start["input"], 60))])
    screen.result("")
    screen.table(("STEP", "KIND", "TIME", "TOKENS", "RESULT"), map(_row, steps))
    if pauses:
        screen.result("")
        screen.table(("PAUSE", "WAITS FOR"), [(pause.id, describe(pause)) for pause in pauses])
    if error:
        screen.result("")
        screen.table(("ERROR",), [(str(error),)])
    return Exit.OK


async def fork(args: Namespace, screen: Screen) -> Exit:
    """Copy a run up to a step, and print the copy's id. `resume` goes on from there."""
    new_id = args.new_id or os.urandom(12).hex()
    async with open_archive(args) as archive:
        try:
            await archive.fork(args.id, new_id, at=args.at)
        except InvalidValueError:
            raise CommandError(
                f"Run {args.id!r} has no step at {args.at!r}. `graphflow runs show` lists them."
            ) from None
    screen.result(new_id)
    return Exit.OK


async def cancel(args: Namespace, screen: Screen) -> Exit:
    """Stop a run, in whatever process it is. It can be resumed."""
    async with open_archive(args) as archive:
        asked = await archive.cancel(args.id, when=args.when, timeout=args.timeout)
        status = await archive.status(args.id)
    if not asked:
        screen.note(f"Run {args.id} had already ended: it is {status}.")
    else:
        screen.note(
            f"Run {args.id} {'is asked to stop' if status == 'running' else 'has stopped'}."
        )
    return Exit.OK


async def send(args: Namespace, screen: Screen) -> Exit:
    """Send a run an event, for `ctx.wait_for_event`."""
    async with open_archive(args) as archive:
        await archive.send_event(args.id, args.name, as_json(args.value))
    return Exit.OK


async def prune(args: Namespace, screen: Screen) -> Exit:
    """Delete the completed, cancelled and failed runs that ended long enough ago."""
    async with open_archive(args) as archive:
        count = await archive.prune(older_than=args.older_than)
    screen.result(f"Deleted {count} run{'s' * (count != 1)}.")
    return Exit.OK


def _row(step: StepRecord) -> tuple[str, ...]:
    took = "" if step.duration is None else f"{step.duration.total_seconds():.3f} s"
    tokens = str(step.usage.total_tokens) if step.usage else ""
    if step.status == "completed":
        outcome = brief(_gist(step.value), 60) + (f" (by {step.actor})" if step.actor else "")
    else:
        outcome = brief(f"failed: {step.error}" if step.error else "waiting", 60)
    return step.address, _KINDS.get(step.kind, step.kind), took, tokens, outcome


def _gist(value: Any) -> Any:
    """A stored message's text or calls, and any other value as it is."""
    if not (isinstance(value, dict) and value.get("role") in ("assistant", "tool")):
        return value
    calls = ", ".join(call.get("name", "") for call in value.get("tool_calls", ()))
    return f"calls {calls}" if calls else value.get("text", value)


def _as_data(step: StepRecord) -> dict[str, Any]:
    data = {field.name: getattr(step, field.name) for field in fields(step)}
    return data | {"error": error_data(step.error)}
