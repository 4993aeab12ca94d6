"""A model that directs other agents."""

from collections.abc import Callable, Iterable
from typing import Any, Unpack

from typing_extensions import TypeForm

from adk.agents.agent import Agent, Out_co
from adk.agents.chat_model_agent import ChatModelAgent, ChatOptions, Instruction
from adk.agents.handlers.handler import Handler
from adk.teams.members import describe_member, members_of, tool_name
from graphflow.base.language import Phrase
from graphflow.models.chat_model import ChatModel
from graphflow.tools.tool import Tool

YOU_LEAD = Phrase(
    "You lead a team, whose members you call as tools. A member sees only the request that you "
    "write, so make it complete. Check what comes back, and then give the answer yourself.",
    "你带领一个团队，可以像调用工具一样调用各位成员。成员只能看到你写的请求，因此请求必须完整。"
    "请核对返回的结果，然后亲自给出答案。",
)


class Supervisor(ChatModelAgent[Out_co]):
    """A ChatModelAgent whose tools are agents, and which otherwise takes the same options.

    Each answer or failure comes back to it, and agents that it calls together run side by side.
    """

    _default_name = "supervisor"

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        model: ChatModel,
        instruction: Instruction = "",
        tools: Iterable[Tool | Callable[..., Any]] = (),
        handlers: Iterable[Handler] = (),
        output_type: TypeForm[Out_co] = str,  # type: ignore[assignment]
        **options: Unpack[ChatOptions],
    ) -> None:
        members = members_of(agents)
        team = [
            agent.as_tool(name=tool_name(member), description=describe_member(members, member))
            for member, agent in members.items()
        ]
        super().__init__(
            model=model,
            instruction=instruction or _default_instruction,
            tools=[*team, *tools],
            handlers=handlers,
            output_type=output_type,
            **options,
        )


async def _default_instruction(ctx: object) -> str:
    return YOU_LEAD()
