"""`runs`: what can be done with stored runs without their code."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import chain
from typing import Any

from adk.cli.backend import open_client
from adk.cli.exits import CommandError, Exit
from adk.cli.terminal.prompts import describe, local_time
from adk.cli.terminal.screen import Screen, brief
from adk.cli.terminal.step import sections_of
from adk.cli.values import as_json
from adk.stores.store import Store
from adk.wire.requests import read_request
from adk.wire.runs import new_run_id, page_of, run_of
from adk.wire.steps import AttemptJson, StepJson, StoredSteps, steps_of
from graphflow.errors import InvalidValueError
from graphflow.journal.log import RunLog
from graphflow.messages.as_data import is_message

_STEP_COLUMNS = "STEP", "KIND", "TIME", "TOKENS", "RESULT"
_KINDS = {"reply": "model", "result": "tool"}


async def list_runs(args: Namespace, screen: Screen) -> Exit:
    """List runs, the newest first."""
    async with open_client(args) as client:
        found = await client.list_runs(
            status=args.status,
            conversation_id=args.conversation,
            user=args.user,
            target=args.target,
            labels=dict(args.label),
            id_contains=args.id,
            origin_id=args.forks_of,
            feedback=args.feedback,
            since=args.since,
            before=args.before,
            limit=args.limit + 1,
            cursor=args.cursor,
        )
    page = page_of(found, args.limit)
    if args.json:
        screen.json(page)
        return Exit.OK
    screen.table(
        ("ID", "TARGET", "STATUS", "STARTED", "CONVERSATION"),
        (
            (r.checkpoint_id, r.target, r.status, local_time(r.created_at), r.conversation_id or "")
            for r in page.runs
        ),
    )
    if page.next_cursor:
        screen.note(f"For older runs, add --cursor {page.next_cursor}", "dim")
    return Exit.OK


async def show(args: Namespace, screen: Screen) -> Exit:
    """Show a run's steps, open interrupts and feedback, or one step in full."""
    if args.attempt is not None and args.step is None:
        raise CommandError("--attempt needs --step, which says whose attempt it is.")
    async with open_client(args) as client:
        info = await client.store.info(args.id)
        log = await RunLog.read(client.store, args.id)
        if args.step is not None:
            await _show_step(client.store, StoredSteps(log, info.status), args, screen)
            return Exit.OK
        feedback = await client.feedback(args.id)
    run, steps = run_of(info, log), list(steps_of(log, info.status))
    if args.json:
        screen.json(vars(run) | {"steps": steps, "feedback": feedback})
        return Exit.OK
    facts = (
        run.checkpoint_id,
        run.target,
        run.status,
        local_time(run.created_at),
        brief(run.input, 60),
    )
    screen.table(("ID", "TARGET", "STATUS", "STARTED", "INPUT"), [facts])
    screen.result("")
    screen.table(_STEP_COLUMNS, chain(*map(_rows, steps)))
    if run.interrupts:
        screen.result("")
        rows = [(interrupt.id, describe(interrupt)) for interrupt in run.interrupts]
        screen.table(("INTERRUPT", "WAITS FOR"), rows)
    if run.error:
        screen.result("")
        screen.table(("ERROR",), [(str(run.error),)])
    if feedback:
        screen.result("")
        screen.table(
            ("FEEDBACK FROM", "SCORE", "COMMENT"),
            ((f.actor or run.user or "the user", f"{f.score:g}", f.comment) for f in feedback),
        )
    return Exit.OK


async def fork(args: Namespace, screen: Screen) -> Exit:
    """Copy a run up to a step, and print the copy's id. `resume` goes on from there."""
    new_id = args.new_id or new_run_id()
    async with open_client(args) as client:
        try:
            await client.fork(args.id, new_id, at=args.at)
        except InvalidValueError:
            raise CommandError(
                f"Run {args.id!r} has no step at {args.at!r}. `graphflow runs show` lists them."
            ) from None
    screen.result(new_id)
    return Exit.OK


async def cancel(args: Namespace, screen: Screen) -> Exit:
    """Stop a run, in whatever process it is. It can be resumed."""
    async with open_client(args) as client:
        asked = await client.cancel(args.id, when=args.when, timeout=args.timeout)
        status = await client.status(args.id)
    if not asked:
        screen.note(f"Run {args.id} had already ended: it is {status}.")
    else:
        screen.note(
            f"Run {args.id} {'is asked to stop' if status == 'running' else 'has stopped'}."
        )
    return Exit.OK


async def send(args: Namespace, screen: Screen) -> Exit:
    """Send a run an event, for `ctx.wait_for_event`."""
    async with open_client(args) as client:
        await client.send_event(args.id, args.name, as_json(args.value))
    return Exit.OK


async def delete(args: Namespace, screen: Screen) -> Exit:
    """Delete a run that is not running. Its forks and its conversation stay."""
    async with open_client(args) as client:
        await client.delete(args.id)
    return Exit.OK


async def prune(args: Namespace, screen: Screen) -> Exit:
    """Delete the completed, cancelled and failed runs that ended long enough ago."""
    async with open_client(args) as client:
        count = await client.prune(older_than=args.older_than)
    screen.result(f"Deleted {count} run{'s' * (count != 1)}.")
    return Exit.OK


async def _show_step(store: Store, steps: StoredSteps, args: Namespace, screen: Screen) -> None:
    if args.step not in steps.addresses():
        raise CommandError(
            f"Run {args.id!r} has no step at {args.step!r}. Leave out --step to list them."
        )
    step = steps.step(args.step)
    if (position := steps.request_position(args.step, args.attempt)) is not None:
        step.request = await read_request(store, steps.log, position, is_attempt=bool(args.attempt))
    elif args.attempt is not None:
        raise CommandError(f"Attempt {args.attempt} of {args.step!r} has no request to a model.")
    if args.json:
        screen.json(step)
        return
    screen.table(_STEP_COLUMNS, _rows(step))
    for section in sections_of(step):
        screen.result(f"\n{section}")


def _rows(step: StepJson) -> Iterator[tuple[str, ...]]:
    outcome = _ending(step)
    if step.status == "completed":
        outcome = brief(_summary(step.output), 60) + (f" (by {step.actor})" if step.actor else "")
    yield step.address, _KINDS.get(step.kind, step.kind), *_costs(step), outcome
    for number, attempt in enumerate(step.attempts, 1):
        yield f"  attempt {number}", "", *_costs(attempt), _ending(attempt)


def _costs(step: StepJson | AttemptJson) -> tuple[str, str]:
    took = "" if step.duration_ms is None else f"{step.duration_ms / 1000:.3f} s"
    return took, str(step.usage.total_tokens) if step.usage else ""


def _ending(step: StepJson | AttemptJson) -> str:
    return brief(f"{step.status}: {step.error}" if step.error else step.status, 60)


def _summary(value: Any) -> Any:
    """A stored message's text or calls, and any other value as it is."""
    if not (is_message(value) and value["role"] in ("assistant", "tool")):
        return value
    calls = ", ".join(call.get("name", "") for call in value.get("tool_calls", ()))
    return f"calls {calls}" if calls else value.get("text", value)
