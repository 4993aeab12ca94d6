"""A stored time prints as the original did."""

from datetime import datetime

import pytest
from pydantic import BaseModel

from adk import Runner
from graphflow import Context


@pytest.mark.parametrize(
    "text", ["2027-03-24T09:00:00Z", "2027-03-24T09:00:00+02:00"], ids=["utc", "offset"]
)
@pytest.mark.parametrize("made_by", ["python", "pydantic", "astimezone"])
async def test_a_prompt_that_prints_a_stored_time_is_the_same_on_replay(text, made_by):
    class Booking(BaseModel):
        at: datetime

    def book() -> Booking:
        at = datetime.fromisoformat(text)
        return Booking(at={"python": at, "pydantic": text, "astimezone": at.astimezone()}[made_by])

    async def job(ctx: Context) -> str:
        prompt = await ctx.step("ask", str, f"Confirm {await ctx.step('book', book)}")
        await ctx.wait_for_event("go")
        return prompt

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    await runner.send_event("a", "go")
    assert (await runner.resume("a")).output == f"Confirm {book()}"
