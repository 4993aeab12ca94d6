"""A program pays at its start only for what it uses."""

import subprocess
import sys

from tests.fake_endpoint import Say

FIRST_RUN = """
import sys
from adk import ChatModelAgent, Runner
from graphflow.providers import OpenAIChatModel

def double(x: int) -> int:
    "Double a number."
    return 2 * x

agent = ChatModelAgent(model=OpenAIChatModel("m", base_url=sys.argv[1]), tools=[double])
print(Runner(agent).run_sync("Go").output, *sys.modules)
"""
UNUSED = """
anthropic genai_prices google jsonschema networkx numpy openai opentelemetry sqlite3 yaml
adk.evals adk.mcp adk.server adk.teams adk.temporal adk.stores.sql adk.agents.frontend
adk.runner.check adk.runner.differences adk.runner.feedback adk.runner.handle adk.runner.playback
adk.runner.recorder adk.runner.recording adk.runner.rehearsal adk.runner.stream adk.runner.worker
graphflow.compiler graphflow.components graphflow.compose graphflow.scheduler graphflow.telemetry
graphflow.journal.steps graphflow.models.typed_reply graphflow.providers.anthropic
graphflow.providers.gemini graphflow.providers.responses graphflow.runtime.observe.events.classes
"""


def test_an_agents_first_run_loads_nothing_that_it_does_not_use(server):
    server.play(Say(calls=[("c1", "double", {"x": 2})]), "four")
    command = [sys.executable, "-c", FIRST_RUN, server.base_url]
    output, *loaded = subprocess.check_output(command, text=True).split()
    assert output == "four" and "graphflow.providers.chat_completions" in loaded
    assert set(UNUSED.split()).intersection(loaded) == set()
