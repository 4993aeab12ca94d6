"""Keeping a running segment's lease alive, and stopping the segment when that is asked for."""

import math
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import ClassVar

import anyio
import anyio.lowlevel

from adk.errors import RunConflictError
from adk.stores.store import Lease, Store
from graphflow.base.concurrency import Notifier
from graphflow.base.repeating import repeating
from graphflow.errors import StoreError
from graphflow.journal.inbox import Inbox
from graphflow.journal.log import RunLog
from graphflow.runtime.core.durability import StopRequest

POLL_SECONDS = 0.1
"""How often the Runner looks in its store for what other processes have done."""
_MAX_RENEWAL_SECONDS = 2


class LeaseKeeper:
    """Renews one segment's lease. Each renewal also tells whether the inbox has grown."""

    _active: ClassVar[dict[tuple[str, object], "LeaseKeeper"]] = {}
    """The keepers of this process's running segments, by `_key`."""

    def __init__(self, store: Store, lease: Lease, log: RunLog, overruled: int) -> None:
        self._store, self.lease = store, lease
        self.open_inbox(log)
        self.inbox_offset = max(log.inbox_offset, overruled)
        """The requests to cancel before this index have been obeyed or overruled."""
        self.scope = anyio.CancelScope()
        """The segment runs in this scope, which is cancelled to stop it where it stands."""
        self.stop_request = StopRequest()
        self.is_stopping = False
        self.is_cancelled = False
        """It is stopping because of `Runner.cancel`, and not only because its worker shuts down."""
        self.lease_lost: RunConflictError | None = None
        self.changed = Notifier()
        """Is notified when the inbox has been read, or a stop at a safe point is asked for."""

    @classmethod
    async def notify(cls, checkpoint_id: str) -> None:
        """If the run is going on this event loop, let it read its inbox now."""
        if keeper := cls._active.get(_key(checkpoint_id)):
            await keeper.read_inbox()

    def __enter__(self) -> None:
        """Let `notify` find this keeper."""
        self._key = _key(self.lease.checkpoint_id)
        self._active[self._key] = self

    def __exit__(self, *_: object) -> None:
        if self._active.get(self._key) is self:
            del self._active[self._key]

    def open_inbox(self, log: RunLog) -> None:
        """Read the inbox from the first message that this journal needs."""
        read = partial(self._store.inbox, self.lease.checkpoint_id)
        self.inbox = Inbox(self._store, read, log.own_continued)

    def stop(self, when: str = "now", timeout: float | None = None) -> None:
        """End the segment at a safe point, or where it stands once `timeout` has passed."""
        self.is_stopping = True
        if when == "now":
            self.scope.cancel()
            return
        deadline = anyio.current_time() + (math.inf if timeout is None else timeout)
        self.stop_request.add(when, deadline)
        self.scope.deadline = min(self.scope.deadline, deadline)
        self.changed.notify()

    def renewing(self) -> AbstractAsyncContextManager[None]:
        """Renew the lease in the background for as long as the block lasts."""
        return repeating(self._renew, self._renewal_interval)

    async def read_inbox(self) -> None:
        """Fetch new inbox messages, and obey those that ask to cancel."""
        await self.inbox.refresh()
        first_new, self.inbox_offset = self.inbox_offset, self.inbox.length
        for index, request in self.inbox.cancels.items():
            if index >= first_new:
                self.is_cancelled = True
                self.stop(request["cancel"], request["timeout"])
        self.changed.notify()

    @classmethod
    def _renewal_interval(cls) -> float:
        """Each running segment adds a millisecond, so that renewals do not swamp the store."""
        return min(POLL_SECONDS + len(cls._active) / 1000, _MAX_RENEWAL_SECONDS)

    async def _renew(self) -> None:
        try:
            if await self._store.renew(self.lease) > self.inbox_offset:
                await self.read_inbox()
        except StoreError:
            pass  # If the fault lasts, the next commit reports it.
        except RunConflictError as error:
            self.lease_lost = error
            self.scope.cancel()
        except Exception:
            self.scope.cancel()  # Nothing renews the lease from now on.
            raise


def _key(checkpoint_id: str) -> tuple[str, object]:
    """A run on this event loop. If two stores' runs share an id, one relies on polling alone."""
    return checkpoint_id, anyio.lowlevel.current_token().native_token
