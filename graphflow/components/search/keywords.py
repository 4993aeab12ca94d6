"""Ranking by the words that a text shares with a query: BM25."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Set

from graphflow.components.search.terms import FRAGMENT, MINOR, name_terms, terms

_K1 = 1.2  # How soon repeating a word stops helping.
_B = 0.4  # How much a long text is held back.
_WEIGHTS = {FRAGMENT: 0.5, MINOR: 0.1}


class KeywordIndex:
    """Texts by their terms."""

    def __init__(self) -> None:
        self._counts: dict[str, dict[str, int]] = {}  # By term, then by key.
        self._terms: dict[str, tuple[str, ...]] = {}
        self._lengths: dict[str, int] = {}
        self._total_length = 0

    def put(self, key: str, text: str, name: str = "") -> None:
        """Add a text, or replace the one with this key."""
        self.remove(key)
        counts = Counter(name_terms(name) + terms(text))
        for term, count in counts.items():
            self._counts.setdefault(term, {})[key] = count
        self._terms[key] = tuple(counts)
        self._lengths[key] = counts.total()
        self._total_length += self._lengths[key]

    def remove(self, key: str) -> None:
        """Forget a text, if it is here."""
        self._total_length -= self._lengths.pop(key, 0)
        for term in self._terms.pop(key, ()):
            del self._counts[term][key]
            if not self._counts[term]:
                del self._counts[term]

    def containing(self, phrase: str) -> set[str]:
        """The keys of the texts that have every word of `phrase`, in any inflection."""
        wanted = terms(phrase)
        holders = [self._counts.get(term, {}) for term in wanted]
        return set(min(holders, key=len, default=())).intersection(*holders)

    def rank(self, query: str, limit: int, among: Set[str] | None) -> dict[str, float]:
        """The scores of the best matches, best first."""
        wanted = dict.fromkeys(terms(query))
        major = [term for term in wanted if term[0] != MINOR] or list(wanted)
        scores: defaultdict[str, float] = defaultdict(float)
        for term in major:
            self._add_scores(term, scores, among)
        # Minor words only reorder what the others found.
        for term in sorted(wanted.keys() - major):
            self._add_scores(term, scores, scores.keys())
        best = heapq.nsmallest(limit, [(-score, key) for key, score in scores.items()])
        return {key: -score for score, key in best}

    def _add_scores(
        self, term: str, scores: defaultdict[str, float], among: Set[str] | None
    ) -> None:
        if not (counts := self._counts.get(term)):
            return
        lengths = self._lengths
        rarity = math.log(1 + (len(lengths) - len(counts) + 0.5) / (len(counts) + 0.5))
        weight = _WEIGHTS.get(term[0], 1.0) * rarity * (_K1 + 1)
        base, per_term = _K1 * (1 - _B), _K1 * _B * len(lengths) / self._total_length
        for key in counts if among is None else counts.keys() & among:
            count = counts[key]
            scores[key] += weight * count / (count + base + per_term * lengths[key])
