"""Agents, and the Runner that makes any run durable."""

from typing import TYPE_CHECKING

from adk.agents.agent import Agent
from adk.agents.chat_model_agent import ChatModelAgent
from adk.agents.handlers.data import MessageCache
from adk.agents.handlers.handler import Handler, ModelCall, OutputType, ToolInvocation, ToolRequest
from adk.agents.handlers.state import AgentState, estimate_tokens
from adk.errors import (
    CheckpointExistsError,
    CheckpointNotFoundError,
    ConversationNotFoundError,
    MaxDepthError,
    MaxIterationsError,
    RunConflictError,
)
from adk.runner.result import RunResult
from adk.runner.runner import Runner
from adk.stores.memory import MemoryStore
from adk.stores.store import ConversationInfo, RunInfo
from graphflow.base.language import set_language
from graphflow.base.lazy import lazy_exports
from graphflow.errors import CheckpointMismatchError, InvalidAnswerError, StoreError
from graphflow.journal.interrupts import Interrupt
from graphflow.journal.requests import RecordedRequest
from graphflow.models.errors import InvalidOutputError
from graphflow.tools.answers import ApprovalRequest, Completed, Edit, Reject, Rerun

if TYPE_CHECKING:
    from adk.agents.frontend import frontend_state, update_frontend_state
    from adk.agents.output import exit_tool
    from adk.agents.side_call import SideCall
    from adk.deep_agent import DeepAgent
    from adk.runner.check import CheckResult
    from adk.runner.differences import CallDifference, Rehearsal
    from adk.runner.feedback import Feedback
    from adk.runner.handle import RunHandle
    from adk.runner.recording import Recording
    from adk.runner.stream import RunStream
    from adk.runner.worker import Worker
    from adk.shared_data import SharedData
    from adk.stores.sqlite.store import SQLiteStore
    from graphflow.journal.steps import StepAttempt, StepRecord
    from graphflow.runtime.observe.events import Event
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        frontend_state="agents.frontend",
        update_frontend_state="agents.frontend",
        exit_tool="agents.output",
        SideCall="agents.side_call",
        DeepAgent="deep_agent",
        CheckResult="runner.check",
        CallDifference="runner.differences",
        Rehearsal="runner.differences",
        Feedback="runner.feedback",
        RunHandle="runner.handle",
        Recording="runner.recording",
        RunStream="runner.stream",
        Worker="runner.worker",
        SharedData="shared_data",
        SQLiteStore="stores.sqlite.store",
        StepAttempt="graphflow.journal.steps",
        StepRecord="graphflow.journal.steps",
        Event="graphflow.runtime.observe.events",
    )

__all__ = [
    "Agent",
    "AgentState",
    "ApprovalRequest",
    "CallDifference",
    "ChatModelAgent",
    "CheckResult",
    "CheckpointExistsError",
    "CheckpointMismatchError",
    "CheckpointNotFoundError",
    "Completed",
    "ConversationInfo",
    "ConversationNotFoundError",
    "DeepAgent",
    "Edit",
    "Event",
    "Feedback",
    "Handler",
    "Interrupt",
    "InvalidAnswerError",
    "InvalidOutputError",
    "MaxDepthError",
    "MaxIterationsError",
    "MemoryStore",
    "MessageCache",
    "ModelCall",
    "OutputType",
    "RecordedRequest",
    "Recording",
    "Rehearsal",
    "Reject",
    "Rerun",
    "RunConflictError",
    "RunHandle",
    "RunInfo",
    "RunResult",
    "RunStream",
    "Runner",
    "SQLiteStore",
    "SharedData",
    "SideCall",
    "StepAttempt",
    "StepRecord",
    "StoreError",
    "ToolInvocation",
    "ToolRequest",
    "Worker",
    "estimate_tokens",
    "exit_tool",
    "frontend_state",
    "set_language",
    "update_frontend_state",
]
