"""Changing an index: one transaction of many short statements, under the index's lock.

A document's terms are those of the index in memory, since PostgreSQL's own parser divides no
Chinese and keeps the marks that people do not type. They are stored as a `tsvector`, in which a
term's one position is how often it occurs.
"""

import hashlib
import struct
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from adk.stores.postgres.index.tables import Info, Tables, batches, encode_id, key_of
from graphflow.components.index_storage import IndexRow, Selection
from graphflow.components.search import terms
from graphflow.components.tags import tags_of

_MAX_POSITION = 16_383

_OUTDATED = """
SELECT unnest(ARRAY(
    SELECT key FROM {documents} WHERE tags @> ARRAY[origin] AND version <> ALL(tags)
)) FROM unnest(%b::text[], %b::text[]) AS new (origin, version)
"""
# Each of these changes rows of `terms`, and returns what `_COUNT` says of those rows.
_ADD_TERMS = """
INSERT INTO {terms} SELECT key, part, length, terms::tsvector
FROM unnest(%b::bytea[], %b::integer[], %b::integer[], %b::text[]) AS new (key, part, length, terms)
"""
_DELETE_TERMS = "DELETE FROM {terms} WHERE key = ANY(%b)"
_COUNT = """
SELECT NULL, sum(length) FROM changed WHERE part = 0 HAVING count(*) > 0 UNION ALL
SELECT term COLLATE "C", count(*)
FROM (SELECT unnest(tsvector_to_array(terms)) AS term FROM changed) AS found GROUP BY 1
"""
_ADD_HOLDERS = """
INSERT INTO {holders} AS old SELECT * FROM unnest(%b::text[], %b::bigint[])
ON CONFLICT (term) DO UPDATE SET holders = old.holders + excluded.holders
"""


class Entry:
    """A row in the form that the tables take."""

    def __init__(self, row: IndexRow) -> None:
        self.row, self.key = row, key_of(row.id)
        self.digest = hashlib.sha256((row.document or "").encode()).digest()

    @cached_property
    def analysis(self) -> tuple[list[str], int, list[str]]:
        """The document's tags, its number of terms, and those terms as `tsvector`s.

        A `tsvector` takes at most a megabyte, so a long document has several.
        """
        document = self.row.load()
        counts = Counter(terms(document.text))
        # No term has a quote or a backslash.
        lexemes = (f"'{term}':{min(count, _MAX_POSITION)}" for term, count in counts.items())
        return tags_of(document), counts.total(), [*map(" ".join, batches(lexemes))]


def changed_among(tables: Tables, entries: Sequence[Entry]) -> list[Entry]:
    """The entries that are not stored as they are."""
    stored: dict[bytes, bytes] = {}
    for batch in batches(entry.key for entry in entries):
        stored |= tables.execute("SELECT key, digest FROM {documents} WHERE key = ANY(%b)", batch)
    return [entry for entry in entries if stored.get(entry.key) != entry.digest]


def write(
    tables: Tables, entries: Sequence[Entry], unwanted: Selection, versions: Mapping[str, str]
) -> bool:
    """Do as `IndexStorage.write` says, or return False if the index has another writer."""
    if not tables.try_lock():
        return False
    change = _Change(tables)
    changed = changed_among(tables, entries)
    deleted = _select(tables, unwanted) | _outdated(tables, versions)
    deleted -= {entry.key for entry in entries}
    if deleted or changed:
        for keys in batches([*sorted(deleted), *(entry.key for entry in changed)]):
            change.delete(keys)
        for batch in batches(changed, size=lambda entry: len(entry.row.document or "")):
            change.add(batch)
        change.save_statistics()
    return True


def _select(tables: Tables, selection: Selection) -> set[bytes]:
    query, tags = "SELECT key FROM {documents} WHERE tags @> %b::text[]", [*selection.tags]
    if selection.ids is None:
        return {key for (key,) in tables.execute(query, tags)}
    return {
        key
        for keys in batches(map(key_of, selection.ids))
        for (key,) in tables.execute(query + " AND key = ANY(%b)", tags, keys)
    }


def _outdated(tables: Tables, versions: Mapping[str, str]) -> set[bytes]:
    return {
        key
        for batch in batches(versions.items())
        for (key,) in tables.execute(_OUTDATED, *_columns(batch))
    }


class _Change:
    """Adds and deletes rows, and keeps the statistics that ranking needs in step with them.

    The statistics are stored once at the end, since each update of a row in one transaction would
    be slower than the last.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables, self._info = tables, tables.info()
        self._documents = 0
        self._counts: Counter[str | None] = Counter()
        """The change in each term's number of holders and, under None, in the total length."""

    def delete(self, keys: list[bytes]) -> None:
        found = self._tables.execute(
            "DELETE FROM {documents} WHERE key = ANY(%b) RETURNING 1", keys
        )
        if found:
            self._documents -= len(found)
            self._counts.subtract(self._change_terms(_DELETE_TERMS, keys))
            if self._tables.has_vectors:
                self._tables.execute("DELETE FROM {vectors} WHERE key = ANY(%b)", keys)

    def add(self, entries: Sequence[Entry]) -> None:
        documents, parts, vectors = [], [], []
        for entry in entries:
            key, row, (tags, length, tsvectors) = entry.key, entry.row, entry.analysis
            documents.append((key, encode_id(row.id), entry.digest, tags, row.document))
            parts += [(key, part, length, tsvector) for part, tsvector in enumerate(tsvectors)]
            if row.vector:
                vectors.append((key, self._as_pgvector(array("f", row.vector))))
        self._documents += len(documents)
        self._tables.copy("documents", ("bytea", "bytea", "bytea", "text[]", "text"), documents)
        for batch in batches(parts):
            self._counts.update(self._change_terms(_ADD_TERMS, *_columns(batch)))
        if vectors:
            self._tables.copy("vectors", ("bytea", "bytea"), vectors)

    def save_statistics(self) -> None:
        dimensions, documents, total_length = self._info
        total_length += self._counts.pop(None, 0)
        self._tables.save_info(Info(dimensions, documents + self._documents, total_length))
        for batch in batches(pair for pair in self._counts.items() if pair[1]):
            self._tables.execute(_ADD_HOLDERS, *_columns(batch))
        for fewer in batches(term for term, count in self._counts.items() if count < 0):
            self._tables.execute(
                "DELETE FROM {holders} WHERE term = ANY(%b) AND holders = 0", fewer
            )

    def _change_terms(self, statement: str, *values: object) -> dict[str | None, int]:
        query = f"WITH changed AS ({statement} RETURNING part, length, terms) {_COUNT}"
        return dict(self._tables.execute(query, *values))

    def _as_pgvector(self, vector: Sequence[float]) -> bytes:
        """pgvector's binary form: the length, two unused bytes, and the numbers."""
        self._tables.check_dimensions(self._info, len(vector))
        self._info = self._info._replace(dimensions=len(vector))
        return struct.pack(f">hxx{len(vector)}f", len(vector), *vector)


def _columns(rows: Iterable[Sequence[object]]) -> list[list[object]]:
    return [*map(list, zip(*rows, strict=True))]
