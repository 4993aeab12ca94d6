import anyio

from adk import MemoryStore
from adk.testing import Effects, assert_durable


class World(Effects):
    """The outside, as a program's steps see it through `ctx.deps`."""

    def act(self, ctx):
        self.record(ctx.address, key=ctx.idempotency_key)

    def pay(self, ctx):
        """A service that takes no key, and that a run must never call twice from one step."""
        assert ctx.address not in self.recorded, "a tool that must not repeat ran again"
        self.act(ctx)


async def crash_at_every_write(target, value, new_store=MemoryStore, events=()):
    """Return the output, which has to be the same after any crash."""
    world = World()
    result = await assert_durable(
        target,
        value,
        answers=lambda interrupt: True,
        events=events,
        deps=world,
        effects=world,
        conversation_id="c",
        new_store=new_store,
    )
    return result.output


async def settled_status(runner, id):
    with anyio.fail_after(20):
        while (status := await runner.status(id)) == "running":
            await anyio.sleep(0.01)
    return status
