"""Checking JSON against a JSON Schema, and wording validation errors."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from graphflow.values.delta import Data

_MAX_REASON = 300


def validator_class(schema: Mapping[str, Any]) -> Any:
    """The class of jsonschema's that reads the draft which a schema is written in."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    return validator_for(schema, default=Draft202012Validator)


def schema_violation(data: Data, schema: Mapping[str, Any], validator: Any = None) -> str | None:
    """Say how `data` breaks `schema`, or return None."""
    from jsonschema.exceptions import best_match
    from referencing import Registry

    validator = validator or validator_class(schema)
    # An empty registry keeps a remote "$ref" from being fetched.
    error = best_match(validator(schema, registry=Registry()).iter_errors(data))
    if error is None:
        return None
    return _located(error.absolute_path, error.message[-_MAX_REASON:])


def explain(error: Exception) -> str:
    """Put a validation error on one line, without the input, which may be long or secret."""
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(_located(detail["loc"], detail["msg"]) for detail in error.errors()[:5])


def _located(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message
