"""Ways to combine agents. Each is made of ordinary steps, so it pauses and resumes like any run."""

from adk.teams.group_chat import GroupChat, Verdict
from adk.teams.handoff import HandoffTeam
from adk.teams.hub import MessageHub
from adk.teams.human import ask_human
from adk.teams.message import TeamMessage
from adk.teams.plan_execute import PlanExecuteAgent
from adk.teams.supervisor import Supervisor
from adk.teams.toolbox import Toolbox, ToolOutcome
from adk.teams.turn_loop import TurnLoop
from adk.teams.workflows import LoopAgent, ParallelAgent, SequentialAgent

__all__ = [
    "GroupChat",
    "HandoffTeam",
    "LoopAgent",
    "MessageHub",
    "ParallelAgent",
    "PlanExecuteAgent",
    "SequentialAgent",
    "Supervisor",
    "TeamMessage",
    "ToolOutcome",
    "Toolbox",
    "TurnLoop",
    "Verdict",
    "ask_human",
]
