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
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphflow.errors import CheckpointMismatchError
from graphflow.journal.address import is_reserved, numbered, unnumbered
from graphflow.journal.failures.copies import NoCopyError, replayed_copy
from graphflow.journal.records import AskedRecord, FailedRecord, Outcome, StartedRecord
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.neighbours import Key, Neighbours
from graphflow.runtime.core.objects import VaryingObjects
from graphflow.runtime.signals import Abort
from graphflow.typecheck import describe
from graphflow.values.codec import Codec
from graphflow.values.delta import Data
from graphflow.values.schema import explain


class Stored(NamedTuple):
    """A step of an earlier attempt."""

    address: str
    node: ReplayNode


class Replay:
    """How far one attempt at a step has come through its node of the tree."""

    __slots__ = (
        "_by_input",
        "_fan_outs",
        "_given_up",
        "_neighbours",
        "_next_free",
        "_objects",
        "_position",
        "_taken_in_order",
        "is_in_order",
        "node",
        "pending",
    )

    def __init__(self, node: ReplayNode) -> None:
        self.node = node
        self.pending = dict(node.children)
        """The children that the code has not come to yet, by name, in the journal's order."""
        self._position = -1
        """The `order` of the last stored child that it has come to."""
        self._by_input: dict[tuple[str, str | None], deque[str]] | None = None
        self._neighbours: Neighbours | None = None
        self.is_in_order = True
        """The code has kept to the journal's order so far, and has had no need of `neighbours`."""
        self._taken_in_order: dict[str, bool] = {}
        """The children that it took meanwhile, each with whether that was a guess."""
        self._objects: VaryingObjects | None = None
        self._next_free: dict[str, int] = {}
        self._fan_outs: dict[str, dict[str, deque[Stored]]] = {}
        self._given_up: dict[str, Stored] = {}
        """The steps of fan-outs that failed or were cut off. No other fan-out may take them."""

    @property
    def neighbours(self) -> Neighbours:
        """Which of the stored children followed which."""
        if self._neighbours is None:
            self._neighbours = Neighbours(self.node.children, self._key_of)
            for leaf, is_guess in self._taken_in_order.items():
                self._neighbours.follow(leaf, is_guess=is_guess or self._neighbours.has_alike(leaf))
            self.is_in_order = False
        return self._neighbours

    def ignore_neighbours(self) -> None:
        """Find the children by name and input alone, since they took turns only by chance."""
        if self is not NO_REPLAY:
            self._neighbours, self.is_in_order = Neighbours({}, self._key_of), False

    @property
    def objects(self) -> VaryingObjects:
        """Which of the children's objects differ from one child to the next."""
        if self._objects is None:
            self._objects = VaryingObjects(self.node.children)
        return self._objects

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
        return self.node.outcome is not None or any(
            not is_reserved(name) and not (child.set_aside and child.order <= self._position)
            for name, child in self.pending.items()
        )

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

    def reach(self, name: str) -> ReplayNode | None:
        """Note that the code has come to the child of this name, and return its node, if any."""
        if (child := self.pending.pop(name, None)) is not None:
            self.is_in_order &= child.order == self._position + 1 and (
                name in self._taken_in_order or is_reserved(name)
            )
            self._position = child.order
            if not self.pending:
                self.pending.clear()  # Or each look at it would pass over all its emptied places.
        return child or self.node.children.get(name)

    def next_in_order(self, leaf: str) -> ReplayNode | None:
        """The child of this name, if it is next in a journal that the code has kept to so far."""
        child = self.pending.get(leaf) if self.is_in_order else None
        is_next = child is not None and child.order == self._position + 1 and child.after is None
        return child if is_next else None

    def take_in_order(self, leaf: str, *, is_guess: bool) -> None:
        """Note that the code takes the child which `next_in_order` gave."""
        self._taken_in_order[leaf] = is_guess

    def skipped(self, before: float = math.inf) -> Iterator[tuple[str, ReplayNode]]:
        """The pending children that the code has to come to, of an `order` below `before`."""
        for name, child in self.pending.items():
            if child.stored and child.binds and child.order < before and not is_reserved(name):
                yield name, child

    def find(self, name: str, occurrence: int, digest: str | None) -> str | None:
        """The pending child for this occurrence of `name`, whose input has this digest."""
        own = self.pending.get(leaf := numbered(name, occurrence))
        if own is not None and (digest is None or own.goes_by_position):
            return leaf
        if digest is None:
            return None
        same_input = self.neighbours.due((name, digest), self.pending)
        if same_input is None:
            same_input = self._first_pending(name, digest)
        return self.without_an_input(name, occurrence) if same_input is None else same_input

    def find_fan_out(self, name: str, occurrence: int, digest: str | None) -> str | None:
        """The pending fan-out that failed or was cut off with these inputs, else one with none."""
        own = self.without_an_input(name, occurrence)
        return self._first_pending(name, digest) or own or self._first_pending(name, None)

    def without_an_input(self, name: str, occurrence: int) -> str | None:
        """The pending child at this position, if it has no digest and so fits any input."""
        own = self.pending.get(leaf := numbered(name, occurrence))
        return leaf if own is not None and own.digest is None else None

    def first_with_an_input(self, name: str) -> str | None:
        """The first pending child of this name that belongs to some input."""
        bound = (leaf for leaf, child in self.pending.items() if child.digest and child.binds)
        return next((leaf for leaf in bound if unnumbered(leaf) == name), None)

    def free_name(self, name: str, occurrence: int) -> str:
        """A name for a new child. Its own occurrence may belong to a step with another input."""
        occurrence = max(occurrence, self._next_free.get(name, 0))
        while numbered(name, occurrence) in self.node.children:
            occurrence += 1
        self._next_free[name] = occurrence + 1
        return numbered(name, occurrence)

    def fan_out_children(self, address: str, name: str) -> dict[str, deque[Stored]]:
        """The steps in all fan-outs of this name that have not been taken yet, by digest."""
        if self is NO_REPLAY:
            return {}
        if name not in self._fan_outs:
            groups = {
                leaf: node for leaf, node in self.node.children.items() if unnumbered(leaf) == name
            }
            given_up = {path for group in groups.values() for path in group.steps}
            by_digest = self._fan_outs[name] = defaultdict(deque)
            for group_leaf, group in groups.items():
                for leaf, child in sorted(group.children.items(), key=_by_occurrence):
                    stored = Stored(f"{address}/{group_leaf}/{leaf}", child)
                    if (path := f"{group_leaf}/{leaf}") in given_up:
                        self._given_up[path] = stored
                    elif digest := self._key_of(group_leaf, child)[1]:
                        by_digest[digest].append(stored)
        return self._fan_outs[name]

    def take_up_again(self, group: ReplayNode, unclaimed: dict[str, deque[Stored]]) -> None:
        """Let a fan-out that failed or was cut off take its own steps, now that it runs again."""
        for path in reversed(group.steps):
            stored = self._given_up.pop(path, None)
            if stored and (digest := self._key_of(path.partition("/")[0], stored.node)[1]):
                unclaimed[digest].appendleft(stored)

    def _key_of(self, leaf: str, node: ReplayNode) -> Key:
        name = unnumbered(leaf)
        return name, self.objects.refine(name, node.digest, node.traits)

    def _first_pending(self, name: str, digest: str | None) -> str | None:
        same_input = self._pending_by_input().get((name, digest)) if self.pending else None
        while same_input and same_input[0] not in self.pending:
            same_input.popleft()
        return same_input[0] if same_input else None

    def _pending_by_input(self) -> dict[tuple[str, str | None], deque[str]]:
        if self._by_input is None:
            self._by_input = defaultdict(deque)
            for leaf, child in self.pending.items():
                self._by_input[self._key_of(leaf, child)].append(leaf)
        return self._by_input


