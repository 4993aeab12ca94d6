"""A TemporalRunner for the suite that every runner has to pass."""

import copy
import secrets

import anyio

from adk.runner.segment import Segment
from adk.temporal import TemporalRunner
from tests.temporal.service import temporal_address


class Served(TemporalRunner):
    """Has a worker of its own while a call lasts, so it is that call's code and deps that run.

    The worker is in this process, since the suite's targets close over the tests' variables.
    """

    def __init__(self, target, **options):
        super().__init__(target, address=temporal_address(), takeover=2, **options)

    async def _prepare_for(self, options):
        await self._fleet.client()

    async def _drive(self, opened):
        if not isinstance(opened, Segment):
            return opened
        alone = copy.copy(self)
        alone._pool = secrets.token_hex(4)
        given = {name: opened.options.get(name, ()) for name in ("deps", "callbacks")}
        with anyio.CancelScope(shield=True) as starting:
            async with alone.worker(drain=0, **given):
                starting.shield = False
                result = await TemporalRunner._drive(alone, opened)
        # Leave the run to the default pool, where the suite's own workers are.
        sql = "DELETE FROM fleet_queues WHERE queue = :queue RETURNING 1"
        await self._fleet.tables.rows(sql, queue=await alone._queue())
        return result
