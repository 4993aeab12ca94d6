"""What finds documents, and what keeps them. Each is a shape of node, such as a function."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from graphflow.components.document import Document
from graphflow.runtime.context import Context
from graphflow.runtime.work import Component

In = TypeVar("In")
Out = TypeVar("Out")

Inner = (
    Component[In, Out]
    | Callable[[In], Out | Awaitable[Out]]
    | Callable[[Context[Any, Any], In], Out | Awaitable[Out]]
)
"""What a flow is built from: anything that could be a node from `In` to `Out`."""


class Retriever(Protocol):
    """An async function or object that finds documents, such as `DocumentIndex.search`."""

    async def __call__(self, query: str, /) -> Sequence[Document]:
        """Return the matches, best first."""
        ...


class Indexer(Protocol):
    """An async function or object that keeps documents, such as `DocumentIndex.add`."""

    async def __call__(self, documents: Sequence[Document], /) -> Sequence[str]:
        """Store each in place of any with its id, so that a second try is safe. Return the ids."""
        ...
