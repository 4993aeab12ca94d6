"""One ranking from keywords and, given an embedder, from meaning."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING

from graphflow.components.search.keywords import KeywordIndex
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.models.embedder import Embedder

if TYPE_CHECKING:
    from graphflow.components.search.vectors import VectorIndex

_DEPTH = 50  # How many results of each of the two rankings are fused.
_KEYWORD_WEIGHT = 0.5
_DAMPING = 10
_BATCH = 1024  # An embedder returns lists, which take eight times the memory of our arrays.


class TextIndex:
    """Texts, each under a key. It is not thread-safe."""

    def __init__(self, embedder: Embedder | None) -> None:
        if embedder is not None and not callable(getattr(embedder, "embed", None)):
            raise DefinitionError(
                f"embedder= needs a method embed(texts), which a {type(embedder).__name__} lacks."
            )
        if embedder is not None and find_spec("numpy") is None:
            raise DefinitionError(
                "Searching with an embedder needs numpy. In a clone of Graphflow, run: "
                'pip install ".[embeddings]"'
            )
        self._embedder = embedder
        self._keywords = KeywordIndex()
        self._vectors: VectorIndex | None = None
        self._dimensions = 0

    async def embed(self, texts: Sequence[str]) -> list["array[float]"]:
        """A vector for each text. It is empty if the text is blank or there is no embedder."""
        vectors: dict[str, array[float]] = {}
        wanted = iter(dict.fromkeys(text for text in texts if text.strip()))
        while self._embedder is not None and (batch := list(islice(wanted, _BATCH))):
            answer = await self._embedder.embed(batch)
            if len(answer) != len(batch):
                raise InvalidValueError(
                    f"The embedder gave {len(answer)} vectors for {len(batch)} texts."
                )
            for text, vector in zip(batch, answer, strict=True):
                vectors[text] = self._checked(array("f", vector))
        return [vectors.get(text, array("f")) for text in texts]

    def put(self, key: str, text: str, vector: Sequence[float], *, name: str = "") -> None:
        """Add a text, or replace the one with this key. `name` is an identifier to match too."""
        self.remove(key)
        self._keywords.put(key, text, name)
        if vector:
            # Imported here, since it needs numpy, which is an extra.
            from graphflow.components.search.vectors import VectorIndex

            self._vectors = self._vectors or VectorIndex()
            self._vectors.put(key, vector)
            self._dimensions = len(vector)

    def remove(self, key: str) -> None:
        """Remove a text, if it is here."""
        self._keywords.remove(key)
        if self._vectors is not None:
            self._vectors.remove(key)

    def containing(self, phrase: str) -> set[str]:
        """The keys of the texts that have every word of `phrase`, in any inflection."""
        return self._keywords.containing(phrase)

    def rank(
        self,
        query: str,
        vector: Sequence[float],
        limit: int,
        *,
        among: Set[str] | None = None,
        min_similarity: float = 0.0,
    ) -> dict[str, float]:
        """The scores of the best matches for a query and its vector, best first."""
        if not vector or self._vectors is None:
            return self._keywords.rank(query, limit, among)
        self._expect_dimensions(len(vector))
        depth = max(limit, _DEPTH)
        by_meaning = self._vectors.rank(vector, depth, among, min_similarity)
        by_words = self._keywords.rank(query, depth, among)
        fused = fuse_rankings([(by_meaning, 1.0), (by_words, _KEYWORD_WEIGHT)], damping=_DAMPING)
        return dict(islice(fused.items(), limit))

    def _expect_dimensions(self, dimensions: int) -> None:
        self._dimensions = self._dimensions or dimensions
        if dimensions != self._dimensions:
            raise InvalidValueError(
                f"Vectors of {dimensions} and of {self._dimensions} numbers cannot be in one "
                "index. Keep to one embedding model, or build a new index."
            )

    def _checked(self, vector: "array[float]") -> "array[float]":
        if not vector or not math.isfinite(sum(vector)):
            raise InvalidValueError("The embedder gave a vector that is empty or not finite.")
        self._expect_dimensions(len(vector))
        return vector


def fuse_rankings(
    rankings: Iterable[tuple[Iterable[str], float]], *, damping: int = 60
) -> dict[str, float]:
    """Reciprocal rank fusion of (keys, weight) pairs: the scores, best first.

    The lower `damping` is, the more a top place in one ranking outweighs middling places in all.
    Of equal scores, the one met first wins.
    """
    scores: defaultdict[str, float] = defaultdict(float)
    for keys, weight in rankings:
        for place, key in enumerate(dict.fromkeys(keys)):
            scores[key] += weight / (damping + place)
    return dict(sorted(scores.items(), key=lambda pair: -pair[1]))
