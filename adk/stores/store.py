"""The `Store` protocol, which is all that the Runner needs of a store, and its data types."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, runtime_checkable

from graphflow.journal.records import UNFINISHED, Status

__all__ = ["UNFINISHED", "Ending", "Lease", "RunInfo", "Status", "Store"]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunInfo:
    """What a store knows about a run without reading its journal."""

    checkpoint_id: str
    target: str
    """The name of the agent, graph or function."""
    status: Status
    conversation_id: str | None
    created_at: datetime
    updated_at: datetime
    wake_at: datetime | None = None
    """When an interrupted run can go on without an answer."""
    cursor: str = ""
    """Set by the store. Pass it to `list_runs` to get the runs that come after this one."""


@dataclass(frozen=True, slots=True)
class Lease:
    """The right to write one run. Each claim has a new token, which voids the earlier ones."""

    checkpoint_id: str
    token: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Ending:
    """The state in which an owner releases a run."""

    status: Status
    at: datetime
    wake_at: datetime | None = None
    inbox_seen: int | None = None
    """If the run waits for an event, how many inbox messages it has read. When the inbox holds
    more, now or after a later `post`, an interrupted run is due: its `wake_at` is at most `at`."""
    conversation_entry: bytes | None = None
    """To be appended to the run's conversation."""


@runtime_checkable
class Store(Protocol):
    """Keeps runs and conversations. A run is a `RunInfo`, a journal and an inbox.

    Each method is atomic, durable once it returns, and safe from any thread or event loop.
    An unknown id raises `CheckpointNotFoundError`, a void lease `RunConflictError` (also when
    its run was deleted), and any fault of the storage itself `StoreError`.

    A run has at most one owner, who holds its `Lease`. `append` must compare the lease's token
    with the run's current one in the same atomic step as the write. That keeps out a former owner
    who was taken for dead and comes back.
    """

    async def create(
        self, run: RunInfo, records: Sequence[bytes], *, exclusive: bool = False
    ) -> Lease:
        """Add a run, owned by the caller, or raise `CheckpointExistsError`.

        With `exclusive`, raise `RunConflictError` if its conversation has an unfinished run.
        """

    async def claim(self, checkpoint_id: str) -> tuple[Lease, RunInfo]:
        """Become a run's owner, which makes it "running", and return it as it was before.

        Raise `RunConflictError` if its owner is alive.
        """

    async def renew(self, lease: Lease) -> int:
        """Show that the owner is alive, and return the number of messages in the run's inbox.

        Owners call this several times a second, so it has to be cheap.
        """

    async def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None = None
    ) -> None:
        """Write records at positions `start` and up, and with an `ending`, release the run.

        Positions that are filled already are skipped, so a write of unknown outcome can be
        repeated. If a write with an `ending` fails, its owner counts as dead from then on.
        """

    async def read(self, checkpoint_id: str) -> list[bytes]:
        """Return a run's journal."""

    async def info(self, checkpoint_id: str) -> RunInfo:
        """Return one run's status, names and times."""

    async def find(
        self,
        *,
        statuses: Collection[Status] | None = None,
        target: str | None = None,
        conversation_id: str | None = None,
        wake_by: datetime | None = None,
        updated_before: datetime | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> list[RunInfo]:
        """Return the runs that match every given filter, the last created first."""

    async def post(self, checkpoint_id: str, letter: bytes) -> None:
        """Add a message to a run's inbox. It needs no lease, and works in any status."""

    async def inbox(self, checkpoint_id: str) -> list[bytes]:
        """Return all the messages that were posted to a run, in order."""

    async def conversation(self, conversation_id: str) -> list[bytes]:
        """Return a conversation's entries in order: none, if it is unknown."""

    async def delete(self, checkpoint_id: str) -> None:
        """Remove a run and its inbox. Raise `RunConflictError` if its owner is alive."""

    async def delete_conversation(self, conversation_id: str) -> None:
        """Remove a conversation's entries, if it has any. Its runs stay."""
