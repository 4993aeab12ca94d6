"""Making one ranking of several whose scores cannot be compared."""

from collections import defaultdict
from collections.abc import Iterable


def fuse(rankings: Iterable[tuple[Iterable[str], float]], *, damping: int = 60) -> dict[str, float]:
    """Reciprocal rank fusion of (keys, weight) pairs: the scores, best first.

    The lower `damping` is, the more a top place in one ranking counts against fair places in all.
    Of equal scores, the one met first wins.
    """
    scores: defaultdict[str, float] = defaultdict(float)
    for keys, weight in rankings:
        for place, key in enumerate(dict.fromkeys(keys)):
            scores[key] += weight / (damping + place)
    return dict(sorted(scores.items(), key=lambda pair: -pair[1]))
