"""A client for a fleet's runs."""

from typing import Unpack

from adk.runner.client import RunClient
from adk.stores.postgres.store import PostgresStore
from adk.temporal.runner import FleetOptions, TemporalRunner


def fleet_client(store: PostgresStore, **options: Unpack[FleetOptions]) -> RunClient:
    """A client that needs no target, and wakes the runs that it cancels or sends events to."""
    return TemporalRunner(lambda: None, store=store, **options)
