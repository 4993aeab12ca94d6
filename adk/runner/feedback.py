"""Feedback on a run. Each person's is an item of the store, which is deleted with the run.

Items cannot be searched, so the run also has a label with its rating, by which it is found.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from adk.runner.namespaces import all_items, namespace
from adk.stores.store import Item, Store
from graphflow.base.clock import from_millis, to_millis
from graphflow.base.validate import checked_id
from graphflow.errors import InvalidValueError
from graphflow.journal.framing import FORMAT, decode, encode
from graphflow.journal.records import StoredFeedback

Rating = Literal["negative", "neutral", "positive"]
"""Whether the lowest of a run's scores is below, at or above 0.5."""
RATING_LABEL = "graphflow.feedback"
MAX_COMMENT_LENGTH = 10_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Feedback:
    """What one person thinks of a run."""

    score: float
    """From 0, the worst, to 1, the best."""
    comment: str
    actor: str | None
    """Who gave it, or None for the run's user."""
    updated_at: datetime


async def write_feedback(store: Store, checkpoint_id: str, feedback: Feedback) -> None:
    """Store a person's feedback in place of their earlier one, and rate the run anew."""
    _check(feedback)
    now = feedback.updated_at
    stored: StoredFeedback = {
        "format": FORMAT,
        "score": float(feedback.score),
        "comment": feedback.comment,
        "at": to_millis(now),
    }
    space, key = namespace("feedback", checkpoint_id), feedback.actor or ""
    await store.put_item(
        Item(namespace=space, key=key, data=encode(stored), checkpoint_id=checkpoint_id)
    )
    # Another person may rate the run meanwhile. Whoever writes the label last sees both scores.
    written = None
    while (rating := rating_of(await read_feedback(store, checkpoint_id, now))) != written:
        await store.set_labels(checkpoint_id, {RATING_LABEL: rating})
        written = rating


async def read_feedback(store: Store, checkpoint_id: str, now: datetime) -> list[Feedback]:
    """A run's feedback: its user's first, and then the others' by name."""
    items = await all_items(store, namespace("feedback", checkpoint_id), now)
    if not items:
        await store.info(checkpoint_id)  # It raises for an unknown run.
    return [_feedback_in(item) for item in items]


def rating_of(feedback: list[Feedback]) -> Rating:
    """The rating of a run that has this feedback."""
    lowest = min(given.score for given in feedback)
    return "negative" if lowest < 0.5 else "positive" if lowest > 0.5 else "neutral"


def with_rating(
    labels: Mapping[str, str] | None, rating: Rating | None
) -> Mapping[str, str] | None:
    """A filter of labels that also asks for this rating, if there is one."""
    if rating is None:
        return labels
    if rating not in get_args(Rating):
        raise InvalidValueError(
            f"feedback= is one of {', '.join(get_args(Rating))}, not {rating!r:.80}."
        )
    return {**(labels or {}), RATING_LABEL: rating}


def without_rating(labels: Mapping[str, str]) -> dict[str, str]:
    """The labels that a run hands on to a fork or a child run, which nobody has rated."""
    return {name: value for name, value in labels.items() if name != RATING_LABEL}


def _check(feedback: Feedback) -> None:
    score, comment = feedback.score, feedback.comment
    if not (isinstance(score, int | float) and 0 <= score <= 1):
        raise InvalidValueError(
            f"A score is a number from 0, the worst, to 1, the best, not {score!r:.80}. "
            "For one to five stars, give (stars - 1) / 4."
        )
    if not (isinstance(comment, str) and len(comment) <= MAX_COMMENT_LENGTH):
        raise InvalidValueError(f"A comment is text of at most {MAX_COMMENT_LENGTH:,} characters.")
    if feedback.actor is not None:
        checked_id(feedback.actor, "actor")


def _feedback_in(item: Item) -> Feedback:
    stored: StoredFeedback = decode(item.data, where=f"Feedback on run {item.checkpoint_id!r}")
    return Feedback(
        score=stored["score"],
        comment=stored["comment"],
        actor=item.key or None,
        updated_at=from_millis(stored["at"]),
    )
