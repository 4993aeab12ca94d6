"""Two stored runs side by side.

Each value is written as text without what differs between any two runs, such as ids. The nth step
of a path is set beside the other run's nth, so an extra round leaves the later steps in line.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import anyio.to_thread

from adk.runner.conversation import context_reader
from adk.server.service.service import Service
from adk.server.service.view import FoundRun
from adk.wire.requests import after_instruction
from adk.wire.runs import RunJson
from adk.wire.steps import StepJson, steps_of
from adk.wire.text_changes import Edit, TextPieceJson, shared_length, text_changes
from graphflow.errors import StoreError
from graphflow.journal.address import is_root, unnumbered, without_root
from graphflow.journal.log import RunLog
from graphflow.journal.requests import RecordedRequest, model_calls_in
from graphflow.journal.steps import StepRecord
from graphflow.messages.as_data import describe_message, is_message
from graphflow.models.spending import counters_of, total_of
from graphflow.values.display import to_display_json

_INPUT_NAMES = {"result": "Arguments", "tool": "Arguments"}
_OUTPUT_NAMES = {"reply": "Reply", "model": "Reply", "approval": "Answer", "input": "Answer"}


@dataclass
class PieceJson:
    """A stretch of one run's text. If it `differs`, the other's lacks it."""

    text: str
    differs: bool


@dataclass
class ComparedPartJson:
    """One thing that the runs have, such as an instruction. It is null for a run that lacks it."""

    name: str
    differs: bool
    left: list[PieceJson] | None
    right: list[PieceJson] | None


@dataclass
class ComparedStepJson:
    """A step of either run or of both, by its address in each."""

    left: str | None
    right: str | None
    parts: list[ComparedPartJson]


@dataclass
class ComparedRunJson:
    """One of the runs. Its `cost` is at list prices, and null if it is unknown."""

    run: RunJson
    cost: float | None


@dataclass
class ComparisonJson:
    """Two runs' inputs and outcomes as `parts`, and some of their `total` pairs of steps."""

    left: ComparedRunJson
    right: ComparedRunJson
    parts: list[ComparedPartJson]
    steps: list[ComparedStepJson]
    total: int


class _Key(NamedTuple):
    """What a step is known by in both runs."""

    path: str
    occurrence: int


async def compare(
    service: Service, left_run: FoundRun, right_run: FoundRun, offset: int, limit: int
) -> ComparisonJson:
    """Compare two runs, and a page of their steps."""
    left, right = await _Side.read(service, left_run), await _Side.read(service, right_run)

    def build() -> ComparisonJson:
        keys = _merged(list(left.steps), list(right.steps))
        steps = [
            ComparedStepJson(
                left.address(key),
                right.address(key),
                _parts(left.step_texts(key), right.step_texts(key)),
            )
            for key in keys[offset : offset + limit]
        ]
        parts = _parts(left.run_texts(), right.run_texts())
        return ComparisonJson(left.summary(), right.summary(), parts, steps, len(keys))

    return await anyio.to_thread.run_sync(build)  # Long texts take a while, and runs must go on.


