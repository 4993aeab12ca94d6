"""The root of our errors, and those that any kind of run can raise."""

from collections.abc import Callable


class GraphflowError(Exception):
    """The base of every error that Graphflow raises."""


class DefinitionError(GraphflowError, ValueError):
    """A tool, agent, handler or option was set up in a way that cannot work."""


class UsageError(GraphflowError, RuntimeError):
    """A call that is not allowed here or now, such as an interrupt outside a Runner."""


class InvalidValueError(GraphflowError, ValueError):
    """A value is not what the place it was sent to takes."""


class UnstorableValueError(GraphflowError, TypeError):
    """A value or type would not come back from the journal as it went in."""


class StepError(GraphflowError):
    """A step failed. It looks the same live and replayed, so code that catches it replays too.

    The one that a Context raises is also an instance of the original exception's class.
    """

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__(type_name, message)
        self.type_name = type_name
        self.message = message

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}"


class StepTimeoutError(GraphflowError, TimeoutError):
    """A step or a run took longer than its `timeout=`."""


class MaxStepsError(GraphflowError):
    """A graph ran more nodes than its `max_steps`."""


class InvalidAnswerError(GraphflowError, ValueError):
    """An answer or event names no open interrupt, or is not of the type that it asks for."""


class CheckpointMismatchError(GraphflowError):
    """A stored run no longer fits the code. The run is left as it was.

    `keep` and `new` say what that choice of `on_changed=` would do, if it is a way to go on.
    """

    def __init__(
        self, address: str, reason: str, advice: str = "", keep: str = "", new: str = ""
    ) -> None:
        super().__init__(address, reason, advice, keep, new)
        self.address, self.reason, self._keep, self._new = address, reason, keep, new
        self._advice = advice or (
            "Resume it with the code that started it, keep the old path behind ctx.patched(), "
            "or fork the run before that step."
        )

    @property
    def choices(self) -> dict[str, str]:
        """The words that `on_changed=` takes for this address, and what each would do."""
        effects = {"keep": self._keep, "new": self._new}
        return {choice: effect for choice, effect in effects.items() if effect}

    def at(self, address: str) -> "CheckpointMismatchError":
        """This error for a caller who knows the step by another address."""
        return CheckpointMismatchError(address, self.reason, self._advice, self._keep, self._new)

    def worded(self, spell: Callable[[str, str], str]) -> str:
        """The message, with each choice written as `spell(address, choice)` gives it."""
        ways = (
            f" To {effect}, add {spell(self.address, choice)} to the resume."
            for choice, effect in self.choices.items()
        )
        return (
            f"The stored run no longer fits the code at step {self.address!r}: {self.reason}. "
            f"{self._advice}{''.join(ways)}"
        )

    def __str__(self) -> str:
        return self.worded(lambda address, choice: f"on_changed={{{address!r}: {choice!r}}}")


class StoreError(GraphflowError):
    """The store could not be read or written, or holds something that we did not write."""


class RemoteError(GraphflowError):
    """A server failed or refused a request."""

    stored_attributes: tuple[str, ...] = ("retry_after",)

    retry_after: float | None = None
    """The seconds that it asks its client to wait, if it said."""
