"""Ranking texts for a query, by keywords (BM25) and, given an embedder, by meaning.

`DocumentIndex` and `ToolIndex` both use it. The vectors are in `vectors.py`, which needs numpy and
so loads on first use. A `PostgresIndex` stores the `terms` of its documents, so a change to them
needs a new format of that index.
"""

import heapq
import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import lru_cache
from importlib.util import find_spec
from itertools import chain, pairwise
from typing import TYPE_CHECKING, TypeVar

from graphflow.base.embedder import Embedder
from graphflow.components.embeddings import Embeddings
from graphflow.components.folding import without_marks
from graphflow.errors import DefinitionError

if TYPE_CHECKING:
    from graphflow.components.vectors import VectorIndex

K = TypeVar("K")

_DEPTH = 50
_KEYWORD_WEIGHT = 0.5
_DAMPING = 10


# Thai, Lao, Burmese, Khmer, kana, Han and Hangul, in which spaces do not mark where a word ends.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u1049\u1050-\u109f\u1780-\u17d3"
    "\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
)
# The marks that tell letters apart, which `\w` does not match: Cyrillic's, the hamza, and the vowel
# signs of Thaana, the Indic scripts and Tibetan.
_MARKS = (
    "\u0300-\u036f\u0653-\u0655\u07a6-\u07b0\u0900-\u0963\u0966-\u0dff\u0f71-\u0f84\u0f8d-\u0fbc"
)
_TOKEN = re.compile(rf"[{_UNSPACED}]+|(?:[^\W{_UNSPACED}]|[{_MARKS}])+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
# Where an identifier divides into words: at underscores, changes of case, and digits.
_WORD_BOUNDARY = re.compile(
    r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)"
)
_MAX_TOKEN_LENGTH = 100
_FRAGMENT_LENGTH = 4

FRAGMENT = "~"
"""The prefix of a term that is only a piece of a word."""
STOP_WORD = "."
"""The prefix of a stop word. These are kept, since they tell `turn_on` from `turn_off`."""

_ROUNDING = 1e-9
"""A margin for the rounding errors in a sum of scores."""

_STOP_WORDS = frozenset(
    """
    a an the this that these those some any each all both few more most other such same own no
    i me my myself we us our ours you your yours he him his she her hers it its itself
    they them their theirs what which who whom whose when where why how there here
    am is are was were be been being have has had having do does did doing
    can could may might must shall should will would d ll m re s t ve
    about above after as at before below between by down during for from in into of off on out
    over through to under until up with and or nor but if because so than then while
    not only just also too very again once further
    的 了 着 吗 呢 吧 啊 是 在 和 与 或 把 我 你 他 她 它 们 这 那 个 一 请 帮
    """.split()  # noqa: SIM905
)
_K1 = 1.2  # BM25's k1: how soon repeats of a word stop raising the score.
_B = 0.4  # BM25's b: how much a text's length lowers its score.
_WEIGHTS = {FRAGMENT: 0.5, STOP_WORD: 0.1}


class TextIndex:
    """Texts, each under a key. It is not thread-safe."""

    def __init__(self, embedder: Embedder | None) -> None:
        self._embeddings = Embeddings(embedder)
        if embedder is not None and find_spec("numpy") is None:
            raise DefinitionError(
                "Searching with an embedder needs numpy. In a clone of Graphflow, run: "
                'pip install ".[embeddings]"'
            )
        self._keywords = KeywordIndex()
        self._vectors: VectorIndex | None = None

    async def embed(self, texts: Sequence[str]) -> list["array[float]"]:
        """A vector for each text. It is empty if the text is blank or there is no embedder."""
        return await self._embeddings.embed(texts)

    def put(self, key: str, text: str, vector: Sequence[float], *, name: str = "") -> None:
        """Add a text, or replace the one with this key. `name` is an identifier to match too."""
        self.remove(key)
        self._keywords.put(key, text, name)
        if vector:
            # Imported here, since it needs numpy, which is an extra.
            from graphflow.components.vectors import VectorIndex

            self._embeddings.expect_dimensions(len(vector))
            self._vectors = self._vectors or VectorIndex(len(vector))
            self._vectors.put(key, vector)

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
        self._embeddings.expect_dimensions(len(vector))
        depth = hybrid_depth(limit)
        by_meaning = self._vectors.rank(vector, depth, among, min_similarity)
        return fuse_hybrid(by_meaning, self._keywords.rank(query, depth, among), limit)


def hybrid_depth(limit: int) -> int:
    """How many results of each of the two rankings `fuse_hybrid` needs."""
    return max(limit, _DEPTH)


def fuse_hybrid(by_meaning: Iterable[K], by_words: Iterable[K], limit: int) -> dict[K, float]:
    """The scores of the best keys of both rankings together, best first."""
    fused = fuse_rankings([(by_meaning, 1.0), (by_words, _KEYWORD_WEIGHT)], damping=_DAMPING)
    return dict([*fused.items()][:limit])


def fuse_rankings(
    rankings: Iterable[tuple[Iterable[K], float]], *, damping: int = 60
) -> dict[K, float]:
    """Reciprocal rank fusion of (keys, weight) pairs: the scores, best first.

    The lower `damping` is, the more a top place in one ranking outweighs middling places in all.
    Of equal scores, the one met first wins.
    """
    scores: defaultdict[K, float] = defaultdict(float)
    for keys, weight in rankings:
        for place, key in enumerate(dict.fromkeys(keys)):
            scores[key] += weight / (damping + place)
    return dict(sorted(scores.items(), key=lambda pair: -pair[1]))


