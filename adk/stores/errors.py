"""The errors and argument checks that our stores share, so that all of them say the same."""

import re

from adk.errors import RunConflictError
from graphflow.errors import InvalidValueError, StoreError

# What the SQL tables can hold: 500 characters of four bytes each fit a PostgreSQL index entry.
# Users' ids follow the narrower `checked_id`, but targets' names and derived ids may be longer.
_NAME = re.compile(r"[^\0\ud800-\udfff]{0,500}")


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


def checked_cursor(cursor: str) -> int:
    """Return the run number that a cursor stands for."""
    if cursor.isascii() and cursor.isdigit() and len(cursor) < 19:
        return int(cursor)
    raise InvalidValueError(
        f"{cursor!r} is not a cursor. Pass the `cursor` of the last run that was listed."
    )


def check_storable(*names: str | None) -> None:
    """Refuse an id or a target's name that a database would reject or cut short."""
    for name in names:
        if name is not None and not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InvalidValueError(
                f"{name!r:.80} cannot name a run, a conversation or a target. Use text of at most "
                "500 characters, without NUL or lone surrogates."
            )
