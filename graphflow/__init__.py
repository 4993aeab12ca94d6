"""Typed, durable pipelines for language models."""

from graphflow.compiler.problems import CompileError, Problem
from graphflow.compose.builder import END, START, Node
from graphflow.compose.chain import Chain
from graphflow.compose.each import for_each
from graphflow.compose.graph import Graph
from graphflow.compose.runnable import Runnable
from graphflow.compose.workflow import Workflow, WorkflowNode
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
    "END",
    "START",
    "Attachment",
    "Chain",
    "CompileError",
    "Context",
    "DefinitionError",
    "Graph",
    "GraphflowError",
    "InvalidValueError",
    "MaxStepsError",
    "Message",
    "Node",
    "Problem",
    "RetryPolicy",
    "Runnable",
    "StepError",
    "StepTimeoutError",
    "Tool",
    "ToolCall",
    "ToolError",
    "UnstorableValueError",
    "Usage",
    "UsageError",
    "Workflow",
    "WorkflowNode",
    "concat_messages",
    "for_each",
    "register_type",
    "tool",
]
