"""Validating data from outside, and wording what is wrong with it.

Left to themselves, pydantic and jsonschema make an error for each wrong item, which for one
megabyte takes seconds and a gigabyte. The validators here stop at their first errors.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from graphflow.values.delta import Data

_MAX_REASON = 300
_MAX_ERRORS = 5
_COLLECTIONS = (
    "list",
    "tuple",
    "set",
    "frozenset",
    "deque",
    "dict",
    "frozendict",
    "ordered-dict",
    "counter",
)
_PATH = r"[^\s:;\[]+(?:\[[^:;]*\][^\s:;\[]*)?"  # A union's member may have spaces in brackets.
NOT_SCHEMAS = ("default", "metadata", "serialization", "expected", "members", "config")
"""The keys of a core schema whose values are data."""


def fail_fast_validator(
    adapter: TypeAdapter[Any], change: Callable[[dict[str, Any]], Any] = dict
) -> SchemaValidator:
    """A validator like the adapter's, which leaves each collection at its first wrong item.

    `change` gets a copy of each part of the core schema, and returns what to use instead.
    """
    # A model's own validator, which pydantic would otherwise reuse, lacks the setting.
    return SchemaValidator(_failing_fast(adapter.core_schema, change), _use_prebuilt=False)


def _failing_fast(schema: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    if type(schema) in (list, tuple):
        return type(schema)(_failing_fast(part, change) for part in schema)
    if type(schema) is not dict:
        return schema
    if not isinstance(schema.get("type"), str):
        return {key: _failing_fast(part, change) for key, part in schema.items()}
    copy = {
        key: part if key in NOT_SCHEMAS else _failing_fast(part, change)
        for key, part in schema.items()
    }
    return change(copy | {"fail_fast": True} if schema["type"] in _COLLECTIONS else copy)


def validator_class(schema: Mapping[str, Any]) -> Any:
    """The class of jsonschema's that reads the draft which a schema is written in."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    return validator_for(schema, default=Draft202012Validator)


def schema_violation(data: Data, schema: Mapping[str, Any], validator: Any = None) -> str | None:
    """Say how `data` breaks `schema`, or return None."""
    from jsonschema.exceptions import best_match
    from referencing import Registry

    validator = _stopping_early(validator or validator_class(schema))
    # An empty registry keeps a remote "$ref" from being fetched.
    error = best_match(validator(schema, registry=Registry()).iter_errors(data))
    if error is None:
        return None
    return _located(error.absolute_path, error.message[-_MAX_REASON:])


@lru_cache(maxsize=32)
def _stopping_early(validator: Any) -> Any:
    from jsonschema.validators import extend

    def limited(keyword: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
        return lambda *arguments: islice(keyword(*arguments) or (), _MAX_ERRORS)

    keywords = {name: limited(keyword) for name, keyword in validator.VALIDATORS.items()}
    return extend(validator, keywords)  # type: ignore[no-untyped-call]


def is_json(data: Data) -> bool:
    """Whether the data is free of NaN and infinity, which JSON lacks."""
    try:
        json.dumps(data, allow_nan=False)
    except ValueError:
        return False
    return True


def explain(error: Exception) -> str:
    """Put a validation error on one line, without the input, which may be long or secret."""
    if not isinstance(error, ValidationError):
        return str(error)
    details = error.errors(include_url=False, include_context=False, include_input=False)
    return "; ".join(_located(detail["loc"], detail["msg"]) for detail in details[:_MAX_ERRORS])


def reasons_in(explained: str) -> Iterator[tuple[list[str], str]]:
    """The path and the message of each error in a line that `explain` has written."""
    for part in re.split(rf"; (?={_PATH}: )", explained):
        located = re.match(rf"({_PATH}): ", part)
        message = part[located.end() :] if located else part
        path = located[1].split(".") if located else []
        yield path, message.removeprefix("Value error, ").removeprefix("Assertion failed, ")


def _located(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path)):.{_MAX_REASON}}: {message}" if path else message
