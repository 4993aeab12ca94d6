"""`worker` and `serve`, which go on until they are stopped."""

import logging
import os
import signal
from argparse import Namespace
from contextlib import AsyncExitStack

import anyio

from adk.cli.backend import open_backend
from adk.cli.exits import CommandError, Exit
from adk.cli.loading import load, load_target, open_deps
from adk.cli.terminal.screen import Screen
from graphflow.errors import DefinitionError

TOKEN_VARIABLE = "GRAPHFLOW_TOKEN"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def worker(args: Namespace, screen: Screen) -> Exit:
    """Wake the runs whose timers or events are due, and adopt those whose process died."""
    _log_warnings()
    stops: list[int] = []

    def stop(number: int, frame: object) -> None:
        stops.append(number)
        for each in _STOP_SIGNALS:  # A second signal kills, and the next worker adopts the runs.
            signal.signal(each, signal.SIG_DFL)

    async with open_backend(args) as backend, open_deps(args.deps) as deps:
        await backend.archive.list_runs(limit=1)  # A worker would wait for a bad store for ever.
        async with AsyncExitStack() as workers:
            for reference in args.targets:
                runner = backend.runner(load_target(reference), store=backend.store)
                working = runner.worker(deps=deps, concurrency=args.concurrency, drain=args.drain)
                await workers.enter_async_context(working)
            for each in _STOP_SIGNALS:
                signal.signal(each, stop)
            screen.note(f"Working for {', '.join(args.targets)} on {backend.store!r}.")
            while not stops:
                await anyio.sleep(0.1)
            screen.note("Stopping once the runs under way are safe. Ctrl-C stops at once.")
    return Exit.OK


async def serve(args: Namespace, screen: Screen) -> Exit:
    """Serve the HTTP API and the console."""
    try:
        from adk.server import Server
    except ImportError as error:
        raise CommandError(str(error)) from None

    _log_warnings()
    async with open_backend(args) as backend, open_deps(args.deps) as deps:
        await backend.archive.list_runs(limit=1)
        try:
            server = Server(
                *map(load_target, args.targets),
                store=backend.store,
                runner=backend.runner,
                deps=deps,
                drain=args.drain,
                token=os.environ.get(TOKEN_VARIABLE) or None,
                auth=args.auth and load(args.auth),
                allowed_hosts=args.allow_host,
                allowed_origins=args.allow_origin,
                max_runs=args.concurrency,
            )
            await server.serve(host=args.host, port=args.port, on_ready=screen.result)
        except DefinitionError as error:
            error_text = f"{error}\nThis command takes a token from ${TOKEN_VARIABLE}."
            raise CommandError(error_text if "token" in str(error) else str(error)) from None
        except OSError as error:
            raise CommandError(
                f"Cannot listen on {args.host}, port {args.port}: {error.strerror or error}. "
                "Choose another with --host or --port."
            ) from None
    return Exit.OK


def _log_warnings() -> None:
    """This does nothing if the user's code has set up logging."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
