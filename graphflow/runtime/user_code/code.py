"""Which function or component a step runs, as a fingerprint that is the same in every process.

A deploy may change it freely. It is stored only to notice two steps that have changed places.
"""

from collections.abc import Iterable
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from graphflow.journal.fingerprint import fingerprint
from graphflow.runtime.core.component import Component


def code_of(fn: Any, bound: Iterable[object] = ()) -> int:
    """The fingerprint of a component, or of a function and the components `bound` into it."""
    if type(fn) is not FunctionType and isinstance(fn, Component):  # That check is slow.
        return fingerprint(fn.__work__().definition())
    while isinstance(fn, partial):
        fn = fn.func
    name = getattr(fn, "__qualname__", type(fn).__qualname__)
    is_lambda = name.endswith("<lambda>")
    own = _of_function(name, getattr(fn, "__code__", None) if is_lambda else None)
    components = bound and [code_of(value) for value in bound if isinstance(value, Component)]
    return fingerprint([own, components]) if components else own


@lru_cache(maxsize=4096)
def _of_function(name: str, lambda_code: CodeType | None) -> int:
    """A lambda is known by the names that it uses, since its line changes when it is moved."""
    return fingerprint([name, lambda_code and [lambda_code.co_names, lambda_code.co_freevars]])
