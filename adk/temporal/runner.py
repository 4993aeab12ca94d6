"""The Runner whose runs go on in a fleet of workers."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, TypedDict, Unpack, overload

from adk.runner.options import ResumeOptions, check_options
from adk.runner.result import Out_co
from adk.runner.worker import Worker
from adk.stores.postgres.store import PostgresStore
from adk.temporal import schedules
from adk.temporal.driver.worker import serving
from adk.temporal.fleet import Fleet
from adk.temporal.remote import RemoteRunner
from graphflow.base.clock import Clock, system_clock
from graphflow.base.validate import Duration, checked_id, checked_seconds
from graphflow.errors import DefinitionError
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.root import ByNodePath
from graphflow.runtime.observe.callbacks import CallbackHandler


class FleetOptions(TypedDict, total=False):
    """How a TemporalRunner reaches its fleet, and where work runs in it."""

    address: str | None
    """Of the Temporal service. By default TEMPORAL_ADDRESS, or else 127.0.0.1:7233."""
    client_options: Mapping[str, Any]
    """For temporalio's `Client.connect`, such as `namespace`, `api_key` and `tls`."""
    pool: str | None
    """The workers that this target runs on. By default those of its placement, or "default"."""
    placement: Mapping[str, str]
    """The pool of each agent or tool, by name, that is not to run in its caller's process."""
    takeover: Duration
    """How long a worker may be silent before its runs go to another. 10 seconds by default."""
    clock: Clock


class TemporalRunner(RemoteRunner[Out_co]):
    """A Runner that leaves the work to `worker()`s, which may be on any machine."""

    @overload
    def __init__(
        self,
        target: Component[Any, Out_co] | Callable[..., Awaitable[Out_co]],
        *,
        store: PostgresStore,
        **options: Unpack[FleetOptions],
    ) -> None: ...
    @overload
    def __init__(
        self,
        target: Callable[..., Out_co],
        *,
        store: PostgresStore,
        **options: Unpack[FleetOptions],
    ) -> None: ...
    def __init__(
        self, target: Any, *, store: PostgresStore, **options: Unpack[FleetOptions]
    ) -> None:
        if not isinstance(store, PostgresStore):
            raise DefinitionError("All machines must reach the store, so give a PostgresStore.")
        check_options(options, FleetOptions)
        takeover = checked_seconds(options.get("takeover", 10), "takeover=")
        if not takeover >= 1:
            raise DefinitionError("takeover= must be at least 1 second.")
        pool, placement = options.get("pool"), options.get("placement", {})
        if not isinstance(placement, Mapping) or not all(isinstance(n, str) for n in placement):
            raise DefinitionError('placement= takes pools by name, as in {agent.name: "gpu"}.')
        for name in (*placement.values(), *([] if pool is None else [pool])):
            checked_id(name, "A pool's name")
        connection = dict(options.get("client_options", {}))
        if address := options.get("address"):
            connection["target_host"] = address
        clock = options.get("clock", system_clock)
        super().__init__(target, Fleet(store, connection, placement, takeover, clock), pool)
        self._given = target

    def worker(
        self,
        *,
        deps: Any = None,
        callbacks: ByNodePath[CallbackHandler] = (),
        concurrency: int = 100,
        drain: Duration = 30,
    ) -> AbstractAsyncContextManager[Worker[Out_co]]:
        """Run up to `concurrency` of this target's runs at once, as a member of its pool.

        When the block ends, they have `drain` to finish, and the rest go to other workers.
        """
        options: ResumeOptions = {"deps": deps, "callbacks": callbacks}
        return serving(self, options, concurrency, drain)

    async def schedule(
        self,
        schedule_id: str,
        value: Any = None,
        *,
        cron: str,
        time_zone: str = "UTC",
        overlap: bool = False,
    ) -> None:
        """Start a run at each time of `cron`, with an id such as "report-2030-01-31T09:00:00Z".

        A time is skipped while the last run is going on, unless `overlap`. Calling this again
        replaces the schedule.
        """
        id = checked_id(schedule_id, "schedule_id")
        data = self.target.inputs.dump(value, "The input")
        await schedules.put(self._fleet, await self._queue(), id, cron, data, time_zone, overlap)

    async def unschedule(self, schedule_id: str) -> bool:
        """Start no more runs for a schedule. Return False if there was none."""
        return await schedules.drop(self._fleet, checked_id(schedule_id, "schedule_id"))
