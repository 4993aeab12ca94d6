"""What a node can be made from, as mypy and pyright see it: its action and its options."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, Never, TypeAlias, TypedDict, TypeVar

from graphflow.runtime.core.component import Component
from graphflow.runtime.observe.callbacks import CallbackHandler
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.works.policies import Policies

A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R")

OfValue: TypeAlias = Callable[[A], R] | Callable[[Context[Any, Any], A], R] | Callable[[], R]
OfStream: TypeAlias = (
    Callable[[AsyncIterator[A]], R] | Callable[[Context[Any, Any], AsyncIterator[A]], R]
)
Takes: TypeAlias = OfValue[A, R] | OfStream[A, R] | Callable[[Context[Any, Any]], R]
"""A function that can be given an A, and returns R."""
Deferred: TypeAlias = Awaitable[B] | AsyncIterable[B] | Iterator[B]
"""What an async function or a generator returns, if its result or its chunks are B."""
Action: TypeAlias = Component[A, Any] | Takes[A, Any]
# pyright infers a lambda's parameter from an arbitrary Callable in a union, and may pick Context.
# The next two aliases hold only one Callable each, so the builders' overloads try them first.
Simple: TypeAlias = Component[A, R] | Callable[[A], R]
AnyAction: TypeAlias = Component[Any, Any] | Callable[..., Any]
Untyped: TypeAlias = Callable[[Any], Never]
"""Matches only a function whose result type is unknown, such as most lambdas."""


class ExecutionOptions(Policies, total=False):
    """How a node runs."""

    inline: bool
    """Run a sync function on the event loop, not in a thread."""
    concat: Callable[[list[Any]], Any]
    """Joins the chunks that the node streams into one value of their type."""
    callbacks: Sequence[CallbackHandler]
    """Callbacks that observe this node and every step inside it, in every run."""


class StateOptions(TypedDict, total=False):
    """Each is `(value, state) -> value`, runs under the state's lock, and may edit the state."""

    pre: Callable[[Any, Any], Any]
    post: Callable[[Any, Any], Any]


class DataOptions(StateOptions, total=False):
    """What is done to a node's input and output."""

    merge: Callable[[Any], Any]
    """Makes one input of the values that arrive together, given as `{source name: value}`."""
    input_key: str
    """The node takes only this key or field of what arrives."""
    output_key: str
    """The node gives `{output_key: its output}`."""


class NodeOptions(ExecutionOptions, DataOptions, total=False):
    """All the options of a node in a Chain or Graph."""


class WorkflowNodeOptions(ExecutionOptions, StateOptions, total=False):
    """All the options of a node in a Workflow, whose mappings do the job of keys and merges."""
