"""Telling stored steps of one name and input apart by the steps that they followed.

In `for name in names: await ctx.step("ask", ask, name); await ctx.wait_for_event("ok")` every event
has the same input. Each belongs to the step before it, and moves with that when the order changes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from graphflow.journal.address import is_reserved, unnumbered
from graphflow.journal.replay_tree import ReplayNode

Key = tuple[str, str | None]
"""A step's name and digest. Steps of one key are *alike*."""
_START = "/"
"""What the first step follows. No step has this name."""


class Neighbours:
    """Which of a step's stored children followed which, and how far the code has followed that."""

    def __init__(
        self, children: Mapping[str, ReplayNode], key_of: Callable[[str, ReplayNode], Key]
    ) -> None:
        self._children = children
        self._keys: dict[str, Key] = {}
        self._before: dict[str, str] = {}
        self._followers: dict[str, list[str]] = defaultdict(list)
        self._first: dict[Key | str, int] = {}
        """Where the first step of each key, and of each name, stands."""
        self._final: dict[Key, int] = {}
        self._newest = _START
        for index, (leaf, node) in enumerate(children.items()):
            if is_reserved(leaf) or not (node.digest or _is_fan_out(node)):
                continue
            key = self._keys[leaf] = key_of(leaf, node)
            self._first.setdefault(key, index)
            self._first.setdefault(key[0], index)
            self._final[key] = index
            before = node.after if node.after in self._keys and node.after != leaf else self._newest
            self._before[leaf] = before = _START if node.after == _START else before
            self._followers[before].append(leaf)
            self._newest = leaf
        self._alike = Counter(self._keys.values())
        self._named = Counter(name for name, _ in self._keys.values())
        self._due: dict[Key, list[str]] = defaultdict(list)
        """The steps whose predecessors the code has come to, latest last."""
        self._taken: dict[Key, str] = {}
        self._guess: tuple[int, str] | None = None
        self._clock = 0
        self._last_of: dict[str, int] = {}
        self._last = _START
        self.follow(_START)

    def follow(self, leaf: str, *, is_guess: bool = False) -> None:
        """Note that the code has taken a stored step. It `is_guess` if only its place chose it."""
        self._note(leaf)
        if leaf in self._keys:
            self._taken[self._keys[leaf]] = leaf
        if is_guess and _tells_something(self._children[leaf]):
            self._guess = self._clock, leaf
        for follower in reversed(self._followers.pop(leaf, ())):
            self._due[self._keys[follower]].append(follower)

    def add(self, leaf: str) -> str | None:
        """Note a new step. Return the step before it, unless the journal's order will tell that."""
        after = None if self._last == self._newest else self._last
        self._note(leaf)
        self._newest = leaf
        return after

    def due(self, key: Key, pending: Mapping[str, ReplayNode]) -> str | None:
        """The pending step of this key whose predecessor the code has come to most recently."""
        due = self._due.get(key)
        while due and due[-1] not in pending:
            due.pop()
        return due[-1] if due and not self._leads(due[-1]) else None

    def has_alike(self, leaf: str) -> bool:
        """Whether another stored step has the same name and input."""
        key = self._keys.get(leaf)
        return key is not None and key[1] is not None and self._alike[key] > 1

    def owner_of(self, leaf: str) -> str | None:
        """The step that this one followed, if the code has yet to come to that."""
        before = self._before.get(leaf, _START)
        return before if before in self._followers and not self._leads(leaf) else None

    def is_one_per_round(self, leaf: str) -> bool:
        """Whether the journal fits a loop that takes such a step in each round."""
        return self.has_alike(leaf) or self._named[unnumbered(self._before[leaf])] == 1

    def guess_before(self, name: str) -> str | None:
        """A step that only its place chose, and that came after the last step of this name."""
        if self._guess is None or self._guess[0] <= self._last_of.get(name, 0):
            return None
        return self._guess[1]

    def mistaken_before(self, leaf: str) -> str | None:
        """The step that began this one's round, if the code has taken one alike in its place."""
        if self.has_alike(leaf):
            return None
        for before in self._alike_before(leaf):
            key = self._keys[before]
            begins_round = self._first[key] < self._first[unnumbered(leaf)] < self._final[key]
            is_other = self._taken.get(key, before) != before
            if begins_round and is_other and _tells_something(self._children[before]):
                return before
        return None

    def _note(self, leaf: str) -> None:
        self._clock += 1
        self._last, self._last_of[unnumbered(leaf)] = leaf, self._clock

    def _alike_before(self, leaf: str) -> Iterator[str]:
        """The nearest step of each key, among those just before this one that have others alike."""
        seen = set()
        while (
            self.has_alike(leaf := self._before.get(leaf, _START)) and self._keys[leaf] not in seen
        ):
            seen.add(self._keys[leaf])
            yield leaf

    def _leads(self, leaf: str) -> bool:
        """Whether such steps begin the rounds of their loop, and so belong to what follows them."""
        before = self._before[leaf]
        return before != _START and self._first[self._keys[leaf]] < self._first[unnumbered(before)]


def _is_fan_out(node: ReplayNode) -> bool:
    return node.started is None and any(child.digest for child in node.children.values())


def _tells_something(node: ReplayNode) -> bool:
    """Whether it matters which round gets the step's outcome, as it does not for a sleep."""
    if node.asked is not None:
        return node.asked["kind"] != "timer"
    return node.outcome is None or node.outcome.get("value", True) is not None
