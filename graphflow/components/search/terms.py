"""Turning text into the terms by which it is found."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

# Thai, kana, Han and Hangul, in which spaces do not mark where a word ends.
_UNSPACED = "\u0e00-\u0e7f\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # Their vowel signs are no letters to `re`.
_TOKEN = re.compile(rf"[{_UNSPACED}]+|(?:[^\W{_UNSPACED}]|[{_INDIC}])+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_ACCENTS = re.compile("[\u0300-\u036f]")
_SEAM = re.compile(
    r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)"
)
_LONGEST_TOKEN = 100
_FRAGMENT_LENGTH = 4

FRAGMENT = "~"
"""Starts a term that is only a piece of a word."""
MINOR = "."
"""Starts a term that says little by itself, but tells `turn_on` from `turn_off`."""

_MINOR_WORDS = frozenset(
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


def terms(text: str) -> list[str]:
    """The stems of a text's words, and the fragments that let related words meet."""
    return [term for token in _tokens(text) for term in _terms_of(token)]


def name_terms(name: str) -> list[str]:
    """Like `terms`, with fragments from inside the words too, since names run words together."""
    found = terms(name)
    for word in spelled_out(name).casefold().split():
        starts = range(1, len(word) - _FRAGMENT_LENGTH + 1)
        found += (FRAGMENT + word[start : start + _FRAGMENT_LENGTH] for start in starts)
    return found


def spelled_out(name: str) -> str:
    """An identifier as words: `get_HTTPStatus` is `get HTTP Status`."""
    return " ".join(part for token in _tokens(name) for part in _SEAM.split(token) if part)


def _tokens(text: str) -> Iterator[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    for token in _TOKEN.findall(text):
        yield token if _IS_UNSPACED(token) else token[:_LONGEST_TOKEN]


def _terms_of(token: str) -> tuple[str, ...]:
    if not _IS_UNSPACED(token):
        return _word_terms(token)
    # Pairs of characters stand in for words, which takes no dictionary.
    pairs = (token[start : start + 2] for start in range(len(token) - 1))
    return (*pairs, *((MINOR if each in _MINOR_WORDS else FRAGMENT) + each for each in token))


@lru_cache(maxsize=1 << 15)
def _word_terms(token: str) -> tuple[str, ...]:
    parts = [part.casefold() for part in _SEAM.split(token) if part]
    # Neighbours are joined too, so that `createGitHubIssue` meets `github`.
    parts += [first + second for first, second in pairwise(parts)]
    return tuple(dict.fromkeys(term for part in parts for term in _part_terms(part)))


@lru_cache(maxsize=1 << 15)
def _part_terms(word: str) -> tuple[str, ...]:
    from snowballstemmer import stemmer  # type: ignore[import-untyped]

    if word in _MINOR_WORDS:
        return (MINOR + word,)
    if not word.isalpha():
        return (word,)
    stem = stemmer("english").stemWord(word)  # A stemmer has state, so threads cannot share one.
    return stem, FRAGMENT + stem[:_FRAGMENT_LENGTH]
