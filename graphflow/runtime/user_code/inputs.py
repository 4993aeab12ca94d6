"""What counts as the input of a function that users' code starts as a step."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from pydantic import BaseModel

from graphflow.errors import UsageError
from graphflow.values.copying import is_resource


def bound_inputs(fn: Any, caller: CodeType) -> list[Any]:
    """The values that were bound into `fn` by `caller`, the code that starts it as a step.

    `partial(pay, name)`, `lambda: pay(name)` and `invoice.pay` are other ways to pass an argument.
    What a function takes from further out, such as a global or a factory's prompt, is
    configuration, which a deploy may change.
    """
    if isinstance(fn, partial):
        return [
            *bound_inputs(fn.func, caller),
            *_data(fn.args),
            *([fn.keywords] * bool(fn.keywords)),
        ]
    if isinstance(fn, MethodType):
        return [fn.__self__] if _is_frozen_record(fn.__self__) else []
    if isinstance(fn, FunctionType) and _is_defined_in(fn.__code__, caller):
        defaults = (*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values())
        return _data((*defaults, *_captured_locals(fn, caller)))
    return []


def members_of(deps: Any) -> list[Any]:
    """`deps` and what it holds. Steps share these with the application, so none is copied."""
    if deps is None:
        return []
    if isinstance(deps, Mapping):
        return [deps, *deps.values()]
    if isinstance(deps, tuple | list):
        return [deps, *deps]
    if dataclasses.is_dataclass(deps):
        return [deps, *(getattr(deps, field.name, None) for field in dataclasses.fields(deps))]
    return [deps, *getattr(deps, "__dict__", {}).values()]


def lost_edit(name: str) -> UsageError:
    """The error for a step that edited its copy of an argument, and did not return it."""
    return UsageError(
        f"The step {name!r} changed its argument. A step gets a copy of lists, dicts, dataclasses "
        "and models, since a replay would not make the change again. Return the changed value, or "
        "change a copy of your own, as sorted() makes one. Put what steps share in deps."
    )


def _data(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if not (is_resource(value) or inspect.isroutine(value))]


def _is_defined_in(code: CodeType, outer: CodeType) -> bool:
    inside = code.co_qualname.startswith(f"{outer.co_qualname}.<locals>.")
    return inside and code.co_filename == outer.co_filename


def _captured_locals(fn: FunctionType, caller: CodeType) -> Iterator[Any]:
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        if name not in caller.co_freevars:
            with suppress(ValueError):  # It has not been assigned yet.
                yield cell.cell_contents


def _is_frozen_record(value: Any) -> bool:
    """Whether this is a frozen dataclass or model. A mutable one is more likely a client."""
    if isinstance(value, BaseModel):
        return bool(value.model_config.get("frozen"))
    return bool(getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False))
