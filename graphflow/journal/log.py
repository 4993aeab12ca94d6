"""Reading a stored run. The Runner, the server, the command and Temporal all go through here."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, Self, cast

from graphflow.errors import InvalidValueError, StepError, StoreError
from graphflow.journal.address import PLACED, escape, is_within, leaf_of, nearest_in, parent_of
from graphflow.journal.blobs import Blobs, BlobSource, LongTexts, with_blobs
from graphflow.journal.cells import LASTING, SESSION_KEY, CellHistory
from graphflow.journal.failures.describing import as_step_error
from graphflow.journal.framing import decode, encode
from graphflow.journal.id_lists import IdLists
from graphflow.journal.inbox import digest_answer
from graphflow.journal.interrupts import Interrupt, interrupt_of, is_withdrawn_by_cancel
from graphflow.journal.records import (
    MESSAGE_KINDS,
    AskedRecord,
    ContinuedRecord,
    DoneRecord,
    EndFields,
    EndRecord,
    Failure,
    ForkRecord,
    JoinedRecord,
    OptionsRecord,
    Record,
    ResumeRequest,
    StartRecord,
    Status,
    StoredOption,
)
from graphflow.journal.replay_tree import ReplayNode, address_of, build_tree
from graphflow.journal.requests import RequestReader
from graphflow.journal.shown import shown_in
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.values.delta import Data, Delta, patch
from graphflow.values.display import untagged
from graphflow.values.loaded import HiddenByShape

if TYPE_CHECKING:
    from graphflow.journal.steps import StepRecord


class JournalSource(BlobSource, Protocol):
    """Something that holds journals, such as a store."""

    async def read(self, checkpoint_id: str, start: int = 0) -> list[bytes]:
        """Return a run's journal from position `start` on."""


