"""The options of starting and resuming a run."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, get_args

from adk.report import SafePoint
from adk.stores.errors import check_labels
from graphflow.base.validate import Duration, checked_id, positive_seconds
from graphflow.errors import InvalidValueError
from graphflow.journal.records import Choice, OnChanged
from graphflow.models.costs import Price
from graphflow.runtime.core.root import ByNodePath
from graphflow.runtime.observe.callbacks import CallbackHandler
from graphflow.tools.tool import Tool

When = Literal["now", SafePoint]
"""Where a cancel stops a run."""
IfPaused = Literal["raise", "continue", "cancel"]


class RunOptions(TypedDict, total=False):
    """These hold until the call returns. Only `options` outlasts it."""

    deps: Any
    """Connections and clients, for `ctx.deps`."""
    callbacks: ByNodePath[CallbackHandler]
    options: ByNodePath[Any]
    """Call options such as ModelOptions, for the whole run or by node path. Those that can be
    stored come back on resume, and a resume has to give the others again."""
    timeout: Duration | None
    """After this the run fails with StepTimeoutError, and can be resumed."""
    wait: bool
    """Wait for timers and events, and return only when the run ends or needs an answer."""


class Attribution(TypedDict, total=False):
    """Whose a run is, and what it is filed under. Its forks and child runs have the same."""

    user: str | None
    """For `ctx.user`. The run is this user's, and so is a conversation that it begins."""
    labels: Mapping[str, str] | None
    """Names with values, such as a tenant, by which runs are found and their usage is summed."""


class StartOptions(RunOptions, Attribution, total=False):
    """The options of a new run."""

    checkpoint_id: str | None
    conversation_id: str | None
    if_paused: IfPaused
    """What to do if the conversation has an unfinished run: refuse, leave it be, or cancel it."""
    session: Mapping[str, Any] | None
    """The first values of `ctx.session`."""


class ResumeOptions(RunOptions, total=False):
    """The options of a resume."""

    actor: str | None
    """Who gives the answers, for the history."""
    on_changed: OnChanged | None
    """What to do with the steps that CheckpointMismatchError has named: "keep" takes the stored
    result, and "new" runs the step anew. Give one word for all, or a dict of words by address."""


class RehearseOptions(TypedDict, total=False):
    """The options of a rehearsal. Its `options` are added to those that were recorded."""

    live: Iterable[str | Tool | Callable[..., Any]]
    """The tools and steps that run for real where a call was not recorded, and the nodes that
    always do."""
    on_changed: Literal["keep"] | None
    """With "keep", a call with other arguments than were recorded gets the recorded result."""
    prices: Mapping[str, Price] | None
    """By the models' names. They take precedence over list prices."""
    deps: Any
    callbacks: ByNodePath[CallbackHandler]
    options: ByNodePath[Any]
    timeout: Duration | None


def check_options(given: Mapping[str, Any], kind: Any) -> None:
    """Refuse bad values, and names that the TypedDict `kind` lacks."""
    if not given:
        return
    for name in given:
        if name not in kind.__optional_keys__:
            raise TypeError(f"{name}= is not one of {', '.join(sorted(kind.__optional_keys__))}.")
    if given.get("if_paused", "raise") not in get_args(IfPaused):
        raise InvalidValueError('if_paused= is "raise", "continue" or "cancel".')
    if given.get("timeout") is not None:
        positive_seconds(given["timeout"], "timeout=", InvalidValueError)
    if not isinstance(given.get("session"), Mapping | None):
        raise InvalidValueError("session= takes a dict of the session's first values.")
    on_changed = given.get("on_changed") or {}
    by_address = on_changed if isinstance(on_changed, Mapping) else {"": on_changed}
    if not all(
        isinstance(key, str) and word in get_args(Choice) for key, word in by_address.items()
    ):
        raise InvalidValueError('on_changed= is "keep", "new", or a dict of those by address.')
    for name in ("checkpoint_id", "conversation_id", "actor", "user"):
        if given.get(name) is not None:
            checked_id(given[name], name)
    if (labels := given.get("labels")) is not None:
        if not isinstance(labels, Mapping):
            raise InvalidValueError('labels= takes a dict of texts, such as {"tenant": "acme"}.')
        check_labels(labels)
