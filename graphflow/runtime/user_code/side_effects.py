"""Noticing a call with which users' code may have a side effect outside its steps.

Such code is run again by a resume, and by a rehearsal. That is harmless if it only computes and
takes steps, and is a second payment if it calls a bank. Nothing in a function's signature tells the
two apart, so its calls are watched with `sys.setprofile`. On a connection a read cannot be told
from a write, so both count.
"""

import gc
import io
import sys
import threading
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

from graphflow.runtime.core.component import unwrapped
from graphflow.runtime.core.step import Step, Work, current_step
from graphflow.runtime.user_code.open_mode import opens_for_writing
from graphflow.runtime.user_code.pure import is_pure_code

T = TypeVar("T")

_EFFECTS_IN = {
    "io": {"write", "writelines", "truncate"},
    "csv": {"writerow", "writerows"},
    "pickle": {"dump"},
    # Other code would do the work.
    "threading": {"start", "set", "notify"},
    "queue": {"put", "put_nowait"},
    "concurrent": {"submit"},
    "asyncio": {"create_task", "put_nowait", "write", "run_in_executor"},
}
"""By package of the standard library, the functions through which an effect has to pass."""
_IO_PACKAGES = {"socket", "ssl", "sqlite3", "dbm", "posix", "nt", "subprocess", "multiprocessing"}
"""In these, every function counts but the following."""
_READS = {"urandom", "fspath", "stat", "lstat", "fstat", "access", "readlink", "listdir", "scandir"}
_READS |= {"getpid", "getcwd", "getuid", "gethostname", "uname", "cpu_count", "get_terminal_size"}
_READS |= {"is_dir", "is_file", "is_symlink", "close", "__exit__"}
_OWN_EFFECTS = ("adk.runner.runner", "adk.runner.client", "adk.stores.")

_GRAPHFLOW = {"graphflow", "adk", "middleware"}
_FOLLOWED = _GRAPHFLOW | {"anyio", "sniffio", "typing_extensions", "annotated_types", "tenacity"}
_FOLLOWED |= {"attr", "attrs", "babel", "dateutil", "jinja2", "jsonschema", "markupsafe", "numpy"}
_FOLLOWED |= {"orjson", "pytz", "referencing", "regex", "rpds", "yaml"}
_FOLLOWED |= {"docstring_parser", "networkx", "pathspec", "snowballstemmer", "typing_inspection"}
"""Libraries that have effects only through the standard library. Any other may have them in C."""

_RUNTIME = "graphflow.runtime.user_code"
_STEPS = (f"{_RUNTIME}.context.", f"{_RUNTIME}.sync_context.", f"{_RUNTIME}.memory.")
_NEXT_HOOK = "adk.agents.handlers.hooks.run_wrappers."
_HARMLESS = (
    *_STEPS,
    f"{_RUNTIME}.guard.ReplayGuard.start",
    f"{_RUNTIME}.guard.ReplayGuard.call_through",
    f"{_RUNTIME}.threads.SyncCall._in_thread",
    *(f"graphflow.{part}." for part in ("runtime.observe", "journal", "models", "providers")),
    "adk.toolkits.files.text_folder.",
    *(f"{name}." for name in ("logging", "warnings", "loguru", "structlog", "opentelemetry")),
    *(f"{name}." for name in ("prometheus_client", "rich", "tqdm", "colorama", "ipykernel")),
    *(f"{name}." for name in ("importlib", "pydantic", "pydantic_core", "tiktoken", "weakref")),
    "traceback.",
    "asyncio.base_events.BaseEventLoop._asyncgen_finalizer_hook",
)
"""What these functions do may be repeated: steps, models, observers, parsing and cleaning up."""

active_watch: ContextVar["SideEffectWatch | None"] = ContextVar("active_watch", default=None)
"""The nearest one. The tasks and threads that its code starts inherit it."""


class _Collector(threading.local):
    """The garbage collector, which cleans up after other code in the middle of any code."""

    is_running = False

    def __call__(self, phase: str, _: object) -> None:
        self.is_running = phase == "start"


_collector = _Collector()


