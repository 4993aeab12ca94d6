import pytest

from adk import ChatModelAgent, Handler
from graphflow import Chain, DefinitionError, ToolCall
from graphflow.testing import ScriptedModel, tool_call
from middleware import HistoryTrimming, ToolResultCache
from tests.agents.support import assert_paired, texts
from tests.middleware.support import noting, runner_for, use


def caching(keys, *others, result=str, **options):
    """Lower-case keys are read, W writes, and P is another tool."""
    ledger, names = [], {"W": "write", "P": "ping"}
    script = [[use(key, names.get(key, "read")) for key in turn_keys] for turn_keys in keys.split()]
    tools = [noting(ledger, result=result), noting(ledger, "write"), noting(ledger, "ping")]
    handlers = [ToolResultCache(tools[0], **options), *others]
    return ledger, runner_for(handlers, [*script, "done"] * 2, tools=tools)[1]


async def test_a_repeated_call_gets_the_earlier_result_within_a_run():
    ledger, runner = caching("a b ab a")
    result = await runner.run("go")
    assert "".join(texts(result.messages, "tool")) == "ababa"
    assert len({message.id for message in result.messages}) == len(result.messages)
    assert_paired(result.messages)
    await runner.run("go")
    assert "".join(ledger) == "abab"


@pytest.mark.parametrize(
    ("keys", "options", "ran"),
    [
        ("a P a a W a", {}, "aPaWa"),
        ("a P a a W a", {"cleared_by": ["write"]}, "aPWa"),
        ("a P a a W a", {"cleared_by": []}, "aPW"),
        ("aW a", {}, "aWa"),
    ],
)
async def test_other_tools_clear_it(keys, options, ran):
    ledger, runner = caching(keys, **options)
    await runner.run("go")
    assert "".join(ledger) == ran


async def test_failures_are_not_cached():
    ledger, runner = caching("a a a", result=lambda key: str(1 / (len(ledger) - 1)))
    result = await runner.run("go")
    assert (ledger, texts(result.messages, "tool")[1:]) == (["a", "a"], ["1.0", "1.0"])


async def test_it_outlives_the_history():
    ledger, runner = caching("a b c a", HistoryTrimming(max_messages=3))
    assert (await runner.run("go")).messages[-2].text == "a"
    assert ledger == ["a", "b", "c"]


async def test_it_works_in_a_bare_invoke():
    ledger, model = [], ScriptedModel([use("a"), use("a"), "done"])
    agent = ChatModelAgent(model=model, tools=[noting(ledger)], handlers=[ToolResultCache("read")])
    assert await Chain(str).then(agent).compile().invoke("go") == "done"
    assert (ledger, model.requests[-1].messages[-1].text) == (["a"], "value of a")


async def test_a_hidden_tool_or_a_garbled_call_gets_no_result_from_it():
    class Hide(Handler):
        async def before_model_rewrite_state(self, ctx, state):
            state.tools = state.tools if len(state.messages) < 5 else []

    def now() -> str:
        return "noon"

    script = [tool_call("now"), ToolCall("now", unparsed='{"zone'), tool_call("now"), "done"]
    result = await runner_for([ToolResultCache(now), Hide()], script, tools=[now])[1].run("go")
    assert [message.is_error for message in result.messages[2::2]] == [False, True, True]


@pytest.mark.parametrize("tools", [[], None, [3]])
def test_it_needs_tools(tools):
    with pytest.raises(DefinitionError, match="tool"):
        ToolResultCache(tools)
