"""Telling a fleet about the events and cancels that a client has stored."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Unpack

from adk.errors import CheckpointNotFoundError, TemporalError
from adk.runner.client import RunClient
from adk.stores.postgres.store import PostgresStore
from adk.temporal.fleet import Fleet, FleetOptions


class FleetWaker:
    """The `Waker` of a fleet.

    Args:
        pools: By target, the pool for runs that have never had one, such as forks. A target that
            is not in it goes by the fleet's placement.
    """

    def __init__(self, fleet: Fleet, pools: Mapping[str, str]) -> None:
        self._fleet, self._pools = fleet, pools

    def client(self) -> RunClient:
        """A client whose changes this announces."""
        return RunClient(self._fleet.store, clock=self._fleet.clock, waker=self)

    async def prepare(self) -> None:
        await self._fleet.client()
        await self._fleet.tables.fleet_id()

    async def wake(self, checkpoint_id: str) -> None:
        fleet = self._fleet
        if (queue := (await fleet.assignments.standing(checkpoint_id)).queue) is None:
            target = (await fleet.retrying_store.info(checkpoint_id)).target
            queue = await fleet.queue(target, self._pools.get(target) or fleet.pool_of(target))
        await fleet.wake(checkpoint_id, queue)

    async def announce_cancel(self, checkpoint_id: str) -> None:
        with suppress(CheckpointNotFoundError, TemporalError):  # The cancel itself is stored.
            await self.cancel_children(checkpoint_id)
            await self._fleet.announce_stop(checkpoint_id)
            await self.wake(checkpoint_id)  # Its workflow may be waiting for a timer, and can end.

    async def cancel_children(self, checkpoint_id: str) -> None:
        """Cancel the child runs of a run that has ended, which a timer might otherwise wake.

        If the parent is resumed, it resumes them.
        """
        for child_id in await self._fleet.assignments.unfinished_children(checkpoint_id):
            with suppress(CheckpointNotFoundError):
                await self.client().cancel(child_id)


def fleet_client(store: PostgresStore, **options: Unpack[FleetOptions]) -> RunClient:
    """A client that needs no target, and wakes the runs that it cancels or sends events to."""
    return FleetWaker(Fleet(store, options), {}).client()
