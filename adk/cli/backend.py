"""Where runs are kept, and what runs them. No command chooses a store or a Runner itself."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from adk.cli.exits import CommandError
from adk.cli.loading import load, load_target
from adk.cli.values import duration
from adk.runner.client import RunClient, is_store
from adk.runner.runner import Runner
from adk.stores import PostgresStore, SQLiteStore, Store
from graphflow.errors import DefinitionError

STORE_VARIABLE = "GRAPHFLOW_STORE"
DEFAULT_STORE = "runs.db"


@dataclass(frozen=True)
class Backend:
    """What the options have chosen."""

    store: Store
    client: RunClient
    """For the commands that need no target."""
    runner: Callable[..., Runner[Any]]
    """Is called as `runner(target, store=store)`."""


def add_options(parser: ArgumentParser) -> None:
    """Add the options that choose a backend."""
    parser.add_argument(
        "--store",
        help="a SQLite file, a postgresql:// URL, or module:attribute "
        f"(default: ${STORE_VARIABLE}, or {DEFAULT_STORE})",
    )
    option = parser.add_argument_group("on many machines").add_argument
    option("--temporal", metavar="ADDRESS", help="leave the running to this Temporal's workers")
    option("--pool", help="the workers that the targets run on (default: default)")
    text = "run an agent or tool in another pool; may repeat"
    option("--place", metavar="NAME=POOL", action="append", default=[], help=text)
    text = "how long a worker may be silent before it loses its runs (default: 10s)"
    option("--takeover", type=duration, metavar="TIME", help=text)


def as_arguments(args: Namespace) -> list[str]:
    """These options, for a suggested command. A URL is hidden, since it may hold a password."""
    store = "URL" if "://" in (args.store or "") else args.store
    given = [("--store", store), ("--temporal", args.temporal), ("--pool", args.pool)]
    given += [("--place", place) for place in args.place]
    if args.takeover is not None:
        given.append(("--takeover", f"{args.takeover.total_seconds():g}s"))
    return [word for pair in given if pair[1] is not None for word in pair]


def open_store(place: str | None, *, must_exist: bool) -> Store:
    """The store that `--store` names, or the default one."""
    store = _store(os.environ.get(STORE_VARIABLE) or DEFAULT_STORE if place is None else place)
    if must_exist and isinstance(store, SQLiteStore) and not store.path.exists():
        raise CommandError(f"There is no store at {store.path}. Name yours with --store.")
    return store


@asynccontextmanager
async def open_backend(args: Namespace, *, must_exist: bool = False) -> AsyncIterator[Backend]:
    """The backend, for as long as a command lasts."""
    store = open_store(args.store, must_exist=must_exist)
    if args.temporal is not None:
        yield _on_temporal(args, store)
    elif args.pool or args.place or args.takeover:
        raise CommandError("--pool, --place and --takeover need --temporal ADDRESS.")
    else:
        yield Backend(store, RunClient(store), Runner)


@asynccontextmanager
async def open_runner(args: Namespace, *, must_exist: bool = False) -> AsyncIterator[Runner[Any]]:
    """The Runner of `args.target`."""
    if args.temporal is not None and args.deps is not None:
        raise CommandError("With --temporal the run is a worker's, so give --deps to the worker.")
    target = load_target(args.target)
    async with open_backend(args, must_exist=must_exist) as backend:
        yield backend.runner(target, store=backend.store)


@asynccontextmanager
async def open_client(args: Namespace) -> AsyncIterator[RunClient]:
    """A client for the runs of a store that exists already."""
    async with open_backend(args, must_exist=True) as backend:
        yield backend.client


def require_names(runners: Sequence[Runner[Any]], command: str) -> None:
    """Refuse targets whose names do not tell their runs apart, for a command that goes by those."""
    names = [runner.target.name for runner in runners]
    try:
        for runner in runners:
            runner.require_name(f"`graphflow {command}`")
    except DefinitionError as error:
        raise CommandError(str(error)) from None
    if twice := [name for name in names if names.count(name) > 1]:
        raise CommandError(f"Two targets are named {twice[0]!r}. Give each its own name=.")


def _on_temporal(args: Namespace, store: Store) -> Backend:
    try:
        from adk.temporal import TemporalRunner
        from adk.temporal.client import fleet_client
    except ImportError as error:
        raise CommandError(str(error)) from None
    if not isinstance(store, PostgresStore):
        raise CommandError("--temporal needs a store that all machines reach: a postgresql:// URL.")
    placement = dict(place.rpartition("=")[::2] for place in args.place)
    if not all(map(all, placement.items())):
        raise CommandError("--place takes the name of an agent or tool and a pool: coder=gpu.")
    options: dict[str, Any] = {"address": args.temporal, "pool": args.pool, "placement": placement}
    if args.takeover is not None:
        options["takeover"] = args.takeover

    def runner(target: Any, *, store: PostgresStore) -> Runner[Any]:
        try:
            return TemporalRunner(target, store=store, **options)
        except DefinitionError as error:  # Such as a target with a default name.
            raise CommandError(str(error)) from None

    return Backend(store, fleet_client(store, **options), runner)


def _store(place: str) -> Store:
    if place.startswith(("postgresql://", "postgres://")):
        try:
            return PostgresStore(place)
        except DefinitionError as error:  # Such as a missing extra.
            raise CommandError(str(error)) from None
    if "://" in place or "password=" in place or place in ("", ":memory:"):
        raise CommandError("A store is a SQLite file, a postgresql:// URL, or module:attribute.")
    if ":" not in place or not place.rpartition(":")[2].isidentifier():
        return SQLiteStore(place)
    store = load(place)
    if not is_store(store):
        raise CommandError(f"{place} is a {type(store).__name__}, not a store.")
    return store
