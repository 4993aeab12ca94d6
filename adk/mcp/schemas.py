"""A server's JSON Schemas, in forms that we can check and that every provider accepts."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any

from graphflow.base.language import Phrase
from graphflow.tools.json_schema import as_valid_json

Schema = dict[str, Any]

_BRANCHES = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_BRANCHES, "not", "enum", "const", "$ref")
_RULES = Phrase(
    "The arguments must also fit this JSON Schema: {schema}",
    "参数还必须符合以下 JSON Schema：{schema}",
)


class InvalidSchemaError(ValueError):
    """A schema is not a valid JSON Schema. The message goes on from the name of what has it."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"has a schema that is not valid ({reason})")


def repaired_schema(schema: Schema) -> Schema:
    """A copy of a server's schema to check values against. Raises InvalidSchemaError."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    schema = copy.deepcopy(schema)
    try:
        for part in _subschemas(schema):
            _repair(part)
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise InvalidSchemaError(f"{error.json_path}: {error.message[:200]}") from None
    except (AttributeError, TypeError, RecursionError):
        raise InvalidSchemaError("it has not the shape of a JSON Schema") from None
    return as_valid_json(schema)


def schema_for_model(schema: Schema) -> tuple[Schema, str]:
    """The schema to show a model, and a text for the tool's description.

    Providers refuse `anyOf` and the like at the top of a schema, and one refused schema fails the
    whole request. So the branches' properties are merged into a plain object schema, and the text
    states the rules that were taken out.
    """
    rules = {key: schema[key] for key in _REFUSED_AT_THE_TOP if key in schema}
    plain = {key: value for key, value in schema.items() if key not in (*rules, "$schema")}
    options: dict[str, list[Any]] = {}
    for branch in _branches(schema, schema, set()):
        for name, option in branch.get("properties", {}).items():
            if option not in options.setdefault(name, []):
                options[name].append(option)
    lifted = {
        name: choices[0] if len(choices) == 1 else {"anyOf": choices}
        for name, choices in options.items()
    }
    plain |= {"type": "object", "properties": lifted | plain.get("properties", {})}
    return plain, _RULES(schema=json.dumps(rules, ensure_ascii=False)) if rules else ""


def _subschemas(schema: Schema) -> Iterator[Schema]:
    from referencing.jsonschema import DRAFT202012, specification_with

    dialect = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    waiting: list[Any] = [schema]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            yield part
            waiting.extend(dialect.subresources_of(part))


def _repair(part: Schema) -> None:
    """Add the `items` that providers demand of an array, and drop a pattern that Python refuses."""
    kind = part.get("type")
    if "array" in (kind if isinstance(kind, list) else [kind]) and "unevaluatedItems" not in part:
        part.setdefault("items", {})
    try:
        re.compile(part.get("pattern", ""))
    except re.error:  # It is in JavaScript's dialect. The server still checks it.
        del part["pattern"]


def _branches(part: Any, root: Schema, seen: set[int]) -> Iterator[Schema]:
    """The schemas that describe the arguments object itself."""
    if isinstance(part, dict) and id(part) not in seen:
        seen.add(id(part))
        yield part
        further = [branch for key in _BRANCHES for branch in part.get(key, ())]
        for branch in (*further, _resolve_reference(part.get("$ref", "#"), root)):
            yield from _branches(branch, root, seen)


def _resolve_reference(reference: str, root: Schema) -> Any:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
    try:
        return resolver.lookup(reference).contents
    except Unresolvable:
        return None
