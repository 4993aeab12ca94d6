"""Components that consist of other nodes, each of which runs as a child step."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from graphflow.components.document import Document, as_documents
from graphflow.components.search.fusion import fuse
from graphflow.errors import DefinitionError
from graphflow.journal.address import escape
from graphflow.runtime.fan_out import run_side_by_side
from graphflow.runtime.functions import as_work
from graphflow.runtime.past import Past
from graphflow.runtime.step import Step
from graphflow.runtime.work import Commit, Component, In_contra, Out_co, Work
from graphflow.typecheck import Fit, describe, fits

_CONCURRENCY = 8


class Flow(Component[In_contra, Out_co]):
    """A subclass names its parts with `_add`, and calls them in `_perform`."""

    def __init__(self, name: str, input_type: Any, output_type: Any) -> None:
        self._work = _FlowWork(self, name, input_type, output_type)

    def __work__(self) -> Work[In_contra, Out_co]:
        return self._work

    @abstractmethod
    async def _perform(self, step: Step, value: In_contra, /) -> Out_co: ...

    def _add(self, name: str, part: Any, takes: Any, gives: Any, kind: str = "step") -> None:
        """Take in a part, unless its types show that it cannot do its job."""
        work, owner = as_work(part, kind), f"{type(self).__name__}'s {name!r}"
        if fits(takes, work.input_type) is Fit.NO:
            problem = f"It takes {describe(work.input_type)}."
        else:
            problem = work.input_problem(takes) or ""
        if problem:
            raise DefinitionError(f"{owner} is given {describe(takes)}. {problem}")
        if not work.streams and fits(work.output_type, gives) is Fit.NO:
            raise DefinitionError(
                f"{owner} has to return {describe(gives)}, not {describe(work.output_type)}."
            )
        self._work.children[name] = work
        if self._work.state_type is Any:
            self._work.state_type = work.state_type

    def _add_retriever(self, name: str, retriever: Any) -> None:
        self._add(name, retriever, str, Sequence[Document], "retriever")

    async def _call(self, step: Step, name: str, value: Any) -> Any:
        return (await self._call_all(step, [(name, value)]))[0]

    async def _call_all(self, step: Step, calls: Iterable[tuple[str, Any]]) -> list[Any]:
        jobs = [(escape(name), self._work.children[name], value) for name, value in calls]
        return await run_side_by_side(step, jobs, _CONCURRENCY)

    async def _find(self, step: Step, calls: Sequence[tuple[str, Any]]) -> list[list[Document]]:
        """Call parts that return documents."""
        results = await self._call_all(step, calls)
        return [
            as_documents(result, f"{type(self).__name__}'s {name!r} has to return")
            for (name, _), result in zip(calls, results, strict=True)
        ]


class _FlowWork(Work[Any, Any]):
    commit: Commit = "later"
    container = True

    def __init__(self, flow: Flow[Any, Any], name: str, input_type: Any, output_type: Any) -> None:
        self.name, self.input_type, self.output_type = name, input_type, output_type
        self.children: dict[str, Work[Any, Any]] = {}
        self._flow = flow

    async def perform(self, step: Step, value: Any, /) -> Any:
        return await self._flow._perform(step, value)

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        return ((escape(name), work) for name, work in self.children.items())

    def verify(self, address: str, past: Past) -> None:
        works = dict(self.parts())
        for name, child in past.children.items():
            if child.outcome is None and (work := works.get(name.partition("#")[0])):
                work.verify(f"{address}/{name}", child)


def fused(
    rankings: Sequence[Sequence[Document]], weights: Sequence[float], top_k: int | None
) -> list[Document]:
    """One list of several, by rank fusion. Documents with one id are one document."""
    first = {each.id: each for ranking in reversed(rankings) for each in reversed(ranking)}
    ids = ([each.id for each in ranking] for ranking in rankings)
    scores = fuse(zip(ids, weights, strict=True))
    return [replace(first[id], score=score) for id, score in islice(scores.items(), top_k)]
