"""What the stored attempts of tools that must not repeat say about their outcomes.

This needs only a run's records, and none of its code. `outcomes` explains the markers.
"""

from collections.abc import Iterator
from typing import NamedTuple

from graphflow.journal.address import (
    ATTEMPT,
    UNKNOWN_OUTCOME,
    leaf_of,
    numbered,
    parent_of,
    unnumbered,
)
from graphflow.journal.records import StartedFields
from graphflow.journal.replay_tree import ReplayNode
from graphflow.tools.answers import ApprovalRequest

MCP_ROUND = ":mcp-round"
"""The step that holds what an MCP server has asked in the middle of a call."""


class OpenOutcome(NamedTuple):
    """A stored call that may have taken effect, and has no answer."""

    address: str
    """That of its interrupt, which may have yet to be opened."""
    request: ApprovalRequest
    for_user: bool


def open_outcomes(address: str, node: ReplayNode) -> Iterator[OpenOutcome]:
    """The unanswered outcomes at or beneath a stored step that will never go on.

    A call that is paused for an MCP server counts too, since that may have acted before it asked.
    """
    for at, tool in _unfinished_calls(address, node):
        last = _attempts_and_interrupts(tool)[-1]
        is_left_midway = unnumbered(last) == ATTEMPT and MCP_ROUND in tool.children
        if is_left_midway or not tool.children[last].outcome:
            yield open_outcome(at, tool)


def open_outcome(address: str, tool: ReplayNode) -> OpenOutcome:
    """The outcome of a call's last attempt."""
    leaves = _attempts_and_interrupts(tool)
    if unnumbered(leaf := leaves[-1]) == ATTEMPT:
        earlier = sum(unnumbered(other) == UNKNOWN_OUTCOME for other in leaves)
        leaf = numbered(UNKNOWN_OUTCOME, earlier + 1)
    marker = markers_of(tool)[-1].started or StartedFields()
    # Format 1 stored no arguments.
    request = ApprovalRequest(tool_name_at(address), marker.get("arguments", {}))
    return OpenOutcome(f"{address}/{leaf}", request, "for_user" in marker)


def unsettled_calls(address: str, node: ReplayNode) -> Iterator[tuple[str, ReplayNode]]:
    """The stored calls at or beneath a step whose last attempt is neither closed nor answered."""
    for at, tool in _unfinished_calls(address, node):
        if not tool.children[_attempts_and_interrupts(tool)[-1]].outcome:
            yield at, tool


def stored_effects(address: str, node: ReplayNode) -> Iterator[str]:
    """The tools at or beneath a stored step whose last attempt may have taken effect."""
    markers = markers_of(node)
    if markers and markers[-1].stored and markers[-1].outcome is None:
        yield tool_name_at(address)
    for leaf, child in node.children.items():
        yield from stored_effects(f"{address}/{leaf}", child)


def tool_name_at(address: str) -> str:
    """The tool's name. An agent runs a tool in the child "run" of the step with that name."""
    name = unnumbered(leaf_of(address))
    return unnumbered(leaf_of(parent_of(address))) if name == "run" else name


def markers_of(tool: ReplayNode) -> list[ReplayNode]:
    """The markers of a call's attempts, in order."""
    return [node for leaf, node in tool.children.items() if unnumbered(leaf) == ATTEMPT]


def _unfinished_calls(address: str, node: ReplayNode) -> Iterator[tuple[str, ReplayNode]]:
    if node.outcome is not None or node.is_given_up or node.set_aside:
        return
    if ATTEMPT in node.children:
        yield address, node
    for leaf, child in node.children.items():
        if child.outcome is None:
            yield from _unfinished_calls(f"{address}/{leaf}", child)


def _attempts_and_interrupts(tool: ReplayNode) -> list[str]:
    return [leaf for leaf in tool.children if unnumbered(leaf) in (ATTEMPT, UNKNOWN_OUTCOME)]