class RunLog:
    """A run's journal as it was read, decoded once. Reading it needs none of the run's code.

    It holds a "start" record and then those of the steps, with an "end" after each segment.
    """

    def __init__(
        self,
        checkpoint_id: str,
        raw: Sequence[bytes],
        blobs: Blobs | None = None,
        decoded: Sequence[Record] = (),
    ) -> None:
        """`decoded` are the first of the records, from an earlier reading. They need no blobs."""
        self.checkpoint_id, self.raw = checkpoint_id, raw
        self.texts = LongTexts(blobs)
        self.records: list[Record] = _decode_all(checkpoint_id, raw, self.texts, decoded)
        if not self.records or (start := self.records[0])["type"] != "start":
            raise StoreError(f"Run {checkpoint_id!r} has lost its first record. Restore a backup.")
        self.start: StartRecord = start
        self.continued: ContinuedRecord | None = None
        """What the run has carried over, if it has continued as new."""
        for record in self.records[1:3]:  # Only the session can come before it.
            if record["type"] == "continued":
                self.continued = record

    @classmethod
    async def read(cls, source: JournalSource, checkpoint_id: str) -> Self:
        """Fetch a run's journal."""
        return await cls.of(source, checkpoint_id, await source.read(checkpoint_id))

    @classmethod
    async def of(cls, source: JournalSource, checkpoint_id: str, raw: Sequence[bytes]) -> Self:
        """Decode records that have been read already, and fetch the blobs that they refer to."""
        raw, blobs = await with_blobs(source, raw, partial(source.read, checkpoint_id))
        return cls(checkpoint_id, raw, blobs)

    async def caught_up(self, source: JournalSource) -> Self | None:
        """This log with the records that were stored since, to show and not to continue.

        It is None if the run has continued as new, or has been replaced by another with its id.
        """
        read, last = partial(source.read, self.checkpoint_id, self.next_position - 1), self.raw[-1]
        if (found := await read()) == [last]:
            return self
        tail, blobs = await with_blobs(source, found, read)
        if not tail or tail[0] != last:
            return None
        return type(self)(self.checkpoint_id, [*self.raw, *tail[1:]], blobs, self.records)

    # Where the run stands.

    @property
    def length(self) -> int:
        """How many records there are."""
        return len(self.records)

    @property
    def offset(self) -> int:
        """The position in the store of the first record. All other positions count from there."""
        return self.own_continued["offset"] if self.own_continued else 0

    @property
    def next_position(self) -> int:
        """The position in the store that follows the last record. It never goes back."""
        return self.offset + len(self.records)

    @property
    def times_continued(self) -> int:
        """How often the run's function has started afresh."""
        return self.continued["count"] if self.continued else 0

    @property
    def own_continued(self) -> ContinuedRecord | None:
        """`continued`, unless it is a fork's copy. A fork has its own inbox, positions and sums."""
        return None if self.continued is None or self._is_fork else self.continued

    @cached_property
    def _is_fork(self) -> bool:
        return bool(self._by_type["fork"])

    @cached_property
    def _by_type(self) -> Mapping[str, Sequence[Any]]:
        """The records of each type. Most types are rare, and a resume looks for several."""
        found: dict[str, list[Record]] = defaultdict(list)
        for record in self.records:
            found[record["type"]].append(record)
        return found

    @cached_property
    def end(self) -> EndRecord | None:
        """The record that the last owner left, if the run has had one since it began or forked."""
        for record in self._newest_first():
            if record["type"] == "fork":
                break
            if record["type"] == "end":
                return record
        return None

    @property
    def request(self) -> ResumeRequest | None:
        """What the resume that has queued the run asked for."""
        return self.end.get("request") if self.end else None

    @cached_property
    def queued_answers(self) -> dict[str, Data]:
        """The answers of that resume which no segment has taken or refused since."""
        if not (request := self.request) or not request["answers"]:
            return {}
        for record in self._newest_first():
            if record is self.end:
                break
            if record["type"] == "refused" and "id" not in record:
                return {}
        unanswered = self.unanswered()
        return {id: data for id, data in request["answers"].items() if id in unanswered}

    def end_before_queueing(self) -> tuple[Status, int, EndFields] | None:
        """How the run stood before the resume that has queued it, if one has."""
        if self.end is None or not (request := self.request) or "before" not in request:
            return None
        earlier = (record for record in self._newest_first() if record["type"] == "end")
        fields: Any = dict(next((end for end in earlier if end is not self.end), {}))
        at = fields.get("at", self.end["at"])
        for name in ("type", "status", "at"):
            fields.pop(name, None)
        if request["before"] == "crashed" or self.records[-1] is not self.end:
            fields.pop("waits", None)  # Other interrupts may have opened since.
        return request["before"], at, fields

    @property
    def is_completed(self) -> bool:
        """Whether the target has returned."""
        return self.end is not None and self.end["status"] == "completed"

    @property
    def root_address(self) -> str:
        """The address of the step that runs the target."""
        return escape(self.start["target"])

    @property
    def output(self) -> DoneRecord | None:
        """The record of what the target returned."""
        root = self.root_address
        done = (record for record in self._newest_first() if record["type"] == "done")
        return next((record for record in done if record["address"] == root), None)

    @property
    def input_data(self) -> Data:
        """The run's input, as the codec stored it."""
        return self.start["input"]

    @property
    def first_input_digest(self) -> str:
        """All that a run keeps of its first input once it has continued as new."""
        if self.continued:
            return self.continued["began_with"]
        return digest_answer(self.input_data, self.start["key"])

    @property
    def shown_input(self) -> Data:
        """The run's input, without what its type hides."""
        return self.shown(self.start, "input")

    @property
    def shown_output(self) -> Data:
        """What the target returned, without what its type hides. None until it has."""
        return None if (done := self.output) is None else self.shown(done, "value")

    def shown(self, record: Mapping[str, Any], field: str) -> Data:
        """A record's "input", "value" or "info", without what its type hides."""
        return self._for_clients(shown_in(record, field))

    @cached_property
    def _for_clients(self) -> Callable[[Data], Data]:
        """Format 1 has no "shown", so there the loaded classes have to say what is hidden."""
        return HiddenByShape().without_hidden if self.start["format"] == 1 else lambda data: data

    def message_data(self) -> list[Data]:
        """The replies and tool results that an "end" record can refer to, as they were stored."""
        done = (record for record in self.records if record["type"] == "done")
        return [record["value"] for record in done if record["kind"] in MESSAGE_KINDS]

    @property
    def first_session(self) -> Data:
        """The session that the run was started with, as the codec stored it."""
        second = self.records[1] if self.length > 1 else self.start
        if second["type"] == "update" and "address" not in second:
            return patch({}, second["delta"])
        return {}

    @property
    def last_session(self) -> Data:
        """The session after its last update, as the codec stored it."""
        return self.restore().cells.latest(SESSION_KEY)

    @property
    def usage(self) -> Usage:
        """The tokens of the whole run, up to its last "end"."""
        return Usage(*self.end["usage"]) if self.end and "usage" in self.end else self.carried_usage

    @property
    def carried_usage(self) -> Usage:
        """The tokens from before the run last continued as new."""
        return Usage(*self.continued.get("usage", ())) if self.continued else Usage()

    def stop_reason(self, status: Status) -> str:
        """Why a completed run ended. For any other, that is its status in the store."""
        return self.end.get("stop_reason", status) if self.end and status == "completed" else status

    def error(self, status: Status) -> StepError | None:
        """What ended the run, if its status in the store is "failed"."""
        if status == "failed" and self.end and "error" in self.end:
            return as_step_error(cast(Failure, self.end))
        return None

    def interrupts(self) -> tuple[Interrupt, ...]:
        """The interrupts that still need something, whether or not the run is going on."""
        queued = self.queued_answers
        waiting = (asked for id, asked in self.open_interrupts.items() if id not in queued)
        return tuple(map(interrupt_of, waiting))

    @cached_property
    def open_interrupts(self) -> dict[str, AskedRecord]:
        """The interrupts that can be answered, by id."""
        if not (unanswered := self.unanswered()):
            return {}
        # After a deploy the code may no longer come to an interrupt, so nothing would take its
        # answer. An "end" record lists those at which the run really stopped.
        waits: Sequence[str] = ()
        opened_since = []
        for record in self._newest_first():
            if record["type"] == "asked":
                opened_since.append(record["id"])
            elif record["type"] == "end" and "waits" in record:
                waits = record["waits"]
                break
        last = self.records[-1]
        set_aside = set() if last["type"] == "end" and "waits" in last else self._set_aside()
        return {
            id: unanswered[id]
            for id in (*waits, *reversed(opened_since))
            if id in unanswered and not nearest_in(set_aside, unanswered[id]["address"])
        }

    @cached_property
    def withdrawn_interrupts(self) -> set[str]:
        """The ids of the interrupts that take no answer since the run was cancelled."""
        if not any(end["status"] == "cancelled" for end in self._by_type["end"]):
            return set()
        for position in range(self.length - 1, 0, -1):
            record = self.records[position]
            is_cancel = record["type"] == "end" and record["status"] == "cancelled"
            # The fork of a child run starts with that status, though nobody has cancelled it.
            if is_cancel and self.records[position - 1]["type"] != "fork":
                earlier = (asked for asked in self.records[:position] if asked["type"] == "asked")
                return {asked["id"] for asked in earlier if is_withdrawn_by_cancel(asked["kind"])}
        return set()

    @cached_property
    def closed_interrupts(self) -> dict[str, DoneRecord]:
        """The results of the interrupts that have one, by id."""
        ids: dict[str, str] = {}
        closed = {}
        for record in self.records:
            if record["type"] == "asked":
                ids[record["address"]] = record["id"]
            elif record["type"] == "done" and record["address"] in ids:
                closed[ids[record["address"]]] = record
        return closed

    @cached_property
    def answer_digests(self) -> dict[str, list[str]]:
        """For each closed interrupt that is known, those of its answer as sent and as stored."""
        digests = dict(self.continued.get("answered", {})) if self.continued else {}
        for id, done in self.closed_interrupts.items():
            digests[id] = [done["answered"]] if "answered" in done else []
            if digests[id] or done["kind"] not in ("timer", "event"):
                digests[id].append(digest_answer(done["value"], self.start["key"]))
        return digests

    def has_taken(self, id: str, answer: Data) -> bool:
        """Whether a closed interrupt got this very answer."""
        return digest_answer(answer, self.start["key"]) in self.answer_digests[id]

    @cached_property
    def refusals(self) -> dict[str, str]:
        """Why inbox messages with answers were refused, by their ids."""
        refused = self._by_type["refused"]
        carried = self.continued.get("refusals", {}) if self.continued else {}
        return carried | {record["id"]: record["reason"] for record in refused if "id" in record}

    def unanswered(self) -> dict[str, AskedRecord]:
        """Every interrupt that has no answer, is not withdrawn and has no finished ancestor."""
        return dict(self._unanswered)

    @cached_property
    def _unanswered(self) -> dict[str, AskedRecord]:
        asked = {record["id"]: record for record in self._by_type["asked"]}
        if not asked:
            return {}
        finished = self.finished_addresses()
        for record in self._by_type["started"]:
            # A fan-out's steps need not be those beneath its address, if a loop changed its order.
            if "steps" in record and record["address"] in finished:
                finished.remove(record["address"])
                finished.update(
                    f"{parent_of(record['address'])}/{path}" for path in record["steps"]
                )
        return {
            id: record
            for id, record in asked.items()
            if record["address"] not in finished  # As most are.
            and not nearest_in(finished, record["address"])
            and id not in self.withdrawn_interrupts
        }

    def was_asked(self, id: str) -> bool:
        """Whether the run has ever had an interrupt with this id."""
        return any(record["id"] == id for record in self._by_type["asked"])

    def finished_addresses(self) -> set[str]:
        """The steps that have returned, or whose failure was caught."""
        return self.returned_addresses() | {record["address"] for record in self._by_type["failed"]}

    def returned_addresses(self) -> set[str]:
        """The steps that have returned."""
        return {record["address"] for record in self._by_type["done"]}

    def placed_addresses(self) -> set[str]:
        """The steps that have begun on another machine, as child runs."""
        addresses = filter(None, map(address_of, self.records))
        return {parent_of(address) for address in addresses if leaf_of(address) == PLACED}

    def steps(
        self, *, crashed: bool = False, conversation: Callable[[], Sequence[Message]] = tuple
    ) -> "list[StepRecord]":
        """The steps in the order of their ends, and open interrupts where they opened.

        Args:
            crashed: The run's status in the store is "crashed".
            conversation: Gives the messages that the run started from, once a request needs them.
        """
        from graphflow.journal.steps import StepReader, cut_off_steps

        reader, read_request = StepReader(), RequestReader(self.records, conversation).read
        reader.read([*self.records, *cut_off_steps(self.records)] if crashed else self.records)
        addresses = reader.addresses(self.open_interrupts)
        return [reader.step(address, _whole_in, read_request) for address in addresses]

    # What the next owner needs in order to go on.

    @property
    def joined(self) -> JoinedRecord | None:
        """How much of its conversation the run starts from, once that is decided."""
        return next(iter(self._by_type["joined"]), None)

    @property
    def target_names(self) -> list[str]:
        """The names that the run's target has had, the first one first."""
        renames = (record["target"] for record in self._by_type["renamed"])
        return [self.start["target"], *renames]

    @property
    def call_options(self) -> list[StoredOption]:
        """The call options that the run's last segment had."""
        latest: OptionsRecord | None = next(reversed(self._by_type["options"]), None)
        return self.start.get("options", []) if latest is None else latest["options"]

    @property
    def inbox_offset(self) -> int:
        """How many inbox messages the last owner had read."""
        return max(self.end.get("letters", 0) if self.end else 0, self.inbox_start)

    @property
    def inbox_start(self) -> int:
        """The index of the first inbox message that the store still has."""
        return self.own_continued["letters"] if self.own_continued else 0

    @property
    def adoptions(self) -> int:
        """How often in a row workers have adopted the run, with no step or segment ending since."""
        for record in self._newest_first():
            if record["type"] == "adopted":
                return record["count"]
            if record["type"] in ("done", "failed", "end"):
                break
        return 0

    def replay_tree(self) -> ReplayNode | None:
        """A new tree of the run's steps, for one replay to use up."""
        return build_tree(self.records)

    def restore(self, lasting: Mapping[str, Data] | None = None) -> "RestoredState":
        """What the records add up to for the run as a whole.

        The `lasting` cells are those of the run's conversation. Without them, they are left out.
        """
        state = RestoredState(self.start["key"], CellHistory(lasting), {}, set(), {})
        for record in self.records:
            if record["type"] == "update":
                if lasting is not None or not record["cell"].startswith(LASTING):
                    state.cells.apply(record["cell"], record["delta"])
            elif record["type"] == "trace":
                state.trace_context = record["context"]
            elif record["type"] == "continued":
                state.key = record["key"]
            elif record["type"] == "fork":
                state.key = record["key"]
                state.taken_events.clear()  # A fork has an inbox of its own.
                state.passed_events.clear()
            elif record["type"] == "skipped" and "kept" in record:
                state.passed_events.setdefault(record["address"], set()).add(record["letter"])
            elif isinstance(index := record.get("letter"), int):
                state.taken_events.add(index)
        return state

    # Forks.

    def fork_point(self, at: str | None) -> int:
        """How many records come before the step at `at`, or else before the run's own result."""
        if at:
            for position, record in enumerate(self.records):
                if (address := address_of(record)) is not None and is_within(address, at):
                    return position
            for position, record in enumerate(self.records):
                if record["type"] == "unfinished" and is_within(record["step"], at):
                    return position
            raise InvalidValueError(
                f"Run {self.checkpoint_id!r} has no step at {at!r}. history() shows the addresses."
            )
        root = self.root_address
        for position, record in enumerate(self.records):
            if record["type"] == "done" and record["address"] == root:
                return position
        return len(self.records)

    def forked(self, length: int, key: str) -> list[bytes]:
        """The journal of a fork that keeps the first `length` records, and has a new `key`."""
        kept = self.raw[:length]
        fork: ForkRecord = {"type": "fork", "key": key, "from": self.checkpoint_id}
        return [*kept, encode(fork, len(kept))]

    def _set_aside(self) -> set[str]:
        changes = self._by_type["changed"]
        return {record["address"] for record in changes if record["choice"] == "new"}

    def _newest_first(self) -> Iterator[Record]:
        yield from reversed(self.records)


