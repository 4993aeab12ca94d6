"""One call of a SQL store, as it travels to a connection's thread and back."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from adk.stores.store import Lease
from graphflow.errors import StoreError

S = TypeVar("S", contravariant=True)
T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Job(Generic[S, T]):
    """Blocking work on a connection's `Statements`, and afterwards its result or error."""

    work: Callable[[S], T]
    key: str | None = None
    """Jobs with the same key, such as a checkpoint id, run in the order they were submitted."""
    writes: bool = False
    sweeps: bool = False
    """Before it runs, a SQLite store is to go on wiping deleted text from its file."""
    lease_to_release: Lease | None = None
    """Released if the job fails, so that its run counts as crashed and can be resumed at once."""
    ends_lease: bool = False
    """Whether `lease_to_release` is also released if the job succeeds."""
    lease_to_renew: Lease | None = None
    """Set on a renewal, so that the renewals of one batch can share a statement."""
    for_index: bool = False
    """It runs on the connections for indexes, so that it holds up no run's commit."""
    reads_snapshot: bool = False
    """It only reads, and all its statements are to see the same state of a PostgreSQL database."""
    timed_from: float = field(init=False, default_factory=time.monotonic)
    result: T = field(init=False, repr=False)
    error: Exception | None = None

    def restart_timeout(self) -> None:
        """Say that a long job has made progress, so that it does not count as stuck."""
        self.timed_from = time.monotonic()

    def outcome(self) -> T:
        """Return the result of a job that has finished, or raise its error."""
        if isinstance(self.error, StoreError):
            # A whole batch may share one error. Each caller gets a copy to add its notes to.
            raise StoreError(*self.error.args) from self.error.__cause__
        if self.error:
            raise self.error
        return self.result
