"""The `Store` protocol, which is all that the Runner needs of a store, and its data types."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol, TypedDict, Unpack, runtime_checkable

from graphflow.journal.blobs import Blobs
from graphflow.journal.records import UNFINISHED, Status
from graphflow.values.fast import quick_init

__all__ = [
    "UNFINISHED",
    "Blobs",
    "ConversationInfo",
    "Ending",
    "Item",
    "Lease",
    "Order",
    "RunFilter",
    "RunInfo",
    "Status",
    "Store",
]

Order = Literal["newest", "oldest", "due"]
"""The last created run first, the first created, or by `wake_at` those that have one."""


@quick_init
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
    user: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    origin_id: str | None = None
    """If it is a fork, the run that it was copied from. That run may have been deleted since."""
    origin_conversation_id: str | None = None
    """For a fork or a child run, the conversation that it has a copy of and is deleted with."""
    cursor: str = ""
    """Set by the store. Pass it to `list_runs` to get the runs that come after this one."""


class RunFilter(TypedDict, total=False):
    """Which runs to take: those that match every key. A key that is None does not filter."""

    id_contains: str | None
    """Its id has this text in it, in the same case."""
    statuses: Collection[Status] | None
    target: str | Collection[str] | None
    """One name, or any of several."""
    conversation_id: str | None
    user: str | None
    labels: Mapping[str, str] | None
    """The run has all of these, and perhaps others."""
    origin_id: str | None
    origin_conversation_id: str | None
    wake_by: datetime | None
    """Its `wake_at` is this time or earlier."""
    updated_before: datetime | None
    created_before: datetime | None
    created_since: datetime | None
    """Its `created_at` is this time or later."""


def target_names(target: str | Collection[str]) -> Collection[str]:
    """The names that a `target` filter stands for."""
    return target if isinstance(target, Collection) and not isinstance(target, str) else [target]


@dataclass(frozen=True, slots=True)
class Lease:
    """The right to write one run. Each claim has a new token, which voids the earlier ones."""

    checkpoint_id: str
    token: str


@quick_init
@dataclass(frozen=True, slots=True, kw_only=True)
class Ending:
    """The state in which an owner releases a run."""

    status: Status
    at: datetime
    wake_at: datetime | None = None
    inbox_seen: int | None = None
    """If the run waits for an event, how many inbox messages it has read. When the inbox holds
    more, now or after a later `post`, an interrupted run is due: its `wake_at` is at most `at`."""
    usage: Mapping[str, int] | None = None
    """What the run has used so far, as counters of any name. None keeps the stored ones."""
    target: str | None = None
    """The target's new name, by which the run is found from now on. None keeps the stored one."""
    conversation_entry: bytes | None = None
    """To be appended to the run's conversation, whatever the status."""
    entry_blobs: Collection[str] = ()
    """The digests of those of the run's blobs that the entry refers to."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ConversationInfo:
    """What a store knows about a conversation without reading its entries."""

    conversation_id: str
    user: str | None
    """The user of its first run."""
    targets: frozenset[str]
    """The targets of all the runs that it has had, under each of their names."""
    length: int
    """How many entries it has."""
    created_at: datetime
    updated_at: datetime
    """The latest time at which one of its runs was created or released, or an entry was added."""
    cursor: str = ""
    """Set by the store. Pass it to `conversations` to get those that come after this one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """A small value under a key, such as a user's memory.

    It is deleted together with the user, the run and the conversation that it names.
    """

    namespace: str
    key: str
    data: bytes
    expires_at: datetime | None = None
    user: str | None = None
    checkpoint_id: str | None = None
    conversation_id: str | None = None


