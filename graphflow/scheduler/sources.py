"""Recording which steps' results a graph's step was given, so that its input need not be stored.

`graphflow.journal.sources` reads this back.
"""

from collections.abc import Callable, Iterable

from graphflow.journal.address import ROUTE, escape, leaf_of, unnumbered
from graphflow.journal.records import Source
from graphflow.runtime.core.step import Step
from graphflow.runtime.streams.readers import Stream


class SourceTracker:
    """Follows the values of one execution of a plan, by the steps that they came from."""

    def __init__(self, wiring: Callable[[], object], *, is_chain: bool) -> None:
        self._wiring, self._is_chain = wiring, is_chain
        self._held: dict[str, Source] = {"": ""}
        """By a node's name in addresses, the source of the value that it has at the moment."""
        self._keyed: set[str] = set()
        """The nodes that pass their value on under a key."""

    def arrive(
        self, node: str, senders: Iterable[str], *, takes_whole: bool, gives_whole: bool
    ) -> None:
        """Note that a node starts on the values of these nodes. START's has an empty name."""
        name, names = escape(node), map(escape, senders)
        sources = [self._sent_by(sender) for sender in names if sender in self._held]
        self._held[name] = sources[0] if takes_whole and len(sources) == 1 else _as_parts(sources)
        if not gives_whole:
            self._keyed.add(name)

    def note(self, step: Step, value: object) -> bool:
        """Give a node's step, or its route, its source. Say whether later steps need one too."""
        if self._is_chain:
            step.annotate(source=None)
            return False
        leaf = leaf_of(step.address)
        node, _, added = unnumbered(leaf).partition(":")
        if f":{added}".startswith(ROUTE):
            step.annotate(source=self._sent_by(node))
        else:
            step.annotate(source=self._held[node])
            if type(self._held[node]) is list and step.replay.outcome is None:
                self._note_built(step, value)
            self._held[node] = leaf
        return True

    def note_edit(self, node: str, step: Step) -> None:
        """Note that a person has replaced a node's value with this step's result."""
        self._held[escape(node)] = leaf_of(step.address)

    def _note_built(self, step: Step, value: object) -> None:
        """The same sources give another input once a mapping, a key or a static value changes."""
        if step.parent is None or step.work.kind == "model":  # A rehearsal always asks a model.
            return
        # A stream's chunks are yet to come, so the way in which they are picked stands for them.
        if digest := step.parent.digest_of(self._wiring() if isinstance(value, Stream) else value):
            step.annotate(built=digest)

    def _sent_by(self, node: str) -> Source:
        source = self._held[node]
        return _as_parts([source]) if node in self._keyed else source


def _as_parts(sources: Iterable[Source]) -> list[str]:
    nested = ([source] if isinstance(source, str) else source for source in sources)
    return list(dict.fromkeys(leaf for leaves in nested for leaf in leaves))
