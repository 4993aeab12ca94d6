"""Who is measured.

A contender is a class with a method for each of its workloads. The method builds whatever is made
once, and returns an async function that does one run and checks its result. Those with a database
are async context managers around such a function, and read the database back as they end. `build`
uses `chain`, `crowd` uses `agent`, `start` uses `http`, and `steps` and `pg_steps` use `function`.

A module imports at its top only what every user of that framework loads, since memory is measured.
"""

from dataclasses import dataclass
from pkgutil import resolve_name

from benchmarks.suite.workloads import KINDS


@dataclass(frozen=True)
class Contender:
    title: str
    layer: str
    """What a peer runs: "agents", "graphs" or durable "functions". A "floor" is no framework."""
    source: str
    kinds: str
    package: str = ""
    entry: str = ""
    """The statement that imports its API."""

    @property
    def is_peer(self):
        return self.layer in ("agents", "graphs", "functions")

    def load(self):
        return resolve_name(f"{__name__}.{self.source}")()

    def takes(self, kind):
        return kind in self.kinds.split()


US = "graphflow"
_GRAPHS = "chain cycle fanout build import"
_AGENTS = "stream agent crowd import start http http_stream"

CONTENDERS = {
    US: Contender(
        "Graphflow",
        "ours",
        "graphflow:Graphflow",
        " ".join(KINDS),
        "graphflow-adk",
        "from adk import ChatModelAgent, Runner",
    ),
    "langchain": Contender(
        "LangChain",
        "agents",
        "langchain:LangChain",
        f"{_AGENTS} sqlite conversation",
        "langchain",
        "from langchain.agents import create_agent",
    ),
    "langchain-delta": Contender(
        "LangChain, delta channel", "agents", "langchain:LangChainDelta", "sqlite conversation"
    ),
    "pydantic-ai": Contender(
        "Pydantic AI",
        "agents",
        "pydantic_ai:PydanticAI",
        f"{_AGENTS} traced traced_stream",
        "pydantic-ai-slim",
        "from pydantic_ai import Agent",
    ),
    "openai-agents": Contender(
        "OpenAI Agents",
        "agents",
        "openai_agents:OpenAIAgents",
        f"{_AGENTS} sqlite conversation",
        "openai-agents",
        "from agents import Agent, Runner",
    ),
    "agentscope": Contender(
        "AgentScope",
        "agents",
        "agentscope:AgentScope",
        _AGENTS,
        "agentscope",
        "from agentscope.agent import Agent",
    ),
    "langgraph": Contender(
        "LangGraph",
        "graphs",
        "langgraph:LangGraph",
        f"{_GRAPHS} agent crowd sqlite",
        "langgraph",
        "from langgraph.graph import StateGraph",
    ),
    "langgraph-delta": Contender(
        "LangGraph, delta channel", "graphs", "langgraph:LangGraphDelta", "sqlite"
    ),
    "pydantic-graph": Contender(
        "Pydantic Graph",
        "graphs",
        "pydantic_graph:PydanticGraph",
        _GRAPHS,
        "pydantic-graph",
        "from pydantic_graph import GraphBuilder",
    ),
    "burr": Contender(
        "Burr",
        "graphs",
        "burr:Burr",
        f"{_GRAPHS} stream agent crowd sqlite",
        "apache-burr",
        "from burr.core import ApplicationBuilder, action",
    ),
    "dbos": Contender("DBOS", "functions", "dbos:AsyncDBOS", "steps pg_steps", "dbos"),
    "dbos-tuned": Contender("DBOS, tuned", "functions", "dbos:TunedDBOS", "steps pg_steps"),
    "openai": Contender(
        "bare openai loop",
        "floor",
        "openai_loop:OpenAILoop",
        "start http http_stream",
        "openai",
    ),
    "floor": Contender(
        "bare anyio",
        "floor",
        "floor:Floor",
        "chain cycle fanout stream agent crowd sqlite import",
        "anyio",
        "import anyio, pydantic\nanyio.run(anyio.sleep, 0)\nclass A(pydantic.BaseModel): x: int",
    ),
}
