"""Noticing whether a tool's own code may have had a side effect.

A resume starts a paused tool again from its first line. That is harmless if its code had only
computed and taken steps, and is a second payment if it had called a bank. Nothing in a function's
signature tells the two apart, so the calls of a tool that must not repeat are watched with
`sys.setprofile`. A read cannot be told from a write, so both count.
"""

import sys
import types
from collections.abc import Awaitable, Callable, Generator
from functools import cache, partial
from typing import Any, TypeVar

from graphflow.runtime.core.step import Step, current_step

T = TypeVar("T")

_IO_MODULES = frozenset(
    {"socket", "ssl", "sqlite3", "dbm", "io", "posix", "nt", "subprocess"}
    | {"threading", "queue", "concurrent", "multiprocessing"}  # Other code would do the work.
)
"""The parts of the standard library through which an effect has to pass."""
_HARMLESS_FUNCTIONS = frozenset({"urandom", "fspath", "stat", "getpid", "getcwd"})
_FOLLOWED = frozenset({"graphflow", "adk", "middleware", "anyio", "sniffio", "typing_extensions"})
"""Libraries that have effects only through `_IO_MODULES`. Any other may have them in C."""
_HARMLESS = (
    "graphflow.runtime.user_code.context",
    "graphflow.runtime.user_code.memory",
    "logging",
    "warnings",
    "importlib",
    "pydantic",
)
"""What these do for the tool may be repeated."""
_SYNC_CALLS = "graphflow.runtime.user_code.threads"
"""It runs a sync tool in a thread, whose calls are out of sight."""


class SideEffectWatch:
    """Watches one attempt of the tool that runs in `step`, and whose code is in `module`."""

    first_call: str | None = None
    """The name of the first function that may have had an effect."""

    def __init__(self, step: Step, module: str) -> None:
        self._step, self._package = step, _package_of(module)

    @types.coroutine
    def watch(self, attempt: Awaitable[T]) -> Generator[Any, Any, T]:
        """Await the attempt. Other tasks run unwatched whenever it is suspended."""
        steps = attempt.__await__()
        advance, value = steps.send, None
        while True:
            outer = sys.getprofile()
            # A profiler that is written in C could not be put back.
            if is_watching := self.first_call is None and (outer is None or callable(outer)):
                sys.setprofile(self._on_event)
            try:
                awaited = advance(value)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                if is_watching:
                    sys.setprofile(outer)
            try:
                advance, value = steps.send, (yield awaited)
            except BaseException as error:
                advance, value = steps.throw, error

    def _on_event(self, frame: types.FrameType, event: str, function: Any) -> None:
        if self.first_call is not None or current_step.get() is not self._step:
            return
        if event == "call":
            module, name = _module_of(frame), frame.f_code.co_name
        elif event == "c_call":
            module, name = function.__module__, function.__name__
            module = module or type(function.__self__).__module__
        else:
            return
        if self._may_have_effect(module, name) and self._is_for_own_code(frame):
            self.first_call = f"{module.lstrip('_')}.{name}"

    def _may_have_effect(self, module: str, name: str) -> bool:
        if _package_of(module).lstrip("_") in _IO_MODULES:
            return name not in _HARMLESS_FUNCTIONS
        if module.startswith("asyncio"):
            return name in ("create_task", "put_nowait")
        return _package_of(module) not in _FOLLOWED and self._is_library(module)

    def _is_for_own_code(self, frame: types.FrameType | None) -> bool:
        while frame is not None and frame.f_code is not SideEffectWatch.watch.__code__:
            module = _module_of(frame)
            if module.startswith(_HARMLESS):
                return False
            if module == _SYNC_CALLS or self._is_own(module):
                return True
            frame = frame.f_back
        return False

    def _is_own(self, module: str) -> bool:
        package = _package_of(module)
        is_known = package in _FOLLOWED or package in sys.stdlib_module_names
        return not is_known and not self._is_library(module)

    def _is_library(self, module: str) -> bool:
        is_exempt = _package_of(module) == self._package or module.startswith(_HARMLESS)
        return not is_exempt and _is_installed(module)


def users_module(fn: Callable[..., Any]) -> str | None:
    """The module of a tool's function. It is None for Graphflow's own, whose effects are steps."""
    module = getattr(fn.func if isinstance(fn, partial) else fn, "__module__", None) or "__main__"
    return None if _package_of(module) in _FOLLOWED else module


def _module_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _package_of(module: str) -> str:
    return module.partition(".")[0]


@cache
def _is_installed(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return "site-packages" in path or "dist-packages" in path
