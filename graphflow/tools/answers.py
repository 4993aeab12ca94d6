"""The payload of a tool call's interrupts, and their answers. In JSON, each is its fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import with_config

from graphflow.values.classes import register_own_types

_no_extra_fields = with_config(extra="forbid")


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """A tool call that needs a person's answer: the tool's name, and the arguments it runs with."""

    tool: str
    arguments: dict[str, Any]


@_no_extra_fields
@dataclass(frozen=True, slots=True)
class Reject:
    """Refuse a tool call, and tell the model why."""

    reason: str


@_no_extra_fields
@dataclass(frozen=True, slots=True)
class Edit:
    """Approve a tool call, with these arguments in place of the model's."""

    arguments: Mapping[str, Any]


@with_config(extra="forbid", json_schema_extra={"required": ["rerun"]})  # So that {} is refused.
@dataclass(frozen=True, slots=True)
class Rerun:
    """The call whose outcome was unknown did not take effect: run it again."""

    rerun: Literal[True] = True


@_no_extra_fields
@dataclass(frozen=True, slots=True)
class Completed:
    """The call whose outcome was unknown did take effect, with this result."""

    result: Any


register_own_types(
    ApprovalRequest=ApprovalRequest, Reject=Reject, Edit=Edit, Rerun=Rerun, Completed=Completed
)
