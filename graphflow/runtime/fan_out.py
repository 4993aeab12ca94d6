"""Steps whose children run side by side."""

from collections.abc import Sequence
from typing import Any

from graphflow.errors import DefinitionError
from graphflow.runtime.past import Past
from graphflow.runtime.replay import expect_no_more
from graphflow.runtime.step import Step
from graphflow.runtime.tasks import each
from graphflow.runtime.work import Commit, Work

Job = tuple[str, Work[Any, Any], Any]
"""A child's name, work and input."""


async def run_side_by_side(step: Step, jobs: Sequence[Job], limit: int | None = None) -> list[Any]:
    """Run each job as a child of `step`, and return their results in order."""

    async def run(job: Job) -> Any:
        name, work, value = job
        return work.value_of(await step.child(name, work).execute(value))

    return await each(run, jobs, limit)


class Gather(Work[Sequence[Job], list[Any]]):
    """Holds children together. They keep the results, so it has no record of its own."""

    kind = "group"
    commit: Commit = "never"
    observed = False
    container = True

    def __init__(self, concurrency: int | None = None) -> None:
        if concurrency is not None and not (isinstance(concurrency, int) and concurrency >= 1):
            raise DefinitionError("concurrency= must be at least 1, or None for no limit.")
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
        return await super().perform(step, [("item", self.work, item) for item in items])

    def parts(self) -> Any:
        return iter([("item", self.work)])

    def verify(self, address: str, past: Past) -> None:
        for name, child in past.children.items():
            if child.outcome is None:
                self.work.verify(f"{address}/{name}", child)
