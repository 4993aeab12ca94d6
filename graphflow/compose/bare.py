"""A bare call: `invoke` or `stream` on a Runnable. It has no Runner, and so no journal."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, NoReturn

from graphflow.base.concurrency import task_group
from graphflow.errors import DefinitionError, UsageError
from graphflow.messages.chunks import Chunks, concat
from graphflow.runtime.core.scope import Scope
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Abort
from graphflow.runtime.streams.pipe import Pipe
from graphflow.runtime.streams.readers import Reader, Subscription, unwrap_reader
from graphflow.runtime.works.forwarding import forward_chunks
from graphflow.values.copying import copy_data


class StreamedInput:
    """An input that arrives in chunks."""

    def __init__(self, chunks: AsyncIterable[Any]) -> None:
        if not isinstance(chunks, AsyncIterable):
            raise DefinitionError(
                f"collect() and transform() take an async iterator, not a {type(chunks).__name__}. "
                "For a whole value, call invoke() or stream()."
            )
        self._chunks = chunks

    async def execute(self, root: Step) -> Any:
        """Run `root` on the chunks, reading them no faster than it does."""
        # This step is never executed. It only holds the pipe for `forward_chunks`.
        reader = Step(root.run, None, "input", root.work, Scope())
        source = unwrap_reader(self._chunks)
        if isinstance(source, Subscription):  # Another graph's output joins as it would there.
            pipe = Pipe(source.pipe.join)
        else:
            pipe = Pipe(partial(concat, chunk_type=root.work.input_type))
        reader.stream_to(pipe)
        stream = Subscription(pipe)

        async def read() -> None:
            kept = await forward_chunks(reader, self._chunks, keep=not root.work.takes_stream)
            pipe.finish(Chunks(kept))

        async with task_group() as group:
            group.start_soon(read)
            result = await root.execute(stream)
            stream.close()
        return result


async def execute(root: Step, value: Any) -> Any:
    """Run a root step. Unless its output is streamed, return that as one value."""
    try:
        if type(value) is StreamedInput:
            result = await value.execute(root)
        else:
            result = await root.execute(copy_data(value))  # The caller may use it again.
        return root.work.value_of(result) if root.sink is None else result
    except Abort as abort:
        error = abort.error
    raise error  # Outside the `except`, so that the Abort is not in its traceback.


class StreamContextManager(AbstractAsyncContextManager[AsyncIterator[Any]]):
    """What `stream()` returns: a context manager, with a clear error if it is iterated directly."""

    def __init__(self, root: Step, value: Any) -> None:
        self._block = _run_streaming(root, value)

    async def __aenter__(self) -> AsyncIterator[Any]:
        return await self._block.__aenter__()

    async def __aexit__(self, *failure: Any) -> bool | None:
        return await self._block.__aexit__(*failure)

    def __aiter__(self) -> NoReturn:
        raise UsageError(
            "A stream is read inside a block, which stops the run when it is left: "
            "`async with runnable.stream(value) as chunks:`, then `async for chunk in chunks:`."
        )

    __await__ = __iter__ = __aiter__


@asynccontextmanager
async def _run_streaming(root: Step, value: Any) -> AsyncIterator[AsyncIterator[Any]]:
    """Run a root step while the block lasts. An error is raised after the last chunk."""
    pipe = Pipe(root.work.join)
    root.stream_to(pipe)

    async def produce() -> None:
        try:
            pipe.finish(await execute(root, value))
        except Exception as error:
            pipe.end(error)

    chunks = Reader(Subscription(pipe))
    try:
        async with task_group() as group:
            group.start_soon(produce)
            yield chunks
            group.cancel_scope.cancel()
    finally:
        if not pipe.ended:
            pipe.end(UsageError("The run has stopped. Read its chunks in the `async with` block."))
