"""Real TemporalRunners and real workers, arranged for the suite that every runner has to pass.

That suite expects a call to run its own runner's code with its own `deps`, and nothing to go on by
itself unless a test starts a worker. So each call goes to a pool of its own, whose one worker lasts
as long as the call. The workers are in this process, since the targets close over tests' variables.
"""

import secrets
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import anyio

from adk.temporal import TemporalRunner
from graphflow.base.concurrency import run_blocking
from graphflow.runtime.core.component import Component
from tests.temporal.service import temporal_address


class Served:
    """Stands in for a runner. `pools` are those that the test's calls have used so far."""

    def __init__(self, pools, target, **options):
        self.pools = pools
        # A fleet refuses default names, so give the suite's targets theirs as if by `name=`.
        if isinstance(target, Component):
            target.__work__().is_named = True
        elif getattr(target, "__name__", None) == "<lambda>":
            target.__name__ = "job"
        self.in_pool = partial(
            TemporalRunner, target, address=temporal_address(), takeover=2, **options
        )
        self.runner = self.in_pool()

    def __getattr__(self, name):
        return getattr(self.runner, name)

    async def run(self, *arguments, **options):
        async with self.serving(options) as runner:
            return await runner.run(*arguments, **options)

    async def resume(self, *arguments, **options):
        async with self.serving(options) as runner:
            return await runner.resume(*arguments, **options)

    @asynccontextmanager
    async def stream(self, *arguments, **options):
        async with self.serving(options) as runner, runner.stream(*arguments, **options) as run:
            yield run

    @asynccontextmanager
    async def stream_resume(self, *arguments, **options):
        async with (
            self.serving(options) as runner,
            runner.stream_resume(*arguments, **options) as run,
        ):
            yield run

    def run_sync(self, *arguments, **options):
        return run_blocking("run", partial(self.run, *arguments, **options))

    def resume_sync(self, *arguments, **options):
        return run_blocking("resume", partial(self.resume, *arguments, **options))

    @asynccontextmanager
    async def worker(self, **options):
        """The default pool's worker, beside one for each pool that may hold a paused run."""
        async with AsyncExitStack() as stack:
            for pool in self.pools:
                await stack.enter_async_context(self.in_pool(pool=pool).worker(**options))
            yield await stack.enter_async_context(self.runner.worker(**options))

    @asynccontextmanager
    async def serving(self, options):
        """A runner in a new pool. Its worker takes over the options that cannot travel."""
        self.pools.append(pool := secrets.token_hex(4))
        runner = self.in_pool(pool=pool)
        given = {name: options.pop(name) for name in ("deps", "callbacks") if name in options}
        with anyio.CancelScope(shield=True) as starting:
            async with runner.worker(drain=0, **given):
                starting.shield = False
                yield runner
