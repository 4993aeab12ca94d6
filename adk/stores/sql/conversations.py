"""The SQL for conversations, and for erasing a user.

Triggers on `runs` and `entries` keep the table `conversations` up to date, so a run's writes need
no further statement for it. Whoever locks both a run and a conversation locks the run first.
"""

import json
from collections.abc import Collection
from datetime import datetime

from adk.stores import errors
from adk.stores.cursors import timed_cursor
from adk.stores.sql.run_query import ID_CONTAINS, RunQuery, target_list
from adk.stores.sql.statements import Statements
from adk.stores.store import ConversationInfo

_CONDITIONS = {
    "conversation_id": "conversation_id = :conversation_id",
    "id_contains": ID_CONTAINS.format("conversation_id"),
    "user": "user_id = :user",
    "updated_since": "updated_at >= :updated_since",
    "updated_before": "updated_at < :updated_before",
    "cursor_id": "(updated_at, id) < (:cursor_time, :cursor_id)",
}

# Counted from the end, so that the entries before `start` are not even passed over.
_LAST_ENTRIES = """
    SELECT data FROM entries WHERE conversation_id = :id ORDER BY id DESC LIMIT coalesce(
        (SELECT entries - :start FROM conversations
         WHERE conversation_id = :id AND entries > :start), 0)
"""


def read(sql: Statements, conversation_id: str, start: int) -> list[bytes]:
    """Return the entries from index `start` on."""
    return [data for (data,) in reversed(sql.rows(_LAST_ENTRIES, id=conversation_id, start=start))]


def find(
    sql: Statements, limit: int, target: str | Collection[str] | None = None, **filters: object
) -> list[ConversationInfo]:
    """Return a page of conversations. `filters` are named as in `_CONDITIONS`."""
    terms = [term for name, term in _CONDITIONS.items() if filters.get(name) is not None]
    if target is not None:
        listed, params = target_list(target)
        filters |= params
        terms.append(
            "EXISTS (SELECT 1 FROM conversation_targets "
            f"WHERE conversation = conversations.id AND target IN ({listed}))"
        )
    rows = sql.rows(
        f"SELECT id, conversation_id, user_id, entries, created_at, updated_at, "
        f"(SELECT CAST({sql.JSON_ARRAY}(target) AS text) FROM conversation_targets "
        "WHERE conversation = conversations.id) "
        f"FROM conversations WHERE {' AND '.join(terms) or 'TRUE'} "
        "ORDER BY updated_at DESC, id DESC LIMIT :limit",
        limit=limit,
        **filters,
    )
    return [
        ConversationInfo(
            conversation_id=conversation_id,
            user=user,
            targets=frozenset(json.loads(targets or "[]")),
            length=length,
            created_at=sql.to_datetime(created),
            updated_at=sql.to_datetime(updated),
            cursor=timed_cursor(sql.to_datetime(updated), number),
        )
        for number, conversation_id, user, length, created, updated, targets in rows
    ]


def add_entry(
    sql: Statements, conversation_id: str, index: int, entry: bytes, at: datetime
) -> None:
    """Append an entry, if it gets this index."""
    touch = (
        "UPDATE conversations SET updated_at = CASE WHEN updated_at < :at THEN :at "
        "ELSE updated_at END WHERE conversation_id = :id AND entries = :index"
    )
    add = "INSERT INTO entries (conversation_id, data) VALUES (:id, :entry)"
    with sql.transaction():
        if not sql.execute(touch, id=conversation_id, index=index, at=at).rowcount:
            raise errors.changed_conversation(conversation_id)
        sql.execute(add, id=conversation_id, entry=entry)


def delete(sql: Statements, conversation_id: str, if_unchanged: ConversationInfo | None) -> None:
    """Remove a conversation with its runs and forks."""
    with sql.transaction():
        _lock(sql, conversation_id)
        if if_unchanged is not None:
            if found := find(sql, 1, conversation_id=conversation_id):
                errors.check_conversation_unchanged(found[0], if_unchanged)
            for filters in (
                {"conversation_id": conversation_id},
                {"origin_conversation_id": conversation_id},
            ):
                if running := sql.find(RunQuery({**filters, "statuses": ["running"]})):
                    raise errors.still_running(running[0].checkpoint_id)
        _remove(sql, conversation_id)
    sql.erase_deleted()


def delete_user(sql: Statements, user: str) -> None:
    """Remove all that is a user's."""
    with sql.transaction():
        theirs = "SELECT conversation_id FROM conversations WHERE user_id = :user ORDER BY id"
        for (conversation_id,) in sql.rows(theirs, user=user):
            _lock(sql, conversation_id)
            _remove(sql, conversation_id)
        for table in ("runs", "items"):
            sql.execute(f"DELETE FROM {table} WHERE user_id = :user", user=user)
    sql.erase_deleted()


def _lock(sql: Statements, conversation_id: str) -> None:
    """Keep its runs from being claimed, and new ones from joining, until the transaction ends."""
    runs = "conversation_id = :id OR origin_conversation_id = :id"
    sql.lock_rows("runs", runs, id=conversation_id)
    sql.lock_rows("conversations", "conversation_id = :id", id=conversation_id)


def _remove(sql: Statements, conversation_id: str) -> None:
    sql.execute("DELETE FROM runs WHERE origin_conversation_id = :id", id=conversation_id)
    for table in ("runs", "conversations", "items"):
        sql.execute(f"DELETE FROM {table} WHERE conversation_id = :id", id=conversation_id)
