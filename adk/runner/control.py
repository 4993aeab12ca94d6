"""Keeping a running segment's lease alive, and stopping the segment when asked."""

import math
from contextlib import suppress
from typing import ClassVar

import anyio
import anyio.lowlevel

from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.runner.claim import Claim
from graphflow.base.concurrency import Notifier
from graphflow.errors import StoreError
from graphflow.journal.inbox import Inbox
from graphflow.runtime.core.run import StopRequest

POLL_SECONDS = 0.1


class Control:
    """Watches the store for one segment."""

    _live: ClassVar[dict[tuple[str, object], "Control"]] = {}

    def __init__(self, claim: Claim, inbox: Inbox, heeded: int) -> None:
        self.claim, self.inbox = claim, inbox
        self.heeded = heeded
        """How many letters have been looked at for a request to cancel."""
        self.scope = anyio.CancelScope()
        self.stop_request = StopRequest()
        self.requested = False
        self.cancelled = False
        """The request came from a user, and not from a worker that shuts down."""
        self.error: Exception | None = None
        """Why the run cannot go on: another process has taken it over."""
        self.mail, self._rest = Notifier(), Notifier()
        self._watching, self._renewing = True, False

    @classmethod
    async def notify(cls, checkpoint_id: str) -> None:
        """If the run is going on this event loop, let it read its inbox now."""
        if control := cls._live.get(_key(checkpoint_id)):
            await control.read_letters()

    def __enter__(self) -> None:
        """Let `notify` find this segment."""
        self._live[_key(self.claim.lease.checkpoint_id)] = self

    def __exit__(self, *_: object) -> None:
        if self._live.get(key := _key(self.claim.lease.checkpoint_id)) is self:
            del self._live[key]

    def stop(self, when: str = "now", timeout: float | None = None) -> None:
        """End the segment at a safe point, or where it stands once `timeout` has passed."""
        self.requested = True
        if when == "now":
            self.scope.cancel()
            return
        self.stop_request.add(when)
        deadline = anyio.current_time() + (math.inf if timeout is None else timeout)
        self.scope.deadline = min(self.scope.deadline, deadline)
        self.mail.notify()

    async def watch(self) -> None:
        """Renew the lease until `end_watch`. The more runs there are, the less often each does."""
        while self._watching:
            with anyio.move_on_after(min(POLL_SECONDS + len(self._live) / 1000, 2)):
                await self._rest.wait()
                return
            self._renewing = True
            try:
                with suppress(StoreError):  # If that lasts, the next commit will say so.
                    if await self.claim.store.renew(self.claim.lease) > self.heeded:
                        await self.read_letters()
            except RunConflictError as error:
                self.error = error
                self.scope.cancel()
                return
            self._renewing = False

    def end_watch(self) -> bool:
        """Let `watch` return, which is far cheaper than to cancel it. Say if it will at once."""
        self._watching = False
        self._rest.notify()
        return not self._renewing

    async def read_letters(self) -> None:
        """Fetch new letters, and heed those that ask to cancel."""
        await self.inbox.refresh()
        heeded, self.heeded = self.heeded, self.inbox.length
        for index, request in self.inbox.cancels.items():
            if index >= heeded:
                self.cancelled = True
                self.stop(request["cancel"], request["timeout"])
        self.mail.notify()

    async def missed_a_cancel(self) -> bool:
        """Whether a request to cancel has come for a segment that ended without heeding it."""
        with suppress(StoreError, CheckpointNotFoundError):  # The run is stored, so this is extra.
            await self.read_letters()
        return self.cancelled


def _key(checkpoint_id: str) -> tuple[str, object]:
    """Runs of two stores may share a key. One of them then gets its letters by polling."""
    return checkpoint_id, anyio.lowlevel.current_token().native_token
