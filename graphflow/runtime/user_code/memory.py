"""`ctx.memory`: the memories of a run's user, read and changed in steps."""

from collections.abc import Awaitable, Callable
from typing import Any

from graphflow.base.embedder import Embedder
from graphflow.base.validate import Duration
from graphflow.errors import UsageError
from graphflow.runtime.core.items import Memories, MemoryEntry
from graphflow.runtime.core.run import Run
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.runtime.user_code.inputs import Inputs

_Call = Callable[[Memories], Awaitable[Any]]


def _memories_in(run: Run) -> Memories:
    if run.user is None:
        raise UsageError(
            "Memory is kept for each user, and this run has none. Start it with "
            "runner.run(..., user=name), or give the server an auth= function that names the user."
        )
    return run.items.memories_of(run.user)


class MemoryWork(Work[_Call, Any]):
    """A read or a write of the user's memories."""

    kind = "step"
    reaches_context = False

    def __init__(self, name: str, output_type: Any = None) -> None:
        self.name, self.output_type = name, output_type

    async def perform(self, step: Step, call: _Call, /) -> Any:
        result = await call(_memories_in(step.run))
        # Whether a delete found its entry would differ if a crash made it run twice.
        return None if self.output_type is None else result


_PUT, _DELETE = MemoryWork("memory_put"), MemoryWork("memory_delete")
_GET = MemoryWork("memory_get", MemoryEntry | None)
_SEARCH = MemoryWork("memory_search", list[MemoryEntry])


class RunMemory:
    """What is remembered about `ctx.user`, across runs and conversations.

    Each call is a step, so a resumed run reads what it read before and repeats no change.
    """

    def __init__(self, guard: ReplayGuard, inputs: Callable[[], Inputs]) -> None:
        self._guard, self._inputs = guard, inputs

    @property
    def direct(self) -> Memories:
        """What `Runner.memory` gives: no call is a step, so nothing is copied to the journal.

        It is for code whose own result is stored, such as a state hook.
        """
        return _memories_in(self._guard.step.run)

    async def put(self, key: str, text: str, *, expires_in: Duration | None = None) -> None:
        """Remember a text, in place of any under that key."""
        await self._step(_PUT, lambda kept: kept.put(key, text, expires_in=expires_in), key, text)

    async def get(self, key: str) -> MemoryEntry | None:
        """The entry under a key, unless there is none or it has expired."""
        entry: MemoryEntry | None = await self._step(_GET, lambda kept: kept.get(key), key)
        return entry

    async def search(
        self, query: str, *, limit: int = 5, embedder: Embedder | None = None
    ) -> list[MemoryEntry]:
        """The best matches first: by keywords and, given an embedder, by meaning too."""
        found: list[MemoryEntry] = await self._step(
            _SEARCH, lambda kept: kept.search(query, limit=limit, embedder=embedder), query
        )
        return found

    async def delete(self, key: str) -> None:
        """Forget the entry under a key, if there is one."""
        await self._step(_DELETE, lambda kept: kept.delete(key), key)

    async def _step(self, work: MemoryWork, call: _Call, *data: str) -> Any:
        given = self._inputs().of_question(data)
        return await self._guard.start(work.name, work, call, given)
