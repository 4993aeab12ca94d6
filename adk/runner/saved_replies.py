"""Keeping a rehearsal's replies, to find out later, for free, whether it would repeat itself."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from adk.runner.recording import comparable
from graphflow.errors import GraphflowError
from graphflow.journal.address import without_root
from graphflow.messages.message import Message
from graphflow.models.chat_model import ModelRequest
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Abort
from graphflow.values.codec import codec_for
from graphflow.values.delta import Data
from graphflow.values.display import to_display_json


class NewRequestError(GraphflowError):
    """Ends a rehearsal that may ask no model, at a request that has no saved reply."""


@dataclass
class SavedReplies:
    """The replies of a rehearsal's models, by a digest of each request."""

    by_request: dict[str, Data] = field(default_factory=dict)
    is_closed: bool = False
    """It gives these replies in place of the models."""

    async def ask(self, step: Step, request: Any) -> Message:
        """Take the place of a model step's `work.perform`."""
        key, codec = _key_of(step, request), codec_for(Message)
        if not self.is_closed:
            reply: Message = await step.work.perform(step, request)
            self.by_request[key] = codec.dump(reply)
            return reply
        if key not in self.by_request:
            raise Abort(NewRequestError(f"The request at {step.address!r} has changed."))
        saved: Message = codec.load(self.by_request[key])
        if saved.usage is not None:  # A Budget counts it.
            step.spend(saved.usage)
        return saved


def _key_of(step: Step, request: Any) -> str:
    if isinstance(request, ModelRequest):
        tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
        request = list(request.messages), tools, request.options
    facts = without_root(step.address), step.work.name, request
    return hashlib.sha256(comparable(to_display_json(facts)).encode()).hexdigest()
