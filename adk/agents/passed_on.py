"""The options that a kind of agent takes only to pass them on to its base class."""

from typing import TypedDict

from adk.agents.chat_model_agent import AtTheLimit
from graphflow.base.language import Language
from graphflow.models.chat_model import ModelOptions


class AgentOptions(TypedDict, total=False):
    """Those that every agent has."""

    name: str
    description: str
    output_key: str | None


class ChatOptions(AgentOptions, total=False):
    """Those of a ChatModelAgent that say nothing of its instruction, tools or output type."""

    max_iterations: int
    on_max_iterations: AtTheLimit
    max_output_retries: int
    options: ModelOptions
    parallel_tools: bool
    language: Language | None
