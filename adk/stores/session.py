"""The blocking half of a SQL store: what one connection does on its own thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import anyio

from adk.stores.query import Query
from adk.stores.store import Ending, Lease, RunInfo

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Job(Generic[T]):
    """One call of a session, and then its outcome."""

    work: Callable[["Session"], T]
    writes: bool = False
    gives_up: Lease | None = None
    """A lease whose owner counts as dead after this job, even if the job fails."""
    renews: Lease | None = None
    """The lease of a renewal. All the renewals of a batch are done as one."""
    waiter: tuple[object, anyio.Event] | None = None
    result: T = field(init=False, repr=False)
    error: Exception | None = None


class Session(ABC):
    """The methods of `Store` in blocking form. Connects on first use, and again after a fault."""

    def serve(self, batch: list[Job[Any]]) -> None:
        """Leave each job with a result or an error."""
        renewals = [job for job in batch if job.renews]
        if len(renewals) < 2:
            self.run(batch)
            return
        leases = [job.renews for job in renewals if job.renews]
        shared = Job(lambda session: session.renew(leases))
        shared.result = {}
        self.run([*(job for job in batch if not job.renews), shared])
        for job in renewals:
            job.result, job.error = shared.result, shared.error

    @abstractmethod
    def run(self, batch: list[Job[Any]]) -> None:
        """Do the jobs, the writes in their order, and raise nothing."""

    def rest(self) -> None:  # noqa: B027
        """Tidy up, now that no job has come for a while."""

    def interrupt(self) -> None:  # noqa: B027
        """Stop waiting for the server. Unlike the rest, this is called from another thread."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def create(
        self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool
    ) -> None: ...

    @abstractmethod
    def claim(self, lease: Lease) -> RunInfo: ...

    @abstractmethod
    def undo(self, lease: Lease) -> None:
        """Take back the `create` or `claim` that made this lease, if it took effect."""

    @abstractmethod
    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        """Return the number of letters by token, for the leases that are not void."""

    @abstractmethod
    def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None
    ) -> None: ...

    @abstractmethod
    def read(self, checkpoint_id: str) -> list[bytes]: ...

    @abstractmethod
    def info(self, checkpoint_id: str) -> RunInfo: ...

    @abstractmethod
    def find(self, query: Query) -> list[RunInfo]: ...

    @abstractmethod
    def post(self, checkpoint_id: str, letter: bytes) -> None: ...

    @abstractmethod
    def inbox(self, checkpoint_id: str) -> list[bytes]: ...

    @abstractmethod
    def conversation(self, conversation_id: str) -> list[bytes]: ...

    @abstractmethod
    def delete(self, checkpoint_id: str) -> None: ...
