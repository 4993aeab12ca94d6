"""Text with `{variables}`, and the values that fill them."""

from collections.abc import Mapping, Sequence
from string import Formatter
from typing import Any, NamedTuple

from graphflow.components.document import Document
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.messages.text import to_model_text
from graphflow.typecheck import fields_of

_BRACES = "For a literal brace, write it twice: {{ or }}."


class Variable(NamedTuple):
    """One `{order.total:.2f}`."""

    path: tuple[str, ...]
    spec: str = ""

    def __str__(self) -> str:
        return "{" + ".".join(self.path) + "}"


def parse(template: str) -> list[str | Variable]:
    """A template's literal texts and variables, in order."""
    try:
        fields = list(Formatter().parse(template))
    except ValueError as error:
        raise DefinitionError(
            f"Cannot read the template {template!r:.80}: {error}. {_BRACES}"
        ) from None
    parts: list[str | Variable] = []
    for literal, name, spec, conversion in fields:
        parts.append(literal)
        if name is not None:
            if not is_path(name) or conversion or "{" in (spec or ""):
                raise DefinitionError(
                    f"The template {template!r:.80} has a field {name!r:.40} that is not like "
                    f"{{name}}, {{order.id}} or {{total:.2f}}. {_BRACES}"
                )
            parts.append(Variable(tuple(name.split(".")), spec or ""))
    return parts


def is_path(name: str) -> bool:
    """Whether `name` is public names, joined by dots."""
    return all(part.isidentifier() and part[0] != "_" for part in name.split("."))


def show(variable: Variable, value: Any) -> str:
    """A value as a model is to read it."""
    try:
        if variable.spec:
            return format(value, variable.spec)
        if isinstance(value, Document):
            return value.text
        if isinstance(value, Sequence) and value and all(isinstance(v, Document) for v in value):
            return "\n\n".join(document.text for document in value)
        is_collection = isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes)
        if is_collection or fields_of(type(value)) is not None:
            return to_model_text(value, fallback=str)
        return format(value)  # As an f-string would show it: a date gets no quotes.
    except (TypeError, ValueError) as error:
        raise InvalidValueError(
            f"{variable} cannot show a {type(value).__name__}: {str(error).rstrip('.')}."
        ) from None
