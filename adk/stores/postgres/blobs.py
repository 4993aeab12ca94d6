"""Storing blobs as a part of a statement that begins with a query `run`, which locks the run."""

from adk.stores.store import Blobs

# On a conflict the row is locked even if it is not changed, which keeps it from being deleted
# before the new holder is committed. A stored copy that differs is damaged, and is replaced.
ADD_BLOBS = """, stored AS (
    INSERT INTO blobs SELECT new.* FROM run, unnest(:digests::text[], :blobs::bytea[]) AS new
    ON CONFLICT (digest) DO UPDATE SET data = excluded.data WHERE blobs.data <> excluded.data
), held AS (
    INSERT INTO run_blobs SELECT run.id, unnest(:digests::text[]) FROM run ON CONFLICT DO NOTHING
)"""
"""The part that stores blobs for the `run`. `blob_params` gives its parameters."""


def blob_params(blobs: Blobs) -> dict[str, object]:
    """Return the parameters of `ADD_BLOBS`, sorted so that all writers lock in one order."""
    digests = sorted(blobs)
    return {"digests": digests, "blobs": [blobs[digest] for digest in digests]}
