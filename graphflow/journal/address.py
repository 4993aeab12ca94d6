"""Addresses: `support/tools#3/refund` is the first `refund` in the third `tools` of `support`.

A colon marks a step that the runtime added, as in `review:route`. Users' names are escaped, so
they can collide with neither those nor each other.
"""

import re

_ESCAPES = str.maketrans({character: f"%{ord(character):02X}" for character in "%/#:"})
_OCCURRENCE = re.compile(r"#\d+")


def escape(name: str) -> str:
    """Make a user's name fit for an address."""
    return name if name.isidentifier() else name.translate(_ESCAPES)


def segment(name: str, occurrence: int) -> str:
    """The last part of an address."""
    return name if occurrence == 1 else f"{name}#{occurrence}"


def lineage(address: str) -> str:
    """An address without its occurrences, which all rounds of a loop share."""
    return _OCCURRENCE.sub("", address)


def is_within(address: str, ancestor: str) -> bool:
    """Whether `address` is `ancestor` or lies beneath it."""
    return address == ancestor or address.startswith(f"{ancestor}/")
