"""A step's view of what earlier attempts left, and noticing when that no longer fits the code.

Replay. A resume runs the code again from the top, and each step looks up its address in the tree
of records. A finished step returns its stored result without being entered. An unfinished one is
entered, and its children are looked up in turn. A step's stored children that the code has not
come to yet are *pending*. While any is pending, the step is going over old ground, so its logs and
events are silenced. If the code starts a new step or returns while one is pending, it has taken
another path than the stored run did. Later results may then belong to other inputs, so the run is
refused with CheckpointMismatchError and left as it was.

A retry within one process replays in the same way, from a tree that is kept in memory.
"""

import math
from collections.abc import Iterator
from typing import Any

from graphflow.errors import CheckpointMismatchError
from graphflow.journal.address import is_reserved
from graphflow.journal.records import AskedRecord, Outcome, StartedRecord
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.signals import Abort
from graphflow.typecheck import describe
from graphflow.values.codec import Codec
from graphflow.values.delta import Data
from graphflow.values.schema import explain


class Replay:
    """How far one attempt at a step has come through its node of the tree."""

    __slots__ = ("node", "pending")

    def __init__(self, node: ReplayNode) -> None:
        self.node = node
        self.pending = dict(node.children)
        """The children that the code has not come to yet, by name, in the journal's order."""

    @property
    def outcome(self) -> Outcome | None:
        """How the step ended, if it has."""
        return self.node.outcome

    @property
    def started(self) -> StartedRecord | None:
        """The step's "started" record, if it has one."""
        return self.node.started

    @property
    def asked(self) -> AskedRecord | None:
        """The interrupt that the step opened, if it did."""
        return self.node.asked

    @property
    def is_stored(self) -> bool:
        """Whether the store has a record of the step, or of one beneath it."""
        return self.node.stored

    @property
    def is_replaying(self) -> bool:
        """Whether the code is at a place that an earlier attempt got past."""
        return self.node.outcome is not None or not all(map(is_reserved, self.pending))

    def has(self, name: str) -> bool:
        """Whether an earlier attempt began a child of this name, which this one has yet to."""
        return name in self.pending

    def has_finished(self, name: str) -> bool:
        """Whether the child of this name has an outcome, pending or not."""
        child = self.node.children.get(name)
        return child is not None and child.outcome is not None

    def pending_outcomes(self) -> Iterator[tuple[ReplayNode, Outcome]]:
        """The topmost finished steps beneath this one that the code has not come to."""
        return _finished_among(self.pending)

    def expect_no_more(self, address: str, instead: str, *, before: float = math.inf) -> None:
        """End the run if a stored child is pending, or else one whose `order` is below `before`.

        `instead` says what the code does now, as in "returns before it".
        """
        for name, child in self.pending.items():
            if child.order >= before:
                return
            if child.stored and not is_reserved(name):
                raise mismatch(f"{address}/{name}", f"the run took it, but the code {instead}")


NO_REPLAY = Replay(ReplayNode())
"""Shared by all steps that are new and will not be retried. Nothing is ever added to it."""


def load(codec: Codec, data: Data, address: str) -> Any:
    """Load a stored value, or end the run because its type has changed."""
    try:
        return codec.load(data)
    except (ValueError, TypeError) as error:
        reason = f"its stored value is no {describe(codec.declared)} ({explain(error)})"
        raise mismatch(address, reason) from None


def mismatch(address: str, reason: str) -> Abort:
    """The signal that ends a run whose journal no longer fits the code."""
    return Abort(CheckpointMismatchError(address, reason))


def _finished_among(nodes: dict[str, ReplayNode]) -> Iterator[tuple[ReplayNode, Outcome]]:
    for node in nodes.values():
        if node.outcome is not None:
            yield node, node.outcome
        else:
            yield from _finished_among(node.children)
