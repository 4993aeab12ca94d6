"""A run's values as text for logs, spans and terminals."""

import json
from typing import Any

from graphflow import to_display_json


def as_json(value: Any) -> str:
    """A value's display form as JSON text."""
    return json.dumps(to_display_json(value), ensure_ascii=False)


def printable(text: str) -> str:
    """Text on one line, with whatever a terminal would act on spelled out as an escape."""
    text = " ".join(text.split())
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