class _Side:
    """One run's values as texts, by the names under which they are shown."""

    def __init__(self, run: RunJson, log: RunLog, records: Sequence[StepRecord]) -> None:
        self._run, self._log = run, log
        self._records = {record.address: record for record in records}
        self.steps = _keyed(list(steps_of(log, run.status)))

    @classmethod
    async def read(cls, service: Service, found: FoundRun) -> Self:
        run, log = await service.run(*found), await service.log(*found)
        conversation = await context_reader(service.client.store, log)
        return cls(run, log, log.steps(crashed=run.status == "crashed", conversation=conversation))

    def summary(self) -> ComparedRunJson:
        total = total_of(counters_of(model_calls_in(self._log.records, with_copied=True)), {})
        # The calls of child runs on other machines are in the run's usage, but not in its journal.
        is_whole = total.usage == self._run.usage and not total.unreported
        return ComparedRunJson(self._run, total.cost if is_whole else None)

    def address(self, key: _Key) -> str | None:
        return self.steps[key].address if key in self.steps else None

    def run_texts(self) -> dict[str, str]:
        run = self._run
        return _texts(Input=run.input, Output=run.output, Error=run.error and str(run.error))

    def step_texts(self, key: _Key) -> dict[str, str]:
        if (step := self.steps.get(key)) is None:
            return {}
        texts = _texts(Status=None if step.status == "completed" else step.status)
        if step.has_request:
            texts |= self._request_texts_at(key)
        else:
            texts |= _texts(**{_INPUT_NAMES.get(step.kind, "Input"): step.input})
        output = {_OUTPUT_NAMES.get(step.kind, "Result"): step.output}
        return texts | _texts(**output, Error=step.error and str(step.error))

    def _request_texts_at(self, key: _Key) -> dict[str, str]:
        try:
            request = self._request(key)
            earlier = self._request(_Key(key.path, key.occurrence - 1))
        except StoreError:
            return {"Request": "Its messages are lost, or have a class that the server lacks."}
        return _request_texts(request, earlier) if request else {}

    def _request(self, key: _Key) -> RecordedRequest | None:
        return self._records[self.steps[key].address].request if key in self.steps else None


def _keyed(steps: Sequence[StepJson]) -> dict[_Key, StepJson]:
    shown = [step for step in steps if step.kind != "hook" and not is_root(step.address)]
    counts, keys = Counter[str](), {}
    # Counted by address: steps that run side by side end in any order.
    for address in sorted((step.address for step in shown), key=_numbers_in):
        path = re.sub(r"(?<=:approval)-\w+", "", unnumbered(without_root(address)))
        counts[path] += 1
        keys[address] = _Key(path, counts[path])
    return {keys[step.address]: step for step in shown}


def _numbers_in(address: str) -> list[int]:
    return [int(part.partition("#")[2] or 1) for part in address.split("/")]


def _merged(left: Sequence[_Key], right: Sequence[_Key]) -> list[_Key]:
    """The left's keys, and each that only the right has after the shared one that it follows."""
    shared, last = set(left), None
    following: defaultdict[_Key | None, list[_Key]] = defaultdict(list)
    for key in right:
        if key in shared:
            last = key
        else:
            following[last].append(key)
    return following[None] + [key for first in left for key in (first, *following[first])]


def _parts(left: Mapping[str, str], right: Mapping[str, str]) -> list[ComparedPartJson]:
    parts = []
    for name in {**left, **right}:
        text = left.get(name, "")
        both = text_changes(text, right.get(name, "")) or [TextPieceJson("kept", text)]
        parts.append(
            ComparedPartJson(
                name=name,
                differs=left.get(name) != right.get(name),
                left=_without("added", both) if name in left else None,
                right=_without("removed", both) if name in right else None,
            )
        )
    return parts


def _without(edit: Edit, both: Sequence[TextPieceJson]) -> list[PieceJson]:
    return [PieceJson(piece.text, piece.edit != "kept") for piece in both if piece.edit != edit]


def _request_texts(request: RecordedRequest, earlier: RecordedRequest | None) -> dict[str, str]:
    """Of the messages, those that the step's earlier request began with are only counted."""
    messages = after_instruction(request)
    repeated = shared_length(messages, after_instruction(earlier) if earlier else ())
    said = [f"({repeated} as in the last request, and then:)"] if repeated else []
    said += map(_with_role, to_display_json(messages[repeated:]))
    tools = (
        f"{tool.name}: {tool.description}\n{json.dumps(tool.parameters, ensure_ascii=False)}"
        for tool in request.tools
    )
    return _texts(
        Model=request.model,
        Instruction=request.instruction or None,
        Tools="\n\n".join(tools) or None,
        Options=request.options or None,
        Messages="\n".join(said),
    )


def _texts(**values: Any) -> dict[str, str]:
    return {name: _text(value) for name, value in values.items() if value is not None}


def _text(value: Any) -> str:
    if is_message(value):
        return describe_message(value)
    if isinstance(value, list) and value and all(map(is_message, value)):
        return "\n".join(map(_with_role, value))
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True)


def _with_role(message: Mapping[str, Any]) -> str:
    return f"{message['role']}: {describe_message(message)}"
