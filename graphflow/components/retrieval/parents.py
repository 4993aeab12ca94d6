"""Searching small chunks, and answering with the documents that they came from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphflow.base.validate import check_limits
from graphflow.components.document import PARENT_ID, Document, as_chunks, as_documents
from graphflow.components.retrieval.flow import Flow
from graphflow.components.retrieval.protocols import Inner
from graphflow.runtime.step import Step


class ParentIndexer(Flow[Sequence[Document], list[str]]):
    """Stores documents whole and in chunks that lead back to them. Returns the chunks' ids."""

    def __init__(
        self,
        splitter: Inner[list[Document], Sequence[Document]],
        *,
        chunks: Inner[list[Document], Any],
        parents: Inner[list[Document], Any] | None = None,
    ) -> None:
        """Put the flow together.

        Args:
            splitter: Is given each document alone, in a list. It need not set ids or metadata.
            chunks: The indexer for the chunks.
            parents: The indexer for the whole documents, unless they are kept elsewhere already.
        """
        super().__init__("parent_indexer", Sequence[Document], list[str])
        self._add("split", splitter, list[Document], Sequence[Document])
        self._add("chunks", chunks, list[Document], Any, "indexer")
        if parents is not None:
            self._add("parents", parents, list[Document], Any, "indexer")

    async def _perform(self, step: Step, given: Sequence[Document], /) -> list[str]:
        documents = as_documents(given, "A ParentIndexer takes")
        pieces = await self._find(step, [("split", [document]) for document in documents])
        chunks = [chunk for each in map(as_chunks, documents, pieces) for chunk in each]
        if "parents" in self._work.children:  # First, so that no chunk is found before its parent.
            await self._call(step, "parents", documents)
        await self._call(step, "chunks", chunks)
        return [chunk.id for chunk in chunks]


class ParentRetriever(Flow[str, list[Document]]):
    """Finds chunks, and returns the parent of each once, in the order of its best chunk."""

    def __init__(
        self,
        retriever: Inner[str, Sequence[Document]],
        *,
        parents: Inner[list[str], Sequence[Document]],
        top_k: int | None = None,
    ) -> None:
        """Put the flow together.

        Args:
            retriever: Finds the chunks. One with no `parent_id` in its metadata stands for itself.
            parents: Fetches documents by their ids, as `DocumentIndex.get` does.
            top_k: The most documents to return. The default is all.
        """
        super().__init__("parent_retriever", str, list[Document])
        check_limits(top_k=top_k)
        self._add_retriever("retrieve", retriever)
        self._add("parents", parents, list[str], Sequence[Document])
        self._top_k = top_k

    async def _perform(self, step: Step, query: str, /) -> list[Document]:
        (hits,) = await self._find(step, [("retrieve", query)])
        best: dict[str, Document] = {}
        for hit in hits:
            best.setdefault(hit.metadata.get(PARENT_ID, hit.id), hit)
        whole = {id: hit for id, hit in best.items() if PARENT_ID not in hit.metadata}
        if wanted := [id for id in best if id not in whole]:
            (parents,) = await self._find(step, [("parents", wanted)])
            whole |= {parent.id: parent for parent in parents}
        found = [replace(whole[id], score=hit.score) for id, hit in best.items() if id in whole]
        return found[: self._top_k]
