"""What a client is told when its request cannot be met, over REST, AG-UI and MCP alike."""

import json
import logging

from adk.errors import (
    CheckpointExistsError,
    CheckpointNotFoundError,
    ConversationNotFoundError,
    RunConflictError,
    TemporalError,
)
from adk.wire.refusals import message_of, mismatch_of, with_problems
from adk.wire.runs import ErrorJson
from graphflow.errors import (
    CheckpointMismatchError,
    InvalidAnswerError,
    InvalidValueError,
    StoreError,
    UnstorableValueError,
    UsageError,
)

logger = logging.getLogger("graphflow")

_STATUSES: dict[type[Exception], int] = {
    CheckpointNotFoundError: 404,
    ConversationNotFoundError: 404,
    CheckpointExistsError: 409,
    CheckpointMismatchError: 409,
    RunConflictError: 409,
    InvalidAnswerError: 422,
    InvalidValueError: 422,
    UnstorableValueError: 422,
    UsageError: 503,
}


class ApiError(Exception):
    """An HTTP status, a name for programs and a message for people."""

    def __init__(self, status: int, type_name: str, message: str) -> None:
        super().__init__(message)
        self.status, self.error = status, ErrorJson(type_name, message)

    @classmethod
    def of(cls, error: Exception) -> "ApiError":
        """The ApiError for any exception.

        Unless the client can mend the cause, the exception's text goes only to the log, since it
        may hold secrets.
        """
        if isinstance(error, ApiError):
            return error
        for kind, status in _STATUSES.items():
            if isinstance(error, kind):
                refusal = cls(status, kind.__name__, message_of(error, _as_field))
                if isinstance(error, CheckpointMismatchError):
                    refusal.error = mismatch_of(error, _as_field)
                elif status == 422:
                    refusal.error = with_problems(refusal.error)
                return refusal
        logger.error("A request failed", exc_info=error)
        if isinstance(error, TemporalError):
            return cls(503, "TemporalError", "Temporal failed. The server's log has the cause.")
        if isinstance(error, StoreError):
            return cls(503, "StoreError", "The store failed. The server's log has the cause.")
        return cls(500, "InternalError", "The server failed. Its log has the cause.")


def staff_only(action: str) -> ApiError:
    """The refusal of something that a user may not do."""
    return ApiError(403, "StaffOnly", f"Only staff may {action}.")


def _as_field(address: str | None, choice: str) -> str:
    value = choice if address is None else {address: choice}
    return f'the field "on_changed": {json.dumps(value, ensure_ascii=False)}'
