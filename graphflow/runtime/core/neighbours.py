"""Keeping each step of a loop with its round, where its input does not say which that is.

In `for name in names: await ctx.step("ask", ask, name); await ctx.wait_for_event("ok")` every event
has the same input. Each belongs to the step that it followed, its *owner*, and moves with that when
the order changes. If the code has not come to its owner, it is left for that round.

A step that begins its round, such as `ctx.step("id", uuid4)`, has no owner. It is taken by its
place, which is a *guess*, and the run is refused if the steps after it come in another order.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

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
        """For each stored step, the one that it followed."""
        self._followers: dict[str, list[str]] = defaultdict(list)
        """The reverse, but only for the steps that the code has yet to come to."""
        self._first: dict[Key | str, int] = {}
        """Where the first step of each key, and of each name, stands."""
        self._final: dict[Key, int] = {}
        """Where the last step of each key stands."""
        self._stored: Counter[str] = Counter()
        """How many stored steps have each name. `_reached` counts those of this pass."""
        self._rounds: dict[str, int] = {}
        """For each step, how many of its name there are up to it."""
        self._item_counts: Counter[Key] = Counter()
        self._fan_out_sizes: Counter[str] = Counter()
        self._key_of = key_of
        self._newest = _START
        """The last step in the journal, whereas `_last` is the one that the code came to last."""
        for index, (leaf, node) in enumerate(children.items()):
            is_fan_out = bool(node.children) and _is_fan_out(node)
            if is_reserved(leaf) or not (node.digest or is_fan_out):
                continue
            key = self._keys[leaf] = key_of(leaf, node)
            self._first.setdefault(key, index)
            self._first.setdefault(key[0], index)
            self._final[key] = index
            self._rounds[leaf] = self._stored[key[0]] = self._stored[key[0]] + 1
            if is_fan_out:
                self._item_counts.update(key_of(leaf, item) for item in node.children.values())
                self._fan_out_sizes.update(item.after or leaf for item in node.children.values())
            before = self._newest
            if node.after and (node.after == _START or _name_of(node.after) in self._first):
                before = node.after
            self._before[leaf] = before
            self._followers[before].append(leaf)
            self._newest = leaf
        self._alike = Counter(self._keys.values())
        self._may_mistake = any(
            self._alike[key] > 1 and outcome_matters(children[leaf])
            for leaf, key in self._keys.items()
        )
        """Whether any steps are alike but for their outcomes. Sleeps are not."""
        self._begins_with = {
            (_name_of(before), _name_of(leaf))
            for leaf, before in self._before.items()
            if self._rounds.get(before) == 1
        }
        """The name of each step that was the first of its name, with that of the step after it."""
        self._due: dict[Key, list[str]] = defaultdict(list)
        """The steps whose predecessors the code has come to, latest last."""
        self._taken: dict[Key, str] = {}
        """For each key, the stored step that the code took last."""
        self._guess: tuple[int, str] | None = None
        self._clock = 0
        """How many steps the code has come to. `_guess` and `_last_of` hold its readings."""
        self._reached: Counter[str] = Counter()
        self._last_of: dict[str, int] = {}
        self._last = _START
        self.follow(_START)

    def follow(self, leaf: str, *, is_guess: bool = False) -> None:
        """Note that the code has taken a stored step. It `is_guess` if only its place chose it."""
        self._note(leaf)
        if leaf in self._keys:
            self._taken[self._keys[leaf]] = leaf
        if is_guess and outcome_matters(self._children[leaf]):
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
        return due[-1] if due and not self._begins_rounds(due[-1]) else None

    def has_alike(self, leaf: str) -> bool:
        """Whether another stored step has the same name and input."""
        key = self._keys.get(leaf)
        return key is not None and key[1] is not None and self._alike[key] > 1

    def owner_of(self, leaf: str) -> str | None:
        """The step that this one followed, if the code has yet to come to that."""
        before = self._before.get(leaf, _START)
        return before if before in self._followers and not self._begins_rounds(leaf) else None

    def is_of_this_round(self, leaf: str, *, is_blank: bool) -> bool | None:
        """Whether the code may take a step whose owner it has not come to. None if nobody can tell.

        A step `is_blank` if its input holds no data.
        """
        node, owner = self._children[leaf], self._before[leaf]
        name, owner_name = _name_of(leaf), _name_of(owner)
        is_common = is_blank or self.has_alike(leaf)
        if not is_common and node.asked is None:
            return True  # Its input says which round it is for.
        if node.asked is not None and node.asked["kind"] == "event" and not node.outcome:
            return None  # A new step would take the event that was sent for this one.
        if self.has_alike(leaf) or self._stored[owner_name] == 1:  # Each round has one.
            # Unless it begins a loop of its own, whose steps would all look new with a new result.
            if node.asked is None and outcome_matters(node):
                self._guess = self._clock + 1, leaf
            return False
        if is_common:
            return None
        return self._asks_first(name, owner_name)

    def marks_progress(self, leaf: str) -> bool:
        """Whether a step came once, after several rounds, and the code has now made as many."""
        owner = self._before[leaf]
        rounds = self._rounds.get(owner, 0)
        return rounds > 1 and rounds == self._reached[_name_of(owner)] and not self.has_alike(leaf)

    def fan_out_of(self, items: Sequence[tuple[str, ReplayNode]]) -> str | None:
        """The name of the fan-out that these items made up, each given with the one that holds it.

        An item that was added later knows best, and one that other rounds have too knows least.
        """
        if added := next((item.after for _, item in items if item.after), None):
            return added
        rarest = min(items, key=lambda item: self._item_counts[self._key_of(*item)], default=None)
        return rarest[0] if rarest else None

    def size_of(self, fan_out: str) -> int:
        """How many items are stored under a name that `fan_out_of` gave."""
        return self._fan_out_sizes[fan_out]

    def guess_before(self, name: str) -> str | None:
        """A step that only its place chose, and that came after the last step of this name."""
        if self._guess is None or self._guess[0] <= self._last_of.get(name, 0):
            return None
        return self._guess[1]

    def mistaken_before(self, leaf: str) -> str | None:
        """The step that began this one's round, if the code has taken one alike in its place."""
        if not self._may_mistake or self.has_alike(leaf) or leaf not in self._keys:
            return None
        # A fan-out has no record to hold `after`, so the journal's order may misplace it.
        if _is_fan_out(self._children[leaf]) and self._before[leaf] not in self._followers:
            return None
        for before in self._alike_before(leaf):
            key = self._keys[before]
            begins_round = self._first[key] < self._first[unnumbered(leaf)] < self._final[key]
            is_other = self._taken.get(key, before) != before
            if begins_round and is_other and outcome_matters(self._children[before]):
                return before
        return None

    def _note(self, leaf: str) -> None:
        self._clock += 1
        name = self._name(leaf)
        self._reached[name] += 1
        self._last, self._last_of[name] = leaf, self._clock

    def _name(self, leaf: str) -> str:
        key = self._keys.get(leaf)
        return _name_of(leaf) if key is None else key[0]

    def _alike_before(self, leaf: str) -> Iterator[str]:
        """The nearest step of each key, among those just before this one that have others alike."""
        seen = set()
        while (
            self.has_alike(leaf := self._before.get(leaf, _START)) and self._keys[leaf] not in seen
        ):
            seen.add(self._keys[leaf])
            yield leaf

    def _asks_first(self, name: str, owner_name: str) -> bool:
        """Whether each round begins with a question of its own, which its text then identifies.

        Any other question may be about its owner, and so may one that comes after a new step.
        """
        rounds = self._stored[owner_name]
        return (
            self._first[name] <= self._first[owner_name]
            and (owner_name, name) in self._begins_with
            and self._stored[name] >= rounds
            and (rounds > 2 or not self._reached[name])  # Else the first may lie before the loop.
            and (self._last in self._keys or self._last == _START)
        )

    def _begins_rounds(self, leaf: str) -> bool:
        """Whether such steps begin the rounds of their loop, and so belong to what follows them."""
        before = self._before[leaf]
        return before != _START and self._first[self._keys[leaf]] < self._first[self._name(before)]


def _name_of(leaf: str) -> str:
    """A step's name. A fan-out that shares its place with another is known as `name/digest`."""
    return unnumbered(leaf.partition("/")[0])


def _is_fan_out(node: ReplayNode) -> bool:
    return node.started is None and any(child.digest for child in node.children.values())


def outcome_matters(node: ReplayNode) -> bool:
    """Whether it matters which round gets the step's outcome, as it does not for a sleep."""
    if node.asked is not None:
        return node.asked["kind"] != "timer"
    return node.outcome is None or node.outcome.get("value", True) is not None
