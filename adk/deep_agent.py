"""An agent for long tasks: it plans, keeps files, and hands parts of the work to sub-agents."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Unpack

from typing_extensions import TypeForm

from adk.agents.agent import Agent, Out_co, delegate
from adk.agents.chat_model_agent import ChatModelAgent, ChatOptions, Instruction
from adk.agents.handlers.handler import Handler
from adk.agents.handlers.state import AgentState
from adk.toolkits import LocalFiles, MemoryFiles, Shell, Todos
from graphflow.base.language import Phrase
from graphflow.errors import DefinitionError
from graphflow.models.chat_model import ChatModel
from graphflow.models.hosted_tools import HostedTool
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.tool import Tool

GENERAL = "general"
_INHERITED = ("max_iterations", "options", "parallel_tools", "language")

PERSEVERE = Phrase(
    "Work until the task is done, and check the outcome before you report it.",
    "请持续工作直到任务完成，并在汇报前核对结果。",
)
PLAN = Phrase(
    "If the task has several steps, plan them with write_todos, and keep the list up to date.",
    "如果任务包含多个步骤，请用 write_todos 制定计划，并及时更新清单。",
)
DELEGATE = Phrase(
    "With the tool `task` you can hand a self-contained part of the work to one of these agents:",
    "你可以用 `task` 工具把相对独立的一部分工作交给以下智能体之一：",
)
LIKE_YOU = Phrase(
    "Has your tools and your files. Use it for work whose details you do not need to see.",
    "拥有与你相同的工具和文件，适合处理你无需了解细节的工作。",
)
TASK = Phrase(
    "Have another agent do a task, and get its answer. It sees nothing of this conversation, so "
    "put all that it needs in `request`. Tasks that you start together run side by side.",
    "让另一个智能体完成一项任务并返回其答复。它看不到本次对话，请在 `request` 中写明所需的全部"
    "信息。同时发起的任务会并行执行。",
)


class DeepAgent(ChatModelAgent[Out_co]):
    """A ChatModelAgent with file tools, a to-do list and sub-agents, and a shell if given one.

    Args:
        files: Where its files are. By default, in the store, with the conversation or the run.
        todos: Whether it has a to-do list.
        sub_agents: Agents that it may hand tasks to. It chooses by their descriptions.
        general_agent: Whether there is also a sub-agent like itself, which cannot delegate further.
    """

    _default_name = "deep_agent"

    def __init__(
        self,
        *,
        model: ChatModel,
        instruction: Instruction = "",
        tools: Iterable[Tool | HostedTool | Callable[..., Any]] = (),
        handlers: Iterable[Handler] = (),
        files: MemoryFiles | LocalFiles | None = None,
        shell: Shell | None = None,
        todos: bool = True,
        sub_agents: Iterable[Agent[Any]] = (),
        general_agent: bool = True,
        output_type: TypeForm[Out_co] = str,  # type: ignore[assignment]
        **options: Unpack[ChatOptions],
    ) -> None:
        tools, handlers = _listed(tools, "tools"), _listed(handlers, "handlers")
        _check(files, shell, handlers)
        self.files = files or MemoryFiles()
        toolkits = [self.files, *([shell] if shell else []), *([Todos()] if todos else [])]
        options = {"max_iterations": 100, **options}
        shared: dict[str, Any] = {"model": model, "instruction": instruction, "tools": tools}
        agents = [_checked(agent) for agent in _listed(sub_agents, "sub_agents")]
        if general_agent:
            inherited = dict(shared)
            inherited.update((key, value) for key, value in options.items() if key in _INHERITED)
            agents += [_GeneralAgent(name=GENERAL, handlers=[*toolkits, *handlers], **inherited)]
        super().__init__(
            handlers=[*toolkits, _Lead(agents, plans=todos), *handlers],
            output_type=output_type,
            **shared,
            **options,
        )


class _GeneralAgent(ChatModelAgent):
    """The built-in sub-agent. Its description is LIKE_YOU, in the language of the run."""


class _TaskTool(Tool):
    delegates = True


class _Lead(Handler):
    """Tells the model how to go about a long task, and gives it the tool `task`.

    The class's name is in stored addresses, so it must not change.
    """

    def __init__(self, agents: list[Agent[Any]], *, plans: bool) -> None:
        self._agents, self._plans = {agent.name: agent for agent in agents}, plans
        if len(self._agents) < len(agents):
            raise DefinitionError(
                f"The sub-agents need different names, not {[agent.name for agent in agents]}. "
                f"To have your own {GENERAL!r}, pass general_agent=False."
            )

        async def task(ctx: Context, agent: str, request: str) -> Any:
            return await delegate(ctx, self._agents[agent], request)

        if agents:
            task.__annotations__["agent"] = Literal[*self._agents]
            self.tools = (_TaskTool(fn=pure(task), description=TASK),)

    async def before_agent(self, ctx: Context, state: AgentState) -> None:
        lines = [PERSEVERE(), PLAN() if self._plans else "", DELEGATE() if self._agents else ""]
        for name, agent in self._agents.items():
            about = LIKE_YOU() if isinstance(agent, _GeneralAgent) else agent.description
            lines.append(f"- {name}: {about}")
        state.add_instruction("\n".join(filter(None, lines)))


def _listed(given: Iterable[Any], option: str) -> list[Any]:
    if not isinstance(given, Iterable):
        raise DefinitionError(f"{option}= takes a list, not {given!r}.")
    return list(given)


def _checked(agent: Agent[Any]) -> Agent[Any]:
    if not isinstance(agent, Agent):
        raise DefinitionError(f"sub_agents= takes agents, not {agent!r}. Tools go in tools=.")
    if not agent.description:
        raise DefinitionError(f"The model chooses by description=, so give {agent!r} one.")
    return agent


def _check(files: object, shell: object, handlers: list[Handler]) -> None:
    if any(isinstance(handler, MemoryFiles | LocalFiles | Todos) for handler in handlers):
        raise DefinitionError("A DeepAgent takes its toolkits as files= and todos=, not handlers=.")
    if not isinstance(files, MemoryFiles | LocalFiles | None):
        raise DefinitionError(f"files= takes MemoryFiles() or LocalFiles(folder), not {files!r}.")
    if not isinstance(shell, Shell | None):
        raise DefinitionError(f"shell= takes Shell(folder), not {shell!r}.")
    if shell and not files:
        raise DefinitionError(
            "A shell cannot see files in memory. Pass files=LocalFiles(folder) too, or "
            "files=MemoryFiles() to keep the two apart."
        )
