"""Finding a class that is known only by its JSON Schema, or by the names of its fields.

The sender of an event has the schema, and cannot wait for the run to check the value. A reader of
format 1 has data that does not say what its types hide. But either has usually imported the class.
Nothing is imported here.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from graphflow.values.classes import subclasses
from graphflow.values.delta import Data
from graphflow.values.display import hidden_fields
from graphflow.values.schema import explain
from graphflow.values.sent import Sent


def validator_violation(sent: Sent, schema: Mapping[str, Any]) -> str | None:
    """Say why the loaded classes that have this very schema all refuse a value, or return None."""
    reason = None
    for cls, adapter in _classes_with(schema):
        try:
            adapter.validate_python(sent.value(cls), strict=False)
        except ValueError as error:
            reason = explain(error).rstrip(".")
        else:
            return None
    return reason


class HiddenByShape:
    """Leaves out of an object whatever a loaded class with exactly those fields hides."""

    def without_hidden(self, data: Data) -> Data:
        """A copy of the data, without such fields at any depth."""
        if isinstance(data, list):
            return list(map(self.without_hidden, data))
        if not isinstance(data, dict):
            return data
        classes = self._by_fields.get(frozenset(data), ())
        hidden = {name for cls in classes for name in hidden_fields(cls)}
        return {key: self.without_hidden(part) for key, part in data.items() if key not in hidden}

    @cached_property
    def _by_fields(self) -> Mapping[frozenset[str], list[type]]:
        found = defaultdict(list)
        for cls in _record_classes():
            is_model = issubclass(cls, BaseModel)
            names = cls.model_fields if is_model else [field.name for field in fields(cls)]
            found[frozenset(names)].append(cls)
        return found


def _classes_with(schema: Mapping[str, Any]) -> Iterator[tuple[type, TypeAdapter[Any]]]:
    if schema.get("type") != "object" or "title" not in schema:
        return
    for cls in _record_classes():
        if cls.__name__ == schema["title"]:
            with suppress(PydanticUserError):  # A class of that name may have no schema.
                adapter: TypeAdapter[Any] = TypeAdapter(cls)
                if adapter.json_schema() == schema:
                    yield cls, adapter


def _record_classes() -> Iterable[Any]:
    """Every model and dataclass that is loaded."""
    records = filter(_is_record, subclasses(object))
    return {id(cls): cls for cls in records if cls is not BaseModel}.values()


def _is_record(cls: type) -> bool:
    # Unlike `issubclass`, `in` and `is_dataclass`, this runs no code of a metaclass.
    return any(base is BaseModel or "__dataclass_fields__" in vars(base) for base in cls.__mro__)
