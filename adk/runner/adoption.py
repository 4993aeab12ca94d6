"""Giving up on a run that kills every worker that adopts it."""

import logging

from adk.runner.claim import Claim

logger = logging.getLogger("graphflow")

MAX_ADOPTIONS = 5
"""How often in a row workers adopt a crashed run that commits no new step."""


async def give_up(claim: Claim, now: int) -> None:
    """Leave the run failed, which workers do not take up."""
    reason = (
        f"Workers adopted run {claim.lease.checkpoint_id!r} {MAX_ADOPTIONS} times in a row, and "
        "each time it crashed before a step was committed. A step may be killing its process, as "
        "by using up the memory, or the store may be refusing its result. Mend that, and resume it."
    )
    await claim.end("failed", now, letters=claim.stored.inbox_offset, error=["Crashed", reason])
    logger.error("%s", reason)