@dataclass(slots=True)
class RestoredState:
    """The part of a resumed run that belongs to no single step."""

    key: str
    cells: CellHistory
    trace_context: dict[str, str]
    taken_events: set[int]
    """The indexes of the inbox's events that an interrupt has taken or refused."""
    passed_events: dict[str, set[int]]
    """By an interrupt's address, those that it has left for a later one."""


def _whole_in(record: Any, field: str) -> Any:
    return untagged(record.get(field))


def _decode_all(
    checkpoint_id: str, raw: Sequence[bytes], texts: LongTexts, decoded: Sequence[Record]
) -> list[Record]:
    """Decode a journal, and give each record that was stored as a delta its whole value."""
    records: list[Any] = [*decoded]
    id_lists, name = IdLists(), repr(checkpoint_id)
    for record in records:
        if record["type"] in IdLists.FIELDS:
            id_lists.note(record)
    for position, stored in enumerate(raw[len(records) :], len(records)):
        where = f"Record {position} of run {name}"
        record = decode(stored, position, where=where, texts=texts)
        if "base" in record:
            base = records[record["base"]]
            record["value"] = _patched(base["value"], record["delta"])
            if "shown" in record:
                record["shown"] = _patched(base.get("shown"), record["shown"])
        elif record["type"] in IdLists.FIELDS:
            id_lists.expand(record)
        records.append(record)
    return records


def _patched(old: Data, delta: Delta | None) -> Data:
    return patch(old, delta) if delta else old
