"""What a rehearsal came to, and how that differs from its recording."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from adk.runner.recording import Recording, comparable
from adk.runner.result import Out_co, RunResult
from adk.stores.store import Status
from graphflow.base.hints import listed
from graphflow.messages.as_data import text_if_reply
from graphflow.messages.usage import Usage
from graphflow.values.display import to_display_json, untagged
from graphflow.values.loaded import HiddenByShape

Handling = Literal["skipped", "ran", "kept"]
_HANDLING = {"skipped": "not run", "ran": "ran", "kept": "given the recorded result"}
_MAX_SHOWN = 200  # characters


@dataclass(frozen=True, slots=True, kw_only=True)
class CallDifference:
    """A call that only one of the runs made, or each with other arguments or in another order."""

    change: Literal["added", "missing", "changed", "moved"]
    kind: str
    name: str
    address: str
    before: Any = None
    """The recorded arguments of a model's tool call, or what an interrupt showed."""
    after: Any = None
    """The same in the rehearsal."""
    handling: Handling | None = None
    """What the rehearsal did with its call. None for one that is missing or has moved."""
    follows: str | None = None
    """If it has moved, the name of a call that it used to precede."""

    def __str__(self) -> str:
        shown = [_brief(part) for part in (self.before, self.after) if part is not None]
        text = f"{self.change} {self.kind} {self.name} {' -> '.join(shown)}".rstrip()
        if self.follows is not None:
            return f"{text} (now after {self.follows})"
        return f"{text} ({_HANDLING[self.handling]})" if self.handling else text


@dataclass(frozen=True, slots=True, kw_only=True)
class Rehearsal(Generic[Out_co]):
    """A recorded run's input, run through today's code. Its `str()` says what differs."""

    recording: Recording = field(repr=False)
    """The run that it is compared with."""
    result: RunResult[Out_co]
    """Its id is only for spans and logs. No store has that run."""
    cost: float | None
    """In US dollars, or None if a model has no price."""
    differences: tuple[CallDifference, ...]
    session: Any = field(repr=False)
    """The last values of `ctx.session`, as they would be stored."""
    stopped_at: str | None = None
    """The address of a step at which it had to stop, since that was not recorded."""
    not_tried: tuple[str, ...] = ()
    """The nodes, and the calls that ask a model, whose recorded results stood in for their code."""
    tokens_not_tried: int = 0
    """The part of the recording's tokens that was spent in `not_tried`."""

    @property
    def status(self) -> Status:
        """It is "completed", "failed", or "interrupted" if it paused or had to stop."""
        return self.result.status

    @property
    def output(self) -> Out_co:
        """None unless it has completed."""
        return self.result.output

    @property
    def usage(self) -> Usage:
        """The tokens that the rehearsal spent."""
        return self.result.usage

    @property
    def output_changed(self) -> bool:
        """Whether the output differs in more than its messages' ids and token counts."""
        return comparable(self.recording.output) != comparable(to_display_json(self.output))

    @property
    def ending_changed(self) -> bool:
        """Whether the status or the stop reason differs, as when a `Budget` now answers."""
        old = self.recording
        return old.status != self.status or old.stop_reason not in (None, self.result.stop_reason)

    @property
    def unrecorded(self) -> tuple[CallDifference, ...]:
        """The calls that were neither recorded nor run, so the output may not be the real one."""
        return tuple(call for call in self.differences if call.handling in ("skipped", "kept"))

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        old = self.recording
        yield f"status: {_compared(old.status, self.status)}"
        if old.status == self.status and self.ending_changed:
            yield f"stop reason: {old.stop_reason} -> {self.result.stop_reason}"
        if (error := self.result.error) is not None:
            yield f"error: {error.type_name}: {error.message}"
        yield "calls:" if self.differences else "calls: the same"
        yield from (f"  {difference}" for difference in self.differences)
        if self.output_changed:
            yield "output:"
            yield f"  was: {_as_json(old.output)}"
            yield f"  now: {_as_json(to_display_json(self.output))}"
        else:
            yield "output: the same"
        yield from self._session_lines()
        if old.usage.total_tokens or self.usage.total_tokens:
            yield f"tokens: {_compared(old.usage.total_tokens, self.usage.total_tokens)}"
        if old.cost or self.cost:
            costs = (
                "unknown" if cost is None else f"${cost:.6f}" for cost in (old.cost, self.cost)
            )
            yield f"cost: {_compared(*costs)}"
        if self.not_tried:
            spent = f" ({self.tokens_not_tried} recorded tokens)" if self.tokens_not_tried else ""
            yield f"Not tried: {listed(self.not_tried)}{spent}. Only @pure code runs again."
        if self.stopped_at:
            yield (
                f"Stopped at {self.stopped_at!r}, which was not recorded. Mark it @pure if it has "
                'no effects, name it in live= to run it, or pass on_changed="keep".'
            )

    def _session_lines(self) -> Iterator[str]:
        sessions = untagged(self.recording.session_at_end), untagged(self.session)
        if comparable(sessions[0]) != comparable(sessions[1]):
            yield "session:"
            old, new = map(HiddenByShape().without_hidden, sessions)
            for key in {**old, **new}:
                was, now = (_brief(part[key]) if key in part else "unset" for part in (old, new))
                if was != now:
                    yield f"  {key}: {was} -> {now}"


def _compared(before: object, after: object) -> str:
    return str(after) if before == after else f"{before} -> {after}"


def _as_json(data: Any) -> str:
    return json.dumps(text_if_reply(data), ensure_ascii=False)


def _brief(data: Any) -> str:
    text = json.dumps(data, ensure_ascii=False)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."
