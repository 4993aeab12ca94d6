"""The traits of objects that a digest leaves out, because they may be clients.

An employee of a plain class looks like a client: each is equal only to itself. So their plain
public attributes are hashed apart from the digest. Those hashes count only for a class whose
objects are seen to differ from step to step, which a client and its settings do not.
"""

import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple
from uuid import UUID

_PLAIN = (str, int, float, Decimal, date, time, timedelta, UUID, PurePath, Enum)
_SECRET_NAME = re.compile(
    r"._key$|apikey|secret|token|passw|pwd|credential|auth(?!or(?!iz))|header|cookie|dsn", re.I
)
_LOGIN_IN_URL = re.compile(r"://[^/\s]*@")
_MAX_PARTS = 100


class Unseen(NamedTuple):
    """Something in a step's input that the digest leaves out."""

    label: str
    """Its class, or the variable that holds it."""
    holder: object
    """What stays the same object for as long as it is the same client."""
    value: object


class Trait(NamedTuple):
    """What the objects of one label in a step's input look like, and which objects they are."""

    digest: str
    holders: Sequence[Callable[[], object]]

    def is_of_other_objects(self, earlier: "Trait") -> bool:
        """Whether these differ from the earlier objects, and are not just those after a change."""
        now, before = ([id(holder()) for holder in trait.holders] for trait in (self, earlier))
        return self.digest != earlier.digest and now != before


def traits_of(unseen: Iterable[Unseen], digest_of: Callable[[Any], str | None]) -> dict[str, Trait]:
    """The traits of these objects, by label."""
    by_label = defaultdict(list)
    for label, holder, value in unseen:
        if not _SECRET_NAME.search(label.partition(":")[2]):
            by_label[label].append((holder, plain_parts(value)))
    return {
        label: Trait(digest, [_reference(holder) for holder, _ in found])
        for label, found in by_label.items()
        if any(parts is not None for _, parts in found)
        and (digest := digest_of([parts for _, parts in found]))
    }


def plain_parts(value: Any, depth: int = 2) -> Any:
    """A value's plain public data, without what may be a secret. None if it has none."""
    if isinstance(value, _PLAIN):
        return _LOGIN_IN_URL.sub("://", value) if isinstance(value, str) else value
    is_code = isinstance(value, type | ModuleType | FunctionType)
    if not depth or is_code or hasattr(type(value), "__step_input__"):
        return None
    parts = {
        name: plain
        for name, part in islice(_named_parts(value), _MAX_PARTS)
        if _is_public(name) and (plain := plain_parts(part, depth - 1)) is not None
    }
    return parts or None


def _named_parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if type(value) is dict:
        return value.items()
    if type(value) is list or type(value) is tuple:
        return enumerate(value)
    cls: type = type(value)
    named = {slot: getattr(value, slot, None) for slot in _slots(cls)}
    if isinstance(value, BaseException):
        named["args"] = value.args
    attributes = getattr(value, "__dict__", None)
    return {**named, **(attributes if isinstance(attributes, Mapping) else {})}.items()


@lru_cache(maxsize=4096)
def _is_public(name: object) -> bool:
    if isinstance(name, str):
        return not (name.startswith("_") or _SECRET_NAME.search(name))
    return isinstance(name, int)


@lru_cache(maxsize=1024)
def _slots(cls: type) -> list[str]:
    members = (member for base in cls.__mro__ for member in vars(base).items())
    return [
        name
        for name, member in members
        if isinstance(member, MemberDescriptorType) and _is_public(name)
    ]


def _reference(holder: object) -> Callable[[], object]:
    """Weak where possible, so that a client which is made for one step is not kept open."""
    try:
        return weakref.ref(holder)
    except TypeError:
        return lambda: holder
