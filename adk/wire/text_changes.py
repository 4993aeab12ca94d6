"""How one text, or one list of texts, differs from another."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from typing import Literal

_WORDS = re.compile(r"\w+|\s+|.", re.DOTALL)
_MAX_COMPARISONS = 4_000_000
"""Matching takes quadratic time, so a change that is larger than this counts as a replacement."""

Edit = Literal["kept", "removed", "added"]


@dataclass(frozen=True)
class TextPieceJson:
    """A stretch of the old text, of the new one, or of both."""

    edit: Edit
    text: str


def text_changes(old: str, new: str) -> list[TextPieceJson]:
    """Both texts as one, word by word. It is empty if they are the same."""
    if old == new:
        return []
    before, now = _WORDS.findall(old), _WORDS.findall(new)
    return [
        TextPieceJson(edit, "".join((before if edit == "removed" else now)[at] for at in span))
        for edit, span in edits_between(before, now)
        if span
    ]


def edits_between(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[Edit, range]]:
    """The stretches of both in order. A removed one is a range of `old`, and others of `new`."""
    head = shared_length(old, new)
    tail = shared_length(reversed(old[head:]), reversed(new[head:]))
    old_end, new_end = len(old) - tail, len(new) - tail
    changes: Sequence[tuple[str, int, int, int, int]]
    if (old_end - head) * (new_end - head) > _MAX_COMPARISONS:
        changes = [("replace", 0, old_end - head, 0, new_end - head)]
    else:
        changes = SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes()
    yield "kept", range(head)
    for change, old_start, old_stop, start, stop in changes:
        if change != "equal":
            yield "removed", range(head + old_start, head + old_stop)
        yield "kept" if change == "equal" else "added", range(head + start, head + stop)
    yield "kept", range(new_end, len(new))


def shared_length(old: Iterable[object], new: Iterable[object]) -> int:
    """How many items both begin with."""
    return sum(takewhile(bool, map(eq, old, new)))
