"""The step: the one mechanism under graphs, agents and durable functions."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from graphflow.base.concurrency import is_stray_cancel, notes_of, stray_cancel_in
from graphflow.errors import UnstorableValueError
from graphflow.journal.address import lineage, segment
from graphflow.journal.records import Record
from graphflow.messages.usage import Usage, counts_of
from graphflow.runtime.cells import Cell
from graphflow.runtime.journal import SAID
from graphflow.runtime.observers import CallbackHandler, StepInfo, Watch
from graphflow.runtime.past import Past
from graphflow.runtime.pipe import WINDOW, Pipe
from graphflow.runtime.replay import NOT_RECALLED, compare, count_passed_over, recall
from graphflow.runtime.run import Run
from graphflow.runtime.signals import Abort, Paused
from graphflow.runtime.streams import Stream
from graphflow.runtime.work import Work
from graphflow.values.delta import Data, diff

_NOTE = "Raised in step "


@dataclass(frozen=True, slots=True)
class Scope:
    """What a step hands down to its children."""

    observers: tuple[CallbackHandler, ...] = ()
    options: tuple[Any, ...] = ()
    state: Cell | None = None
    in_agent: bool = False
    """A request to stop does not keep the next step from starting: an ancestor picks the moment."""
    may_repeat: bool = False
    """An ancestor may try again, and will then replay what has finished."""


class Step:
    """One run of one work at one address. Most attributes keep their defaults in most steps."""

    past: Past | None = None
    unreached: dict[str, Past] | None = None
    """The children of `past` that this attempt has not come to yet."""
    counts: dict[str, int] | None = None
    sink: Pipe | None = None
    """Where its chunks go, if anything reads them as they come."""
    upstream: Stream | None = None
    watch: Watch | None = None
    usage: Usage | None = None
    updated = 0
    """The version made by the last update of a cell in or beneath this step."""
    notes: Mapping[str, Any] = {}
    """Further fields for its record."""
    passes_on = False
    """Its result is its last child's, so it can do without a record of its own."""
    report: Any = None
    """What its work wants a Runner to know, whichever way the step ends."""
    _undo: tuple[str, Data] | None = None

    def __init__(
        self, run: Run, parent: "Step | None", address: str, work: Work[Any, Any], scope: Scope
    ) -> None:
        self.run, self.parent, self.address, self.work, self.scope = (
            run,
            parent,
            address,
            work,
            scope,
        )
        self.version = run.updates.version

    def child(self, name: str, work: Work[Any, Any]) -> "Step":
        """Give the next occurrence of `name` its address, and find its past."""
        if self.counts is None:
            self.counts = {}
        self.counts[name] = count = self.counts.get(name, 0) + 1
        name = segment(name, count)
        child = Step(self.run, self, f"{self.address}/{name}", work, self.scope)
        if self.past is not None:
            if self.unreached:
                self.unreached.pop(name, None)
            if self.scope.may_repeat and name not in self.past.children:
                self.past.children[name] = Past()
            child.take_up(self.past.children.get(name))
        if self.run.aimed and (aimed := self.run.aimed.get(lineage(child.address))):
            child.extend_scope(*aimed)
        return child

    def release(self, name: str, child: "Step") -> None:
        """Let the next child of this name have the address of `child`, if that was the last."""
        if self.counts and child.address.endswith(f"/{segment(name, self.counts[name])}"):
            self.counts[name] -= 1

    async def execute(self, value: Any) -> Any:
        """Answer from the journal, or else do the work and append its result."""
        run, work = self.run, self.work
        if self.past is not None or run.stop_at or run.checking:
            recalled = recall(self)
            if recalled is not NOT_RECALLED:
                return recalled
        run.step_count += 1
        if not run.step_count % WINDOW:
            await run.breathe()
        if self.scope.observers and work.observed:
            self._watch(value)
        recorded = work.commit != "never" and (run.journal is not None or self.past is not None)
        began = run.now() if recorded else 0
        try:
            result = await work.perform(self, value)
            if recorded:
                await self._finish(result, began)
        except BaseException as error:
            if is_stray_cancel(error):
                self._fail(failure := stray_cancel_in(f"The {work.kind} {work.name!r}"))
                raise failure from error
            self._fail(error)
            raise
        if self.watch is not None:
            self.watch.end(result)
        return result

    def record(self, result: Any, began: int) -> None:
        """Append the step's result."""
        run, work = self.run, self.work
        if run.checking:
            compare(self, result)
            return
        try:
            data = work.codec.dump(result, "the result") if run.journal is not None else result
            fields = {"at": began, "ms": run.now() - began, **self.totals(), **self.notes}
            self.write("done", kind=work.kind, **fields, value=data)
            if work.kind in SAID and run.journal is not None:
                run.journal.said[-1] = result
        except UnstorableValueError as error:
            if self.passes_on:
                return
            if self._undo is not None and self.updated == run.updates.version:
                self.update(*self._undo)  # A resume makes the update again.
            error.add_note(f"{_NOTE}{self.address!r}.")
            raise Abort(error) from None

    def write(self, type: str, **fields: Any) -> Record:
        """Append a record about this step. It is durable after the next commit."""
        record = {"type": type, "address": self.address, **fields}
        if self.run.journal is not None and not self.run.checking:
            self.run.journal.append(record)
        if self.past is not None:
            record.pop("usage", None)  # This process has counted it already.
            self.past.note(record)
        return record

    async def commit(self) -> None:
        """Make all records so far durable."""
        if self.run.journal is not None and self.run.journal.pending:
            await self.run.journal.commit()

    def totals(self) -> dict[str, Any]:
        """The record fields that let a replay count what happened beneath this step."""
        if self.unreached:  # Such as those of a failed attempt, once its fallback has begun.
            count_passed_over(self, self.unreached)
        totals: dict[str, Any] = {"usage": counts_of(self.usage)} if self.usage else {}
        return totals | {"updated": self.updated} if self.updated else totals

    def spend(self, usage: Usage) -> None:
        """Count tokens for this step and its ancestors."""
        step: Step | None = self
        while step is not None:
            step.usage = step.usage + usage if step.usage else usage
            step = step.parent

    def update(self, key: str, data: Data) -> None:
        """Set a cell. The caller records its step before the next await, so both commit as one."""
        updates = self.run.updates
        if not self.run.checking and (delta := diff(updates.latest(key), data)):
            self.write("update", cell=key, delta=delta)
            self._undo = key, updates.latest(key)
            updates.apply(key, delta)
        self.see(updates.version)

    def see(self, version: int) -> None:
        """Let this step and its ancestors see an update that was made beneath them."""
        step: Step | None = self
        while step is not None:
            step.updated = max(step.updated, version)
            step = step.parent

    def take_up(self, past: Past | None) -> None:
        """Start from what an earlier attempt left."""
        if past is not None:
            self.past = past
            self.unreached = dict(past.children) if past.children else None

    def remember(self) -> None:
        """Keep what finishes beneath this step, so that a second try can replay it."""
        self.past = self.past or Past()
        if not self.scope.may_repeat:
            self.scope = replace(self.scope, may_repeat=True)

    def extend_scope(
        self, observers: tuple[CallbackHandler, ...], options: tuple[Any, ...]
    ) -> None:
        """Add observers and call options for this step and all beneath it."""
        scope = self.scope
        added = tuple(each for each in observers if each not in scope.observers)
        self.scope = replace(
            scope, observers=scope.observers + added, options=scope.options + options
        )

    @property
    def key(self) -> str:
        """The same whenever this step runs, and different from every other step's."""
        identity = f"{self.run.key}/{self.address}".encode("utf-8", "surrogatepass")
        return hashlib.sha256(identity).hexdigest()[:32]

    async def _finish(self, result: Any, began: int) -> None:
        if self.upstream is not None and self.run.journal is not None:
            self.upstream.close()
            await self.upstream.settled()
        self.record(result, began)
        if self.work.commit == "now":
            await self.commit()

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, Paused):
            # After a request to stop, more than these pauses may be unfinished.
            if error.interrupts and not self.work.container and not self.run.stop_at:
                ids = [interrupt.id for interrupt in error.interrupts]
                self.write("waiting", ids=ids, **self.totals())
        elif isinstance(error, Exception):
            notes = notes_of(error)
            if not any(note.startswith(_NOTE) for note in notes):
                notes.append(f"{_NOTE}{self.address!r}.")
        if self.watch is not None:
            self.watch.fail(error)

    def _watch(self, value: Any) -> None:
        parent = self.parent
        while parent is not None and parent.watch is None:
            parent = parent.parent
        info = StepInfo(
            kind=self.work.kind,
            name=self.work.name,
            address=self.address,
            checkpoint_id=self.run.checkpoint_id,
            conversation_id=self.run.conversation_id,
            details=self.work.details,
            parent=parent.watch.info if parent and parent.watch else None,
            trace_context=self.run.trace_context,
        )
        self.watch = Watch(self.scope.observers, info, None if isinstance(value, Stream) else value)
        if self.parent is None and info.trace_context and self.run.journal is not None:
            self.run.journal.append({"type": "trace", "context": dict(info.trace_context)})
