"""A key that a tool's argument does not know is never dropped unseen."""

import pytest
from pydantic import BaseModel

from adk import ChatModelAgent, Edit, InvalidAnswerError, Runner
from graphflow import tool
from graphflow.testing import ScriptedModel, tool_call


class Options(BaseModel):
    dry_run: bool = False


class Lenient(Options, extra="ignore"):
    pass


def runner_of(kind, options, **settings):
    @tool(**settings)
    def purge(options: list[kind]) -> str:
        """Purge."""
        return "pretended" if options[0].dry_run else "purged"

    model = ScriptedModel([tool_call("purge", {"options": [options]}), "Done."])
    return Runner(ChatModelAgent(model=model, tools=[purge]))


@pytest.mark.parametrize(("kind", "result"), [(Options, "dryRun"), (Lenient, "purged")])
async def test_an_unknown_key_is_refused_unless_its_class_allows_it(kind, result):
    done = await runner_of(kind, {"dryRun": True}).run("Try it.")
    assert result in done.messages[-2].text


async def test_an_edit_with_an_unknown_key_runs_nothing():
    runner = runner_of(Options, {}, approval=True)
    [asked] = (await runner.run("Purge.", checkpoint_id="r")).interrupts
    with pytest.raises(InvalidAnswerError, match="dryRun"):
        await runner.resume("r", {asked.id: Edit({"options": [{"dryRun": True}]})})
    done = await runner.resume("r", {asked.id: Edit({"options": [{"dry_run": True}]})})
    assert "pretended" in done.messages[-2].text
