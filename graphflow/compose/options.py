"""The options of a node."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from graphflow.runtime.observers import CallbackHandler
from graphflow.runtime.policy import Policies


class RunOptions(Policies, total=False):
    """How a node runs."""

    inline: bool
    """Run a sync function on the event loop, not in a thread."""
    concat: Callable[[list[Any]], Any]
    """Joins the chunks that the node streams into one value of their type."""
    callbacks: Sequence[CallbackHandler]
    """They watch this node and all beneath it, in every run."""


class StateOptions(TypedDict, total=False):
    """Each is `(value, state) -> value`, runs under the state's lock, and may edit the state."""

    pre: Callable[[Any, Any], Any]
    post: Callable[[Any, Any], Any]


class ShapeOptions(StateOptions, total=False):
    """What is done to a node's input and output."""

    merge: Callable[[Any], Any]
    """Makes one input of the values that arrive together, given as `{source name: value}`."""
    input_key: str
    """The node takes only this key or field of what arrives."""
    output_key: str
    """The node gives `{output_key: its output}`."""


class NodeOptions(RunOptions, ShapeOptions, total=False):
    """All the options of a node in a Chain or Graph."""


class WorkflowNodeOptions(RunOptions, StateOptions, total=False):
    """All the options of a node in a Workflow, whose mappings do the job of keys and merges."""
