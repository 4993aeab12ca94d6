"""Each pattern as a function that puts it around an agent, whose last words it passes on."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from adk import Agent, ChatModelAgent, DeepAgent, exit_tool
from adk.teams import (
    GroupChat,
    HandoffTeam,
    LoopAgent,
    MessageHub,
    ParallelAgent,
    PlanExecuteAgent,
    SequentialAgent,
    Supervisor,
    Toolbox,
    Verdict,
)
from graphflow import Chain, Message, Usage
from graphflow.testing import ScriptedModel, tool_call
from tests.teams.support import final, leave


class Models:
    """Makes models that go by their requests alone, and counts how often each request is made."""

    def __init__(self):
        self.asked = Counter()

    def __call__(self, name, script):
        def reply(request):
            self.note(f"{name}@{len(request.messages)}")
            said = script(request)
            said = Message.assistant(said) if isinstance(said, str) else _calling(said)
            return replace(said, usage=Usage(1, 1))

        return ScriptedModel(reply)

    def note(self, request):
        self.asked[request] += 1

    def agent(self, name, script, **options):
        script = script if callable(script) else always(script)
        return ChatModelAgent(name=name, model=self(name, script), **options)


def _calling(call):
    return Message.assistant(tool_calls=[call])


def always(reply):
    return lambda request: reply


def relay(tool, **arguments):
    def script(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else tool_call(tool, arguments)

    return script


class Custom(Agent):
    def __init__(self, name, body):
        super().__init__(name=name)
        self.body = body

    async def run(self, ctx, messages) -> str:
        return str(await self.body(ctx, messages))


@dataclass
class Job:
    what: str


def graph_around(inner):
    return Chain(str | Message | Sequence[Message]).then(inner).compile()


def agent_as_tool(name, inner, models):
    tools = [inner.as_tool(input_type=Job)]
    return models.agent(name, relay(inner.name, what="it"), tools=tools)


def graph_as_tool(name, inner, models):
    tools = [Chain(str).then(inner).compile().as_tool(name="flow", description="Does it.")]
    return models.agent(name, relay("flow", input="it"), tools=tools)


def agent_as_node(name, inner, models):
    graph = graph_around(inner)
    return Custom(name, lambda ctx, messages: ctx.call(graph, messages))


def custom(name, inner, models):
    return Custom(name, lambda ctx, messages: ctx.call(inner, messages))


def handoff(name, inner, models):
    desk = models.agent(f"{name}_desk", tool_call(f"transfer_to_{inner.name}", {"note": "Yours."}))
    return HandoffTeam([desk, inner], name=name)


def sequential(name, inner, models):
    return SequentialAgent([models.agent(f"{name}_first", "Ready."), inner], name=name)


def parallel(name, inner, models):
    return ParallelAgent([models.agent(f"{name}_other", "Ready."), inner], name=name)


def loop(name, inner, models):
    judge = models.agent(f"{name}_judge", leave("Enough."), tools=[exit_tool])
    return LoopAgent([inner, judge], output_from=inner.name, name=name)


def supervisor(name, inner, models):
    return Supervisor([inner], model=models(name, relay(inner.name, request="it")), name=name)


def plan_execute(name, inner, models):
    def plan(request):
        if "answer" in request.tools[0].parameters["properties"]:
            return final(answer=request.messages[-2].text)
        return final(steps=["Do it."])

    return PlanExecuteAgent(inner, model=models(name, plan), name=name)


def group_chat(name, inner, models):
    return GroupChat(
        [models.agent(f"{name}_idle", "Unheard."), inner],
        speaker=models(name, always(json.dumps(inner.name))),
        critic=models.agent(f"{name}_critic", final(approved=True), output_type=Verdict),
        until=len,
        name=name,
    )


def hub(name, inner, models):
    members = [models.agent(f"{name}_other", "Ready."), inner]

    async def ask(ctx, messages):
        return (await MessageHub(ctx, members).gather("Do it.", require_all=False))[1].text

    return Custom(name, ask)


def toolbox(name, inner, models):
    box = Toolbox([inner.as_tool()], model=models(name, relay(inner.name, request="it")))
    return Custom(name, box.pick_and_run)


def deep_agent(name, inner, models):
    inner.description = "Does it."
    model = models(name, relay("task", agent=inner.name, request="it"))
    return DeepAgent(name=name, model=model, sub_agents=[inner], general_agent=False, todos=False)


PATTERNS = [
    agent_as_tool,
    graph_as_tool,
    agent_as_node,
    custom,
    handoff,
    sequential,
    parallel,
    loop,
    supervisor,
    plan_execute,
    group_chat,
    hub,
    toolbox,
    deep_agent,
]


def worker(models, *tools):
    """Calls each of its tools in turn, and then says what they returned."""

    def script(request):
        results = [message.text for message in request.messages if message.role == "tool"]
        done = len(results)
        return tool_call(tools[done].name) if done < len(tools) else f"did {' '.join(results)}"

    return models.agent("worker", script, tools=tools)
