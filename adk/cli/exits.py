"""How a command ends."""

from enum import IntEnum

from graphflow.errors import GraphflowError


class Exit(IntEnum):
    """The exit codes."""

    OK = 0
    FAILED = 1
    REFUSED = 2
    PAUSED = 3
    CANCELLED = 4
    STOPPED = 130  # By Ctrl-C, as shells report it.


class CommandError(GraphflowError):
    """The command cannot be carried out as it was given."""
