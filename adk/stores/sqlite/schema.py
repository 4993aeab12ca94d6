"""The SQLite store's tables, and the numbers in a file's header that mark it as ours."""

from adk.stores.sql.statements import STATUS_COLUMN, WAKE_COLUMN

APPLICATION_ID = int.from_bytes(b"Gflw")
VERSION = 1

SCHEMA = (
    f"""CREATE TABLE runs (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  checkpoint_id TEXT NOT NULL UNIQUE,
  target TEXT NOT NULL,
  conversation_id TEXT,
  created_at INTEGER NOT NULL,
  updated_at INTEGER NOT NULL,
  token TEXT,
  left_as TEXT,
  timer INTEGER,
  letters INTEGER NOT NULL DEFAULT 0,
  inbox_seen INTEGER,
  status TEXT AS ({STATUS_COLUMN}) STORED,
  wake_at INTEGER AS ({WAKE_COLUMN}) STORED)""",
    "CREATE INDEX runs_by_status ON runs (status)",
    "CREATE INDEX runs_by_target ON runs (target)",
    "CREATE INDEX runs_by_wake ON runs (wake_at) WHERE wake_at NOT NULL",
    "CREATE INDEX runs_by_conversation ON runs (conversation_id) WHERE conversation_id NOT NULL",
    "CREATE TABLE records (key INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE letters (key INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    """CREATE TRIGGER deleting AFTER DELETE ON runs BEGIN
  DELETE FROM records WHERE key BETWEEN old.id << 32 AND (old.id << 32) + 0xFFFFFFFF;
  DELETE FROM letters WHERE key BETWEEN old.id << 32 AND (old.id << 32) + 0xFFFFFFFF; END""",
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, conversation_id TEXT NOT NULL, "
    "data BLOB NOT NULL)",
    "CREATE INDEX entries_by_conversation ON entries (conversation_id)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
