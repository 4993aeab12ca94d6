"""A call of a store, on its way to a session's thread and back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

import anyio
from anyio.lowlevel import EventLoopToken

from adk.stores.store import Lease

if TYPE_CHECKING:
    from adk.stores.sql.session import Session

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Job(Generic[T]):
    """Some work, and then its result or error."""

    work: Callable[["Session"], T]
    writes: bool = False
    stakes: Lease | None = None
    """A lease whose owner counts as dead if the job fails."""
    ends: bool = False
    """Whether that lease is over if the job succeeds, too."""
    renews: Lease | None = None
    """The lease of a renewal. All the renewals of a batch are done as one."""
    waiter: tuple[EventLoopToken, anyio.Event] | None = None
    result: T = field(init=False, repr=False)
    error: Exception | None = None
