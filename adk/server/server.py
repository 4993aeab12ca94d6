"""The Server: an ASGI app for agents, graphs and functions."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any

import anyio
from starlette.types import Receive, Scope, Send

from adk.agents.frontend import FrontendTool
from adk.runner.runner import PrivateStore, Runner
from adk.server.app import build_app
from adk.server.errors import ApiError
from adk.server.http.access import Access, Auth, is_loopback
from adk.server.http.listening import listen
from adk.server.http.middleware import MAX_DEPTH
from adk.server.http.responses import error_response
from adk.server.service.service import Service
from adk.server.service.target import ServedTarget
from adk.stores.store import Store
from graphflow.base.validate import Duration, check_counts
from graphflow.errors import DefinitionError, UsageError
from graphflow.runtime.observe.callbacks import CallbackHandler

logger = logging.getLogger("graphflow")


class Server:
    """Offers its targets over REST, server-sent events, AG-UI and MCP, and runs them.

    Call `serve`, give it to any ASGI server, or mount it in another app.
    """

    def __init__(
        self,
        *targets: Any,
        store: Store | None = None,
        runner: Callable[..., Runner[Any]] = Runner,
        deps: Any = None,
        callbacks: Sequence[CallbackHandler] = (),
        concurrency: int = 256,
        drain: Duration = 30,
        token: str | None = None,
        auth: Auth | None = None,
        allowed_hosts: Collection[str] = (),
        allowed_origins: Collection[str] = (),
        max_body_bytes: int = 1024 * 1024,
        max_depth: int = 64,
        max_streams: int = 1000,
        user_share: float = 0.05,
        frontend_tools: Sequence[FrontendTool] = (),
    ) -> None:
        check_counts(max_body_bytes=max_body_bytes, max_depth=max_depth)
        if max_depth > MAX_DEPTH:
            raise DefinitionError(f"max_depth= must be at most {MAX_DEPTH}, not {max_depth}.")
        if any(isinstance(target, Runner) for target in targets):
            raise DefinitionError("Give the Server the Runner's target, and its store as store=.")
        store = PrivateStore() if store is None else store
        self._access = Access(token, auth, allowed_hosts, allowed_origins, store)
        self._service = Service(
            [ServedTarget(target, runner(target, store=store)) for target in targets],
            deps=deps,
            callbacks=callbacks,
            drain=drain,
            concurrency=concurrency,
            max_streams=max_streams,
            user_share=user_share,
            frontend_tools=list(frontend_tools),
        )
        self._app = build_app(
            self._service,
            self._access,
            self.lifespan,
            max_body_bytes=max_body_bytes,
            max_depth=max_depth,
        )
        self._up = False
        self._background: tuple[asyncio.Task[None], anyio.Event] | None = None

    async def serve(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        on_ready: Callable[[str], object] | None = None,
    ) -> None:
        """Listen until cancelled, or until SIGINT or SIGTERM. `on_ready` is given the URL."""
        if not is_loopback(host) and not self._access.guarded:
            raise DefinitionError(
                f"On {host!r}, other machines could run your agents. Guard the server with token= "
                "or auth=, or listen on 127.0.0.1."
            )
        self._access.hosts.add(host.lower())
        await listen(self._app, self.lifespan(), (host, port), on_ready, self._service.end_waits)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Run the workers while the block lasts. Give it to the app that the server is mounted in.

        Without it, they start at the first request, and have no time to drain at the end.
        """
        if self._up:
            raise UsageError("This Server is running already. Make one for each app.")
        self._up = True
        try:
            async with self._service.working():
                yield
        finally:
            self._up = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (self._background or not self._up):
            await self._start_in_background()
            if not self._up:
                message = "The workers could not start. The server's log has the cause."
                await error_response(ApiError(503, "NotStarted", message))(scope, receive, send)
                return
        await self._app(scope, receive, send)

    async def _start_in_background(self) -> None:
        """Run the workers in a task of their own, since a mounted app gets no lifespan events."""

        async def run_workers() -> None:
            try:
                async with self.lifespan():
                    ready.set()
                    await anyio.sleep_forever()
            except Exception:
                logger.exception("The server's workers failed")
            finally:
                self._background = None
                ready.set()

        if self._background is None:
            ready = anyio.Event()
            # anyio starts tasks only in a task group, and none here outlives the request.
            self._background = asyncio.create_task(run_workers(), context=Context()), ready
        await self._background[1].wait()
