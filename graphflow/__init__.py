"""Typed, durable pipelines for language models."""

from typing import TYPE_CHECKING

from graphflow.base.language import Phrase
from graphflow.base.lazy import lazy_exports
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
from graphflow.messages.chunks import concat_dicts, concat_messages
from graphflow.messages.message import Attachment, Citation, HostedResult, Message, Source, ToolCall
from graphflow.messages.text import to_model_text
from graphflow.messages.usage import Usage
from graphflow.runtime.core.items import MemoryEntry
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import step_name
from graphflow.runtime.user_code.pure import pure
from graphflow.runtime.works.retries import RetryPolicy, retry_delay, server_delay
from graphflow.tools.errors import ToolArgumentsError, ToolError
from graphflow.tools.tool import Tool, tool, tools_by_name
from graphflow.values.classes import register_type
from graphflow.values.display import to_display_json

if TYPE_CHECKING:
    from graphflow.base.databases import check_not_in_use, read_file_bytes
    from graphflow.base.text_files import decode_text
    from graphflow.compiler.problems import CompileError, Problem
    from graphflow.compose.builder import END, START, Node
    from graphflow.compose.chain import Chain
    from graphflow.compose.for_each import for_each
    from graphflow.compose.graph import Graph
    from graphflow.compose.runnable import Runnable
    from graphflow.compose.workflow import Workflow, WorkflowNode
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        check_not_in_use="base.databases",
        read_file_bytes="base.databases",
        decode_text="base.text_files",
        CompileError="compiler.problems",
        Problem="compiler.problems",
        END="compose.builder",
        START="compose.builder",
        Node="compose.builder",
        Chain="compose.chain",
        for_each="compose.for_each",
        Graph="compose.graph",
        Runnable="compose.runnable",
        Workflow="compose.workflow",
        WorkflowNode="compose.workflow",
    )

__all__ = [
    "END",
    "START",
    "Attachment",
    "Chain",
    "Citation",
    "CompileError",
    "Context",
    "DefinitionError",
    "Graph",
    "GraphflowError",
    "HostedResult",
    "InvalidValueError",
    "MaxStepsError",
    "MemoryEntry",
    "Message",
    "Node",
    "Phrase",
    "Problem",
    "RetryPolicy",
    "Runnable",
    "Source",
    "StepError",
    "StepTimeoutError",
    "Tool",
    "ToolArgumentsError",
    "ToolCall",
    "ToolError",
    "UnstorableValueError",
    "Usage",
    "UsageError",
    "Workflow",
    "WorkflowNode",
    "check_not_in_use",
    "concat_dicts",
    "concat_messages",
    "decode_text",
    "for_each",
    "pure",
    "read_file_bytes",
    "register_type",
    "retry_delay",
    "server_delay",
    "step_name",
    "to_display_json",
    "to_model_text",
    "tool",
    "tools_by_name",
]
