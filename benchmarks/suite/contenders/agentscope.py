"""AgentScope. An Agent holds one conversation, so making it is timed. Its toolkit is shared."""

from agentscope.agent import Agent, InjectionConfig, ReActConfig
from agentscope.credential import OpenAICredential
from agentscope.event import TextBlockDeltaEvent
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import TextBlock, ToolCallBlock, UserMsg
from agentscope.model import ChatModelBase, ChatResponse, OpenAIChatModel
from agentscope.permission import PermissionBehavior, PermissionDecision
from agentscope.tool import FunctionTool, Toolkit

from benchmarks.suite.script import ANSWER, API_KEY, CHUNK, NO_LIMIT, PROMPT


class Scripted(ChatModelBase):
    """Serves one run."""

    formatter = OpenAIChatFormatter()

    def __init__(self, script):
        super().__init__(None, "scripted", None)
        self.script, self.turn = script, -1

    async def count_tokens(self, messages, tools):  # The default reads the whole history.
        return 1

    async def _call_api(self, *args, **kwargs):
        if self.script.chunks:
            return self._chunks()
        self.turn += 1
        if await self.script.wants_tool(self.turn):
            block = ToolCallBlock(id=f"c{self.turn}", name="bump", input=f'{{"x": {self.turn}}}')
        else:
            block = TextBlock(text=ANSWER)
        return ChatResponse([block], is_last=True)

    async def _chunks(self):
        for _ in range(self.script.chunks):
            yield ChatResponse([TextBlock(text=CHUNK, id="t")], is_last=False, id="r")


def remote(script, url):
    credential = OpenAICredential(base_url=url, api_key=API_KEY)
    return OpenAIChatModel(credential, script.model_name, stream=bool(script.chunks))


def agent_maker(script, url):
    allow = PermissionDecision(behavior=PermissionBehavior.ALLOW, message="")
    options = {
        "toolkit": Toolkit([FunctionTool(script.tool(), permission=allow)]),
        "react_config": ReActConfig(max_iters=NO_LIMIT),
        "injection_config": InjectionConfig(inject_runtime_state=False),
    }
    shared = remote(script, url) if url else None
    return lambda: Agent("bench", "", shared or Scripted(script), **options)


class AgentScope:
    def agent(self, script, url=None):
        new_agent = agent_maker(script, url)

        async def run():
            agent = new_agent()
            answer = await agent.reply(UserMsg("user", PROMPT))
            blocks = [b for m in agent.state.context for b in m.get_content_blocks("tool_result")]
            script.verify(answer.get_text_content(), [block.output[0].text for block in blocks])

        return run

    def stream(self, script, url=None):
        new_agent = agent_maker(script, url)

        async def run():
            events = new_agent().reply_stream(UserMsg("user", PROMPT))
            script.verify_chunks([e.delta async for e in events if type(e) is TextBlockDeltaEvent])

        return run

    http, http_stream = agent, stream
