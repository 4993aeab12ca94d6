"""`worker` and `serve`, which run until they are stopped."""

import logging
import os
import signal
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskStatus

from adk.cli.backend import Backend, open_backend, require_names
from adk.cli.exits import CommandError, Exit
from adk.cli.loading import load, load_target, open_deps
from adk.cli.terminal.screen import Screen
from adk.runner.runner import Runner
from graphflow.base.concurrency import task_group
from graphflow.errors import DefinitionError

TOKEN_VARIABLE = "GRAPHFLOW_TOKEN"
_SPELLINGS = {
    "token=": f"${TOKEN_VARIABLE}",
    "auth=": "--auth",
    "allowed_hosts=": "--allow-host",
    "allowed_origins=": "--allow-origin",
}
"""The Server's options, as this command takes them."""
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def worker(args: Namespace, screen: Screen) -> Exit:
    """Wake the runs whose timers or events are due, and adopt those whose process died."""
    stopping = anyio.Event()

    async def work(runner: Runner[Any], deps: Any, task_status: TaskStatus[None]) -> None:
        async with runner.worker(deps=deps, concurrency=args.concurrency, drain=args.drain):
            task_status.started()
            await stopping.wait()

    async with _service(args) as (backend, deps, stopped), task_group() as group:
        runners = [backend.runner(load_target(name), store=backend.store) for name in args.targets]
        require_names(runners, "worker")
        for runner in runners:
            await group.start(work, runner, deps)
        screen.note(f"Working for {', '.join(args.targets)} on {backend.store!r}.")
        await stopped()
        screen.note("Stopping once the runs under way are safe. Ctrl-C stops at once.")
        stopping.set()
    return Exit.OK


async def serve(args: Namespace, screen: Screen) -> Exit:
    """Serve the HTTP API and the console."""
    try:
        from adk.server import Server
    except ImportError as error:
        raise CommandError(str(error)) from None

    def ready(url: str) -> None:
        screen.note(f"Serving {', '.join(args.targets)}. Ctrl-C stops. The console is at:")
        screen.result(url)

    async with _service(args) as (backend, deps, stopped):
        try:
            server = Server(
                *map(load_target, args.targets),
                store=backend.store,
                runner=backend.runner,
                deps=deps,
                concurrency=args.concurrency,
                drain=args.drain,
                token=os.environ.get(TOKEN_VARIABLE),
                auth=args.auth and load(args.auth),
                allowed_hosts=args.allow_host,
                allowed_origins=args.allow_origin,
            )
            async with task_group() as group:
                group.start_soon(
                    partial(server.serve, host=args.host, port=args.port, on_ready=ready)
                )
                await stopped()
                group.cancel_scope.cancel()
        except DefinitionError as error:
            message = str(error)
            for option, own in _SPELLINGS.items():
                message = message.replace(option, own)
            raise CommandError(message) from None
        except OSError as error:
            raise CommandError(
                f"Cannot listen on {args.host}, port {args.port}: {error.strerror or error}. "
                "Choose another with --host or --port."
            ) from None
    return Exit.OK


@asynccontextmanager
async def _service(
    args: Namespace,
) -> AsyncIterator[tuple[Backend, Any, Callable[[], Awaitable[None]]]]:
    """The backend, the deps, and a function that waits for SIGINT or SIGTERM."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")  # A no-op if set up.
    received = False

    def receive(number: int, frame: object) -> None:
        nonlocal received
        received = True
        # A second signal kills the process, and the next worker adopts its runs.
        for stop_signal in _STOP_SIGNALS:
            signal.signal(stop_signal, signal.SIG_DFL)

    async def stopped() -> None:
        while not received:
            await anyio.sleep(0.1)

    async with open_backend(args) as backend, open_deps(args.deps) as deps:
        # Fail now if the store cannot be reached. A worker would keep trying it for ever.
        await backend.client.list_runs(limit=1)
        before = {number: signal.signal(number, receive) for number in _STOP_SIGNALS}
        try:
            yield backend, deps, stopped
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
