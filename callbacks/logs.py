"""A run as structured log records."""

import logging
from dataclasses import asdict
from time import perf_counter
from typing import Any

from graphflow import DefinitionError, to_display_json
from graphflow.base.escaping import on_one_line
from graphflow.base.redaction import redact_record
from graphflow.models import ModelRequest
from graphflow.runtime.observe.callbacks import StepInfo, shows_input
from graphflow.telemetry.endings import BaseCallback, StepEnding, enclosing_agent


class LoggingHandler(BaseCallback):
    """Logs each step's start and end. The facts are attributes of the record, for formatters.

    Args:
        logger: The default is the logger `graphflow.steps`.
        capture_content: Whether to log inputs, outputs, error messages and tracebacks.
    """

    def __init__(
        self, *, logger: logging.Logger | None = None, capture_content: bool = False
    ) -> None:
        super().__init__()
        if logger is not None and not hasattr(logger, "isEnabledFor"):
            raise DefinitionError(f"logger= takes a logging.getLogger(...), not {logger!r}.")
        self._logger = logger or logging.getLogger("graphflow.steps")
        getattr(self._logger, "logger", self._logger).addFilter(redact_record)  # Or an adapter's.
        self._content = capture_content

    def on_start(self, info: StepInfo, input: Any) -> Any:
        if self._logger.isEnabledFor(logging.DEBUG):
            facts = _identity(info) | {"outcome": "started"}
            if self._content and shows_input(info):
                given = input.messages if isinstance(input, ModelRequest) else input
                facts["input"] = to_display_json(given)
            self._logger.debug("%s started", _label(info), extra=facts)
        return perf_counter()

    def on_input_chunk(self, info: StepInfo, chunk: Any, token: Any) -> None:
        if self._content and shows_input(info) and self._logger.isEnabledFor(logging.DEBUG):
            facts = _identity(info) | {"outcome": "reading", "input": to_display_json(chunk)}
            self._logger.debug("%s read a chunk", _label(info), extra=facts)

    def _finish(self, info: StepInfo, ending: StepEnding, began: float) -> None:
        level = _level(info, ending)
        if not self._logger.isEnabledFor(level):
            return
        millis = round((perf_counter() - began) * 1000, 3)
        facts = _identity(info) | {"outcome": ending.outcome, "duration_ms": millis}
        summary: str = ending.outcome
        if usage := ending.usage:
            facts |= asdict(usage)
        if ending.interrupts:
            facts["interrupts"] = [
                {"id": interrupt.id, "kind": interrupt.kind} for interrupt in ending.interrupts
            ]
        if ending.error_type:
            facts["error_type"] = ending.error_type
            summary += f" with {on_one_line(ending.error_type)}"
        if self._content and ending.error is not None:
            facts["error_message"] = ending.error_message
        if self._content and ending.outcome == "completed" and info.kind != "hook":
            facts["output"] = to_display_json(ending.output)
        # An error passes through every step above its own, and one traceback is enough.
        traceback = ending.error if self._content and info.parent is None else None
        message = "%s %s after %.0f ms"
        self._logger.log(
            level, message, _label(info), summary, millis, extra=facts, exc_info=traceback
        )


def _level(info: StepInfo, ending: StepEnding) -> int:
    if ending.outcome == "failed":
        return logging.ERROR if info.parent is None else logging.WARNING
    notable = info.parent is None or info.kind in ("agent", "model", "tool")
    return logging.INFO if notable else logging.DEBUG


def _label(info: StepInfo) -> str:
    return on_one_line(f"{info.kind} {info.name} at {info.address}")


def _identity(info: StepInfo) -> dict[str, Any]:
    agent = info if info.kind == "agent" else enclosing_agent(info)
    details = {key: info.details.get(key) for key in ("provider", "attempt", "call_id")}
    return {
        "step_kind": info.kind,
        "step_name": info.name,
        "address": info.address,
        "checkpoint_id": info.checkpoint_id,
        "conversation_id": info.conversation_id,
        "agent": agent and agent.name,
        **{key: value for key, value in details.items() if value is not None},
    }
