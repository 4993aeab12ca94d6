"""Asking several retrievers."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from graphflow.base.validate import check_limits
from graphflow.components.document import Document
from graphflow.components.retrieval.flow import Flow, fused
from graphflow.components.retrieval.protocols import Inner
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.runtime.step import Step
from graphflow.typecheck import arguments_as, members

_ROUTE = "route"


class RouterRetriever(Flow[str, list[Document]]):
    """Asks named retrievers side by side, and fuses their rankings."""

    def __init__(
        self,
        retrievers: Mapping[str, Inner[str, Sequence[Document]]],
        *,
        route: Inner[str, Collection[str]] | None = None,
        weights: Mapping[str, float] | None = None,
        top_k: int | None = None,
    ) -> None:
        """Put the flow together.

        Args:
            retrievers: By name. Each name is also that of the retriever's step.
            route: Any node that returns the name or names to ask for a query. The default is all.
            weights: How much a retriever's ranking counts, if not 1.
            top_k: The most documents to return. The default is all.
        """
        super().__init__("router", str, list[Document])
        if not isinstance(retrievers, Mapping) or not retrievers or _ROUTE in retrievers:
            raise DefinitionError(
                f"A RouterRetriever takes a dict of retrievers by name, and none named {_ROUTE!r}."
            )
        check_limits(top_k=top_k)
        for name, retriever in retrievers.items():
            self._add_retriever(name, retriever)
        self._weights, self._top_k = dict.fromkeys(retrievers, 1.0), top_k
        for name, weight in (weights or {}).items():
            if problem := self._unknown([name]):
                raise DefinitionError(f"weights= names {problem}")
            if not weight > 0:
                raise DefinitionError(f"The weight of {name!r} must be above zero, not {weight}.")
            self._weights[name] = weight
        if route is not None:
            self._add(_ROUTE, route, str, Collection[str])
            if problem := self._unknown(_literals(self._work.children[_ROUTE].output_type)):
                raise DefinitionError(f"route= may return {problem}")

    async def _perform(self, step: Step, query: str, /) -> list[Document]:
        names = list(self._weights)
        if _ROUTE in self._work.children:
            picked = await self._call(step, _ROUTE, query)
            if isinstance(picked, str) or not isinstance(picked, Collection):
                picked = [picked]
            if problem := self._unknown(picked):
                raise InvalidValueError(f"route= returned {problem}")
            names = [name for name in names if name in picked]
        rankings = await self._find(step, [(name, query) for name in names])
        return fused(rankings, [self._weights[name] for name in names], self._top_k)

    def _unknown(self, names: Collection[Any]) -> str | None:
        known = list(self._weights)
        strays = (name for name in names if name not in known)
        return next((f"{name!r:.80}, but the retrievers are {known}." for name in strays), None)


def _literals(returned: Any) -> list[Any]:
    """The names that a route's return type spells out."""
    found: list[Any] = []
    for member in members(returned):
        if get_origin(member) is Literal:
            found += get_args(member)
        elif get_args(member) and (items := arguments_as(member, Collection)):
            found += _literals(items[0])
    return found
