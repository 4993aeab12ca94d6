"""Finding the steps whose results were a graph's step's input, which is not stored itself."""

from typing import Any

from graphflow.journal.address import is_reserved, leaf_of, parent_of
from graphflow.journal.records import Source


class SourceReader:
    """Takes in the records of steps that have ended, in their order."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._last_in_chain: dict[str, str] = {}
        """By the address of a graph that is a chain, the source of its next step."""

    def read(self, address: str, record: Any) -> None:
        """Take in a "done", "failed" or "unfinished" record."""
        graph, _, leaf = address.rpartition("/")
        if (source := record.get("source")) is not None:
            self._sources[address] = source
            return
        if "source" in record:
            self._last_in_chain[graph] = ""
        if graph in self._last_in_chain and not is_reserved(leaf):
            self._sources.setdefault(address, self._last_in_chain[graph])
            if record["type"] == "done" and record["kind"] != "route":
                self._last_in_chain[graph] = leaf

    def of(self, address: str) -> Source | None:
        """A step's source. In a chain, it is known for the step that is under way too."""
        if address in self._sources or is_reserved(leaf_of(address)):
            return self._sources.get(address)
        return self._last_in_chain.get(parent_of(address))
