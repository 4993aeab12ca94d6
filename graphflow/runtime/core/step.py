"""The step, and the work that it does. Start reading at `Step.execute`.

A Work says what to do, and is shared by all runs. A Step is one execution of a Work at one address
of one run. Others read a step's attributes, and change it only through its methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Generic, TypeVar, Unpack, cast

from graphflow.base.concurrency import is_stray_cancel, notes_of, stray_cancel_in
from graphflow.errors import StepError, UnstorableValueError
from graphflow.journal.address import numbered, step_key, unnumbered
from graphflow.journal.digest import digest_input
from graphflow.journal.failures.describing import describe_failure
from graphflow.journal.interrupts import interrupt_of
from graphflow.journal.records import (
    MESSAGE_KINDS,
    Annotations,
    ChangedFields,
    ChangedRecord,
    Choice,
    DoneRecord,
    Identity,
    Outcome,
    RecordOfStep,
    ShownStart,
    Source,
    StartedFields,
    StartedRecord,
    Totals,
    WaitingRecord,
)
from graphflow.journal.replay_tree import ReplayNode
from graphflow.journal.request_writer import SentRequest
from graphflow.journal.shown import add_shown
from graphflow.messages.chunks import Chunks
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage, counts_of, difference
from graphflow.runtime.core.attempts import Attempts
from graphflow.runtime.core.check import can_run_again, expect_same_input, expect_same_result
from graphflow.runtime.core.objects import VaryingObjects
from graphflow.runtime.core.replay import NO_REPLAY, Replay, load, load_failure
from graphflow.runtime.core.run import Run
from graphflow.runtime.core.scope import Cell, Scope
from graphflow.runtime.core.spec import Commit, StepKind, WorkSpec
from graphflow.runtime.observe.callbacks import CallbackHandler, StepInfo, StepSpan
from graphflow.runtime.signals import Abort, Paused
from graphflow.runtime.streams.boundaries import dump_chunks
from graphflow.runtime.streams.pipe import WINDOW, Pipe
from graphflow.runtime.streams.readers import Stream
from graphflow.values.copying import IMMUTABLE, copy_data
from graphflow.values.delta import Data, diff

T = TypeVar("T")
In_contra = TypeVar("In_contra", contravariant=True)
Out_co = TypeVar("Out_co", covariant=True)

_MUST_RUN = object()
_NOTE = "Raised in step "
_NODE_KINDS = frozenset({"node", "tool", "retriever", "indexer"})
"""The kinds of step in which users' code makes a value for a graph's edge."""

current_step: ContextVar["Step | None"] = ContextVar("step", default=None)
"""The innermost step of a stored run that is doing its work, for code that gets no Context."""


class Work(WorkSpec, ABC, Generic[In_contra, Out_co]):
    """One kind of work, such as a function, a model call or a graph."""

    @abstractmethod
    def perform(self, step: "Step", value: In_contra, /) -> Awaitable[Out_co]:
        """Do the work."""

    helpers: tuple["Work[Any, Any]", ...] = ()
    """What else it may run, that no path names: its tools, or its fallback."""

    def parts(self) -> Iterator[tuple[str, "Work[Any, Any]"]]:
        """The children that this work is known to have before it runs, by name."""
        return iter(())

    def callees(self) -> Iterator[tuple[str, str, "Work[Any, Any]"]]:
        """The agents that are its tools: each one's name, its address beneath, and its work."""
        return iter(())

    def observed_as(self, step: "Step") -> tuple[str, Mapping[str, Any]] | None:
        """The name and the details that callbacks get for a step, if they are not its own."""
        return None

    def definition(self) -> object:
        """Plain data that tells it from other works of its name, the same in every process."""
        parts = [(name, part.definition()) for name, part in self.parts()]
        return [self.name, dict(self.details), parts]

    def verify(self, address: str, stored: ReplayNode) -> None:
        """Raise a mismatch if it is clear beforehand that a stored step cannot go on."""

    def preflight(self, step: "Step", value: Any) -> None:
        """Raise the mismatch, if any, that `perform` would begin with. A check calls only this."""

    def restore_moved(self, step: "Step", value: Any, moved: Mapping[str, int | None]) -> None:
        """Take in which objects a step that is now replayed had read on in."""

    def record_abandoned(self, step: "Step") -> None:
        """Record what a replay needs, now that the caller goes on past a failure or a cancel."""

    def for_retries(self) -> "Work[In_contra, Out_co]":
        """This work for a step with several attempts, which need not all take the same path."""
        return self


