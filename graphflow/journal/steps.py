"""A stored run's steps as people see them: finished, waiting, failed and cut off."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import InitVar, dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal

from graphflow.base.clock import from_millis
from graphflow.errors import StepError
from graphflow.journal.address import nearest_in, parent_of
from graphflow.journal.records import AskedRecord, Record, UnfinishedRecord
from graphflow.journal.replay_tree import address_of
from graphflow.journal.requests import RecordedRequest
from graphflow.journal.sources import SourceReader
from graphflow.messages.usage import Usage

AttemptStatus = Literal["completed", "failed", "cancelled", "crashed"]


@dataclass(frozen=True, kw_only=True)
class StepAttempt:
    """One try at a step. One that a crash cut off has no `finished_at`."""

    status: AttemptStatus
    started_at: datetime
    finished_at: datetime | None
    error: StepError | None
    usage: Usage | None
    read_request: InitVar[Callable[[], RecordedRequest] | None] = None

    def __post_init__(self, read_request: Callable[[], RecordedRequest] | None) -> None:
        # It is no field, since it holds the whole journal, which `asdict` would copy.
        vars(self)["_read_request"] = read_request

    @property
    def request(self) -> RecordedRequest | None:
        """What the model was asked, if this is a model call. It is rebuilt on each access."""
        read = vars(self)["_read_request"]
        return None if read is None else read()


@dataclass(frozen=True, slots=True, kw_only=True)
class StepRecord:
    """One step of a stored run. For an interrupt, `finished_at` is when it was answered."""

    address: str
    kind: str
    status: Literal["completed", "failed", "waiting", "cancelled", "crashed"]
    started_at: datetime
    finished_at: datetime | None
    value: Any
    """The result or the answer, as JSON data."""
    info: Any
    """What an interrupt asked, as JSON data."""
    actor: str | None
    """Who answered it."""
    error: StepError | None
    usage: Usage | None
    attempts: tuple[StepAttempt, ...] = ()
    """Each try at the step, in all segments of the run. An interrupt has none."""

    @property
    def duration(self) -> timedelta | None:
        """How long the step took."""
        return None if self.finished_at is None else self.finished_at - self.started_at

    @property
    def request(self) -> RecordedRequest | None:
        """For a model call, the request of the last attempt that got a reply, or else the last."""
        replied = [attempt for attempt in self.attempts if attempt.status == "completed"]
        attempts = replied if replied and self.status == "completed" else self.attempts
        return attempts[-1].request if attempts else None


def cut_off_steps(records: Sequence[Record]) -> list[UnfinishedRecord]:
    """Records for the steps that are known to have been under way when a run crashed."""
    ended: set[str] = set()
    found: dict[str, UnfinishedRecord] = {}
    for record in reversed(records):
        if record["type"] == "end":
            break
        if record["type"] == "unfinished":
            ended.add(record["step"])
        elif record["type"] == "done" or record["type"] == "failed" or record["type"] == "waiting":
            ended.add(record["address"])
        elif record["type"] == "started" and "at" in record:
            step = record.get("step", record["address"])
            if not nearest_in(ended, record["address"]):
                found[step] = {
                    "type": "unfinished",
                    "step": step,
                    "status": "crashed",
                    "kind": record["kind"],
                    "at": record["at"],
                }
    return list(found.values())


class StepReader:
    """Finds the steps in a journal that may grow. It looks at each record once."""

    def __init__(self) -> None:
        self.length = 0
        """How many records it has read."""
        self.positions: dict[str, int] = {}
        """By each step's address, the position of its latest record, in that order."""
        self.unsettled: dict[str, Any] = {}
        """The records of the steps that have no outcome: unfinished ones, and interrupts."""
        self.sources = SourceReader()
        self.retries: Counter[str] = Counter()
        """How many of a step's attempts followed one that had not ended the step."""
        self._latest: dict[str, Any] = {}
        self._asked: dict[str, AskedRecord] = {}
        self._attempts: dict[str, list[tuple[int, Any]]] = defaultdict(list)
        self._tried: set[str] = set()
        """The steps that have had an attempt, and have not ended since."""
        self._unfinished: dict[str, UnfinishedRecord] = {}
        self._marked: dict[str, tuple[str, int]] = {}
        """For a call of a tool that must not repeat: its step, and its attempts before that."""

    def read(self, records: Sequence[Record]) -> None:
        """Take in the records after those that it has read."""
        for position in range(self.length, len(records)):
            self._read(position, records[position])
        self.length = len(records)

    def addresses(self, open_ids: Collection[str]) -> list[str]:
        """The steps in the order of their ends, and open interrupts where they opened."""
        closed = self.closed(open_ids)
        return [at for at in self.positions if at not in closed] if closed else [*self.positions]

    def closed(self, open_ids: Collection[str]) -> set[str]:
        """The interrupts that have no answer and take none, and so are not listed."""
        return {
            address
            for address, record in self.unsettled.items()
            if record["type"] == "asked" and record["id"] not in open_ids
        }

    def record_of(self, address: str) -> Any:
        """A step's latest record."""
        return self._latest[address]

    def attempt_positions(self, address: str) -> list[int]:
        """Where the records of a step's attempts are."""
        return [position for position, _ in self._attempts.get(address, ())]

    def step(
        self,
        address: str,
        read_value: Callable[[Any, str], Any],
        read_request: Callable[[int], RecordedRequest],
    ) -> StepRecord:
        """One step. `read_value` gives a field of a record."""
        attempts = [
            _attempt(record, partial(read_request, position) if "request" in record else None)
            for position, record in self._attempts.get(address, ())
        ]
        record, asked = self._latest[address], self._asked.get(address)
        return _step_record(address, record, asked, attempts, read_value)

    def _read(self, position: int, record: Any) -> None:
        type, address = record["type"], address_of(record) or record.get("step", "")
        if self._unfinished and type in ("done", "asked") and record["kind"] != "unknown_outcome":
            self._drop_resumed(parent_of(address))
        if type == "done" and record["kind"] == "attempt":
            return  # It is only the runtime's marker.
        is_attempt = type in ("done", "unfinished") and not record.get("attempts")
        if type == "attempt" or (is_attempt and address not in self._asked):
            self._attempts[address].append((position, record))
            if address in self._tried:
                self.retries[address] += 1
        if type == "attempt":
            self._tried.add(address)
        elif type == "started" and "step" in record:
            self._marked[parent_of(address)] = record["step"], len(self._attempts[record["step"]])
        elif type == "asked":
            self._asked[address] = record
            self._list(address, position, self._with_cause(address, record))
        elif type == "skipped" and "reason" in record:
            error = "InvalidAnswerError", record["reason"]
            skipped = {**record, "type": "failed", "kind": "event", "error": error}
            self._list(f"{address}/:skipped-{record['letter']}", position, skipped)
        elif type in ("done", "failed") or (type == "unfinished" and address not in self._asked):
            last = self._unfinished.pop(address, None)
            if type == "unfinished":
                self._unfinished[address] = record
            elif type == "failed" and last is not None:  # That record has the real times.
                record = {**record, "at": last["at"], "ms": last.get("ms", 0)}
            self._tried.discard(address)
            self.sources.read(address, record)
            self._list(address, position, record)

    def _with_cause(self, address: str, asked: Any) -> Any:
        """A call is not listed until it ends, and whoever says its outcome needs its exception."""
        if asked["kind"] == "unknown_outcome" and parent_of(address) in self._marked:
            step, earlier = self._marked[parent_of(address)]
            if (attempts := self._attempts[step][earlier:]) and "error" in attempts[-1][1]:
                return {**asked, "error": attempts[-1][1]["error"]}
        return asked

    def _list(self, address: str, position: int, record: Any) -> None:
        self._unlist(address)
        self._latest[address], self.positions[address] = record, position
        if record["type"] in ("asked", "unfinished"):
            self.unsettled[address] = record

    def _unlist(self, address: str) -> None:
        if address in self._latest:
            del self._latest[address], self.positions[address]
            self.unsettled.pop(address, None)

    def _drop_resumed(self, address: str) -> None:
        """A step beneath which the run has gone on is under way again, and is listed at its end."""
        while address := nearest_in(self._unfinished, address):
            del self._unfinished[address]
            self._unlist(address)


