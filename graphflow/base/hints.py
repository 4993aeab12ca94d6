"""What errors about names have in common."""

from collections.abc import Iterable


def closest(name: object, known: Iterable[object]) -> str | None:
    """The known name that was most likely meant."""
    from difflib import get_close_matches  # Only an error needs it.

    by_folded = {option.casefold(): option for option in known if isinstance(option, str)}
    guesses = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[guesses[0]] if guesses else None


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """A sentence to append to another, or nothing if no known name is close."""
    guess = closest(name, known)
    return f" Did you mean {guess!r}?" if guess else ""


def suggest(name: object, known: Iterable[object], what: str) -> str:
    """A hint for an unknown name. `what` introduces the known ones, as in "Its fields are"."""
    known = list(known)
    return did_you_mean(name, known).lstrip() or f"{what} {listed(known)}."


def listed(names: Iterable[object]) -> str:
    """Names for a sentence, cut short if there are many."""
    shown = [repr(name) for name in names]
    if len(shown) > 9:
        shown[8:] = [f"{len(shown) - 8} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]])) or "none"
