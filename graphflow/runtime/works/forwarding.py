"""Passing a step's chunks on to whoever reads or watches them."""

from collections.abc import AsyncIterable
from contextlib import nullcontext, suppress
from typing import Any

import anyio

from graphflow.runtime.core.step import Step
from graphflow.runtime.streams.pipe import WINDOW

CLEANUP_SECONDS = 5


async def forward_chunks(step: Step, source: AsyncIterable[Any], *, keep: bool = True) -> list[Any]:
    """Read `source` to its end, or until nobody wants more, and close it. Return what was kept."""
    sink, report = step.sink, step.span.chunk_reporter() if step.span else None
    chunks: list[Any] = []
    countdown = WINDOW
    # Both scopes enclose the whole read, since a generator may hold scopes open as it yields.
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
                    await step.run.checkpoint()
                    if sink is not None:
                        await sink.wait_for_room()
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
    return step.sink is None or step.sink.keep or step.keeps_records or step.span is not None
