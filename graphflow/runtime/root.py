"""The first step of a run, and the callbacks and options that it is started with."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from graphflow.base.hints import suggest
from graphflow.errors import DefinitionError
from graphflow.journal.address import escape
from graphflow.runtime.observers import CallbackHandler, checked, global_handlers
from graphflow.runtime.run import Run
from graphflow.runtime.step import Scope, Step
from graphflow.runtime.work import Work

T = TypeVar("T")
Aimed = Sequence[T] | Mapping[str, Sequence[T]]
"""For the whole run, or by node path, such as "review/critic". The path "" is the whole run."""

_EMPTY_SCOPE = Scope()


def root_step(
    run: Run,
    work: Work[Any, Any],
    callbacks: Aimed[CallbackHandler] = (),
    options: Aimed[Any] = (),
) -> Step:
    """Make the step that runs `work` as the whole of `run`."""
    step = Step(run, None, escape(work.default_name), work, _EMPTY_SCOPE)
    observers = global_handlers() + ((run.events,) if run.events else ())
    if observers:
        step.extend_scope(observers, ())
    if callbacks or options:
        callbacks, options = _by_path("callbacks", callbacks), _by_path("options", options)
        _refuse_unknown_paths(work, {*callbacks, *options})
        run.aimed = {
            f"{step.address}/{path}": (
                checked(callbacks.get(path, ())),
                tuple(options.get(path, ())),
            )
            for path in {"", *callbacks, *options}
        }
        step.extend_scope(*run.aimed[f"{step.address}/"])
    return step


def all_parts(work: Work[Any, Any], prefix: str = "") -> Iterator[tuple[str, Work[Any, Any]]]:
    """Yield the path and work of each node, nested ones too."""
    for name, part in work.parts():
        yield prefix + name, part
        yield from all_parts(part, f"{prefix}{name}/")


def _by_path(option: str, aimed: Aimed[T]) -> Mapping[str, Sequence[T]]:
    by_path = aimed if isinstance(aimed, Mapping) else {"": aimed}
    if not all(isinstance(items, list | tuple) for items in by_path.values()):
        example = "[ModelOptions(temperature=0)]" if option == "options" else "[handler]"
        raise DefinitionError(
            f"{option}= takes a list, such as {example}, or a dict of lists by node path."
        )
    return by_path


def _refuse_unknown_paths(work: Work[Any, Any], paths: set[str]) -> None:
    if not paths - {""}:
        return
    known = [path for path, _ in all_parts(work)]
    for path in sorted(paths - {"", *known}):
        hint = suggest(path, known, "Its paths are")
        raise DefinitionError(f"{work.name!r} has no node at the path {path!r}. {hint}")
