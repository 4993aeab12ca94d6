"""Steps whose children run side by side."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

import anyio.lowlevel

from graphflow.base.concurrency import stray_cancel_in, task_group
from graphflow.base.validate import check_limits
from graphflow.errors import InvalidValueError
from graphflow.journal.address import numbered
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.matching import expect_no_more, match_items
from graphflow.runtime.core.replay import NO_REPLAY, mismatch
from graphflow.runtime.core.step import GroupWork, Step, Work
from graphflow.runtime.signals import Paused
from graphflow.runtime.works.siblings import Siblings
from graphflow.typecheck import arguments_as, class_of
from graphflow.values.copying import copy_data

T = TypeVar("T")
Item = TypeVar("Item")

Child = tuple[str, Work[Any, Any], Any]
"""A child's name, work and input."""
_BY_CHARACTER = "for_each takes a list, and would run on each character of a text. Split it first."


class Jobs(Siblings):
    """One job for each of some items, at most `limit` at once. They start steps with `execute`."""

    _add_worker: Callable[[], object]
    _unstarted = 0
    _returning = 0
    """How many jobs need a slot again, to go on after a pause."""

    def __init__(self, limit: int | None = None) -> None:
        super().__init__()
        self._limit = limit
        self._free_slots: anyio.Semaphore | None = None

    async def map(self, job: Callable[[Item], Awaitable[T]], items: Sequence[Item]) -> list[T]:
        """Run the jobs, starting them in order, and return their results.

        A failure cancels the rest. If a job pauses, the rest go on, and one Paused stands for all.
        """
        if len(items) == 1:
            return [await job(items[0])]
        results: list[Any] = [None] * len(items)
        pauses: dict[int, Paused] = {}

        async def work() -> None:
            while self._unstarted and not self._returning and not group.cancel_scope.cancel_called:
                index = len(items) - self._unstarted
                self._unstarted -= 1
                try:
                    results[index] = await job(items[index])
                except Paused as pause:
                    pauses[index] = pause.with_traceback(None)  # Its frames hold the whole step.
                except BaseException:
                    group.cancel_scope.cancel()
                    raise
                self.count(-1)
            self._free_slot()

        self._unstarted = len(items)
        self.count(len(items))
        if self._limit is not None and self._limit < len(items):
            self._free_slots = anyio.Semaphore(0, fast_acquire=True)
        async with task_group() as group:
            self._add_worker = lambda: group.start_soon(work)
            for _ in range(min(self._limit or len(items), len(items))):
                group.start_soon(work)
        if group.cancel_scope.cancel_called:  # A job was cancelled, and has no result.
            await anyio.lowlevel.checkpoint_if_cancelled()
            raise stray_cancel_in("A step")
        if pauses:
            raise Paused.together(pauses[index] for index in sorted(pauses))
        return results

    def on_pause(self) -> None:
        if self._unstarted:
            self._add_worker()
        else:
            self._free_slot()

    async def on_return(self) -> None:
        if self._free_slots is not None:
            self._returning += 1
            await self._free_slots.acquire()

    def _free_slot(self) -> None:
        if self._free_slots is not None:
            self._returning = max(self._returning - 1, 0)
            self._free_slots.release()


async def run_side_by_side(
    step: Step, children: Sequence[Child], limit: int | None = None
) -> list[Any]:
    """Run children of `step`, at most `limit` at once, and return their results in order."""
    jobs = Jobs(limit)

    async def run(child: Child) -> Any:
        name, work, value = child
        return work.value_of(await jobs.execute(step.child(name, work), value))

    return await jobs.map(run, children)


class FanOutWork(GroupWork):
    """Runs the arms of `ctx.gather` or the items of `ctx.map`, and returns their results in order.

    Its input is the work, the value and the `Input` of each. They all get the same name.
    A failure that is caught belongs to all those inputs together, which `digest` stands for.
    `at_end` is called with its address once no child is running.
    """

    fans_out = True

    def __init__(
        self,
        child_name: str,
        digest: str | None,
        concurrency: int | None = None,
        at_end: Callable[[str], None] | None = None,
    ) -> None:
        check_limits(concurrency=concurrency)
        self._at_end = at_end
        self._child_name, self._digest, self._concurrency = child_name, digest, concurrency
        self._taken: list[str] = []
        """The addresses of its children. Some may lie in another fan-out of the same name."""

    async def perform(self, step: Step, children: Any, /) -> list[Any]:
        name, replay = self._child_name, step.replay
        matches = match_items(step, name, [given for *_, given in children])
        self._taken = [stored.address for stored, _ in matches if stored is not None]
        jobs = Jobs(self._concurrency)

        async def run(index: int) -> Any:
            (work, value, _), (stored, identity) = children[index], matches[index]
            if stored is not None:
                child = step.child_at(stored.address, work, stored.node)
            elif replay is NO_REPLAY:
                child = step.child_named(numbered(name, index + 1), work)
            else:
                leaf = replay.without_an_input(name, index + 1) or replay.free_name(name, index + 1)
                child = step.child_named(leaf, work)
            if stored is None:
                self._taken.append(child.address)
            child.bind_input(identity)
            return work.value_of(await jobs.execute(child, value))

        try:
            results = await jobs.map(run, range(len(children)))
        finally:
            if self._at_end is not None:
                self._at_end(step.address)
        for leaf, node in replay.skipped():
            if node.digest is None:  # Those with a digest were dealt with before anything ran.
                raise mismatch(f"{step.address}/{leaf}", f"the code has no such {name} now")
        return results

    def record_abandoned(self, step: Step) -> None:
        if step.parent is not None and not step.replay.node.is_given_up:
            within = f"{step.parent.address}/"
            step.bind_input({"digest": self._digest} if self._digest else {})
            step.mark_started(steps=[address.removeprefix(within) for address in self._taken])


class ForEachWork(Work[Sequence[Any], list[Any]]):
    """Runs one work on each item of its input, as a node.

    That input is the stored output of the nodes before it, so its items can go by position.
    """

    commit = "later"
    container = True

    def __init__(self, work: Work[Any, Any], concurrency: int | None) -> None:
        check_limits(concurrency=concurrency)
        self.inner, self.name, self.state_type = work, work.name, work.state_type
        self.input_type = Sequence[work.input_type]  # type: ignore[name-defined]
        self.output_type = list[work.output_type]  # type: ignore[name-defined]
        self._concurrency = concurrency

    async def perform(self, step: Step, items: Sequence[Any], /) -> list[Any]:
        if isinstance(items, str):
            raise InvalidValueError(_BY_CHARACTER)
        # Copied one by one, since the items may have a part in common.
        children = [("item", self.inner, copy_data(item)) for item in items]
        results = await run_side_by_side(step, children, self._concurrency)
        expect_no_more(step, "now has fewer items")
        return results

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        yield "item", self.inner

    def input_problem(self, source_type: Any) -> str | None:
        if class_of(source_type) is str:
            return _BY_CHARACTER
        return self.inner.input_problem(item_type(source_type))

    def verify(self, address: str, stored: ReplayNode) -> None:
        for name, child in stored.children.items():
            if child.outcome is None:
                self.inner.verify(f"{address}/{name}", child)


def item_type(tp: Any) -> Any:
    """The type of a sequence's items."""
    return (arguments_as(tp, Sequence) or (Any,))[0]
