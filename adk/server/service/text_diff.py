"""Two texts, with the words marked in which they differ."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq

_WORD = re.compile(r"\s+|[A-Za-z0-9À-ɏЀ-ӿ]+|.")  # Other scripts are compared by character.
_MAX_PAIRS = 250_000
"""Matching takes time for each pair of items. Past this, longer ones are matched, or none."""


@dataclass(frozen=True, slots=True)
class PieceJson:
    """A stretch of a text. If it `differs`, the other text lacks it."""

    text: str
    differs: bool


Pieces = list[PieceJson]


def shared_length(left: Iterable[object], right: Iterable[object]) -> int:
    """How many items both begin with."""
    return sum(takewhile(bool, map(eq, left, right)))


def marked(left: str, right: str) -> tuple[Pieces, Pieces]:
    """Both texts in pieces. They are matched by words or, if they are long, by lines."""
    if left == right:
        return [PieceJson(left, False)], [PieceJson(right, False)]
    old, new = _WORD.findall(left), _WORD.findall(right)
    start = shared_length(old, new)
    end = shared_length(reversed(old[start:]), reversed(new[start:]))
    head, tail = "".join(old[:start]), "".join(old[len(old) - end :])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(old) * len(new) > _MAX_PAIRS:
        old, new = ("".join(words).splitlines(keepends=True) for words in (old, new))
    if len(old) * len(new) > _MAX_PAIRS:
        old, new = ["".join(old)], ["".join(new)]
    stretches = [(head, head)]
    for _, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new).get_opcodes():
        stretches.append(("".join(old[old_from:old_to]), "".join(new[new_from:new_to])))
    stretches.append((tail, tail))
    return (
        [PieceJson(ours, ours != theirs) for ours, theirs in stretches if ours],
        [PieceJson(theirs, ours != theirs) for ours, theirs in stretches if theirs],
    )
