"""How a step ends other than by a result or a failure."""

from collections.abc import Iterable

from graphflow.journal.interrupts import Interrupt


class Signal(BaseException):
    """Not an `Exception`, so that `except Exception`, retries and fallbacks let it through."""


class Paused(Signal):
    """The step cannot go on yet, and will be entered again on resume.

    It has no interrupts if the run was asked to stop, or if the step reads a paused producer.
    """

    def __init__(self, interrupts: Iterable[Interrupt] = ()) -> None:
        self.interrupts = tuple(interrupts)

    @classmethod
    def together(cls, pauses: Iterable["Paused"]) -> "Paused":
        """One signal for siblings that paused side by side."""
        return cls(interrupt for pause in pauses for interrupt in pause.interrupts)


class Continued(Signal):
    """The run's function is to start afresh, with this input."""

    def __init__(self, value: object) -> None:
        self.value = value


class Abort(Signal):
    """Carries an error that ends the whole run, such as a store's, past users' `except` clauses.

    If a step could catch it, the journal would record it as that step's outcome for good.
    """

    def __init__(self, error: Exception) -> None:
        self.error = error


class unwrap_abort:
    """Raises an Abort's own error. Use it above the root step, where no user's code is left.

    It is a class because `contextmanager` breaks on a user's exception that is a frozen dataclass.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, signal: BaseException | None, __: object) -> None:
        if isinstance(signal, Abort):
            raise signal.error from signal.error.__cause__
