"""Steps whose children run side by side."""

from collections.abc import Iterator, Sequence
from typing import Any

from graphflow.base.validate import check_limits
from graphflow.errors import InvalidValueError
from graphflow.runtime.past import Past
from graphflow.runtime.replay import expect_no_more
from graphflow.runtime.step import Step
from graphflow.runtime.tasks import map_concurrently
from graphflow.runtime.work import Commit, Work
from graphflow.typecheck import arguments_as, class_of

Job = tuple[str, Work[Any, Any], Any]
"""A child's name, work and input."""
_BY_CHARACTER = "for_each takes a list, and would run on each character of a text. Split it first."


async def run_side_by_side(step: Step, jobs: Sequence[Job], limit: int | None = None) -> list[Any]:
    """Run each job as a child of `step`, and return their results in order."""

    async def run(job: Job) -> Any:
        name, work, value = job
        return work.value_of(await step.child(name, work).execute(value))

    return await map_concurrently(run, jobs, limit)


class Gather(Work[Sequence[Job], list[Any]]):
    """Holds children together. They keep the results, so it has no record of its own."""

    kind = "group"
    commit: Commit = "never"
    observed = False
    container = True

    def __init__(self, concurrency: int | None = None) -> None:
        check_limits(concurrency=concurrency)
        self._concurrency = concurrency

    async def perform(self, step: Step, jobs: Sequence[Job], /) -> list[Any]:
        results = await run_side_by_side(step, jobs, self._concurrency)
        expect_no_more(step, "now has fewer arms or items")
        return results


class Each(Gather):
    """Runs one work on each item of its input, as a node."""

    kind = "node"
    commit = "later"
    observed = True

    def __init__(self, work: Work[Any, Any], concurrency: int | None) -> None:
        super().__init__(concurrency)
        self.work, self.name, self.state_type = work, work.name, work.state_type
        self.input_type = Sequence[work.input_type]  # type: ignore[name-defined]
        self.output_type = list[work.output_type]  # type: ignore[name-defined]

    async def perform(self, step: Step, items: Sequence[Any], /) -> list[Any]:
        if isinstance(items, str):
            raise InvalidValueError(_BY_CHARACTER)
        return await super().perform(step, [("item", self.work, item) for item in items])

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        yield "item", self.work

    def input_problem(self, source_type: Any) -> str | None:
        if class_of(source_type) is str:
            return _BY_CHARACTER
        return self.work.input_problem(item_type(source_type))

    def verify(self, address: str, past: Past) -> None:
        for name, child in past.children.items():
            if child.outcome is None:
                self.work.verify(f"{address}/{name}", child)


def item_type(tp: Any) -> Any:
    """The type of a sequence's items."""
    return (arguments_as(tp, Sequence) or (Any,))[0]
