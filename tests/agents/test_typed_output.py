from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from adk import ChatModelAgent, InvalidOutputError, Runner
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import lookup


class Verdict(BaseModel):
    due: date
    cents: int

    @field_validator("cents")
    @classmethod
    def is_even(cls, cents):
        if cents % 2:
            raise ValueError("must be even")
        return cents


@dataclass
class Tree:
    children: list["Tree"]


VERDICT = Verdict(due=date(2030, 1, 2), cents=4)
FIELDS = {"due": "2030-01-02", "cents": 4}


def runner_for(script, output_type=Verdict, **options):
    model = ScriptedModel(script)
    return model, Runner(ChatModelAgent(model=model, output_type=output_type, **options))


async def test_typed_output_goes_together_with_tools_and_is_stored():
    script = [tool_call("lookup", {"id": "A"}), tool_call("final_answer", FIELDS)]
    model, runner = runner_for(script, tools=[lookup])
    result = await runner.run("go")

    assert (result.output, result.stop_reason) == (VERDICT, "completed")
    assert set(model.requests[0].tools[1].parameters["properties"]) == {"due", "cents"}
    assert await runner.resume(result.checkpoint_id) == result


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "```\r\n{}\r\n```\r\n", " {} "])
async def test_json_in_a_plain_reply_is_taken_too(form):
    _, runner = runner_for([form.format(VERDICT.model_dump_json())])
    assert (await runner.run("go")).output == VERDICT


@pytest.mark.parametrize(
    ("output_type", "data", "value"),
    [
        (int, 3, 3),
        (list[Verdict], [FIELDS], [VERDICT]),
        (Literal["yes", "no"], "no", "no"),
        (Verdict | None, None, None),
        (Tree, {"children": [{"children": []}]}, Tree([Tree([])])),
    ],
)
async def test_a_type_that_is_no_plain_record_is_one_argument(output_type, data, value):
    _, runner = runner_for([tool_call("final_answer", {"value": data})], output_type)
    assert (await runner.run("go")).output == value


async def test_a_bad_answer_goes_back_with_the_reason():
    odd = tool_call("final_answer", {**FIELDS, "cents": 3})
    model, runner = runner_for(["Tomorrow, I think.", odd, tool_call("final_answer", FIELDS)])

    assert (await runner.run("go")).output == VERDICT
    assert "calling final_answer" in model.requests[1].messages[-1].text
    assert "must be even" in model.requests[2].messages[-1].text


@pytest.mark.parametrize("bad", ["no idea", tool_call("final_answer", {"cents": 2})])
async def test_asking_again_is_bounded(bad):
    model, runner = runner_for(lambda request: bad, max_output_retries=1)
    with pytest.raises(InvalidOutputError, match="2 tries"):
        await runner.run("go")
    assert len(model.requests) == 2


async def test_at_the_iteration_limit_a_typed_output_is_none():
    script = [tool_call("lookup", {"id": "A"})]
    _, runner = runner_for(script, tools=[lookup], max_iterations=1, on_max_iterations="return")
    result = await runner.run("go")
    assert (result.output, result.stop_reason) == (None, "max_iterations")
