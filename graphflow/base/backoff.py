"""How long to wait before something is tried again."""

import random


def backoff(attempt: int, initial: float, longest: float) -> float:
    """The seconds to wait after the given attempt, counted from 1, has failed.

    The delay doubles from `initial` up to `longest`. Up to half as much again is added at random,
    so that callers who failed together do not all come back together.
    """
    return min(initial * 2.0 ** min(attempt - 1, 64), longest) * random.uniform(1, 1.5)
