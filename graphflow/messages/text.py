"""A value as the text that a model reads."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from graphflow.errors import InvalidValueError
from graphflow.messages.message import Message


def to_model_text(value: Any, *, fallback: Callable[[Any], str] | None = None) -> str:
    """Return text as it is, a Message's text, and anything else as JSON.

    A part of the value that has no JSON form is shown by `fallback`. Without one, it raises
    InvalidValueError.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, Message):
        return value.text

    def convert(part: Any) -> Any:
        """pydantic calls this for a type that it does not know."""
        if isinstance(part, Mapping):
            return dict(part)
        if isinstance(part, Sequence):
            return list(part)
        if fallback is None:
            raise TypeError(type(part).__name__)
        return fallback(part)

    try:
        return to_json(value, fallback=convert).decode()
    except (PydanticSerializationError, TypeError) as error:
        raise InvalidValueError(
            f"A model reads a value as JSON, and this {type(value).__name__} has no such form. "
            "Make it and its parts plain data, dataclasses or pydantic models."
        ) from error
