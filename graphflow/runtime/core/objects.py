"""Noticing that objects which look like clients differ from step to step, and so are inputs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from graphflow.journal.address import unnumbered
from graphflow.journal.replay_tree import ReplayNode
from graphflow.journal.traits import Trait


class Input(NamedTuple):
    """What is known of the input of a step that is about to start."""

    digest: str
    traits: Mapping[str, Trait] = {}
    is_blank: bool = False
    """It holds no data, so the digest says nothing about which round of a loop this is."""

    @property
    def trait_digests(self) -> dict[str, str]:
        """The traits as they are stored."""
        return {label: trait.digest for label, trait in self.traits.items()}


class VaryingObjects:
    """For each name and digest among a step's children, the labels whose objects differ."""

    def __init__(self, children: Mapping[str, ReplayNode]) -> None:
        self._stored: dict[tuple[str, str | None], set[str]] = defaultdict(set)
        self._live: dict[tuple[str, str], set[str]] = {}
        self._last: dict[tuple[str, str], Mapping[str, Trait]] = {}
        self._presumed: dict[tuple[str, str, str], str] = {}
        for leaf, child in children.items():
            for node in (child, *child.children.values()) if child.started is None else (child,):
                if node.varies:
                    self._stored[unnumbered(leaf), node.digest].update(node.varies)

    def refine(self, name: str, digest: str | None, traits: Mapping[str, str]) -> str | None:
        """A digest, extended by the traits that the journal knows to differ from step to step."""
        if digest is None or not (labels := self._stored.get((name, digest))):
            return digest
        return " ".join([digest, *(traits.get(label, "") for label in sorted(labels))])

    def observe(self, name: str, given: Input) -> None:
        """Compare the objects that the code passes with those that it passed the last time."""
        key = name, given.digest
        if not given.traits:
            return
        last, self._last[key] = self._last.get(key, {}), given.traits
        for label, trait in given.traits.items():
            if label in last and trait.is_of_other_objects(last[label]):
                self._live.setdefault(key, set()).add(label)

    def varying(self, name: str, given: Input) -> set[str]:
        """The labels whose objects have differed on this pass."""
        return self._live.get((name, given.digest), set())

    def presume(self, name: str, given: Input, label: str, address: str) -> None:
        """Note a stored step that is taken although a trait differs, as a client's settings may."""
        self._presumed.setdefault((name, given.digest, label), address)

    def mistaken(self, name: str, given: Input) -> str | None:
        """The address of a step that was taken for an object which has proved to be no client."""
        keys = ((name, given.digest, label) for label in sorted(self.varying(name, given)))
        return next((self._presumed[key] for key in keys if key in self._presumed), None)