class SideEffectWatch:
    """Watches the users' code that runs in `step` itself."""

    first_call: str | None = None
    """The name of the first function that may have had an effect."""
    sees_calls = True
    """If false, it only serves the code beneath the step, which spares the step a profiler."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self._own_packages = {_package_of_function(unwrapped(step.work).fn)} - _GRAPHFLOW
        """Those of the application, which may be installed as a library is."""
        if _collector not in gc.callbacks:
            gc.callbacks.append(_collector)

    def before_effect(self, frame: types.FrameType) -> None:
        """Is called just before each call that may have an effect. It may raise to prevent it."""

    def watch_beneath(self, step: Step, code: Awaitable[T]) -> Awaitable[T]:
        """Is given users' code that may pause, in or beneath the watched step."""
        return code

    @types.coroutine
    def watch(self, code: Awaitable[T]) -> Generator[Any, Any, T]:
        """Await the code. Other tasks run unwatched whenever it is suspended."""
        steps = code.__await__()
        advance, value = steps.send, None
        while True:
            try:
                awaited = self.call(partial(advance, value))
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                advance, value = steps.send, (yield awaited)
            except BaseException as error:
                advance, value = steps.throw, error

    def call(self, function: Callable[[], T]) -> T:
        """Call a function in this thread, and watch it."""
        outer, token = sys.getprofile(), active_watch.set(self)
        # A profiler that is written in C could not be put back.
        profiles = self.sees_calls and (outer is None or callable(outer))
        if profiles:
            sys.setprofile(self._on_event)
        try:
            return function()
        finally:
            if profiles:
                sys.setprofile(outer)
            active_watch.reset(token)

    def _on_event(self, frame: types.FrameType, event: str, function: Any) -> None:
        if current_step.get() is not self.step or _collector.is_running:
            return
        if event == "call":
            module, name = _module_of(frame), frame.f_code.co_name
        elif event == "c_call":
            owner, name = function.__self__, function.__name__
            module = function.__module__ or type(owner).__module__
        else:
            return
        if name == "open" and event == "c_call" and module.lstrip("_") in ("io", "posix", "nt"):
            if opens_for_writing(frame):
                self.note_call(frame, "io", name)
        elif function is print and _prints_to_a_file(frame.f_code):
            self.note_call(frame, module, name)
        elif _may_have_effect(module, name) and _package_of(module) not in self._own_packages:
            is_exempt = _is_text_or_console(owner) if event == "c_call" else _starts_a_step(frame)
            if not is_exempt:
                self.note_call(frame, module, name)

    def note_call(self, frame: types.FrameType, module: str, name: str) -> None:
        """Record a call that may have an effect, if users' code is behind it."""
        callers, packages = [*_callers(frame)], list[str]()
        for caller in callers:
            if _is_harmless(caller):
                return
            if not _is_followed(package := _package_of(_module_of(caller))):
                packages.append(package)
        self._own_packages.update(packages[-1:])  # What Graphflow has called.
        if packages and _package_of(module) not in self._own_packages:
            self.first_call = self.first_call or f"{module.lstrip('_')}.{name}"
            self.before_effect(frame)


def watched(step: Step, code: Awaitable[T]) -> Awaitable[T]:
    """Hand a step's code, which may pause, to the nearest watch if there is one."""
    watch = active_watch.get()
    return watch.watch_beneath(step, code) if watch else code


def is_graphflows(work: Work[Any, Any]) -> bool:
    """Whether a work's function is one of Graphflow's own, whose effects are all steps."""
    return _package_of_function(unwrapped(work).fn) in _GRAPHFLOW


@cache
def _may_have_effect(module: str, name: str) -> bool:
    package = _package_of(module).lstrip("_")
    if package in _EFFECTS_IN:
        return name in _EFFECTS_IN[package]
    if package in _IO_PACKAGES:
        return name not in _READS and not name.startswith("_path_")
    if _is_followed(package):
        return module.startswith(_OWN_EFFECTS)
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = "site-packages" in path or "dist-packages" in path
    return is_installed and not f"{module}.".startswith(_HARMLESS)


def _is_text_or_console(owner: object) -> bool:
    return isinstance(owner, io.StringIO | io.BytesIO) or owner is sys.stdout or owner is sys.stderr


def _prints_to_a_file(code: types.CodeType) -> bool:
    """A profiler sees neither the arguments of `print` nor its write, so this reads the code."""
    keywords = (names for names in code.co_consts if isinstance(names, tuple))
    is_console = not {"stdout", "stderr"}.isdisjoint(code.co_names)
    return not is_console and any("file" in names for names in keywords)


def _starts_a_step(frame: types.FrameType) -> bool:
    """Whether it makes a task of a step, as `asyncio.wait_for` does in Python 3.11."""
    is_task = frame.f_code.co_name == "create_task"
    inner = getattr(frame.f_locals.get("coro"), "cr_frame", None) if is_task else None
    return inner is not None and _name_of(inner).startswith((*_STEPS, _NEXT_HOOK))


def _is_harmless(frame: types.FrameType) -> bool:
    code, name = frame.f_code, _name_of(frame)
    if name.startswith(_STEPS) and "<locals>" in name:  # It calls users' code within a step.
        return False
    return name.startswith(_HARMLESS) or _is_called_by_gc(code) or is_pure_code(code)


def _is_called_by_gc(code: types.CodeType) -> bool:
    """The garbage collector may call a finalizer or a callback in the middle of any code."""
    callbacks = (getattr(callback, "__code__", None) for callback in gc.callbacks)
    return code.co_name == "__del__" or code in callbacks


def _callers(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    """Those within the watch. A `wrap_` hook does not answer for the next one, which it calls."""
    while frame is not None and frame.f_code is not SideEffectWatch.call.__code__:
        if _name_of(frame).startswith(_NEXT_HOOK):
            return
        yield frame
        frame = frame.f_back


def _is_followed(package: str) -> bool:
    return package in _FOLLOWED or package in sys.stdlib_module_names


def _name_of(frame: types.FrameType) -> str:
    return f"{_module_of(frame)}.{frame.f_code.co_qualname}"


def _module_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _package_of_function(fn: Callable[..., Any] | None) -> str:
    module = getattr(fn.func if isinstance(fn, partial) else fn, "__module__", None)
    return _package_of(module or "__main__")
