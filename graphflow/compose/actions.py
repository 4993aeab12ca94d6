"""The functions and components that can be nodes, as mypy and pyright see them."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Never, TypeAlias, TypeVar

from graphflow.runtime.context import Context
from graphflow.runtime.work import Component

A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R")

OfValue: TypeAlias = Callable[[A], R] | Callable[[Context[Any, Any], A], R] | Callable[[], R]
OfStream: TypeAlias = (
    Callable[[AsyncIterator[A]], R] | Callable[[Context[Any, Any], AsyncIterator[A]], R]
)
Takes: TypeAlias = OfValue[A, R] | OfStream[A, R] | Callable[[Context[Any, Any]], R]
"""A function that can be given an A, and returns R."""
Later: TypeAlias = Awaitable[B] | AsyncIterable[B] | Iterator[B]
"""What an async function or a generator returns, if its result or its chunks are B."""
Action: TypeAlias = Component[A, Any] | Takes[A, Any]
# pyright gives a lambda's parameter the type of any one Callable in a union, such as Context. So
# the builders try these, which have only one, first or instead.
Simple: TypeAlias = Component[A, R] | Callable[[A], R]
AnyAction: TypeAlias = Component[Any, Any] | Callable[..., Any]
Untyped: TypeAlias = Callable[[Any], Never]
"""Only a function whose result is unknown fits this, such as most lambdas."""
