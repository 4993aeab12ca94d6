"""Types that pydantic reads from Python data just as it does from JSON text.

Loading those need not go through text, so it shares their strings and costs nothing by the byte.
That keeps the update of a large state cheap.
"""

from typing import Any, Literal, get_args, get_origin

from graphflow.typecheck import class_of, fields_of, members
from graphflow.values.delta import Data
from graphflow.values.parts import SCALARS


def is_native(declared: Any, within: tuple[Any, ...] = ()) -> bool:
    """Whether a type consists of JSON's own types and records of them, with no choice to make."""
    alternatives = [each for each in members(declared) if each is not type(None)]
    if len(alternatives) != 1:
        return False
    (member,) = alternatives
    cls = class_of(member)
    if member is Any or cls is object or cls in SCALARS or member in within:
        return True
    if get_origin(member) is Literal:
        return all(type(choice) in SCALARS for choice in get_args(member))
    if cls is list or (cls is dict and get_args(member)[:1] == (str,)):
        parts = list(get_args(member))
    elif (fields := fields_of(member)) is not None:
        parts = [field.type for field in fields.values()]
    else:
        return False
    return all(is_native(part, (*within, member)) for part in parts)


def copied(data: Data) -> Data:
    """The same data in new lists and dicts, since pydantic hands on those under `Any`."""
    if type(data) is dict:
        return {key: part if type(part) in SCALARS else copied(part) for key, part in data.items()}
    if type(data) is list:
        return [part if type(part) in SCALARS else copied(part) for part in data]
    return data
