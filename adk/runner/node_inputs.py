"""Whether a node of a rehearsal has the input that it had in the recorded run.

A node's input is not stored, and has a digest only if it was merged or picked. But the scheduler
names its source: the steps whose results it is made of. So it is the same if it has the same
source, which has given the same result.
"""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from adk.runner.recording import RecordedCall, Recording, checksum
from graphflow.errors import UnstorableValueError
from graphflow.journal.address import leaf_of, parent_of, unnumbered, without_root
from graphflow.journal.records import Source
from graphflow.runtime.core.component import unwrapped
from graphflow.runtime.core.step import Step
from graphflow.runtime.works.fan_out import FanOutWork, ForEachWork


class NodeInputs:
    """Compares the sources and the results of a rehearsal's steps with the recorded ones."""

    def __init__(self, recording: Recording) -> None:
        self._checksums = {without_root(at): sum for at, sum in recording.checksums.items()}
        self._digests = {without_root(at): digest for at, digest in recording.digests.items()}
        self._sources = {without_root(at): source for at, source in recording.sources.items()}
        self._changed: dict[str, set[str]] = defaultdict(set)
        """By a step's address, the names of its children that have given something else."""

    def note_result(self, step: Step, result: Any, served: RecordedCall | None) -> None:
        """Take in what a step has returned, which it may have got from a recorded call."""
        if step.work.kind == "route":  # It only decides which nodes run.
            return
        is_same = step.work.commit == "never" and not self._changed.get(step.address)
        if (recorded := self._checksums.get(without_root(step.address))) is not None:
            with suppress(UnstorableValueError):
                is_same = recorded == checksum(
                    served.result if served else step.work.codec.dump(result)
                )
        if not is_same:
            self._changed[parent_of(step.address)].add(_node_name(leaf_of(step.address)))

    def is_unchanged(self, step: Step) -> bool:
        """Whether all that the step's input may come from is as it was recorded."""
        if (parent := step.parent) is None:
            return True
        place, changed = without_root(step.address), self._changed[parent.address]
        if (digest := self._digests.get(place)) is not None:
            if digest != step.input_digest:
                return False
            if step.upstream is None:  # A stream's digest says nothing of its chunks.
                return True
        if (source := step.source) is not None:
            # A run of format 1 has no sources to compare.
            if _unordered(self._sources.get(place, source)) != _unordered(source):
                return False
            senders = [source] if isinstance(source, str) else source
            changed = changed & {"", *map(_node_name, senders)}
        is_independent = isinstance(unwrapped(parent.work), FanOutWork | ForEachWork)
        return (is_independent or not changed) and self.is_unchanged(parent)


def _node_name(leaf: str) -> str:
    """A node's `pre`, `post` and interrupts count as the node. A graph's own steps give ""."""
    return unnumbered(leaf).partition(":")[0]


def _unordered(source: Source) -> str | set[str]:
    """The senders of a merge may arrive in any order."""
    return source if isinstance(source, str) else set(source)
