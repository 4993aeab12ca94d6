"""Anything that a Runner runs, as an outline that can be drawn."""

from functools import partial
from typing import Any

from adk.agents.chat_model_agent import LoopWork
from graphflow.compose.drawing.outline import Outline, OutlineEdge, OutlineNode, outline_of
from graphflow.journal.address import escape
from graphflow.runtime.core.step import Work
from graphflow.scheduler.graph_work import GraphWork
from graphflow.typecheck import describe

_node = partial(OutlineNode, step=None, input_type="", output_type="", streams=False, inner=None)
_START, _END = _node(name="START", kind="start"), _node(name="END", kind="end")


def outline_of_target(work: Work[Any, Any]) -> Outline | None:
    """None for a function or a custom agent, whose steps are known only as it runs."""
    if isinstance(work, GraphWork):
        return outline_of(work)
    return _of_agent(work) if isinstance(work, LoopWork) else None


def _of_agent(work: LoopWork) -> Outline:
    # The parentheses keep a tool that is called "model" or "END" apart from those nodes.
    tools = {
        _node(name=f"{tool.name}()", kind="tool", step=f"tools/{escape(tool.name)}"): tool
        for tool in work.config.tools
    }
    output = describe(work.output_type)
    edges = [
        OutlineEdge(source="START", target="model", type=None, pick="always"),
        OutlineEdge(source="model", target="END", type=output, pick="one"),
    ]
    for node, tool in tools.items():
        asks = "approval" if tool.may_need_approval else None
        after = "END" if tool.return_directly else "model"
        edges += [
            OutlineEdge(source="model", target=node.name, type=asks, pick="some"),
            OutlineEdge(
                source=node.name, target=after, type=None, pick="always", back=after == "model"
            ),
        ]
    model = _node(name="model", kind="model", step="model")
    return Outline(name=work.name, nodes=(_START, model, *tools, _END), edges=tuple(edges))
