"""Listening on a port, with uvicorn."""

import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext

import anyio
import uvicorn
from starlette.types import ASGIApp

from graphflow.base.concurrency import task_group

_SHUTDOWN_TIMEOUT = 5  # seconds, for open requests at shutdown


async def listen(
    app: ASGIApp,
    lifespan: AbstractAsyncContextManager[None],
    address: tuple[str, int],
    on_ready: Callable[[str], object] | None,
    on_closing: Callable[[], None],
) -> None:
    """Serve until a signal comes or the caller is cancelled. Either way, shut down in order."""

    class Listener(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            started.set()

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            on_closing()
            await super().shutdown(sockets)

        def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
            # `run` captures them instead, so that the workers drain before a signal takes effect.
            return nullcontext()

    async def run() -> None:
        with anyio.CancelScope(shield=True), uvicorn.Server.capture_signals(listener):
            async with lifespan:
                await listener.serve([bound])
        group.cancel_scope.cancel()

    # With no log_config, uvicorn leaves the application's logging as it is.
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT
    )
    listener, started = Listener(config), anyio.Event()
    host = address[0]
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    # Left to bind or to run the lifespan by itself, uvicorn would exit the process on a failure.
    with socket.create_server(address, family=family) as bound:
        # asyncio sets this only on sockets that it has made, and replies lag 40 ms without it.
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://{name}:{bound.getsockname()[1]}"
        async with task_group() as group:
            group.start_soon(run)
            try:
                await started.wait()
                if on_ready is not None:
                    on_ready(url)
                await anyio.sleep_forever()
            finally:
                listener.should_exit = True
