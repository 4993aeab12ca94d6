"""Addresses: `support/tools#3/refund` is the first `refund` in the third `tools` of `support`.

An address comes from the structure of the code and never from timing, so a resumed run gives each
step the address that it had. A colon marks a name that Graphflow added, as in `review:route`.
Users' names are escaped, so they can collide with neither those nor each other.
"""

import hashlib
import re
from collections.abc import Container, Iterator

# The names of steps that the runtime adds. They are stored, so they must never change.
STATE = ":state"
"""Creates a graph's state."""
FALLBACK = ":fallback"
PATCHED = ":patched"
"""Followed by "-" and the name that `ctx.patched` was given."""
APPROVAL = ":approval"
"""Followed by "-" and a hash of the tool's arguments."""
ATTEMPT = ":attempt"
"""Marks each start of a tool that must not repeat."""
UNKNOWN_OUTCOME = ":unknown_outcome"
OPTIONS = ":options"
"""Beneath the root, it stands for the run's call options in a mismatch and in `on_changed=`."""
PLACED = ":placed"
"""Marks a step that runs on another machine, as a child run."""
MERGE = ":merge"
"""Followed by "-" and a node's name. Holds the order in which its sources' chunks arrived."""

# What a graph appends to a node's name, for the steps that it adds to the node. Also stored.
BEFORE, AFTER = ":before", ":after"
"""The interrupts of `interrupt_before=` and `interrupt_after=`."""
PRE, POST = ":pre", ":post"
ROUTE = ":route"
"""Followed by a number, from a node's second branch on."""

_ESCAPES = str.maketrans({character: f"%{ord(character):02X}" for character in "%/#:"})
_OCCURRENCE = re.compile(r"#\d+")


def escape(name: str) -> str:
    """Make a user's name fit for an address."""
    return name if name.isidentifier() else name.translate(_ESCAPES)


def numbered(name: str, occurrence: int) -> str:
    """The last part of an address, for the given occurrence of a name, counted from 1."""
    return name if occurrence == 1 else f"{name}#{occurrence}"


def unnumbered(address: str) -> str:
    """An address or a name without its occurrences, which is the same in each round of a loop."""
    name, mark, rest = address.partition("#")
    return name if not mark or rest.isdecimal() else _OCCURRENCE.sub("", address)


def step_key(run_key: str, address: str) -> str:
    """The same whenever a step runs, and different from every other step's."""
    return hashlib.sha256(f"{run_key}/{address}".encode("utf-8", "surrogatepass")).hexdigest()[:32]


def parent_of(address: str) -> str:
    """The address of a step's parent. The root step's is empty."""
    return address.rpartition("/")[0]


def lineage_of(address: str) -> Iterator[str]:
    """An address and those above it, the nearest first."""
    while address:
        yield address
        address = parent_of(address)


def leaf_of(address: str) -> str:
    """The last part of an address."""
    return address.rpartition("/")[2]


def without_root(address: str) -> str:
    """An address without its first part, which is the same for all the steps of a run."""
    return address.partition("/")[2]


def root_of(address: str) -> str:
    """The first part of an address."""
    return address.partition("/")[0]


def moved(address: str, old: str, new: str) -> str:
    """The address that a step at or beneath `old` has once `old` is at `new`."""
    return new + address.removeprefix(old)


def path_beneath(address: str, ancestor: str) -> str | None:
    """The parts of an address that follow `ancestor`, or None if it does not lie beneath that."""
    prefix = f"{ancestor}/"
    return address.removeprefix(prefix) if address.startswith(prefix) else None


def nearest_in(addresses: Container[str], address: str) -> str:
    """`address` or its closest ancestor that is among `addresses`. Empty if there is none."""
    while address and address not in addresses:
        address = parent_of(address)
    return address


def is_fallback(address: str) -> bool:
    """Whether this step runs in place of its parent, which has failed."""
    return leaf_of(address) == FALLBACK


def is_root(address: str) -> bool:
    """Whether this is the step that runs the run's target."""
    return "/" not in address


def is_reserved(name: str) -> bool:
    """Whether the runtime added the step of this name, and no line of the user's code did."""
    return name.startswith(":")


def ends_with(address: str, path: str) -> bool:
    """Whether `path` is the last part of an address, or its last parts."""
    return address == path or address.endswith(f"/{path}")


def is_within(address: str, ancestor: str) -> bool:
    """Whether `address` is `ancestor` or lies beneath it."""
    return address == ancestor or address.startswith(f"{ancestor}/")
