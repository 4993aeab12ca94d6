"""A server's JSON Schema in a form that providers accept. One refused schema stops an agent."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any

from graphflow.base.language import Phrase

Schema = dict[str, Any]

_BRANCHES = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_BRANCHES, "not", "enum", "const", "$ref")
_RULES = Phrase(
    "The arguments must also fit this JSON Schema: {schema}",
    "参数还必须符合以下 JSON Schema：{schema}",
)


class BrokenSchemaError(ValueError):
    """What a server gave as a schema is none."""


def usable(schema: Schema) -> Schema:
    """The schema that arguments are checked against."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    schema = copy.deepcopy(schema)
    try:
        for part in _parts(schema):
            _mend(part)
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise BrokenSchemaError(f"{error.json_path}: {error.message[:200]}") from None
    except (AttributeError, TypeError, RecursionError):
        raise BrokenSchemaError("it has not the shape of a JSON Schema") from None
    return schema


def for_model(schema: Schema) -> tuple[Schema, str]:
    """A plain object schema, and in words any rules that it had to give up for that."""
    rules = {key: schema[key] for key in _REFUSED_AT_THE_TOP if key in schema}
    plain = {key: value for key, value in schema.items() if key not in (*rules, "$schema")}
    options: dict[str, list[Any]] = {}
    for branch in _branches(schema, schema, set()):
        for name, option in branch.get("properties", {}).items():
            if option not in options.setdefault(name, []):
                options[name].append(option)
    lifted = {
        name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in options.items()
    }
    plain |= {"type": "object", "properties": lifted | plain.get("properties", {})}
    return plain, _RULES(schema=json.dumps(rules, ensure_ascii=False)) if rules else ""


def _parts(schema: Schema) -> Iterator[Schema]:
    from referencing.jsonschema import DRAFT202012, specification_with

    dialect = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    waiting: list[Any] = [schema]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            yield part
            waiting.extend(dialect.subresources_of(part))


def _mend(part: Schema) -> None:
    kind = part.get("type")
    if "array" in (kind if isinstance(kind, list) else [kind]) and "unevaluatedItems" not in part:
        part.setdefault("items", {})
    try:
        re.compile(part.get("pattern", ""))
    except re.error:  # JavaScript's dialect. The server still checks it.
        del part["pattern"]


def _branches(part: Any, root: Schema, seen: set[int]) -> Iterator[Schema]:
    """The schemas that describe the arguments object itself."""
    if isinstance(part, dict) and id(part) not in seen:
        seen.add(id(part))
        yield part
        further = [branch for key in _BRANCHES for branch in part.get(key, ())]
        for branch in (*further, _target(part.get("$ref", "#"), root)):
            yield from _branches(branch, root, seen)


def _target(reference: str, root: Schema) -> Any:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
    try:
        return resolver.lookup(reference).contents
    except Unresolvable:
        return None
