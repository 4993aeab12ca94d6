import pytest
from playwright.sync_api import expect

from adk import ChatModelAgent
from adk.server import Server
from graphflow import Citation, Message, ToolCall
from graphflow.testing import ScriptedModel
from tests.console.targets import MARKUP

pytestmark = pytest.mark.services


def test_a_replys_sources_are_text_and_only_web_addresses_are_links(open_console):
    cited = Citation(url="https://tea.example/", title=MARKUP), Citation(url="mailto:tea")
    call = ToolCall("web_search", {"query": "tea"})
    model = ScriptedModel([Message.assistant("A leaf.", hosted_calls=(call,), citations=cited)])
    console = open_console(Server(ChatModelAgent(name="finder", model=model), drain=0).serve)
    console.start("finder", "Tea?")
    console.open_run()
    console.step("model").click()
    reply = console.panel("Step").locator(".message").first
    for text in (MARKUP, "mailto:tea", 'web_search({"query":"tea"})'):
        expect(reply).to_contain_text(text)
    expect(reply.get_by_role("link")).to_have_attribute("href", "https://tea.example/")
