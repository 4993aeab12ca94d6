"""Running work with no Runner, and so with no journal."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, NoReturn

from graphflow.base.concurrency import task_group
from graphflow.errors import DefinitionError, UsageError
from graphflow.messages.chunks import Chunks, concat
from graphflow.runtime.pipe import Pipe
from graphflow.runtime.pouring import pour
from graphflow.runtime.signals import Abort
from graphflow.runtime.step import Scope, Step
from graphflow.runtime.streams import Reader, Tap


class Feed:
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
        reader = Step(root.run, None, "input", root.work, Scope())
        reader.sink = pipe = Pipe(lambda chunks: concat(chunks, root.work.input_type))
        pipe.used = True
        stream = Tap(pipe)

        async def read() -> None:
            kept = await pour(reader, self._chunks, keep=not root.work.takes_stream)
            pipe.finish(Chunks(kept))

        async with task_group() as group:
            group.start_soon(read)
            result = await root.execute(stream)
            stream.close()
        return result


async def execute(root: Step, value: Any) -> Any:
    """Run a root step. Unless its output is streamed, return that as one value."""
    try:
        result = await (value.execute(root) if type(value) is Feed else root.execute(value))
        return root.work.value_of(result) if root.sink is None else result
    except Abort as abort:
        error = abort.error
    raise error


class Streaming(AbstractAsyncContextManager[AsyncIterator[Any]]):
    """A run that has yet to be entered. It tells whoever skips the `async with` what to write."""

    def __init__(self, root: Step, value: Any) -> None:
        self._block = _streaming(root, value)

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
async def _streaming(root: Step, value: Any) -> AsyncIterator[AsyncIterator[Any]]:
    """Run a root step for as long as the block lasts. Its failure comes after its last chunk."""
    root.sink = pipe = Pipe()

    async def produce() -> None:
        try:
            pipe.finish(await execute(root, value))
        except Exception as error:
            pipe.end(error)

    chunks = Reader(Tap(pipe))
    try:
        async with task_group() as group:
            group.start_soon(produce)
            yield chunks
            group.cancel_scope.cancel()
    finally:
        if not pipe.ended:
            pipe.end(UsageError("The run has stopped. Read its chunks in the `async with` block."))
