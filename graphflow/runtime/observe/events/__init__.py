"""What a streamed run reports as it goes.

The classes are slow to define, and a run that nobody follows needs none. So they load on first use,
and code that every run imports names them as `events.TextDelta`.
"""

from typing import TYPE_CHECKING

from graphflow.base.lazy import lazy_exports

__all__ = [
    "AttemptDiscarded",
    "Cited",
    "Emitted",
    "Event",
    "HostedToolCalled",
    "HostedToolReturned",
    "ModelReplied",
    "OutputChunk",
    "OutputDelta",
    "ReasoningDelta",
    "RunInterrupted",
    "StepFailed",
    "StepFinished",
    "StepPaused",
    "StepStarted",
    "TextDelta",
    "ToolCallDelta",
    "ToolCalled",
    "ToolChunk",
    "ToolReturned",
]

if TYPE_CHECKING:
    from graphflow.runtime.observe.events.classes import (
        AttemptDiscarded,
        Cited,
        Emitted,
        Event,
        HostedToolCalled,
        HostedToolReturned,
        ModelReplied,
        OutputChunk,
        OutputDelta,
        ReasoningDelta,
        RunInterrupted,
        StepFailed,
        StepFinished,
        StepPaused,
        StepStarted,
        TextDelta,
        ToolCallDelta,
        ToolCalled,
        ToolChunk,
        ToolReturned,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__, **dict.fromkeys(__all__, "classes"))
