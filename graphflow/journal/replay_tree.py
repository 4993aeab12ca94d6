"""The records of a run's steps, arranged as the tree that a replay walks down."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphflow.journal.records import (
    AskedRecord,
    Outcome,
    Record,
    StartedRecord,
    WaitingRecord,
)


class ReplayNode:
    """What earlier attempts left of one step, and of the steps beneath it."""

    outcome: Outcome | None = None
    started: StartedRecord | None = None
    asked: AskedRecord | None = None
    waiting: WaitingRecord | None = None
    """Set only if nothing has been recorded beneath the step since it paused."""
    digest: str | None = None
    """Of the input that the step belongs to."""
    traits: Mapping[str, str] = {}
    varies: Sequence[str] = ()
    after: str | None = None
    code: int | None = None
    key_order: str | None = None
    set_aside = False
    """The code need not come to it any more, though the same input still finds it."""
    steps: Sequence[str] = ()
    """If it is a fan-out that failed or was cut off, the addresses of its arms or items."""
    consumers: Sequence[str] = ()
    """If its stream was cut short, the steps that may be given that part of it."""
    kept = False
    """A resume said to take it as it was stored, although the code has changed."""
    forks_since = 0
    """How often the run has been forked since the step's last record. With 0, that is its own."""
    _usage_counted = False

    def __init__(self, *, stored: bool = False, order: int = 0) -> None:
        self.children: dict[str, ReplayNode] = {}
        self.order = order
        """Its place among its siblings in the journal."""
        self.stored = stored
        """It comes from the store, and not from an earlier try in this process."""

    @property
    def binds(self) -> bool:
        """Whether the step has begun, and the code has to come to it again."""
        return (self.stored or self.digest is not None) and not self.set_aside

    @property
    def goes_by_position(self) -> bool:
        """Whether it was stored with no digest, and so is matched by its position alone."""
        return self.stored and self.digest is None

    @property
    def is_given_up(self) -> bool:
        """Whether the caller went on past the step, after it had failed or been cut off."""
        has_failed = self.outcome is not None and self.outcome["type"] == "failed"
        return has_failed or (self.started is not None and "cut_off" in self.started)

    def apply(self, record: Record, *, counted: bool = False, forks_since: int = 0) -> None:
        """Take in a record of this step. The process that made it has `counted` its tokens."""
        if record["type"] != "changed":
            self.forks_since = forks_since
        if "usage" in record:
            self._usage_counted = counted
        identity: Any = record
        if "digest" in identity:
            self.digest, self.traits = identity["digest"], identity.get("traits", {})
            self.after = identity.get("after", self.after)
            self.code, self.key_order = identity.get("code"), identity.get("key_order")
        elif "key_order" in identity:
            self.key_order = identity["key_order"]
        if "varies" in identity:
            self.varies = identity["varies"]
        if record["type"] == "changed":
            self.set_aside = record["choice"] == "new"
            self.kept = not self.set_aside
            self.consumers = record.get("consumers", self.consumers)
        elif record["type"] == "done" or record["type"] == "failed":
            self.outcome = record
            if "consumers" in record:
                self.consumers = record["consumers"]
        elif record["type"] == "started":
            self.started, self.steps = record, record.get("steps", self.steps)
        elif record["type"] == "asked":
            self.asked = record
        elif record["type"] == "waiting":
            self.waiting = record

    def has_asked(self) -> bool:
        """Whether the step, or an unfinished one beneath it, is or holds an interrupt."""
        return self.asked is not None or (
            self.outcome is None and any(child.has_asked() for child in self.children.values())
        )

    def take_usage(self) -> bool:
        """Whether the step's tokens have yet to be counted. A retry may replay it many times."""
        counted, self._usage_counted = self._usage_counted, True
        return not counted

    def replace_with(self, other: "ReplayNode") -> "ReplayNode":
        """Take over all that another node of the same step has, and return this one."""
        self.__dict__ = {**vars(other), "order": self.order}
        return self

    def reopen(self) -> None:
        """Have the step entered again, although it has finished or is waiting."""
        self.outcome = self.waiting = None


def build_tree(records: Sequence[Record]) -> ReplayNode | None:
    """The node of a run's root step, or None if no step has a record."""
    top = ReplayNode(stored=True)
    forks = [record["type"] for record in records].count("fork")
    for record in records:
        if record["type"] == "fork":
            forks -= 1
        elif (address := address_of(record)) is not None:
            parent = node = top
            for name in address.split("/"):
                parent, children = node, node.children
                if name not in children:
                    children[name] = ReplayNode(stored=True, order=len(children))
                node = children[name]
                node.waiting = None
            node.apply(record, forks_since=forks)
            if isinstance(sibling := record.get("ahead_of"), str):
                node.order = parent.children[sibling].order
    return next(iter(top.children.values()), None)


def address_of(record: Record) -> str | None:
    """The step that a record is about, if any."""
    address = record.get("address")
    return address if isinstance(address, str) else None
