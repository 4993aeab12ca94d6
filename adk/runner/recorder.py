"""Making a Recording of a stored run. It needs none of the run's code."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from adk.runner.conversation import Conversation
from adk.runner.recording import INTERRUPTS, VERSION, RecordedCall, Recording, checksum
from adk.stores.store import Store
from adk.turn_records import MESSAGES_CODEC
from graphflow.journal.address import (
    PLACED,
    STATE,
    is_fallback,
    is_reserved,
    is_root,
    is_within,
    leaf_of,
    lineage_of,
    moved,
    parent_of,
    unnumbered,
)
from graphflow.journal.cells import SESSION_KEY
from graphflow.journal.log import RunLog
from graphflow.journal.replay_tree import ReplayNode
from graphflow.journal.requests import CallUsage, model_calls_in
from graphflow.journal.shown import shown_in
from graphflow.journal.sources import SourceReader
from graphflow.messages.usage import Usage
from graphflow.models.costs import Price
from graphflow.models.spending import counters_of, total_of
from graphflow.values.answers import without_hidden_answer
from graphflow.values.display import untagged
from graphflow.values.loaded import HiddenByShape

_CODE = ("tool", "step", "node", "retriever", "indexer", "function", "agent")
_RECALLED = "recalled"
"""The key of `metadata` with which the Memory handler marks the notes that it shows a model."""


async def record(store: Store, checkpoint_id: str, prices: Mapping[str, Price]) -> Recording:
    """Read a run, and the child runs that it has placed on other machines."""
    info, log = await store.info(checkpoint_id), await RunLog.read(store, checkpoint_id)
    conversation = await Conversation.of(store, log)
    is_turn = "conversation" in log.start
    recording = Recording(
        version=VERSION,
        checkpoint_id=checkpoint_id,
        target=log.start["target"],
        kind=log.start["kind"],
        input=log.input_data,
        user=info.user,
        session=log.first_session,
        options=[dict(option) for option in log.call_options],
        conversation=MESSAGES_CODEC.dump(conversation.context) if is_turn else None,
        shared_data=conversation.cells,
        status=info.status,
        stop_reason=log.stop_reason(info.status),
        output=log.shown_output,
    )
    if (last_session := log.last_session) != recording.session:
        recording.last_session = last_session

    async def read(reader: _Reader) -> list[RecordedCall]:
        model_calls.extend(reader.read())
        for position, place, child_id, digest in reversed(reader.child_runs):
            child = _Reader(
                recording, await RunLog.read(store, child_id), Conversation(), place, digest
            )
            reader.calls[position:position] = await read(child)
        return reader.calls

    model_calls: list[CallUsage] = []
    recording.calls = await read(_Reader(recording, log, conversation, log.root_address))
    if log.start["format"] == 1:  # It does not say which models spent its tokens.
        recording.usage = log.usage
    else:
        total = total_of(counters_of(model_calls), prices)
        recording.usage, recording.cost = total.usage, total.cost
        recording.model_calls = total.calls
    if not any(call.digest for call in recording.calls) and not recording.digests:
        recording.salts = {}
    return recording.model_copy(deep=True)  # Other runs share the conversation's data.


class _Reader:
    """Adds one journal to a recording, in which its root has the address `place` and `digest`."""

    def __init__(
        self,
        recording: Recording,
        log: RunLog,
        conversation: Conversation,
        place: str,
        digest: str | None = None,
    ) -> None:
        self._recording, self._log, self._conversation = recording, log, conversation
        self._place, self._cells = place, log.restore(conversation.cells).cells
        self._root = log.replay_tree() or ReplayNode()
        self._root.digest = digest
        self.calls: list[RecordedCall] = []
        self.child_runs: list[tuple[int, str, str, str | None]] = []
        """For each child run placed elsewhere: its index in `calls`, address, id, digest."""
        self._sources = SourceReader()
        self._unfinished: dict[str, Any] = {}
        self._updates: dict[str, list[tuple[int, str, Any]]] = defaultdict(list)
        """By address, the updates that a step and its children made to cells that outlast it."""
        self._requested: dict[str, Sequence[Any]] = defaultdict(list)
        """The tool calls in the last reply that a step's children or grandchildren have given."""
        self._requested_by_id: dict[tuple[str, str], Any] = {}
        self._answered: dict[str, Any] = {}
        """By a step's address, the model's tool call that it answers."""

    def read(self) -> list[CallUsage]:
        """Add the journal, and return its model calls."""
        log = self._log
        self._recording.salts[self._place] = log.start["key"]
        self._note_tool_calls(f"{log.root_address}/", untagged(log.input_data))
        for position, record in enumerate(log.records):
            self._read_record(position, record)
        self._read_requests()
        self._walk(log.root_address, self._root, state="")
        # A fork's output also rests on the calls that it has copied.
        return [*model_calls_in([{"type": ""} if r["type"] == "fork" else r for r in log.records])]

    def _read_record(self, position: int, record: Any) -> None:
        if record["type"] in ("done", "failed", "unfinished"):
            self._sources.read(record.get("address") or record["step"], record)
        if record["type"] == "unfinished":
            self._unfinished[record["step"]], node = record, self._root
            for name in record["step"].split("/")[1:]:
                node = node.children.setdefault(name, ReplayNode(order=len(node.children)))
        elif record["type"] == "update" and "address" in record:
            for above in lineage_of(record["address"]):
                if not (is_within(cell := record["cell"], above) or cell.startswith(f"{above}:")):
                    self._updates[above].append((position, self._at(cell), record["delta"]))
        elif record["type"] == "done":
            address, value = record["address"], without_hidden_answer(untagged(record["value"]))
            is_answer = isinstance(value, dict) and value.get("role") == "tool"
            if is_answer and record["kind"] in ("result", "tool"):
                id = value.get("tool_call_id", "")
                found = (self._requested_by_id.get((above, id)) for above in lineage_of(address))
                self._answered[address] = next(filter(None, found), None)
            if not leaf_of(address).startswith(":edit-"):  # A person's arguments, not a model's.
                self._note_tool_calls(address, value)

    def _note_tool_calls(self, address: str, value: Any) -> None:
        """Ids are unique only within one agent, so a call is kept by the steps just above it."""
        for calls in _tool_calls_in(value):
            for above in (parent := parent_of(address), parent_of(parent)):
                self._requested[above] = calls
                self._requested_by_id |= {(above, call.get("id", "")): call for call in calls}

    def _read_requests(self) -> None:
        """An agent's first request has its tools, and the memories that it has recalled."""
        recording = self._recording
        for step in self._log.steps(conversation=self._conversation.context.copy):
            if leaf_of(step.address) == "model" and (request := step.request) is not None:
                recording.tools = sorted({*recording.tools, *(tool.name for tool in request.tools)})
                recalled = (said.text for said in request.messages if _RECALLED in said.metadata)
                for line in "\n".join(recalled).split("\n"):
                    with suppress(ValueError):  # A heading.
                        note = json.loads(line)
                        recording.memories.setdefault(note["key"], note["text"])

    def _walk(self, address: str, node: ReplayNode, state: str, *, is_run: bool = False) -> bool:
        """Record a step and those beneath it. Say whether any can be found only by its address.

        `state` is the key of the nearest state. With `is_run`, its parent is a model's tool call.
        """
        recording, at = self._recording, self._at(address)
        ordered = sorted(node.children.items(), key=lambda item: item[1].order)
        children = {name: child for name, child in ordered if not child.set_aside}
        last: Any = node.outcome or node.asked or self._unfinished.get(address) or node.started
        kind = self._log.start["kind"] if is_root(address) else (last or {}).get("kind", "")
        placed = children[PLACED].started if PLACED in children else None
        if placed and "run" in placed:
            self.child_runs.append((len(self.calls), at, placed["run"], node.digest))

        by_address, requested = False, None if is_run else self._model_call(address, node, kind)
        is_code = kind in _CODE and (is_fallback(address) or not is_reserved(leaf_of(address)))
        # Of a child run's root and the step that placed it, only one is recorded.
        is_twin = placed if kind == "agent" else is_root(address) and "parent" in self._log.start
        # In format 1, a function that has not finished has no kind.
        may_be_durable = kind in ("function", "agent") or (node.started and not kind)
        if requested is not None:
            self.calls += self._tool_calls(address, node, requested)
        elif may_be_durable and not all(map(is_reserved, children)):
            recording.durable.append(at)
        elif (is_code and not is_run and not is_twin) or kind in INTERRUPTS:
            self.calls.append(self._call(kind, address, node, state))
            by_address = is_code and node.digest is None

        state = address if STATE in children else state
        found = [
            self._walk(
                f"{address}/{name}",
                child,
                state,
                is_run=requested is not None and unnumbered(name) == "run",
            )
            for name, child in children.items()
        ]
        if any(found):
            if node.digest is not None:
                recording.digests[at] = node.digest
            for name, child in children.items():
                if child.outcome and child.outcome["type"] == "done":
                    recording.checksums[f"{at}/{name}"] = checksum(child.outcome["value"])
        by_address = by_address or (any(found) and node.digest is None)
        if by_address and (source := self._sources.of(address)) is not None:
            recording.sources[at] = source
            if "built" in (last or {}):
                recording.digests[at] = last["built"]
        return by_address

    def _model_call(self, address: str, node: ReplayNode, kind: str) -> Any:
        """The model's tool call that a step answers, if it does."""
        if node.digest is not None or kind not in ("result", "tool", ""):
            return None
        if node.outcome is not None:
            return self._answered.get(address)
        name, _, number = leaf_of(address).partition("#")
        requested = self._requested[parent_of(parent_of(address))]
        calls = [call for call in requested if call.get("name") == name]
        return next(iter(calls[int(number or 1) - 1 :]), None)

    def _tool_calls(self, address: str, node: ReplayNode, requested: Any) -> Iterator[RecordedCall]:
        """What the tool gave for a model's call, before any `wrap_tool` hook changed it."""
        runs = {f"{address}/{n}": c for n, c in node.children.items() if unnumbered(n) == "run"}
        finished = [self._call("tool", at, run, "") for at, run in runs.items() if run.outcome]
        whole = self._call("tool", address, node, "")
        failure = self._failure(f"{address}/run", ReplayNode())
        if not finished and failure and not _quotes(whole.result, failure["error"]):
            whole.status, whole.error, whole.result = "failed", failure, None
        for call in finished or [whole]:
            call.name, call.address = requested.get("name", ""), self._at(address)
            call.arguments = requested.get("unparsed") or requested.get("arguments", {})
            if isinstance(call.result, dict) and call.result.get("role") == "tool":
                ids = ("id", "name", "tool_call_id")
                result = without_hidden_answer(call.result)
                call.result = {key: part for key, part in result.items() if key not in ids}
            yield call

    def _call(self, kind: str, address: str, node: ReplayNode, state: str) -> RecordedCall:
        outcome: Any = node.outcome or {}
        failure = self._failure(address, node)
        call = RecordedCall(
            kind=kind,
            name=unnumbered(leaf_of(address)),
            address=self._at(address),
            status="failed" if failure else "completed" if outcome else "unfinished",
            result=outcome.get("value"),
            error=failure,
            chunks=outcome.get("chunks"),
            updates=self._updates[address] if outcome else [],
            tokens=Usage(*outcome.get("usage", ())).total_tokens,
        )
        if node.asked is not None:
            call.arguments = shown_in(node.asked, "info")
            if self._log.start["format"] == 1:
                call.arguments = HiddenByShape().without_hidden(call.arguments)
        elif node.digest is not None:
            call.digest = node.digest
        elif "given" in outcome:
            call.fingerprint = outcome["given"]
        elif "version" in outcome and kind == "node":
            version = outcome["version"]
            call.state = checksum(*(self._cells.at(key, version) for key in (SESSION_KEY, state)))
        return call

    def _failure(self, address: str, node: ReplayNode) -> dict[str, Any] | None:
        last: Any = node.outcome or self._unfinished.get(address, {})
        if "error" not in last or (node.outcome is None and node.waiting is not None):
            return None
        end: Any = self._log.end or {}
        # If it ended the run, the last record has the exception's class too.
        whole = end if node.outcome is None and end.get("error") == last["error"] else last
        return {key: whole[key] for key in ("error", "exception") if key in whole}

    def _at(self, address: str) -> str:
        """An address or a cell's key in this journal, as the recording has it."""
        root = self._log.root_address
        is_own = is_within(address, root) or address.startswith(f"{root}:")
        return moved(address, root, self._place) if is_own else address


def _tool_calls_in(value: Any) -> Iterator[Sequence[Any]]:
    """The tool calls of each reply in some stored data."""
    if isinstance(value, dict) and value.get("role") == "assistant":
        calls = value.get("tool_calls")
        if isinstance(calls, list) and all(isinstance(call, dict) for call in calls):
            yield calls
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tool_calls_in(part)


def _quotes(result: Any, error: Sequence[str]) -> bool:
    """Whether a model was told only an exception's message, as it is for a ToolError."""
    name, message = error
    text = result.get("text", "") if isinstance(result, dict) else ""
    return message[:100] in text and f"{name}: " not in text
