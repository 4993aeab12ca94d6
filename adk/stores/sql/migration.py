"""What the two databases share in going from format 1 to format 2.

A process of the release that wrote format 1 checks the version only when it connects, so it may
still be using the store afterwards. Its statements stay valid, and triggers keep the new tables
right for them, so it can finish the runs that it has. Two things would do harm, and triggers
refuse them with `TOO_OLD`: claiming a run that has had a newer owner, whose records it may misread,
and deleting a conversation's entries without the conversation's row. A newer owner shows in the
column `claims`, which the old statements leave at 0.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

TOO_OLD = "a newer Graphflow has migrated it to format version 2. Upgrade Graphflow"

ADD_CONVERSATIONS = (
    """INSERT INTO conversations (conversation_id, created_at, updated_at)
    SELECT conversation_id, min(created_at), max(updated_at) FROM runs
    WHERE conversation_id IS NOT NULL GROUP BY conversation_id ORDER BY min(id)""",
    # If all its runs were deleted, its age is unknown. It counts as new, so a prune spares it.
    """INSERT INTO conversations (conversation_id, created_at, updated_at, entries)
    SELECT conversation_id, {now}, {now}, count(*) FROM entries WHERE TRUE GROUP BY conversation_id
    ON CONFLICT (conversation_id) DO UPDATE SET entries = excluded.entries""",
    """INSERT INTO conversation_targets SELECT DISTINCT conversations.id, target
    FROM conversations JOIN runs USING (conversation_id)""",
)

STAND_IN_VIEWS = (
    """CREATE TEMP VIEW runs AS SELECT *, CAST(NULL AS text) AS user_id,
    CAST(NULL AS text) AS origin_id, CAST(NULL AS text) AS origin_conversation_id
    FROM {schema}.runs""",
    "CREATE TEMP VIEW labels AS SELECT 0 AS run, '' AS name, '' AS value WHERE FALSE",
    """CREATE TEMP VIEW conversations AS
    SELECT conversation_id, count(*) AS entries FROM entries GROUP BY conversation_id""",
)
"""They let one connection read a store of format 1 without migrating it, as a check does."""

FORK_RECORD = b'{"type":"fork"'
"""The bytes that follow the checksum in a "fork" record of format 1."""
MAX_FORK_RECORD = 4096


def origins(rows: Iterable[tuple[int, bytes, bytes]]) -> Iterator[tuple[str, str | None, int]]:
    """Yield each fork's `origin_id`, `origin_conversation_id` and number.

    Each row is a run's number, its first record and a "fork" record. Format 1 has a fork's origin
    nowhere else, and erasure has to find the forks of a conversation.
    """
    for number, start, fork in rows:
        with suppress(ValueError, KeyError):  # One damaged run must not keep the store shut.
            yield json.loads(fork[8:])["from"], json.loads(start[8:]).get("conversation"), number
