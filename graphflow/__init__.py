"""Typed, durable pipelines for language models."""

from graphflow.errors import (
    DefinitionError,
    GraphflowError,
    InvalidValueError,
    MaxStepsError,
    StepError,
    StepTimeoutError,
    UnstorableValueError,
    UsageError,
)
from graphflow.messages.concat import concat_messages
from graphflow.messages.message import Attachment, Message, ToolCall
from graphflow.messages.usage import Usage
from graphflow.runtime.context import Context
from graphflow.runtime.policy import RetryPolicy
from graphflow.tools.errors import ToolError
from graphflow.tools.tool import Tool, tool
from graphflow.values.registry import register_type

__all__ = [
    "Attachment",
    "Context",
    "DefinitionError",
    "GraphflowError",
    "InvalidValueError",
    "MaxStepsError",
    "Message",
    "RetryPolicy",
    "StepError",
    "StepTimeoutError",
    "Tool",
    "ToolCall",
    "ToolError",
    "UnstorableValueError",
    "Usage",
    "UsageError",
    "concat_messages",
    "register_type",
    "tool",
]
