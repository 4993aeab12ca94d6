from contextlib import suppress

import anyio

from adk import CheckpointNotFoundError, Completed, MemoryStore, Rerun, Runner
from adk.testing import CrashingStore, SimulatedCrash
from graphflow.testing import FakeClock


class World:
    """The outside, as a program's steps see it through `ctx.deps`."""

    def __init__(self):
        self.effects = []
        self.committed = []
        """At each crash: how many effects there had been, and the steps that were stored."""

    def act(self, ctx):
        self.effects.append((ctx.address, ctx.idempotency_key))

    def addresses(self, since=0):
        return [address for address, _ in self.effects[since:]]

    def answer(self, pause):
        if pause.kind != "unknown_outcome":
            return True
        happened = pause.address.rpartition("/")[0] in self.addresses()
        return Completed("paid") if happened else Rerun()


async def drive(target, value, store):
    """Take a run to its end as an operator would, and return its result and its world."""
    world, clock = World(), FakeClock()
    runner = Runner(target, store=store, clock=clock)
    for _ in range(100):
        with suppress(SimulatedCrash):
            try:
                result = await runner.read("a")
            except CheckpointNotFoundError:
                await runner.run(value, checkpoint_id="a", conversation_id="c", deps=world)
                continue
            if result.status == "completed":
                await runner.check("a", deps=world)
                return result, await runner.messages("c"), world
            clock.advance(60)
            if any(pause.kind == "event" for pause in result.interrupts):
                await runner.send_event("a", "go", 1)
            # One at a time, so that the others have to stay as they are.
            asked = [pause for pause in result.interrupts if pause.kind not in ("timer", "event")]
            await runner.resume("a", {p.id: world.answer(p) for p in asked[-1:]}, deps=world)
            continue
        with suppress(CheckpointNotFoundError):
            ended = {step.address for step in await runner.history("a") if step.finished_at}
            world.committed.append((len(world.effects), ended))
    raise AssertionError("the run never ended")


def outcome(result, conversation):
    said = [[(each.role, each.text) for each in m] for m in (result.messages, conversation)]
    return result.output, result.usage, result.stop_reason, said


async def crash_at_every_write(target, value, new_store=MemoryStore):
    """Check each crash against the run that has none. Return that run's output."""
    *expected, calm = await drive(target, value, new_store())
    for write in range(1, 1000):
        for moment in ({"before": write}, {"after": write}):
            store = CrashingStore(new_store(), **moment)
            *found, world = await drive(target, value, store)
            if not store.crashed:
                assert write > 2
                return expected[0].output
            assert outcome(*found) == outcome(*expected), moment
            assert_nothing_repeated(world, calm, moment)
    raise AssertionError("the writes never ended")


def assert_nothing_repeated(world, calm, moment):
    assert set(world.addresses()) == set(calm.addresses()), moment
    assert len(set(world.effects)) == len(set(world.addresses())), "a step's key changed"
    for count, ended in world.committed:
        for address in world.addresses(since=count):
            assert not any(f"{address}/".startswith(f"{each}/") for each in ended), moment
    payments = [address for address in world.addresses() if "/pay" in address]
    assert len(payments) == len(set(payments)), moment


async def settled_status(runner, id):
    with anyio.fail_after(20):
        while (status := await runner.status(id)) == "running":
            await anyio.sleep(0.01)
    return status
