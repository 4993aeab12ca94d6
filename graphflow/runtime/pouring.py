"""Passing a step's chunks on to whoever reads or watches them."""

from collections.abc import AsyncIterable
from contextlib import nullcontext, suppress
from typing import Any

import anyio

from graphflow.runtime.pipe import WINDOW
from graphflow.runtime.step import Step

CLEANUP_SECONDS = 5


async def pour(step: Step, source: AsyncIterable[Any], *, keep: bool = True) -> list[Any]:
    """Read `source` to its end, or until nobody wants more, and close it. Return what was kept."""
    sink, report = step.sink, step.watch.chunk_reporter() if step.watch else None
    chunks: list[Any] = []
    countdown = WINDOW
    # Both scopes enclose the whole read, since the source may hold scopes of its own while paused.
    with sink.wanted if sink else nullcontext(), anyio.CancelScope() as cleanup:
        try:
            async for chunk in source:
                if keep:
                    chunks.append(chunk)
                if report is not None:
                    report(chunk)
                if sink is not None:
                    sink.put(chunk)
                if not (countdown := countdown - 1):
                    countdown = WINDOW
                    await step.run.breathe()
                    if sink is not None:
                        await sink.room()
        except BaseException:
            if close := getattr(source, "aclose", None):
                cleanup.shield = True
                cleanup.deadline = anyio.current_time() + CLEANUP_SECONDS
                with suppress(anyio.get_cancelled_exc_class()):
                    await close()
            raise
    return chunks


def result_is_needed(step: Step) -> bool:
    """Whether anything but the readers of a step's stream will look at its result."""
    return step.sink is None or bool(step.sink.keep or step.run.journal or step.past or step.watch)
