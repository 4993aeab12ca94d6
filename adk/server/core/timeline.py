"""A run's steps: what the journal has, and what this process has seen besides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from adk.runner.result import StepRecord
from adk.server.core.notes import Note, preview
from adk.server.core.shapes import Error, NodeTotals, Step
from graphflow.runtime.address import lineage


class Timeline:
    """`steps` have ended or wait for an answer, and `running` are under way."""

    def __init__(self, history: Sequence[StepRecord], notes: Mapping[str, Note]) -> None:
        stored = {record.address for record in history}
        seen = [_seen(address, note) for address, note in notes.items() if address not in stored]
        self.steps = list(_stored(history, notes))
        # A failure that ends the run is not stored, so that a resume tries the step again.
        self.steps += [step for step in reversed(seen) if step.status == "failed"]
        self.running = [step for step in seen if step.status == "running"]

    def nodes(self) -> list[NodeTotals]:
        """The totals of each node, over all its rounds."""
        nodes: dict[str, NodeTotals] = {}

        def node_at(path: str) -> NodeTotals:
            return nodes.get(path) or nodes.setdefault(path, NodeTotals(path=path))

        for step in self.steps + self.running:
            node = node_at(lineage(step.address))
            node.kind, node.status = step.kind, step.status
            node.count += 1
            node.total_ms += step.duration_ms or 0
            node.max_ms = max(node.max_ms, step.duration_ms or 0)
            node.retries += step.retries or 0
            if step.usage is not None:
                node.usage = node.usage + step.usage if node.usage else step.usage
        for path in [path for path, node in nodes.items() if node.status == "waiting"]:
            while path := path.rpartition("/")[0]:
                if node_at(path).status != "running":
                    node_at(path).status = "waiting"
        return list(nodes.values())


def shortened(step: Step) -> Step:
    """A step as a page shows it."""
    (input, cut_in), (output, cut_out) = preview(step.input), preview(step.output)
    return replace(step, input=input, output=output, clipped=step.clipped or cut_in or cut_out)


def _stored(history: Sequence[StepRecord], notes: Mapping[str, Note]) -> Iterator[Step]:
    arguments: dict[str, Any] = {}
    for record in history:
        note, output = notes.get(record.address), record.value
        input, clipped = (note.input, note.clipped) if note else (record.info, False)
        match record.kind, output:
            case "reply", {"tool_calls": calls}:
                arguments |= {call.get("id"): call.get("arguments", {}) for call in calls}
            case "result", {"tool_call_id": id} if id in arguments:
                input, clipped = arguments[id], False
        yield Step(
            address=record.address,
            kind=record.kind,
            status=record.status,
            started_at=record.started_at,
            finished_at=record.finished_at,
            duration_ms=_millis(record.started_at, record.finished_at),
            input=input,
            output=output,
            clipped=clipped,
            usage=record.usage,
            retries=note.retries if note else None,
            error=Error.of(record.error),
            actor=record.actor,
        )


def _seen(address: str, note: Note) -> Step:
    return Step(
        address=address,
        kind=note.kind,
        status=note.status,
        started_at=note.started_at,
        finished_at=note.failed_at,
        duration_ms=_millis(note.started_at, note.failed_at),
        input=note.input,
        clipped=note.clipped,
        retries=note.retries,
        error=Error.of(note.error),
    )


def _millis(start: datetime, end: datetime | None) -> float | None:
    return None if end is None else round((end - start).total_seconds() * 1000)