NO_REPLAY = Replay(ReplayNode())
"""Shared by all steps that are new and will not be retried. Nothing is ever added to it."""


def load(codec: Codec, data: Data, address: str) -> Any:
    """Load a stored value, or end the run because its type has changed."""
    try:
        return codec.load(data)
    except (ValueError, TypeError) as error:
        reason = f"its stored value is no {describe(codec.declared)} ({explain(error)})"
        raise mismatch(address, reason) from None


def load_failure(failed: FailedRecord, address: str) -> Exception:
    """Load a stored failure, or end the run because its class is gone."""
    try:
        return replayed_copy(failed)
    except NoCopyError as reason:
        raise missing_class(address, str(reason)) from None


def mismatch(address: str, reason: str) -> Abort:
    """The signal that ends a run whose journal no longer fits the code."""
    return Abort(CheckpointMismatchError(address, reason))


def missing_class(address: str, reason: str) -> Abort:
    """The signal that ends a run whose stored failure might now be caught by another clause."""
    advice = (
        "Import that class at the top of the module that catches it. If it was renamed, keep its "
        "old name in its old module, as in `OldError = NewError`. Or fork the run at that step."
    )
    return Abort(CheckpointMismatchError(address, f"its failure was caught, but {reason}", advice))


def _by_occurrence(child: tuple[str, ReplayNode]) -> tuple[int, str]:
    return len(child[0]), child[0]


def _finished_among(nodes: dict[str, ReplayNode]) -> Iterator[tuple[ReplayNode, Outcome]]:
    for node in nodes.values():
        if node.outcome is not None:
            yield node, node.outcome
        else:
            yield from _finished_among(node.children)
