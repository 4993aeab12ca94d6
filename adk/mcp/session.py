"""One session with a server, owned from open to close by one task.

The SDK's session has to be closed by the task that opened it, and dies with that task's loop. So
the owner has a thread and a loop of its own, and any task on any loop may use or close the session.
"""

import atexit
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import anyio.to_thread
from anyio.from_thread import BlockingPortal
from mcp import Client

from adk.mcp.failures import Failures
from adk.mcp.transports import Http, Stdio, Streams

T = TypeVar("T")


class Session:
    """Starts connecting when it is made."""

    retired = False
    """The server is gone, or the session is closing. It is never opened again."""
    _client: Client
    _failure: Exception | None = None

    def __init__(self, transport: Stdio | Http, failures: Failures, timeout: float) -> None:
        self._transport, self._failures, self._timeout = transport, failures, timeout
        started: Future[BlockingPortal] = Future()
        self._thread = threading.Thread(
            target=anyio.run, args=(self._own, started), name="graphflow-mcp", daemon=True
        )
        self._thread.start()
        self._portal = started.result()
        self._stopping = threading.Lock()
        atexit.register(self._end)

    @property
    def usable(self) -> bool:
        """Whether it takes requests. A forked process has the session, but not its thread."""
        return not self.retired and self._thread.is_alive()

    async def connected(self) -> None:
        """Wait for the handshake. Raises MCPConnectionError."""
        try:
            await self._portal.call_async(self._settled.wait, abandon_on_cancel=True)
        except (CancelledError, RuntimeError):
            raise self._failures.closed() from None
        if self._failure is not None:
            raise self._failures.of_connecting(self._failure)

    async def ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request. Cancelling this tells the server to stop."""
        sent = False

        async def send() -> T:
            nonlocal sent
            sent = True
            return await request(self._client)

        try:
            return await self._portal.call_async(send, abandon_on_cancel=True)
        except Exception as error:
            failure = self._failures.of_request(error) if sent else self._failures.closed()
        raise failure  # Without the SDK's error as its context, which may quote a secret.

    async def aclose(self) -> None:
        """End the session, and wait until its process and connections are gone."""
        self.retired = True
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._end, limiter=anyio.CapacityLimiter(1))

    def _end(self) -> None:
        with self._stopping:
            if self._thread.is_alive():
                self._portal.start_task_soon(self._portal.stop, True)
                self._thread.join()
        atexit.unregister(self._end)

    async def _own(self, started: "Future[BlockingPortal]") -> None:
        self._settled = anyio.Event()
        async with BlockingPortal() as portal:
            started.set_result(portal)
            try:
                with anyio.fail_after(self._timeout) as handshake:
                    # A tool that has run has run, whether or not its result fits its own schema.
                    client = Client(self._watched(), cache=None, validate_tool_results=False)
                    async with client as self._client:
                        handshake.deadline = float("inf")
                        self._settled.set()
                        await anyio.sleep_forever()
            except Exception as error:
                self.retired, self._failure = True, error
                self._settled.set()
            await portal.sleep_until_stopped()

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[Streams]:
        """The transport, with its end noticed: a call that is never sent has a known outcome."""
        forward, incoming = anyio.create_memory_object_stream[Any]()

        async def relay(source: Any) -> None:
            with forward, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in source:
                    await forward.send(message)
                self.retired = True

        with forward, incoming:
            async with self._transport.open() as (read, write), anyio.create_task_group() as group:
                group.start_soon(relay, read)
                yield incoming, write
                group.cancel_scope.cancel()