@runtime_checkable
class Store(Protocol):
    """Keeps runs, conversations and keyed items. A run is a `RunInfo`, a journal and an inbox.

    Each method is atomic, durable once it returns, and safe from any thread or event loop.
    An unknown run raises `CheckpointNotFoundError`, a void lease `RunConflictError` (also when
    its run was deleted), and any fault of the storage itself `StoreError`.

    A run has at most one owner, who holds its `Lease`. `append` must compare the lease's token
    with the run's current one in the same atomic step as the write. That keeps out a former owner
    who was taken for dead and comes back.

    The `blobs` of a write are stored with it, and its run then holds them. A conversation holds
    the `entry_blobs` of its entries. A blob is kept once, and is deleted with its last holder.
    """

    # Writing a run.

    async def create(
        self,
        run: RunInfo,
        records: Sequence[bytes],
        *,
        exclusive: bool = False,
        blobs: Blobs | None = None,
    ) -> Lease:
        """Add a run, owned by the caller, or raise `CheckpointExistsError`.

        A conversation begins with its first run. With `exclusive`, raise `RunConflictError` if
        the conversation has an unfinished run.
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
        self,
        lease: Lease,
        start: int,
        records: Sequence[bytes],
        ending: Ending | None = None,
        blobs: Blobs | None = None,
    ) -> None:
        """Write records at positions `start` and up, and with an `ending`, release the run.

        Positions that are filled already are skipped, so a write of unknown outcome can be
        repeated. If a write with an `ending` fails, its owner counts as dead from then on.
        """

    async def replace(
        self, lease: Lease, start: int, records: Sequence[bytes], inbox_start: int, blobs: Blobs
    ) -> None:
        """Write records as `append` does, and drop those before `start`.

        Drop the inbox messages before `inbox_start` too. What is left keeps its positions. Unless
        any message is left, the run lets go of all blobs but these.
        """

    async def post(self, checkpoint_id: str, letter: bytes, blobs: Blobs | None = None) -> None:
        """Add a message to a run's inbox. It needs no lease, and works in any status."""

    async def set_labels(self, checkpoint_id: str, labels: Mapping[str, str]) -> None:
        """Add labels to a run, or change their values. It needs no lease."""

    # Reading runs.

    async def read(self, checkpoint_id: str, start: int = 0) -> list[bytes]:
        """Return a run's journal from position `start` on."""

    async def inbox(self, checkpoint_id: str, start: int = 0) -> list[bytes]:
        """Return the messages that were posted to a run, in order, from index `start` on."""

    async def blobs(self, digests: Collection[str]) -> dict[str, bytes]:
        """Return the blobs with these digests. Leave out any that the store does not have."""

    async def info(self, checkpoint_id: str) -> RunInfo:
        """Return one run's status, names and times."""

    async def find(
        self,
        *,
        order: Order = "newest",
        cursor: str | None = None,
        limit: int = 100,
        **filters: Unpack[RunFilter],
    ) -> list[RunInfo]:
        """Return a page of runs. A `cursor` is that of a run which was found in the same order."""

    async def usage(
        self, *, by_label: str | None = None, **filters: Unpack[RunFilter]
    ) -> dict[str | None, dict[str, int]]:
        """Sum the runs' usage counters for each user, or for each value of the label `by_label`.

        The runs with no user, or without that label, are summed under None.
        """

    # Conversations.

    async def conversation(self, conversation_id: str, start: int = 0) -> list[bytes]:
        """Return a conversation's entries from index `start` on: none, if it is unknown.

        Entries become visible in their order, so an entry's index never changes.
        """

    async def conversations(
        self,
        *,
        conversation_id: str | None = None,
        id_contains: str | None = None,
        user: str | None = None,
        target: str | Collection[str] | None = None,
        updated_since: datetime | None = None,
        updated_before: datetime | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> list[ConversationInfo]:
        """Return the conversations that match every given filter, the last updated first."""

    async def add_entry(self, conversation_id: str, index: int, entry: bytes, at: datetime) -> None:
        """Append an entry that no run made, such as one that takes back earlier ones.

        Raise `RunConflictError` unless the conversation exists and has exactly `index` entries.
        """

    # Keyed items. One has expired if its `expires_at` is `now` or earlier.

    async def put_item(self, item: Item, lease: Lease | None = None) -> None:
        """Store an item, in place of any with its namespace and key.

        Its run, if it names one, must exist. Its conversation need not have begun. A run that
        stores an item gives its `lease`, which fences the write as it does in `append`.
        """

    async def get_item(self, namespace: str, key: str, *, now: datetime) -> Item | None:
        """Return an item, unless there is none or it has expired."""

    async def items(
        self, namespace: str, *, now: datetime, after: str | None = None, limit: int = 100
    ) -> list[Item]:
        """Return a namespace's unexpired items whose keys follow `after`, in code point order."""

    async def delete_item(self, namespace: str, key: str) -> bool:
        """Remove an item, and say whether there was one."""

    async def delete_expired_items(self, now: datetime) -> None:
        """Remove all the items that have expired."""

    # Deleting.

    async def delete(self, checkpoint_id: str, *, if_unchanged: RunInfo | None = None) -> None:
        """Remove a run, with its inbox and items. Raise `RunConflictError` if its owner is alive.

        Raise that too if its status, `created_at` or `updated_at` is not that of `if_unchanged`.
        """

    async def delete_conversation(
        self, conversation_id: str, *, if_unchanged: ConversationInfo | None = None
    ) -> None:
        """Remove a conversation, if there is one, with its entries, runs, forks and items.

        Runs with live owners are removed too, which voids their leases. With `if_unchanged`,
        raise `RunConflictError` instead, and also if the conversation's `length`, `created_at` or
        `updated_at` differs.
        """

    async def delete_user(self, user: str) -> None:
        """Remove a user's runs, items and conversations, and those conversations' runs and forks.

        Runs with live owners are removed too, which voids their leases.
        """
