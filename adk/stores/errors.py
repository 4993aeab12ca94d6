"""The errors and argument checks that our stores share, so that all of them say the same."""

import re
from collections.abc import Iterable, Mapping
from operator import attrgetter

from adk.errors import RunConflictError
from adk.stores.store import ConversationInfo, RunFilter, RunInfo
from graphflow.errors import InvalidValueError, StoreError

# What the SQL tables can hold: 500 characters of four bytes each fit a PostgreSQL index entry.
# Users' ids follow the narrower `checked_id`, but targets' names and derived ids may be longer.
_NAME = re.compile(r"[^\0\ud800-\udfff]{0,500}")
# These share an index entry: a label's name with its value, and a namespace with a key.
_MAX_LABEL_NAME = 100
_MAX_KEY = 300

_RUN_VERSION = attrgetter("status", "created_at", "updated_at")
_CONVERSATION_VERSION = attrgetter("length", "created_at", "updated_at")


def still_running(checkpoint_id: str) -> RunConflictError:
    """The error for claiming or deleting a run whose owner is alive."""
    return RunConflictError(
        f"Run {checkpoint_id!r} is running, here or in another process. "
        "Wait until it pauses or ends, or cancel it."
    )


def void_lease(checkpoint_id: str) -> RunConflictError:
    """The error for a caller that no longer owns the run."""
    return RunConflictError(
        f"Run {checkpoint_id!r} was taken over, given up or deleted, so its former owner may not "
        "write to it. Look up its status to see what became of it."
    )


def busy_conversation(conversation_id: str | None, checkpoint_id: str) -> RunConflictError:
    """The error for an exclusive run whose conversation has an unfinished one."""
    return RunConflictError(
        f"Conversation {conversation_id!r} has an unfinished run, {checkpoint_id!r}. "
        "Resume or cancel that run first."
    )


def journal_gap(checkpoint_id: str, start: int, length: int) -> StoreError:
    """The error for a write that starts past the journal's end."""
    return StoreError(
        f"The journal of run {checkpoint_id!r} has {length} records, so a write at position "
        f"{start} would leave a gap. Resume the run to go on from what is stored."
    )


def changed_conversation(conversation_id: str) -> RunConflictError:
    """The error for a write that was meant for a conversation as it no longer is."""
    return RunConflictError(
        f"Conversation {conversation_id!r} has changed or been deleted since it was read. "
        "Read it again."
    )


def check_run_unchanged(run: RunInfo, expected: RunInfo | None) -> None:
    """Refuse a conditional delete of a run that has changed."""
    if expected is not None and _RUN_VERSION(run) != _RUN_VERSION(expected):
        raise RunConflictError(
            f"Run {run.checkpoint_id!r} has changed since it was read. Read it again."
        )


def check_conversation_unchanged(
    conversation: ConversationInfo, expected: ConversationInfo | None
) -> None:
    """Refuse a conditional delete of a conversation that has changed."""
    if expected and _CONVERSATION_VERSION(conversation) != _CONVERSATION_VERSION(expected):
        raise changed_conversation(conversation.conversation_id)


def check_filter_names(names: Iterable[str]) -> None:
    """Refuse a misspelled filter as Python would, since ignoring it would match other runs."""
    if unknown := set(names) - RunFilter.__optional_keys__:
        raise TypeError(f"There is no filter {min(unknown)!r} for runs.")


def check_storable(*names: str | None) -> None:
    """Refuse an id or a name that a database would reject or cut short."""
    for name in names:
        if name is not None and not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InvalidValueError(
                f"{name!r:.80} cannot name a run, a conversation, a target or a user. Use text of "
                "at most 500 characters, without NUL or lone surrogates."
            )


def check_labels(labels: Mapping[str, str]) -> None:
    """Refuse labels that a database would reject."""
    for name, value in labels.items():
        _check_text(name, "a label's name", _MAX_LABEL_NAME)
        _check_text(value, "a label's value", 500)


def check_keys(*keys: str) -> None:
    """Refuse an item's namespace or key that a database would reject."""
    for key in keys:
        _check_text(key, "a namespace or a key", _MAX_KEY)


def _check_text(text: str, what: str, longest: int) -> None:
    if not (isinstance(text, str) and len(text) <= longest and _NAME.fullmatch(text)):
        raise InvalidValueError(
            f"{text!r:.80} cannot be {what}. Use text of at most {longest} characters, without "
            "NUL or lone surrogates."
        )
