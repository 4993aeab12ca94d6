"""What a hook did to the state, in a form that can be stored and applied again."""

from typing import Any

from typing_extensions import TypedDict

from adk.agents.state import AgentState
from graphflow.messages.history import History, Splice, as_messages, splice, unsplice
from graphflow.messages.message import Message
from graphflow.tools.tool import Tool, by_name
from graphflow.values.codec import Codec


class Changes(TypedDict, total=False):
    """Relative where possible, so that a later deploy's instruction and tools show through."""

    added: list[Message]
    messages: Splice
    condensed: bool
    instruction: str
    instruction_added: str
    tools: list[str]
    hidden: list[str]
    brings_tools: bool
    """Some of the tools exist only once the hook has run."""
    output: Any
    stop_reason: str


def changes_between(
    old: AgentState, new: AgentState, known: dict[str, Tool], outputs: Codec
) -> Changes:
    """Describe `new` in terms of `old`, and add its tools to the known ones."""
    changes = Changes()
    if new.messages is not old.messages:
        added = new.messages.added_since(old.messages)
        if added:
            changes["added"] = as_messages(added)
        elif added is None:
            pieces = splice(old.messages, new.messages)
            if pieces != [(0, len(old.messages))]:
                changes["messages"] = pieces
    if new._condensed != old._condensed:
        changes["condensed"] = True
    if new.instruction != old.instruction:
        if new.instruction.startswith(old.instruction):
            changes["instruction_added"] = new.instruction[len(old.instruction) :]
        else:
            changes["instruction"] = new.instruction
    if new.tools != old.tools:
        offered = by_name(new.tools)
        changes["tools"] = list(offered)
        changes["hidden"] = [each.name for each in old.tools if each.name not in offered]
        if any(known.get(name) is not each for name, each in offered.items()):
            changes["brings_tools"] = True
            known |= offered
    if new.stop_reason and (new.stop_reason != old.stop_reason or new.output is not old.output):
        changes["output"] = outputs.dump(new.output, "the agent's output")
        changes["stop_reason"] = new.stop_reason
    return changes


def apply(
    changes: Changes,
    state: AgentState,
    known: dict[str, Tool],
    outputs: Codec,
    drafted: History | None = None,
) -> None:
    """Make the changes. A live hook takes effect this way too, so a replay cannot differ.

    A live hook's `drafted` history has the additions, and making them again would copy the rest.
    """
    if "added" in changes:
        state.messages = drafted or state.messages + changes["added"]
    if "messages" in changes:
        state.messages = unsplice(list(state.messages), changes["messages"])
    state._condensed |= "condensed" in changes
    state.instruction = changes.get("instruction", state.instruction)
    state.instruction += changes.get("instruction_added", "")
    if "tools" in changes:
        mentioned = {*changes["tools"], *changes["hidden"]}
        unmentioned = [each for each in state.tools if each.name not in mentioned]
        state.tools = [known[name] for name in changes["tools"] if name in known] + unmentioned
    if "stop_reason" in changes:
        state.finish(outputs.load(changes["output"]), stop_reason=changes["stop_reason"])
