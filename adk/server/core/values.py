"""Values as clients see them."""

from typing import Any

from pydantic_core import to_jsonable_python

from graphflow.values.delta import Data, to_text

MAX_PREVIEW = 2000  # characters


def as_json(value: Any) -> Data:
    """A value's JSON form. What is not data appears as its class's name, as it does in events."""
    try:
        return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null", fallback=_name)
    except Exception:  # Users' serializers raise anything.
        return _name(value)


def untagged(stored: Data) -> Data:
    """A stored value without the tags that name its classes."""
    match stored:
        case {"$": _, "value": value}:
            return value
        case {"$": _, "parts": dict(parts)}:
            return {key: untagged(part) for key, part in parts.items()}
        case {"$": _, "parts": parts}:
            return [untagged(part) for part in parts]
        case {"$": _, "pairs": pairs}:
            return [[untagged(key), untagged(part)] for key, part in pairs]
    return stored


def preview(data: Data) -> tuple[Data, bool]:
    """The data, or the start of its text if that is long; and whether it was clipped."""
    text = data if isinstance(data, str) else to_text(data)
    return (text[:MAX_PREVIEW], True) if len(text) > MAX_PREVIEW else (data, False)


def _name(value: object) -> str:
    return f"<{type(value).__name__}>"
