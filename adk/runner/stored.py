"""A run as its journal tells it."""

from collections.abc import Sequence
from functools import cached_property

from adk.runner.result import StepRecord
from adk.stores.store import Store
from graphflow.base.clock import from_millis
from graphflow.errors import StepError, StoreError
from graphflow.journal.records import Record
from graphflow.messages.usage import Usage
from graphflow.runtime.journal import Journal
from graphflow.runtime.past import Past
from graphflow.runtime.replay import interrupt_of
from graphflow.runtime.signals import Interrupt
from graphflow.values.display import untagged


class StoredRun:
    """The records of one run: a "start", then those of steps, with an "end" after each segment."""

    def __init__(self, checkpoint_id: str, stored: Sequence[bytes]) -> None:
        self.checkpoint_id, self.raw = checkpoint_id, stored
        self.journal = Journal()
        self.records = self.journal.load(checkpoint_id, stored)
        if not self.records or self.records[0]["type"] != "start":
            raise StoreError(f"Run {checkpoint_id!r} has lost its first record. Restore a backup.")
        joined = (each for each in self.records if each["type"] == "joined")
        self.start = next(joined, {}) | self.records[0]
        """What it starts from, with its conversation's number of "entries" once it has joined."""

    @classmethod
    async def read(cls, store: Store, checkpoint_id: str) -> "StoredRun":
        """Fetch a run's journal."""
        return cls(checkpoint_id, await store.read(checkpoint_id))

    @cached_property
    def past(self) -> Past:
        """The tree of its steps."""
        return Past.of(self.records)

    @cached_property
    def end(self) -> Record:
        """The last "end" record, or an empty one. Those before a fork are another run's."""
        ends = (each for each in reversed(self.records) if each["type"] in ("end", "fork"))
        return next(ends, {})

    @property
    def adoptions(self) -> int:
        """How often in a row workers have adopted it, with no step or segment ending since."""
        kinds = ("adopted", "done", "failed", "end")
        latest = next((each for each in reversed(self.records) if each["type"] in kinds), {})
        return int(latest.get("count", 0))

    @cached_property
    def questions(self) -> dict[str, Record]:
        """The "asked" records of its open pauses, by id."""
        questions = {question["id"]: question for question in self.past.open_questions()}
        if "waits" not in self.records[-1]:
            return questions
        # After a deploy the code may have left a question behind, and it would never be taken.
        return {id: questions[id] for id in self.records[-1]["waits"] if id in questions}

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        """Its open pauses."""
        return tuple(map(interrupt_of, self.questions.values()))

    def history(self) -> list[StepRecord]:
        """Its steps, each where it ended, and open pauses where they were asked."""
        asked = {each["address"]: each for each in self.records if each["type"] == "asked"}
        latest = {
            record["address"]: record
            for record in self.records
            if (record["type"] in ("done", "failed") and record["kind"] != "attempt")
            or (record["type"] == "asked" and record["id"] in self.questions)
        }
        return [_step(record, asked.get(address, {})) for address, record in latest.items()]


def _step(record: Record, question: Record) -> StepRecord:
    ended = record["type"] != "asked"
    return StepRecord(
        address=record["address"],
        kind=record["kind"],
        status="failed" if "error" in record else "completed" if ended else "waiting",
        started_at=from_millis((question or record)["at"]),
        finished_at=from_millis(record["at"] + record.get("ms", 0)) if ended else None,
        value=untagged(record.get("value")),
        info=untagged(question.get("info")),
        actor=record.get("actor"),
        error=StepError(*record["error"]) if "error" in record else None,
        usage=Usage(*record["usage"]) if "usage" in record else None,
    )
