"""A guardrail's checks, as steps of a team.

Their names are reserved ones, so that a deploy may add a guardrail to a team or remove it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json

from adk.agents.guard import Guard
from adk.agents.model_step import StreamedReply
from adk.redactions import record_redactions
from adk.teams.message import TeamMessage
from adk.turn_records import record_input_check
from graphflow.messages.hosted import for_other_text, source_lines
from graphflow.messages.message import Message
from graphflow.messages.private import without_private
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.tools.answers import Reject
from graphflow.values.display import may_hide_parts, to_display_json
from graphflow.values.edits import Editor

_INPUT = ":input-check"


async def check_input(
    team: Step, guards: Sequence[Guard], given: Sequence[Message]
) -> list[Reject | None] | None:
    """Each guard's refusal. What they replace is replaced for all members and the conversation.

    It is None if no check is made, since the members of a stored run have begun without one.
    """
    if not guards or (team.replay.is_replaying and not team.replay.has(_INPUT)):
        return None
    work = _InputCheckWork(guards)
    reasons = await team.child(_INPUT, work).execute(without_private(given))
    if len(reasons) != len(guards):  # A deploy has changed the guards.
        reasons = [next((reason for reason in reasons if reason is not None), None)] * len(guards)
    return [None if reason is None else Reject(reason) for reason in reasons]


class _InputCheckWork(Work[list[Message], list[str | None]]):
    kind = "hook"
    name = "check_input"
    output_type = list[str | None]

    def __init__(self, guards: Sequence[Guard]) -> None:
        self._guards = guards

    async def perform(self, step: Step, given: list[Message], /) -> list[str | None]:
        replay_guard = ReplayGuard(step, strict=False)
        ctx = new_context(replay_guard)

        async def check() -> list[str | None]:
            record_input_check(step, passed=False)
            messages, reasons = given, list[str | None]()
            for guard in self._guards:
                messages, refusal = await guard.checked_input(ctx, messages)
                reasons.append(None if refusal is None else refusal.reason)
            pairs = zip(given, messages, strict=True)
            record_redactions(step, [(old, new) for old, new in pairs if old != new])
            record_input_check(step, passed=True)
            return reasons

        return await replay_guard.supervise(check())


async def check_reply(
    team: Step, guard: Guard, reply: TeamMessage, number: int, types: Sequence[Any]
) -> TeamMessage | Reject:
    """The team's reply of this number as it may be shown. Its payload has one of these `types`."""
    step = team.child(f":output-check-{number}", _OutputCheckWork(guard))
    is_new = step.replay.outcome is None
    has_passed, text = await step.execute(reply.text)
    if not has_passed:
        return Reject(text)
    if sources := source_lines(reply.citations):
        check = team.child(f":sources-check-{number}", _OutputCheckWork(guard))
        if await check.execute(sources) != (True, sources):
            reply = replace(reply, citations=())
    checked = reply if text == reply.text else _with_text(reply, text, types)
    if is_new and not isinstance(checked, Reject):
        announce(team, checked)
    return checked


def announce(team: Step, reply: TeamMessage) -> None:
    """Stream a reply as the team's own."""
    if team.run.events is not None:
        said = Message.assistant(reply.text, name=reply.sender, citations=reply.citations)
        StreamedReply(team.run.events, team.address, said, None)


class _OutputCheckWork(Work[str, tuple[bool, str]]):
    """Its result says whether the text has passed, and gives the text to use or the reason."""

    kind = "hook"
    name = "check_output"
    output_type = tuple[bool, str]

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    async def perform(self, step: Step, text: str, /) -> tuple[bool, str]:
        guard = ReplayGuard(step, strict=False)
        verdict = await guard.supervise(self._guard.checked_output(new_context(guard), text))
        return (False, verdict.reason) if isinstance(verdict, Reject) else (True, verdict)


def _with_text(reply: TeamMessage, text: str, types: Sequence[Any]) -> TeamMessage | Reject:
    reply = replace(reply, citations=for_other_text(reply.citations, text))
    if isinstance(reply.payload, str):
        return replace(reply, text=text, payload=text)
    if isinstance(reply.payload, Message):
        return replace(reply, text=text, payload=replace(reply.payload, text=text))
    if may_hide_parts(reply.payload):  # The check has not seen those, so they stay as they are.
        with suppress(ValueError):
            shown, edit = to_display_json(reply.payload), from_json(text)
            payload = Editor(lambda _: None).edited(reply.payload, shown, edit, types[0], "it")
            if to_display_json(payload) == edit:
                return replace(reply, text=text, payload=payload)
    for output_type in types:
        with suppress(ValueError):
            payload = TypeAdapter(output_type).validate_json(text)
            if type(payload) is type(reply.payload):
                return replace(reply, text=text, payload=payload)
    return Reject("the check's replacement is not of the output's type")
