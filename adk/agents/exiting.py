"""The tool with which a model ends its agent."""

from adk.agents.answer import EXIT
from graphflow.base.language import Phrase
from graphflow.tools.tool import Tool

END_THE_WORK = Phrase(
    "End the work, with `result` as its outcome.",
    "结束任务，并以 `result` 作为最终结果。",
)


def _exit(result: str) -> str:
    return result


exit_tool = Tool(fn=_exit, name=EXIT, description=END_THE_WORK, return_directly=True, inline=True)
"""Lets a model end its agent, with the stop reason "exit"."""
