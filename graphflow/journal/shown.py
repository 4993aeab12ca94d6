"""What clients see of a stored value.

A value is stored whole, so that a replay gets it back, and stored data has no types. So where a
type hides something, the record also holds the value's display form, as "shown".
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError

from graphflow.journal.records import Shown
from graphflow.typecheck import fields_of, type_adapter
from graphflow.values.classes import classes_in, is_own
from graphflow.values.codec import Codec
from graphflow.values.delta import Data
from graphflow.values.display import (
    AS_DATA,
    hidden_fields,
    may_hide_parts,
    to_display_json,
    untagged,
)
from graphflow.values.plain import schema_nodes
from graphflow.values.records import has_our_serializer

_USERS_CODE = (
    *("serialization", "serialization_exclude", "serialization_exclude_if"),
    *("post_init", "custom_init"),
)


def add_shown(record: Shown, codec: Codec, value: Any, data: Data) -> None:
    """Give a record its "shown", if it needs one. `codec` has stored the value as `data`."""
    is_tagged = type(data) is dict and "$" in data
    # Without a tag a value has only its declared classes, which spares most steps the search.
    if (is_tagged or _may_declare_hidden_parts(codec)) and may_hide_parts(value):
        shown = to_display_json(value)
        if shown != untagged(data):
            record["shown"] = shown


def shown_in(record: Mapping[str, Any], field: str) -> Data:
    """A record's "input", "value" or "info" as JSON data that is fit for a client."""
    data = record["shown"] if "shown" in record else untagged(record.get(field))
    if record.get("kind") == "approval":  # Nothing that a model writes may hide an argument.
        return to_display_json(data)
    return to_display_json(data, AS_DATA)


@lru_cache(maxsize=4096)
def _may_declare_hidden_parts(codec: Codec) -> bool:
    if not any(fields_of(cls) and not is_own(cls) for cls in classes_in(codec.declared)):
        return False
    try:
        return any(map(_may_hide, schema_nodes(type_adapter(codec.declared).core_schema)))
    except PydanticUserError:
        return True


def _may_hide(node: dict[str, Any]) -> bool:
    """Whether a part of a core schema hides a field, or runs a user's code, which may."""
    if node["type"] in ("model", "dataclass"):
        if has_our_serializer(node):
            return False
        if hidden_fields(node["cls"]):
            return True
    return node["type"].startswith("function") or any(map(node.get, _USERS_CODE))
