"""What an operator does with a run, in the same way on the released code and on today's."""

from adk import Completed, Rerun, Runner
from graphflow.testing import FakeClock


class Operator:
    """Takes one run along, on a clock of its own, and keeps the effects of its steps."""

    def __init__(self, target, store, id, clock=None, effects=()):
        self.id, self.clock, self.effects = id, clock or FakeClock(), list(effects)
        self.runner = Runner(target, store=store, clock=self.clock)

    async def start(self, value, conversation_id=None):
        ids = {"checkpoint_id": self.id, "conversation_id": conversation_id or self.id}
        return await self.runner.run(value, deps=self.effects, **ids)

    async def resume(self, answers=None):
        return await self.runner.resume(self.id, answers, deps=self.effects)

    async def go_on(self, result):
        """See to one of the interrupts, so that the others have to stay as they are."""
        for interrupt in reversed(result.interrupts):
            if interrupt.kind == "unknown_outcome":
                has_acted = interrupt.address.rpartition("/")[0] in dict(self.effects)
                return await self.resume(
                    {interrupt.id: Completed("paid") if has_acted else Rerun()}
                )
            if interrupt.kind not in ("timer", "event"):
                return await self.resume({interrupt.id: True})
            if interrupt.wake_at is None:
                await self.runner.send_event(self.id, "go", 1)
                return await self.resume()
        self.clock.advance(30)
        return await self.resume()

    async def finish(self, result):
        for _ in range(20):
            if result.status == "completed":
                return result
            result = await self.go_on(result)
        raise AssertionError(f"Run {self.id!r} never ended.")


async def have_first_turn(target, store, conversation_id):
    operator = Operator(target, store, f"{conversation_id}, first turn")
    await operator.finish(await operator.start("hello", conversation_id))
