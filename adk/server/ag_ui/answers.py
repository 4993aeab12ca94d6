"""Interrupts as an AG-UI client gets them, and the answers that it sends."""

import logging
from dataclasses import dataclass, field
from typing import Any

from ag_ui import core as ui

from adk.agents.frontend import FRONTEND_TOOL, FrontendResult
from adk.server.ag_ui.messages import attachments_of, text_of
from adk.wire.runs import InterruptJson, RunJson
from graphflow.messages.message import ToolCall
from graphflow.values.delta import to_text
from graphflow.values.display import to_display_json

logger = logging.getLogger("graphflow")

_APPROVED = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def frontend_call(interrupt: InterruptJson) -> ToolCall | None:
    """The call of a front end's tool that an interrupt stands for. It has the interrupt's id."""
    match interrupt.info:
        case {"arguments": dict(arguments), **rest} if rest.keys() == {FRONTEND_TOOL}:
            return ToolCall(str(rest[FRONTEND_TOOL]), arguments, id=interrupt.id)
    return None


def shown_interrupt(interrupt: InterruptJson, call_id: str | None) -> ui.Interrupt:
    """An interrupt, with words for the person and the forms that an answer may take."""
    schema = interrupt.answer_schema
    if interrupt.kind == "approval" and schema and "anyOf" in schema:
        schema = {**schema, "anyOf": [*schema["anyOf"], _APPROVED]}
    return ui.Interrupt(
        id=interrupt.id,
        reason=interrupt.kind,
        message=_wording(interrupt),
        tool_call_id=call_id,
        response_schema=schema,
        expires_at=interrupt.wake_at.isoformat() if interrupt.wake_at else None,
        metadata={
            "info": interrupt.info,
            "checkpoint_id": interrupt.checkpoint_id,
            "for_user": interrupt.for_user,
        },
    )


@dataclass
class Answers:
    """What a request says about a run's open interrupts."""

    values: dict[str, Any] = field(default_factory=dict)
    resolves: bool = False
    """Whether it answers one, and does not only decline."""
    declines: bool = False
    abandons: bool = False
    """Whether it declines to give an answer that the run cannot do without."""


def answers_in(request: ui.RunAgentInput, run: RunJson, *, is_staff: bool) -> Answers:
    """Read `resume`, and the results of the front end's tools. Other interrupts stay open."""
    asked, answers = {interrupt.id: interrupt for interrupt in run.for_a_person}, Answers()
    calls = {id for id, interrupt in asked.items() if frontend_call(interrupt)}
    for message in request.messages:
        if isinstance(message, ui.ToolMessage) and message.tool_call_id in calls:
            answers.values[message.tool_call_id], answers.resolves = _result(message), True
    for entry in request.resume or ():
        if (interrupt := asked.get(entry.interrupt_id)) is None:
            logger.warning(
                "Run %r has no open interrupt %.80r", run.checkpoint_id, entry.interrupt_id
            )
            continue
        is_approval, is_theirs = interrupt.kind == "approval", is_staff or interrupt.for_user
        if entry.status == "cancelled":
            answers.declines = True
            if is_approval and is_theirs:
                answers.values[interrupt.id] = False
            else:
                answers.abandons = True
        # A client must send an entry for each interrupt, even if it can only wait for staff.
        elif is_theirs or entry.payload is not None:
            answers.resolves = True
            answers.values[interrupt.id] = _verdict(entry.payload) if is_approval else entry.payload
    return answers


def _verdict(payload: Any) -> Any:
    """An approval's answer. With an unknown key, which may be a condition, it is refused later."""
    match payload:
        case {"approved": False, "reason": str(reason)} if reason:
            return {"reason": reason}
        case {"approved": False}:
            return False
        case {"approved": True, **rest} if rest.keys() <= {"reason"}:
            return True
        case {"approved": True, "editedArgs": edited, **rest} if rest.keys() <= {"reason"}:
            return True if edited is None else {"arguments": edited}
    return payload


def _result(message: ui.ToolMessage) -> Any:
    text = "\n".join(filter(None, [text_of(message.content), message.error]))
    result = FrontendResult(text, attachments_of(message.content), is_error=bool(message.error))
    return to_display_json(result)


def _wording(interrupt: InterruptJson) -> str | None:
    match interrupt.kind, interrupt.info:
        case _, str(text):
            return text
        case "input", {"server": str(server), "message": str(text), **rest}:  # An MCP server asks.
            return f"{server}: {text} {rest.get('url', '')}".strip()
        case "approval", {"tool": name, "arguments": arguments}:
            return f"Allow {name} to run with {to_text(arguments)}?"
        case "unknown_outcome", {"tool": name}:
            return f"A call of {name} was cut off. Did it take effect?"
        case _, None if not interrupt.for_user and not interrupt.address:
            return "This is waiting for a member of staff."
    return None
