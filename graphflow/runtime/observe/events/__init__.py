"""What a streamed run reports as it goes.

The classes are slow to define, and a run that nobody follows needs none. So they load on first use,
and code that every run imports names them as `events.TextDelta`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphflow.runtime.observe.events.classes import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if not name[0].isupper():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found = getattr(import_module(f"{__name__}.classes"), name)
        return found
