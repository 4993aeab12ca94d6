"""Sending a stored request to its model again, with another instruction. Nothing is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, get_args

from adk.runner.conversation import context_reader
from adk.server.errors import ApiError
from adk.server.service.model_lookup import FoundModel, model_of
from adk.server.service.target import ServedTarget
from adk.wire.requests import after_instruction, step_of
from adk.wire.runs import ErrorJson
from graphflow.journal.address import parent_of
from graphflow.journal.failures.describing import summary_of
from graphflow.journal.log import RunLog
from graphflow.journal.requests import RecordedRequest, RequestReader
from graphflow.messages.answers import shown_by
from graphflow.messages.message import INSTRUCTION_ID, Message
from graphflow.models.chat_model import NO_OPTIONS, ModelOptions, ModelRequest
from graphflow.models.hosted_tools import HostedTool
from graphflow.models.recording import MASK
from graphflow.values.answers import SHOWN_BY
from graphflow.values.display import to_display_json
from graphflow.values.schema_parts import Schema

_HOSTED_TOOLS = {cls.name: cls for cls in get_args(HostedTool)}


@dataclass(frozen=True, kw_only=True)
class TrialJson:
    """What the model said this time, or why it failed. None of its tool calls has run."""

    model: str
    reply: Any = None
    error: ErrorJson | None = None
    duration_ms: float


async def try_again(
    target: ServedTarget, deps: Any, log: RunLog, position: int, instruction: str | None
) -> TrialJson:
    """Ask the model directly. The request is what handlers made of it, so none is called."""
    conversation = await context_reader(target.runner.store, log)
    sent = RequestReader(log.records, conversation).read(position)
    address = step_of(log.records[position])
    found = model_of(target.runner.target.work, deps, address, sent)
    schema = found.shown_by or _shown_by_in(log, parent_of(address))
    messages = sent.messages
    if instruction is not None and instruction != sent.instruction:
        first = [Message.system(instruction, id=INSTRUCTION_ID)] if instruction else []
        messages = [*first, *after_instruction(sent)]
    request = ModelRequest(messages, tools=sent.tools, options=_options(sent, found))
    began, reply, error = monotonic(), None, None
    try:
        said = await found.model.generate(request)
        reply = to_display_json(shown_by(schema, said) if schema else said)
    except Exception as failure:
        error = ErrorJson(*summary_of(failure))
    took = round((monotonic() - began) * 1000)
    return TrialJson(model=found.model.name, reply=reply, error=error, duration_ms=took)


def _shown_by_in(log: RunLog, owner: str) -> Schema | None:
    """What may be shown of the answers of an agent or a typed node, as its stored replies say."""
    record: Any
    for record in log.records:
        is_reply = record["type"] == "done" and record["kind"] in ("reply", "model")
        if is_reply and parent_of(record["address"]) == owner:
            schema: Schema | None = record["value"].get("metadata", {}).get(SHOWN_BY)
            if schema:
                return schema
    return None


def _options(sent: RecordedRequest, found: FoundModel) -> ModelOptions:
    own = getattr(found.model, "options", None)
    today = (own if isinstance(own, ModelOptions) else NO_OPTIONS) | found.options
    if (found.model.name, found.model.provider) != (sent.model, sent.provider):
        return today  # Another model may not take the old one's options.
    fields = dict(sent.options)
    if (hosted := fields.get("hosted_tools")) is not None:
        fields["hosted_tools"] = [_HOSTED_TOOLS[name](**given) for name, given in hosted.items()]
    options = ModelOptions(**fields)
    return replace(options, extra=_unmasked(options.extra, today.extra, "extra"))


def _unmasked(stored: Any, today: Any, path: str) -> Any:
    """Text that may be a key is not stored, so it comes from the same place in today's options."""
    if isinstance(stored, dict):
        now = today if isinstance(today, Mapping) else {}
        return {key: _unmasked(part, now.get(key), f"{path}.{key}") for key, part in stored.items()}
    if isinstance(stored, list):
        items = dict(enumerate(today)) if isinstance(today, list | tuple) else {}
        return [_unmasked(item, items.get(at), f"{path}[{at}]") for at, item in enumerate(stored)]
    if stored == MASK and today is None:
        raise ApiError(
            409,
            "UnknownOption",
            f"The request had text in {path}, which is not stored since it may be a key. Set it "
            "in the options= of the model or its agent, where it can be found again.",
        )
    return today if stored == MASK else stored
