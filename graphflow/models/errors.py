"""Why a model call failed, in the same terms for every provider."""

from graphflow.errors import GraphflowError, RemoteError


class ModelError(RemoteError):
    """A model call failed. The provider's own error is the `__cause__`."""

    stored_attributes = ("status",)

    transient = False
    """Whether the same request may succeed later."""

    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class RateLimitError(ModelError):
    """Too many requests. `retry_after` holds the server's hint in seconds, if it gave one."""

    transient = True


class OverloadedError(ModelError):
    """The server failed or is too busy."""

    transient = True


class ModelTimeoutError(ModelError, TimeoutError):
    """The server stayed silent for too long."""

    transient = True


class ModelConnectionError(ModelError):
    """The endpoint could not be reached."""

    transient = True


class IncompleteStreamError(ModelError):
    """The reply broke off before its end."""

    transient = True


class AuthenticationError(ModelError):
    """The key is missing, wrong, or not allowed to do this."""


class BadRequestError(ModelError):
    """The server refused the request as it is."""


class ContextTooLongError(BadRequestError):
    """The request does not fit the model's context window."""


class InvalidOutputError(GraphflowError):
    """An agent's model gave no answer of the `output_type`, even when asked again."""
