"""Reading and searching an index, with the same results as the index in memory gives.

Both rankings are exact. The one by words is BM25, since `ts_rank` does not know how rare a word is.
The one by meaning compares every vector, since pgvector's indexes miss some of the nearest, above
all under a filter, and take no vector of more than 2,000 numbers.

A score is a subquery for each key, and no statement has a join. The planner has no statistics just
after a large write, and might then choose a join that takes quadratic time.
"""

import json
import struct
from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate

from adk.stores.postgres.index.tables import Info, Tables, batches, decode_id
from graphflow.components.index_storage import IndexRow, Query
from graphflow.components.search import (
    fuse_hybrid,
    hybrid_depth,
    length_penalty,
    query_terms,
    term_weight,
)

_TAGGED = "SELECT key FROM {documents} WHERE tags @> %b"
_HOLDING = "SELECT DISTINCT key FROM {terms} WHERE terms @@ ANY(%b::text[]::tsquery[])"
# Marking the query's terms and keeping only those is much faster than to unnest all the terms.
_BM25 = """
SELECT sum((%b::jsonb -> lexeme)::float8 * positions[1] / (positions[1] + %b + %b * length))
FROM {terms}, unnest(ts_filter(setweight(terms, 'A', %b::text[]), ARRAY['a']::"char"[]))
WHERE key = found.key
"""
# The cosine with a vector of zeros is NaN, which would sort above all numbers.
_COSINE = "coalesce(nullif(1 - cosine_distance(vector, %b::float8[]::vector), 'NaN'), 0)"


def read(tables: Tables, keys: Iterable[bytes]) -> dict[bytes, IndexRow]:
    """The rows with these keys."""
    vector = "SELECT vector_send(vector) FROM {vectors} WHERE key = stored.key"
    query = (
        f"SELECT key, id, document, ({vector if tables.has_vectors else 'NULL'}) "
        "FROM {documents} AS stored WHERE key = ANY(%b)"
    )
    return {
        key: IndexRow(decode_id(id), document, _from_pgvector(vector))
        for batch in batches(keys)
        for key, id, document, vector in tables.execute(query, batch)
    }


def ids(tables: Tables) -> list[str]:
    """The ids of all the rows."""
    tables.info()  # It refuses another format or embedder.
    return [decode_id(id) for (id,) in tables.execute("SELECT id FROM {documents}")]


def search(tables: Tables, query: Query) -> list[tuple[IndexRow, float]]:
    """The best matches with their scores, best first."""
    info = tables.info()
    query = query._replace(limit=min(query.limit, info.documents))
    if query.vector and info.dimensions:
        tables.check_dimensions(info, len(query.vector))
        deep = query._replace(limit=hybrid_depth(query.limit))
        best = fuse_hybrid(_by_meaning(tables, deep), _by_words(tables, info, deep), query.limit)
    else:
        best = _by_words(tables, info, query)
    rows = read(tables, best)
    return [(rows[key], score) for key, score in best.items()]


def _by_meaning(tables: Tables, query: Query) -> list[bytes]:
    cosine, keys = _COSINE, "SELECT * FROM {vectors}"
    if query.tags:
        cosine, keys = f"SELECT {_COSINE} FROM {{vectors}} WHERE key = found.key", _TAGGED
    nearest = _best(tables, cosine, keys, [[*query.vector], *_filter(query)], query.limit)
    return [key for key, cosine in nearest.items() if cosine > query.min_similarity]


def _by_words(tables: Tables, info: Info, query: Query) -> dict[bytes, float]:
    """The best BM25 scores. It skips documents that have only terms too common to place them.

    The holders of the rarest terms are scored first, which shows what score a place needs.
    """
    significant, others = query_terms(query.text)
    holders = dict(
        tables.execute("SELECT * FROM {holders} WHERE term = ANY(%b)", significant + others)
    )
    weights = {term: term_weight(term, count, info.documents) for term, count in holders.items()}
    rarest_first = sorted(weights.keys() & significant, key=lambda term: -weights[term])
    if not rarest_first:
        return {}

    def best_holders_of(terms: Sequence[str]) -> dict[bytes, float]:
        keys = f"{_HOLDING} INTERSECT {_TAGGED}" if query.tags else _HOLDING
        penalty = length_penalty(info.documents, info.total_length)
        scoring = json.dumps(weights, ensure_ascii=False), *penalty, [*weights]
        any_of = [" | ".join(f"'{term}'" for term in batch) for batch in batches(terms)]
        return _best(tables, _BM25, keys, [*scoring, any_of, *_filter(query)], query.limit)

    found = accumulate(holders[term] for term in rarest_first)
    tried = 1 + sum(count < query.limit for count in found)
    best = best_holders_of(rarest_first[:tried])
    needed = min(best.values()) if len(best) == query.limit else 0.0
    # A document without any of the first terms scores less than the weights of all the rest.
    total = sum(weights.values())
    without = (total - first for first in accumulate(weights[term] for term in rarest_first))
    enough = min(1 + sum(most > needed for most in without), len(rarest_first))
    return best if enough <= tried else best_holders_of(rarest_first[:enough])


def _best(
    tables: Tables, score: str, keys: str, values: Sequence[object], limit: int
) -> dict[bytes, float]:
    """The best of the keys that the query `keys` finds. `score` is NULL for one that has none."""
    ranked = f"SELECT key, ({score}) FROM ({keys}) AS found ORDER BY 2 DESC NULLS LAST, key"
    rows = tables.execute(f"{ranked} LIMIT %b", *values, limit)
    return {key: value for key, value in rows if value is not None}


def _filter(query: Query) -> list[object]:
    """The parameter of `_TAGGED`, if the query has a filter."""
    return [[*query.tags]] if query.tags else []


def _from_pgvector(data: bytes | None) -> bytes:
    if data is None:
        return b""
    return array("f", struct.unpack(f">4x{len(data) // 4 - 1}f", data)).tobytes()
