"""A parent and a placed child, with their workers in this process."""

from contextlib import AsyncExitStack, asynccontextmanager

from adk import Agent
from graphflow import Context, StepError


@asynccontextmanager
async def placed(cluster, parent, child):
    """The parent's runner, with `child` in a pool of its own."""
    runner = cluster.runner(parent, placement={child.name: "far"})
    async with AsyncExitStack() as workers:
        await workers.enter_async_context(runner.worker(deps="home"))
        await workers.enter_async_context(cluster.runner(child, pool="far").worker(deps="far"))
        yield runner


def custom(run):
    return type("child", (Agent,), {"run": staticmethod(run)})()


def calling(child, **policies):
    async def parent(ctx: Context) -> str:
        try:
            return await ctx.call(child, "go", **policies)
        except StepError as error:
            return error.type_name

    return parent


async def child_of(runner):
    (run,) = [run for run in await runner.list_runs() if run.target == "child"]
    return run