def terms(text: str) -> list[str]:
    """The stems of a text's words, and their first letters, by which related words match."""
    return list(chain.from_iterable(map(_terms_of, _TOKEN.findall(without_marks(text)))))


def query_terms(query: str) -> tuple[list[str], list[str]]:
    """The terms that find texts, and the stop words, which only reorder what those found."""
    wanted = dict.fromkeys(terms(query))
    significant = [term for term in wanted if term[0] != STOP_WORD] or list(wanted)
    return significant, sorted(wanted.keys() - significant)


def term_weight(term: str, holders: int, texts: int) -> float:
    """The most that a term adds to a BM25 score, if `holders` of all the `texts` have it.

    It adds `weight * count / (count + base + per_term * length)` to the score of a text that has it
    `count` times among `length` terms. `length_penalty` gives the other two numbers.
    """
    idf = math.log(1 + (texts - holders + 0.5) / (holders + 0.5))
    return _WEIGHTS.get(term[0], 1.0) * idf * (_K1 + 1)


def length_penalty(texts: int, total_length: int) -> tuple[float, float]:
    """`base` and `per_term` in the formula of `term_weight`."""
    return _K1 * (1 - _B), _K1 * _B * texts / total_length


def name_terms(name: str) -> list[str]:
    """Like `terms`, with fragments from inside the words too, since names run words together."""
    found = terms(name)
    for word in spelled_out(name).casefold().split():
        starts = range(1, len(word) - _FRAGMENT_LENGTH + 1)
        found += (FRAGMENT + word[start : start + _FRAGMENT_LENGTH] for start in starts)
    return found


def spelled_out(name: str) -> str:
    """An identifier as words: `get_HTTPStatus` is `get HTTP Status`."""
    return " ".join(part for token in _tokens(name) for part in _WORD_BOUNDARY.split(token) if part)


def _tokens(text: str) -> Iterator[str]:
    for token in _TOKEN.findall(without_marks(text)):
        yield token if _IS_UNSPACED(token) else token[:_MAX_TOKEN_LENGTH]


def _terms_of(token: str) -> tuple[str, ...]:
    if token.isascii() or not _IS_UNSPACED(token):
        return _word_terms(token[:_MAX_TOKEN_LENGTH])
    # Index pairs of characters in place of words, since finding the words needs a dictionary.
    pairs = (token[start : start + 2] for start in range(len(token) - 1))
    return (*pairs, *((STOP_WORD if char in _STOP_WORDS else FRAGMENT) + char for char in token))


@lru_cache(maxsize=1 << 17)  # Stemming is slow, and a large index has this many different words.
def _word_terms(token: str) -> tuple[str, ...]:
    parts = [part.casefold() for part in _WORD_BOUNDARY.split(token) if part]
    # Neighbours are joined too, so that `createGitHubIssue` matches `github`.
    parts += [first + second for first, second in pairwise(parts)]
    return tuple(dict.fromkeys(term for part in parts for term in _part_terms(part)))


@lru_cache(maxsize=1 << 15)
def _part_terms(word: str) -> tuple[str, ...]:
    from snowballstemmer import stemmer  # type: ignore[import-untyped]

    if word in _STOP_WORDS:
        return (STOP_WORD + word,)
    if not word.isalpha():
        return (word,)
    stem = stemmer("english").stemWord(word)  # A stemmer has state, so threads cannot share one.
    return stem, FRAGMENT + stem[:_FRAGMENT_LENGTH]


class KeywordIndex:
    """An inverted index of texts, each under a key."""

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
        """Remove a text, if it is here."""
        self._total_length -= self._lengths.pop(key, 0)
        for term in self._terms.pop(key, ()):
            del self._counts[term][key]
            if not self._counts[term]:
                del self._counts[term]

    def containing(self, phrase: str) -> set[str]:
        """The keys of the texts that have every word of `phrase`, in any inflection."""
        wanted = terms(phrase)
        postings = [self._counts.get(term, {}) for term in wanted]
        return set(min(postings, key=len, default=())).intersection(*postings)

    def rank(self, query: str, limit: int, among: Set[str] | None) -> dict[str, float]:
        """The scores of the best matches, best first."""
        significant, others = query_terms(query)
        weights = {
            term: term_weight(term, len(self._counts[term]), len(self._lengths))
            for term in significant + others
            if term in self._counts
        }
        # The rarest terms come first. Once the rest weigh too little to earn a text a place, they
        # only reorder the texts that still can, which saves reading the holders of common terms.
        finders = sorted(filter(weights.__contains__, significant), key=lambda term: -weights[term])
        scores: defaultdict[str, float] = defaultdict(float)
        rest, is_settled = sum(weights.values()), False
        for term in [*finders, *filter(weights.__contains__, others)]:
            is_settled |= term in others
            if limit <= len(scores) and (is_settled or len(scores) <= len(self._counts[term])):
                needed = heapq.nlargest(limit, scores.values())[-1] - rest - _ROUNDING
                if needed > 0:
                    hopeful = {key: score for key, score in scores.items() if score >= needed}
                    scores, is_settled = defaultdict(float, hopeful), True
            self._add_scores(term, weights[term], scores, scores.keys() if is_settled else among)
            rest -= weights[term]
        best = heapq.nsmallest(limit, [(-score, key) for key, score in scores.items()])
        return {key: -score for score, key in best}

    def _add_scores(
        self, term: str, weight: float, scores: defaultdict[str, float], among: Set[str] | None
    ) -> None:
        counts, lengths = self._counts[term], self._lengths
        base, per_term = length_penalty(len(lengths), self._total_length)
        for key in counts if among is None else counts.keys() & among:
            count = counts[key]
            scores[key] += weight * count / (count + base + per_term * lengths[key])
