"""Asking an embedder for vectors, and checking what it gives."""

import math
from array import array
from collections.abc import Sequence
from itertools import islice

from graphflow.base.embedder import Embedder
from graphflow.errors import DefinitionError, InvalidValueError

_BATCH = 1024  # An embedder returns lists, which take eight times the memory of our arrays.


class Embeddings:
    """The vectors of one index, which all have the same length."""

    def __init__(self, embedder: Embedder | None) -> None:
        if embedder is not None and not callable(getattr(embedder, "embed", None)):
            raise DefinitionError(
                f"embedder= needs a method embed(texts), which a {type(embedder).__name__} lacks."
            )
        self._embedder, self._dimensions = embedder, 0
        self.has_embedder = embedder is not None
        name = str(getattr(embedder, "name", "unnamed"))
        self.label = "no embedder" if embedder is None else f"the embedder {name!r}"
        """Names the embedder in errors. An index stores this text, so it must not be reworded."""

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

    def expect_dimensions(self, dimensions: int) -> None:
        """Refuse any other length than that of the first vector."""
        self._dimensions = self._dimensions or dimensions
        if dimensions != self._dimensions:
            raise InvalidValueError(
                f"Vectors of {dimensions} and of {self._dimensions} numbers cannot be in one "
                "index. Keep to one embedding model, or build a new index."
            )

    def _checked(self, vector: "array[float]") -> "array[float]":
        if not vector or not math.isfinite(sum(vector)):
            raise InvalidValueError("The embedder gave a vector that is empty or not finite.")
        self.expect_dimensions(len(vector))
        return vector