def _attempt(record: Any, read_request: Callable[[], RecordedRequest] | None) -> StepAttempt:
    return StepAttempt(
        status=record.get("status", "completed"),
        started_at=from_millis(record["at"]),
        finished_at=_finished_at(record),
        error=_error(record),
        usage=_usage(record),
        read_request=read_request,
    )


def _step_record(
    address: str,
    record: Any,
    asked: AskedRecord | None,
    attempts: Sequence[StepAttempt],
    read_value: Callable[[Any, str], Any],
) -> StepRecord:
    return StepRecord(
        address=address,
        kind=record["kind"],
        status=record.get("status") or _STATUSES[record["type"]],
        started_at=from_millis((asked or record)["at"]),
        finished_at=_finished_at(record),
        value=None if record["type"] == "asked" else read_value(record, "value"),
        info=asked and read_value(asked, "info"),
        actor=record.get("actor"),
        error=_error(record),
        usage=_usage(record),
        attempts=tuple(attempts),
    )


_STATUSES: dict[str, Any] = {"done": "completed", "failed": "failed", "asked": "waiting"}


def _finished_at(record: Any) -> datetime | None:
    if record["type"] == "asked" or record.get("status") == "crashed":
        return None
    return from_millis(record["at"] + record.get("ms", 0))


def _error(record: Any) -> StepError | None:
    return StepError(*record["error"]) if "error" in record else None


def _usage(record: Any) -> Usage | None:
    return Usage(*record["usage"]) if "usage" in record else None
