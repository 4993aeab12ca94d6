"""How citations get from an agent beneath a tool to the answer of the agent that called it.

An agent's output is only its text, and a finished agent is not entered again on a replay. So it
leaves its cited reply in a cell of the tool's step.
"""

from collections.abc import Sequence
from dataclasses import replace

from adk.report import Report
from adk.turn_records import MESSAGES_CODEC
from graphflow.messages.hosted import for_other_text
from graphflow.messages.message import Citation, Message
from graphflow.runtime.core.replay import load
from graphflow.runtime.core.step import Step


def leave_citations(agent: Step, report: Report) -> None:
    """Store the citations of an agent's last reply, if a tool has called that agent."""
    tool = agent.parent
    if tool and tool.work.kind == "tool" and report.own and (reply := report.own[-1]).citations:
        cited = Message("assistant", reply.text, citations=reply.citations)
        agent.write_cell(_cell(tool), MESSAGES_CODEC.dump([cited], "the citations"))


def with_agents_citations(tool: Step, result: Message) -> Message:
    """A tool's result, with the citations of the agent's reply that it passes on."""
    if not (data := tool.run.cells.latest(_cell(tool))):
        return result
    (reply,) = load(MESSAGES_CODEC, data, tool.address)
    if (at := result.text.find(reply.text)) < 0:
        return result
    moved = (replace(c, start=c.start + at, end=c.end + at) for c in reply.citations)
    return replace(result, citations=tuple(moved))


def citations_of_results(history: Sequence[Message], answer: str) -> tuple[Citation, ...]:
    """The sources of this turn's tool results. No vendor says which passage rests on which."""
    found: list[Citation] = []
    for message in reversed(history):
        if message.role == "user":
            break
        if message.role == "tool":
            found += reversed(message.citations)
    return tuple(dict.fromkeys(for_other_text(reversed(found), answer))) if found else ()


def _cell(tool: Step) -> str:
    return f"{tool.address}:citations"
