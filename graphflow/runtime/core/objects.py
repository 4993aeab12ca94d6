"""Telling a loop's items from clients, among the objects that a digest leaves out.

Each such object has a trait: a hash of what it looks like. A client's may change with its settings,
and an item's must not. In a loop an object is an item, unless one of these shows it to be a client:

- It can be closed, or the code has it from outside the loop. The `Input` knows that.
- The journal has the same trait in several rounds of a loop that lies in no other.

An object may show nothing, so the loop's own item is one more trait, labelled `ROUND`.

A loop may also run over clients. So where objects differ among steps of one name and digest, their
traits are recorded as varying, and are part of the input from then on.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from graphflow.journal.address import unnumbered
from graphflow.journal.replay_tree import ReplayNode
from graphflow.journal.traits import Trait

ROUND = "loop:item"
"""The label of the trait that stands for the item of the loop which the objects are for."""


class Input(NamedTuple):
    """What is known of the input of a step that is about to start."""

    digest: str
    code: int | None = None
    """Which function or component the step runs."""
    key_order: str | None = None
    """A digest of the order of the dicts among its arguments."""
    dict_sizes: Collection[int] = ()
    traits: Mapping[str, Trait] = {}
    is_blank: bool = False
    """It holds no data, so the digest says nothing about which round of a loop this is."""
    count_loops: Callable[[], int] = int
    """It looks at the stack, which most steps can do without."""
    is_client: Callable[[object], bool] = lambda _: True
    """Whether the code shows one of the objects to be a client. It is slow."""

    @property
    def loops(self) -> int:
        """How many loops the step is started in. A recursion or a fan-out counts as one.

        They are not counted for a step that has no traits and no stored siblings.
        """
        return self.count_loops()

    @property
    def trait_digests(self) -> dict[str, str]:
        """The traits as they are stored."""
        if not self.traits:
            return {}
        return {label: trait.digest for label, trait in self.traits.items()}

    def differences_from(self, stored: ReplayNode) -> list[str]:
        """The labels of the traits that a stored step has otherwise."""
        now = self.trait_digests
        return sorted(label for label in now if stored.traits.get(label, now[label]) != now[label])


class VaryingObjects:
    """What the journal and this pass show of the objects that a step's children are given."""

    def __init__(self, children: Mapping[str, ReplayNode]) -> None:
        self._stored: dict[tuple[str, str | None], set[str]] = defaultdict(set)
        """For each name and digest, the labels that the journal has as varying."""
        self._live: dict[tuple[str, str], set[str]] = {}
        """The same for this pass."""
        self._last: dict[tuple[str, str], Mapping[str, Trait]] = {}
        self._presumed: dict[tuple[str, str, str], str] = {}
        traits: Counter[tuple[str, str, str]] = Counter()
        for leaf, child in children.items():
            has_items = child.children and child.started is None
            for node in (child, *child.children.values()) if has_items else (child,):
                if node.varies:
                    self._stored[unnumbered(leaf), node.digest].update(node.varies)
                if node.traits:
                    traits.update((unnumbered(leaf), *trait) for trait in node.traits.items())
        self._repeated = {trait for trait, count in traits.items() if count > 1}
        self._had_repeated: set[tuple[str, str]] = set()

    def refine(self, name: str, digest: str | None, traits: Mapping[str, str]) -> str | None:
        """A digest, extended by the traits that the journal has as varying."""
        if digest is None or not (labels := self._stored.get((name, digest))):
            return digest
        return " ".join([digest, *(traits.get(label, "") for label in sorted(labels))])

    def is_client(self, name: str, given: Input, label: str, stored: ReplayNode) -> bool:
        """Whether the objects of a label may look otherwise than those of a stored step."""
        if given.loops == 1 and (name, label, stored.traits[label]) in self._repeated:
            self._had_repeated.add((name, label))  # Its last settings may be stored only once.
        if not given.loops or (name, label) in self._had_repeated:
            return True
        if label == ROUND and not given.is_blank:  # The digest may tell the rounds apart.
            return True
        return all(given.is_client(holder()) for holder in given.traits[label].holders)

    def has_items(self, name: str, given: Input, stored: ReplayNode) -> bool:
        """Whether an input and a stored step have objects in common that are no clients."""
        labels = given.traits.keys() & stored.traits.keys()
        return not all(self.is_client(name, given, label, stored) for label in labels)

    def observe(self, name: str, given: Input) -> None:
        """Compare the objects that the code passes with those that it passed the last time."""
        key = name, given.digest
        if not given.traits:
            return
        last, self._last[key] = self._last.get(key, {}), given.traits
        for label, trait in given.traits.items():
            if label in last and trait.is_of_other_objects(last[label]):
                self.note_varying(name, given, [label])

    def note_varying(self, name: str, given: Input, labels: Iterable[str]) -> None:
        """Note that such steps have had differing objects. New ones are recorded with that."""
        self._live.setdefault((name, given.digest), set()).update(labels)

    def varying(self, name: str, given: Input) -> set[str]:
        """The labels whose objects have differed on this pass."""
        return self._live.get((name, given.digest), set())

    def tell_apart(self, name: str, given: Input) -> bool:
        """Whether such steps have had differing objects, on this pass or an earlier one."""
        return bool(self._stored.get((name, given.digest)) or self.varying(name, given))

    def presume(self, name: str, given: Input, label: str, address: str) -> None:
        """Note a stored step that is taken although a trait differs, as a client's may."""
        self._presumed.setdefault((name, given.digest, label), address)

    def mistaken(self, name: str, given: Input) -> str | None:
        """The address of a step that was taken in that way, if the trait has since varied."""
        keys = ((name, given.digest, label) for label in sorted(self.varying(name, given)))
        return next((self._presumed[key] for key in keys if key in self._presumed), None)
