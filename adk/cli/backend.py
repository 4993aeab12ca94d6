"""Where runs are kept, and what runs them. No command chooses a store or a Runner itself."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from adk.cli.exits import CommandError
from adk.cli.loading import load, load_target
from adk.runner.archive import Archive
from adk.runner.runner import Runner
from adk.stores import PostgresStore, SQLiteStore, Store

VARIABLE = "GRAPHFLOW_STORE"
DEFAULT_STORE = "runs.db"


@dataclass(frozen=True)
class Backend:
    """What the options have chosen."""

    store: Store
    archive: Archive
    """For the commands that need no target."""
    runner: Callable[..., Runner[Any]]
    """Is called as `runner(target, store=store)`."""


def add_options(parser: ArgumentParser) -> None:
    """Add the options that choose a backend."""
    parser.add_argument(
        "--store",
        help="a SQLite file, a postgresql:// URL, or module:attribute "
        f"(default: ${VARIABLE}, or {DEFAULT_STORE})",
    )


def as_arguments(args: Namespace) -> list[str]:
    """The same choice, for a command that we suggest. A URL may hold a password."""
    return [] if args.store is None else ["--store", "URL" if "://" in args.store else args.store]


@asynccontextmanager
async def open_backend(args: Namespace, *, must_exist: bool = False) -> AsyncIterator[Backend]:
    """The backend, for as long as a command lasts."""
    store = _store(os.environ.get(VARIABLE) or DEFAULT_STORE if args.store is None else args.store)
    if must_exist and isinstance(store, SQLiteStore) and not store.path.exists():
        raise CommandError(f"There is no store at {store.path}. Name yours with --store.")
    yield Backend(store, Archive(store), Runner)


@asynccontextmanager
async def open_runner(args: Namespace, *, must_exist: bool = False) -> AsyncIterator[Runner[Any]]:
    """The Runner of `args.target`."""
    target = load_target(args.target)
    async with open_backend(args, must_exist=must_exist) as backend:
        yield backend.runner(target, store=backend.store)


@asynccontextmanager
async def open_archive(args: Namespace) -> AsyncIterator[Archive]:
    """The stored runs."""
    async with open_backend(args, must_exist=True) as backend:
        yield backend.archive


def _store(place: str) -> Store:
    if place.startswith(("postgresql://", "postgres://")):
        return PostgresStore(place)
    if "://" in place or "password=" in place or place in ("", ":memory:"):
        raise CommandError("A store is a SQLite file, a postgresql:// URL, or module:attribute.")
    if ":" not in place or not place.rpartition(":")[2].isidentifier():
        return SQLiteStore(place)
    store: Store = load(place)
    if not hasattr(store, "claim"):
        raise CommandError(f"{place} is a {type(store).__name__}, not a store.")
    return store
