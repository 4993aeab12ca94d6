"""A run's `options=`, from one segment to the next.

An option is stored only if its class is known to be data: ModelOptions, or one that the user gave
to `register_type`. Any other may hold a secret, and could not be loaded without importing a stored
name. Of those only the class's name is stored, so that a resume which lacks them is noticed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from graphflow.errors import CheckpointMismatchError, UnstorableValueError
from graphflow.journal.address import OPTIONS
from graphflow.journal.log import RunLog
from graphflow.journal.records import OnChanged, StoredOption
from graphflow.models.chat_model import ChatModel, ModelOptions
from graphflow.runtime.core.component import node_paths
from graphflow.runtime.core.root import ByNodePath
from graphflow.runtime.core.step import Work
from graphflow.values.classes import CLASS_BY_NAME, name_of
from graphflow.values.codec import codec_for


class CallOptions(NamedTuple):
    """The options of one segment."""

    by_path: Mapping[str, list[Any]]
    stored: list[StoredOption]


_NO_OPTIONS = CallOptions({}, [])


def stored_form(given: ByNodePath[Any] | None) -> list[StoredOption]:
    """What the journal keeps of these options."""
    return [_dump(path, option) for path, option in _with_paths(given)] if given else []


def is_storable(option: object) -> bool:
    """Whether an option comes back by itself."""
    return "value" in _dump("", option)


def unstorable_names(given: ByNodePath[Any] | None) -> str:
    """The classes of the options that do not come back by themselves, for a message."""
    return option_names(option for option in stored_form(given) if "value" not in option)


def left_to_restore(log: RunLog, given: ByNodePath[Any] | None) -> list[StoredOption]:
    """The run's options, less those for which one of the same class is given at the same path."""
    stored = log.request.get("options", log.call_options) if log.request else log.call_options
    return _not_replaced(stored, given)


def restore_options(
    log: RunLog, work: Work[Any, Any], given: ByNodePath[Any] | None, on_changed: OnChanged | None
) -> CallOptions:
    """The options that a run has had, with the given ones. Refuse to go on without any."""
    if not (given or log.request or log.call_options):
        return _NO_OPTIONS
    by_path, lacking = with_stored(left_to_restore(log, given), work, given)
    address = options_address(log)
    # One word for all steps does not drop options, since whoever gave it was not told of them.
    if lacking and not (isinstance(on_changed, Mapping) and on_changed.get(address) == "new"):
        raise CheckpointMismatchError(
            address,
            f"the run was given options that this resume lacks: {option_names(lacking)}",
            "Pass them again in options=. They come back by themselves only if their node is "
            "still there, and they are ModelOptions without extra=, or data that still fits a "
            "class which each process gives to register_type().",
            new="go on without them",
        )
    return CallOptions(by_path, stored_form(by_path))


def with_stored(
    stored: Iterable[StoredOption], work: Work[Any, Any], given: ByNodePath[Any] | None
) -> tuple[dict[str, list[Any]], list[StoredOption]]:
    """The stored options followed by the given ones, and the stored ones that do not come back."""
    left = _not_replaced(stored, given)
    addresses = node_paths(work) if left else {}
    paths = {"", *addresses, *addresses.values()}
    by_path, lacking = defaultdict(list), []
    for one in left:
        if one["path"] in paths and (option := _load(one)) is not None:
            by_path[one["path"]].append(option)
        else:
            lacking.append(one)
    for path, option in _with_paths(given):
        by_path[path].append(option)
    return dict(by_path), lacking


def options_address(log: RunLog) -> str:
    """What stands for a run's options where a step's address would."""
    return f"{log.root_address}/{OPTIONS}"


def _not_replaced(
    stored: Iterable[StoredOption], given: ByNodePath[Any] | None
) -> list[StoredOption]:
    replaced = {
        (path, name_of(cls)) for path, option in _with_paths(given) for cls in type(option).__mro__
    }
    return [option for option in stored if (option["path"], option["name"]) not in replaced]


def _with_paths(given: ByNodePath[Any] | None) -> Iterator[tuple[str, Any]]:
    by_path = given if isinstance(given, Mapping) else {"": given or ()}
    return ((path, option) for path, options in by_path.items() for option in options)


def _class_named(name: str) -> type | None:
    return ModelOptions if name == ModelOptions.__name__ else CLASS_BY_NAME.get(name)


def _dump(path: str, option: object) -> StoredOption:
    cls = ChatModel if isinstance(option, ChatModel) else type(option)  # Any may replace another.
    stored: StoredOption = {"path": path, "name": name_of(cls)}
    may_hold_a_key = isinstance(option, ModelOptions) and bool(option.extra)
    if _class_named(stored["name"]) is type(option) and not may_hold_a_key:
        with suppress(UnstorableValueError):
            stored["value"] = codec_for(type(option)).dump(option)
    return stored


def _load(stored: StoredOption) -> object | None:
    if "value" in stored and (cls := _class_named(stored["name"])):
        with suppress(ValueError, TypeError):  # The class has changed.
            option: object = codec_for(cls).load(stored["value"])
            return option
    return None


def option_names(options: Iterable[StoredOption]) -> str:
    """Their classes and paths, for a message."""
    return ", ".join(
        f"{option['name']} at {option['path']!r}" if option["path"] else option["name"]
        for option in options
    )
