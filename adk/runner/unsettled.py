"""An index of the stopped runs that have an open unknown outcome.

Someone has to settle those, and they are few among a store's cancelled and failed runs. A run's
owner brings its entry up to date just before it releases the run. So the index may list a run that
has gone on since, but lacks none that has stopped.
"""

from contextlib import suppress
from datetime import datetime

from adk.errors import CheckpointNotFoundError
from adk.runner.namespaces import all_items
from adk.stores.store import Item, Lease, RunInfo, Store
from graphflow.journal.log import RunLog
from graphflow.journal.records import STOPPED

_NAMESPACE = "unsettled"


def is_unsettled(log: RunLog) -> bool:
    """Whether a run has an open unknown outcome."""
    return any(asked["kind"] == "unknown_outcome" for asked in log.open_interrupts.values())


async def add_unsettled(store: Store, lease: Lease) -> None:
    """List the run that the caller owns."""
    id = lease.checkpoint_id
    await store.put_item(Item(namespace=_NAMESPACE, key=id, data=b"", checkpoint_id=id), lease)


async def remove_unsettled(store: Store, lease: Lease) -> None:
    """Stop listing the run that the caller owns."""
    await store.delete_item(_NAMESPACE, lease.checkpoint_id)


async def unsettled_runs(store: Store, now: datetime) -> list[RunInfo]:
    """The listed runs that are stopped, newest first."""
    runs = []
    for item in await all_items(store, _NAMESPACE, now):
        with suppress(CheckpointNotFoundError):
            if (run := await store.info(item.key)).status in STOPPED:
                runs.append(run)
    return sorted(runs, key=lambda run: run.created_at, reverse=True)