class GroupWork(Work[Any, Any]):
    """Only holds children together. They keep the results, so it has no record of its own."""

    kind: StepKind = "group"
    commit: Commit = "never"
    observed = False
    container = True

    async def perform(self, step: "Step", body: Callable[["Step"], Awaitable[Any]], /) -> Any:
        return await body(step)


GROUP = GroupWork()


class Step:
    """One execution of a work. Most steps leave most of these attributes at their defaults."""

    sink: Pipe | None = None
    """Where its chunks go, if anything reads them as they come."""
    reading: Stream | None = None
    """The stream that its code has in hand, and may let a child read from."""
    usage: Usage | None = None
    """The tokens spent in and beneath it."""
    updated = 0
    """The version of the cells after the last update in or beneath it."""
    began: int | None = None
    """When it began, while it is under way and is to have a record."""
    digest: str | None = None
    """Of its input, if users' code has started it."""
    is_queued = False
    """It waits for a slot, a thread or its next attempt, so its own code is not running."""
    _attempts: Attempts | None = None
    _request: SentRequest | None = None
    _annotations: Annotations = {}  # noqa: RUF012 (replaced, never edited)
    _known_forms: dict[bytes, str] | None = None
    _objects: VaryingObjects | None = None
    _start_is_recorded = False
    _attachment: object = None
    _borrowed: tuple[Stream, int] | None = None
    """Its caller's stream, and how far that had been read when the step began."""
    _passes_through = False
    _needs_record = True
    _undo: tuple[str, Data] | None = None

    def __init__(
        self,
        run: Run,
        parent: "Step | None",
        address: str,
        work: Work[Any, Any],
        scope: Scope,
        stored: ReplayNode | None = None,
    ) -> None:
        self.run, self.parent, self.address = run, parent, address
        self.work, self.scope = work, scope
        self.version = run.cells.version
        """The version of the cells as the step began."""
        # Every step reads these, and Python finds an instance's attribute sooner than a default.
        self.replay = NO_REPLAY
        self.span: StepSpan | None = None
        self.upstream: Stream | None = None
        """The stream that it reads, which has to settle before this step records anything."""
        self._occurrences: dict[str, int] | None = None
        self._identity: Identity | None = None
        """What its first record is to say, until that is written."""
        if stored is not None:
            self.replay = Replay(stored)
            if run.check is not None:
                run.check.reached.add(stored)
        if scope.by_path and (added := scope.by_path.get(unnumbered(address))):
            self.extend_scope(*added)

    async def execute(self, value: Any) -> Any:
        """Return the result that the journal holds, or else do the work and record its result."""
        run, work = self.run, self.work
        has_replay = self.replay is not NO_REPLAY
        if has_replay or run.stop.points or run.check is not None:
            replayed = self._try_replay(value)
            if replayed is not _MUST_RUN:
                return replayed
        run.steps_started += 1
        if not run.steps_started % WINDOW:  # Steps that never await would starve all other tasks.
            await run.checkpoint()
        if self.scope.observers and work.observed:
            self._open_span(value)
        recorded = (has_replay or run.durability is not None) and work.commit != "never"
        if recorded:
            self.began = began = run.now()
        if durable := run.durability is not None:
            outer = current_step.get()
            current_step.set(self)
        try:
            if self._identity is not None and work.reaches_context:
                await self._commit_start()
            try:
                if run.playback is None:
                    result = await work.perform(self, value)
                else:
                    result = await run.playback.perform(self, value)
            except Exception as error:
                await run.settle_outcomes(self.address, error)
                raise
            if run.unknown_outcomes:
                await run.settle_outcomes(self.address)
            if type(result) not in IMMUTABLE and work.kind in _NODE_KINDS:
                result = copy_data(result)  # The node may keep it, and the next one may edit it.
            if recorded:
                result = await self._finish(result, began)
                if run.deps is not None:
                    result = run.shared.detach(result)
        except BaseException as error:
            if is_stray_cancel(error):
                self._fail(failure := stray_cancel_in(f"The {work.kind} {work.name!r}"))
                raise failure from error
            self._fail(error)
            raise
        finally:
            if durable and current_step.get() is self:  # The collector may close it from any task.
                current_step.set(outer)
        if self.span is not None:
            self.span.end(result)
        return result

    @property
    def key(self) -> str:
        """The same whenever this step runs, and different from every other step's."""
        return step_key(self.run.key, self.address)

    def lineage(self) -> Iterator["Step"]:
        """This step and those above it, the nearest first."""
        step: Step | None = self
        while step is not None:
            yield step
            step = step.parent

    # Children.

    def child(self, name: str, work: Work[Any, Any]) -> "Step":
        """Make the step for the next occurrence of `name` beneath this one."""
        leaf = numbered(name, self.next_occurrence(name))
        if self.replay is NO_REPLAY:
            return Step(self.run, self, f"{self.address}/{leaf}", work, self.scope)
        return self.child_named(leaf, work)

    def next_occurrence(self, name: str) -> int:
        """Count one more child of this name, and return its number."""
        if (counts := self._occurrences) is None:
            self._occurrences = {name: 1}
            return 1
        counts[name] = count = counts.get(name, 0) + 1
        return count

    def child_named(self, leaf: str, work: Work[Any, Any]) -> "Step":
        """Make the child whose address ends in `leaf`."""
        stored = None
        if (replay := self.replay) is not NO_REPLAY:
            stored = replay.reach(leaf)
            if stored is None and self.scope.may_repeat:
                stored = replay.node.children[leaf] = ReplayNode(order=len(replay.node.children))
        return self.child_at(f"{self.address}/{leaf}", work, stored)

    def child_at(self, address: str, work: Work[Any, Any], stored: ReplayNode | None) -> "Step":
        """Make a child with any address, which goes on from `stored`."""
        return Step(self.run, self, address, work, self.scope, stored)

    def group(self, name: str) -> "Step":
        """Make a child that has no work of its own: a parent for other steps, or a marker."""
        return self.child(name, GROUP)

    def count(self, name: str) -> int:
        """How many children of this name the step has had."""
        return self._occurrences.get(name, 0) if self._occurrences else 0

    def release(self, name: str, child: "Step") -> None:
        """Let the next child of this name have the address of `child`, if that was the last."""
        if self._occurrences and child.address.endswith(
            f"/{numbered(name, self._occurrences[name])}"
        ):
            self._occurrences[name] -= 1

    def run_elsewhere(self, work: Work[Any, Any], value: Any) -> Awaitable[Any] | None:
        """Do this step's work on another machine if it is placed there, and else return None."""
        placement = self.scope.placement
        return None if placement is None else placement.run_elsewhere(self, work, value)

    # What the step and all beneath it run with.

    def extend_scope(
        self, observers: tuple[CallbackHandler, ...], options: tuple[Any, ...] = ()
    ) -> None:
        """Add callbacks and call options."""
        scope = self.scope
        added = tuple(observer for observer in observers if observer not in scope.observers)
        self.scope = replace(
            scope, observers=scope.observers + added, options=scope.options + options
        )

    def replace_options(self, options: tuple[Any, ...]) -> None:
        """Hand down these call options, in place of those that it got."""
        self.scope = replace(self.scope, options=options)

    def use_state(self, cell: Cell) -> None:
        """Make a cell the state."""
        self.scope = replace(self.scope, state=cell)

    def use_key(self) -> str:
        """The step's key, for users' code."""
        if (key := self.key) not in self.scope.keys_in_use:
            self.scope = replace(self.scope, keys_in_use=(*self.scope.keys_in_use, key))
        return key

    def defer_stop(self, deferred: bool = True) -> None:
        """Say whether steps beneath this one still start once the run has been asked to stop."""
        if deferred != self.scope.defers_stop:
            self.scope = replace(self.scope, defers_stop=deferred)

    # Streams.

    def stream_to(self, sink: Pipe | None) -> None:
        """Send the step's chunks to `sink` as they come. With None, they are only in its result."""
        self.sink = sink

    def read_from(self, upstream: Stream | None) -> None:
        """Say that the step's input is this stream."""
        self.upstream = upstream

    def hand_to_code(self, stream: Stream) -> None:
        """Say that the step's own code reads this stream."""
        self.reading = stream

    def borrow(self, stream: Stream) -> None:
        """Let the step read from its caller's stream. A replay skips the chunks that it took."""
        self.reading, self._borrowed = stream, (stream, stream.position)

    # Records.

    @property
    def keeps_records(self) -> bool:
        """Whether records are kept: in a store, or in memory for a retry."""
        return self.run.durability is not None or self.replay is not NO_REPLAY

    def digest_of(self, value: Any, left_out: list[Any] | None = None) -> str | None:
        """The digest of a child's input, or None if no record will be kept to hold it.

        The objects that it takes for clients are added to `left_out`.
        """
        if not self.keeps_records:
            return None
        run = self.run
        salt = run.durability.salt if run.durability else ""
        if run.playback is not None:
            salt = run.playback.salt_at(self.address)
        if self._known_forms is None:
            self._known_forms = {}
        names, blanks = run.shared.paths, self.scope.keys_in_use
        return digest_input(
            value, salt, names=names, blanks=blanks, known=self._known_forms, left_out=left_out
        )

    @property
    def objects(self) -> VaryingObjects:
        """Which of the objects that its children are given differ from one child to the next."""
        if self.replay is not NO_REPLAY:
            return self.replay.objects
        if self._objects is None:
            self._objects = VaryingObjects({})
        return self._objects

    def annotate(self, **annotations: Unpack[Annotations]) -> None:
        """Add facts to the record of the step's outcome."""
        self._annotations = {**self._annotations, **annotations}

    @property
    def source(self) -> Source | None:
        """For a graph's step, the steps whose results are its input, if its record names them."""
        return self._annotations.get("source")

    @property
    def input_digest(self) -> str | None:
        """The digest of its input, if users' code has started it or a graph has built that."""
        return self.digest or self._annotations.get("built")

    def bind_input(self, identity: Identity) -> None:
        """Record, with the step's first record, which input it belongs to."""
        self.digest = identity.get("digest")
        if self.replay.node.digest is None and identity:
            self._identity = identity
        elif identity.get("key_order") not in (None, self.replay.node.key_order):
            self._identity = {"key_order": identity["key_order"]}  # It goes on in the new order.

    def pass_through(self, *, record: bool = True) -> None:
        """Say that the result is a child's, so the child's record will do if need be.

        Without a `record` of its own, the step is entered again on every replay.
        """
        self._passes_through, self._needs_record = True, record

    def append(self, record: RecordOfStep) -> None:
        """Add a record about this step. It is durable after the next commit."""
        if self._identity is not None:
            cast(Identity, record).update(self._identity)
        self._append(record)
        self._identity = None
        if self.replay is not NO_REPLAY:
            self.replay.node.apply(record, counted=True)

    def record_change(
        self, address: str, stored: ReplayNode, choice: Choice, **fields: Unpack[ChangedFields]
    ) -> None:
        """Record what becomes of a stored step that the code no longer matches."""
        record: ChangedRecord = {"type": "changed", "address": address, "choice": choice, **fields}
        self._append(record)
        stored.apply(record)

    def record_start(self) -> None:
        """Record that the step has begun and what it sees of the cells, unless that is known."""
        if not (self._start_is_recorded or self.replay.started or self.replay.outcome):
            self._start_is_recorded = True
            self.mark_started(version=self.version, **self.shown_start())

    def shown_start(self, *, in_marker: bool = False) -> ShownStart:
        """What a "started" record needs so that the step is shown if a crash cuts it off."""
        step = self._recorded_step if in_marker else self
        if step.began is None:
            return {}
        fields: ShownStart = {"kind": step.work.kind, "at": step.began}
        return {**fields, "step": step.address} if in_marker else fields

    def mark_started(self, **fields: Unpack[StartedFields]) -> StartedRecord:
        """Record that the step has begun. A later such record replaces an earlier one."""
        record: StartedRecord = {"type": "started", "address": self.address, **fields}
        self.append(record)
        return record

    def mark_done(self, kind: StepKind) -> None:
        """Record the end of a marker that `mark_started` began."""
        now = self.run.now()
        self.append(
            {"type": "done", "address": self.address, "kind": kind, "at": now, "value": None}
        )

    def record_result(self, result: Any, began: int) -> Any:
        """Record the step's result, and return it as a replay will. A check only compares it."""
        run, work, durability = self.run, self.work, self.run.durability
        if not self._needs_record:
            return result
        if run.check is not None:
            expect_same_result(self.address, work, self.replay.outcome, result)
            return work.codec.as_loaded(result)
        try:
            if durability is None:  # A retry in a bare invoke needs no codec, so any value will do.
                data = copy_data(result)
            else:
                data, result = work.codec.store(result, "the result")
            record: DoneRecord = {
                "type": "done",
                "address": self.address,
                "kind": work.kind,
                "at": began,
                "ms": run.now() - began,
                **self._totals(),
                **self._annotations,
                "value": data,
            }
            if durability is not None:
                add_shown(record, work.codec, result, data)
            if work.streams and self.parent is not None and type(result) is not Chunks:
                self._add_chunks(record, result)
            self._append_result(record, result)
        except UnstorableValueError as error:
            if self._passes_through:
                return result
            if self._undo is not None and self.updated == run.cells.version:
                self.write_cell(*self._undo)  # Or a resume would make the update a second time.
            error.add_note(f"{_NOTE}{self.address!r}.")
            raise Abort(error) from None
        if durability is not None and work.kind in MESSAGE_KINDS:
            durability.new_messages.append(result)
        return result

    def note_moved(self, label: str, position: int | None = None) -> None:
        """Say in the step's record that it has changed an object which a replay will not change."""
        if "moved" not in self._annotations:
            self.annotate(moved={})
        self._annotations["moved"][label] = position

    def forget_moved(self, labels: Container[str]) -> None:
        """Take back what `note_moved` has said of an object that no longer exists."""
        moved = self._annotations.get("moved", {})
        self.annotate(moved={label: moved[label] for label in moved if label not in labels})

    def record_failure(self, error: StepError) -> None:
        """Record that the step failed, so that a replay fails in the same way."""
        self.append(
            {
                "type": "failed",
                "address": self.address,
                "kind": self.work.kind,
                "at": self.run.now(),
                **self._totals(),
                **self._annotations,
                **describe_failure(error),
            }
        )

    def note_origin(self, error: Exception) -> None:
        """Add a note that names this step to an exception, unless one names another."""
        notes = notes_of(error)
        if not any(note.startswith(_NOTE) for note in notes):
            notes.append(f"{_NOTE}{self.address!r}.")

    async def commit(self) -> None:
        """Make all the run's records so far durable."""
        durability = self.run.durability
        if durability is not None and durability.journal.pending:
            await durability.commit()

    def spend(self, usage: Usage) -> None:
        """Count tokens for this step and its ancestors."""
        step: Step | None = self
        while step is not None:
            step.usage = step.usage + usage if step.usage else usage
            step = step.parent

    def carry_usage(self, usage: Usage | None) -> None:
        """Put tokens in this step's record which its ancestors have counted already."""
        self.usage = usage

    def attach(self, attachment: object) -> None:
        """Leave an object, besides the result, for whoever started the step. It is not stored."""
        self._attachment = attachment

    def attached(self, cls: type[T]) -> T | None:
        """The attachment, if there is one of this class."""
        return self._attachment if isinstance(self._attachment, cls) else None

    # Cells.

    def visible_cell(self, key: str) -> Data:
        """A cell's data as the step found it, or as of the last update beneath the step."""
        return self.run.cells.at(key, max(self.version, self.updated))

    def restore_version(self, version: int) -> None:
        """See the cells as the step's first attempt found them."""
        self.version = version

    def write_cell(self, key: str, data: Data) -> bool:
        """Set a cell, and say whether that changed it.

        The step's result must be recorded before the next await, so that both commit as one.
        """
        cells = self.run.cells
        delta = diff(cells.latest(key), data) if self.run.check is None else None
        if delta:
            self.append({"type": "update", "address": self.address, "cell": key, "delta": delta})
            if self.run.durability is not None:
                self.run.durability.requests.note_data(delta, "delta")
            self._undo = key, cells.latest(key)
            cells.apply(key, delta)
        self._see_update(cells.version)
        return bool(delta)

    # Retries.

    @property
    def attempts(self) -> Attempts:
        """Records the step's attempts. Those of a step with no record count as its parent's."""
        if self._recorded_step is not self:
            return self._recorded_step.attempts
        if self._attempts is None:
            self._attempts = Attempts(self.run, self.address)
        return self._attempts

    def set_queued(self, is_queued: bool) -> None:
        """Say whether the step waits for its turn. A cancel in that time leaves it at that."""
        self.is_queued = is_queued

    def note_request(self, request: SentRequest) -> None:
        """Say what the attempt that is under way asks a model."""
        self._request = request

    def take_request(self) -> SentRequest | None:
        """The request of the attempt that has just ended, for its record."""
        request, self._request = self._request, None
        return request

    def keep_for_retry(self) -> None:
        """Keep what finishes beneath this step, so that another attempt can replay it."""
        if self.replay is NO_REPLAY:
            self.replay = Replay(ReplayNode())
        if not self.scope.may_repeat:
            self.scope = replace(self.scope, may_repeat=True)

    def rewind_point(self) -> Callable[[], None]:
        """Return a function that puts the step back to where it is now, for another attempt."""
        self.keep_for_retry()
        counts = dict(self._occurrences or {})

        def rewind() -> None:
            self._occurrences, self.updated = dict(counts), 0
            self.replay = Replay(self.replay.node)

        return rewind

    def restart_point(self) -> Callable[[ReplayNode], None]:
        """Return a function that lets the step, once it has paused, be executed again.

        That function takes the step's stored records. The step then is as a resume would make it.
        """
        unstarted = dict(vars(self))

        def restart(stored: ReplayNode) -> None:
            if self.usage is not None:  # The replay counts these again.
                self.spend(difference(Usage(), self.usage))
            vars(self).clear()
            vars(self).update(unstarted)
            if self.replay is not NO_REPLAY:  # A retry above this step has that very node.
                stored = self.replay.node.replace_with(stored)
            self.replay, self._identity = Replay(stored), None

        return restart

    def fail_span(self, error: Exception) -> bool:
        """Show callbacks that an attempt failed, though the step goes on. Say if any watched."""
        span, self.span = self.span, None
        if span is not None:
            span.fail(error)
        return span is not None

    def reopen_span(self, value: Any, attempt: int) -> None:
        """Show callbacks that another attempt begins."""
        self._open_span(value, attempt)

    # The insides of `execute`.

    def _append(self, record: RecordOfStep) -> None:
        if self.run.durability is not None and self.run.check is None:
            self.run.durability.journal.append(record)

    @property
    def _recorded_step(self) -> "Step":
        """This step or, if it never has a record, the parent whose record stands for it."""
        return self.parent if self.work.commit == "never" and self.parent is not None else self

    def _append_result(self, record: DoneRecord, result: Any) -> None:
        durability, request = self.run.durability, self._request
        if (attempts := self._attempts) is not None:
            request = attempts.held_request or request
            if attempts.are_recorded:
                record["attempts"] = True
        if request is None or durability is None:
            self.append(record)
        else:
            durability.requests.append(record, request, self.address, self.append)
        self.began = None
        if durability is not None:
            durability.requests.note_result(result, record["value"])

    async def _commit_start(self) -> None:
        """An idempotency key derives from the address, so bind that to the input before any use.

        After a crash, the same input then gets the same key, and another input is noticed.
        """
        self.record_start()
        await self.commit()

    def _try_replay(self, value: Any) -> Any:
        """Return or raise what the step came to before, or return _MUST_RUN."""
        run, work, node = self.run, self.work, self.replay.node
        if node.outcome is not None:
            if run.check is not None and (run.check.rerun or self.parent is None):
                expect_same_input(self.address, node.outcome, self._annotations)
                if can_run_again(work, node.outcome):
                    return _MUST_RUN
            if "moved" in node.outcome:
                work.restore_moved(self, value, node.outcome["moved"])
            return self._replay(node.outcome)
        if run.check is not None:
            if not run.check.enters_unfinished(work, self.replay):
                work.preflight(self, value)
                run.check.stop_at(self.address)
                raise Paused
        elif node.waiting is not None:
            self._pause_unless_due(node.waiting)
            node.reopen()
        elif run.stop.points and not self.scope.defers_stop and not node.stored:
            raise Paused
        return _MUST_RUN

    def _replay(self, outcome: Outcome) -> Any:
        self._add_totals(self.replay.node, outcome)
        if self._borrowed is not None:
            self._borrowed[0].skip(outcome.get("read", 0))
        if outcome["type"] == "failed":
            raise load_failure(outcome, self.address)
        if self.run.durability is None:
            return copy_data(outcome["value"])
        result = load(self.work.codec, outcome["value"], self.address)
        if type(result) is Message:
            self.run.durability.requests.note_replayed(result, outcome)
        return result

    def _pause_unless_due(self, waiting: WaitingRecord) -> None:
        """Pause again without entering the step, if none of its interrupts is due.

        Entering it would repeat its own code, only to stop at the same interrupts.
        """
        durability = self.run.durability
        assert durability is not None  # Only a stored run can pause.
        if (asked := durability.still_open(waiting["ids"], self.run.now())) is not None:
            self._add_totals(self.replay.node, waiting)
            raise Paused(map(interrupt_of, asked))

    def _add_totals(self, node: ReplayNode, totals: Totals) -> None:
        """Count what happened in a step that is not entered, as if it had happened just now."""
        if "usage" in totals and node.take_usage():
            self.spend(Usage(*totals["usage"]))
        if "updated" in totals:
            self._see_update(totals["updated"])

    def _totals(self) -> Totals:
        if self.replay.pending:  # Such as the steps of a failed attempt, once a fallback has begun.
            for node, outcome in self.replay.pending_outcomes():
                self._add_totals(node, outcome)
        totals: Totals = {"usage": counts_of(self.usage)} if self.usage else {}
        if self.updated:
            totals["updated"] = self.updated
        return totals

    def _see_update(self, version: int) -> None:
        """Let this step and its ancestors see an update that was made beneath them."""
        step: Step | None = self
        while step is not None:
            step.updated = max(step.updated, version)
            step = step.parent

    def _add_chunks(self, record: DoneRecord, result: Any) -> None:
        sink = self.sink
        if sink is None or sink.history is None:
            record["chunks"] = None
        elif sink.streamed and self.run.durability is None:
            record["chunks"] = sink.history
        elif sink.streamed:
            record["chunks"] = dump_chunks(sink.history, result, self.work.chunk_codec)

    def _note_chunks_read(self, stream: Stream, start: int) -> None:
        if stream.position > start:
            self.annotate(read=stream.position - start)

    async def _finish(self, result: Any, began: int) -> Any:
        durability = self.run.durability
        if self.upstream is not None and self.upstream.is_recorded:
            self.upstream.close()
            await self.upstream.settled()
        if self._borrowed is not None:
            self._note_chunks_read(*self._borrowed)
        result = self.record_result(result, began)
        if self.work.commit == "now" and durability is not None and durability.journal.pending:
            await durability.commit()
        return result

    def _fail(self, error: BaseException) -> None:
        if self.began is not None:
            self.attempts.end_step(
                self.work.kind, self.began, error, self.usage, self._request, self._annotations
            )
        if self._borrowed is not None:
            self._note_chunks_read(*self._borrowed)
        if isinstance(error, Paused):
            # After a request to stop, the step may have more to do than wait for these.
            if error.interrupts and not self.work.container and not self.run.stop.points:
                ids = [interrupt.id for interrupt in error.interrupts]
                self.append(
                    {"type": "waiting", "address": self.address, "ids": ids, **self._totals()}
                )
        elif isinstance(error, Exception):
            self.note_origin(error)
        if self.span is not None:
            self.span.fail(error)

    def _open_span(self, value: Any, attempt: int | None = None) -> None:
        run, durability, observed = self.run, self.run.durability, self.parent
        while observed is not None and observed.span is None:
            observed = observed.parent
        name, details = self.work.observed_as(self) or (self.work.name, self.work.details)
        info = StepInfo(
            kind=self.work.kind,
            name=name,
            address=self.address,
            checkpoint_id=durability.checkpoint_id if durability else None,
            conversation_id=durability.conversation_id if durability else None,
            details={**details, "attempt": attempt} if attempt else details,
            parent=observed.span.info if observed and observed.span else None,
            trace_context=run.trace_context,
        )
        self.span = StepSpan(
            self.scope.observers, info, None if isinstance(value, Stream) else value
        )
        if self.parent is None and info.trace_context and durability is not None:
            durability.journal.append({"type": "trace", "context": dict(info.trace_context)})
