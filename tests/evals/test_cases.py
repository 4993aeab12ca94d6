"""Saving runs as cases, and evaluating cases from code."""

import re
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_evals import Case, Dataset, evaluators

from adk import MemoryStore, Runner
from adk.evals import evaluate, load_cases, regressions, save_case
from callbacks import OpenTelemetryHandler, add_global_handlers
from graphflow import Chain, InvalidValueError, Message, pure
from graphflow.models import ModelOptions
from graphflow.testing import ScriptedModel
from tests.evals import shop
from tests.server.support import serving


async def saved(target, value, path="cases.yaml", id="r1"):
    runner = Runner(target)
    await runner.run(value, checkpoint_id=id)
    await save_case(runner, id, path)
    Path("effects.log").unlink(missing_ok=True)
    return runner


async def problems(target, path="cases.yaml", **options):
    return regressions(await evaluate(Runner(target), load_cases(path), **options))


async def test_the_tool_and_request_evaluators_read_our_spans_and_nobody_else_does():
    await saved(shop.agent, "Where is A1")
    cases = load_cases("cases.yaml")
    pairs = [
        (evaluators.ToolCorrectness, [["refund"]], [["lookup"]]),
        (evaluators.ArgumentCorrectness, *(["refund", {"order_id": id}] for id in ("A1", "A2"))),
        (evaluators.MaxToolCalls, [1], [0]),
        (evaluators.MaxModelRequests, [2], [1]),
    ]
    for kind, right, wrong in pairs:
        cases.evaluators += [kind(*right), kind(*wrong)]
    cases.evaluators.append(evaluators.TrajectoryMatch(["refund"]))
    provider, exported = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))

    with add_global_handlers(OpenTelemetryHandler(tracer_provider=provider)):
        [case] = (await evaluate(Runner(shop.agent), cases)).cases

    assert [result.value for result in case.assertions.values()] == [
        *[True] * 3,
        *[True, False] * 4,
    ]
    assert case.scores["TrajectoryMatch"].value == 1
    assert case.metrics == {"requests": 2, "input_tokens": 10, "output_tokens": 2}
    spans = exported.get_finished_spans()
    assert spans and "A1" not in str([dict(span.attributes) for span in spans])


@pytest.mark.parametrize("path", ["cases.yaml", "cases.json"])
@pytest.mark.parametrize(
    ("target", "value"),
    [(shop.agent, "no: \ud7ff\x85 é A1"), (shop.doubling, 2), (shop.billing, 3)],
)
async def test_a_saved_case_passes_with_no_store_and_no_effect(target, value, path, taken):
    await saved(target, value, path)
    report = await evaluate(Runner(target), Dataset[object, object, object].from_file(path))
    report.assert_passed()
    assert (report.cases[0].inputs, taken("effects")) == (value, [])


async def test_a_good_run_is_to_be_repeated_and_a_bad_or_failed_one_is_not(taken):
    runner = await saved(shop.agent, "Where is A1", id="good")
    await runner.give_feedback("good", 0, "I only asked.")
    await save_case(runner, "good", "cases.yaml", name="bad")
    with pytest.raises(ValueError, match="down"):
        await (broken := Runner(shop.down)).run("Say hi", checkpoint_id="failed")
    await save_case(broken, "failed", "cases.yaml")

    assert await problems(shop.agent) == ["bad: not_repeated failed"]
    assert await problems(shop.careful) == ["good: same_calls failed"]
    assert all("The model is down." in line for line in await problems(shop.down))
    assert taken("effects") == []


async def test_an_edited_input_is_used_and_gets_no_result_of_the_recorded_one(taken):
    for target, value, edited in [(shop.doubling, 2, 5), (shop.agent, "Where is A1", "And A1")]:
        await saved(target, value, f"{edited}.yaml")
        cases = load_cases(f"{edited}.yaml")
        cases.cases[0].inputs = edited
        report = await evaluate(Runner(target), cases)
        if target is shop.doubling:
            assert "Stopped at 'doubling/double'" in report.failures[0].error_message
    assert (report.cases[0].output, taken("paid")[-1]) == ("A1 is refunded.", "And A1")


async def test_a_typed_case_has_no_effect_unless_it_is_named_live(taken):
    for target, value, expected, live in [
        (shop.agent, "Where is A1", "A1 is refunded.", ["refund"]),
        (shop.doubling, 2, 4, ["double"]),
        (shop.billing, 3, {"charged": 6}, ["billing", "charge"]),
    ]:
        cases = Dataset(name="typed", cases=[Case(inputs=value, expected_output=expected)])
        cases.add_evaluator(evaluators.MaxDuration(600))
        assert len(regressions(await evaluate(Runner(target), cases))) == 1
        assert taken("effects") == []
        (await evaluate(Runner(target), cases, live=live)).assert_passed()
        assert len(taken("effects")) == 1


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "# Mine.\n",
        "cases:   # Mine.\nname: x",
        "cases: []  # Mine.\nname: x\n",
        "# Mine.\ncases:\n    - inputs: 'Hi'   # Mine.\n\n# Mine.\nevaluators: [EqualsExpected]",
        "cases:\r\n- inputs: |\r\n    Say hi\r\n    # Mine.\r\n  # Mine.\r\n",
    ],
)
async def test_saving_keeps_what_was_typed(typed):
    path = Path("cases.yaml")
    path.write_bytes(typed.encode())
    runner = await saved(shop.doubling, 2)
    await save_case(runner, "r1", path, name="r2")
    assert [case.name for case in load_cases(path).cases][-2:] == ["r1", "r2"]
    lines = iter(path.read_bytes().decode().split("\n"))
    assert all(line in lines for line in typed.replace(" []", "").split("\n") if line)


@pytest.mark.parametrize(
    ("typed", "told"),
    [("cases: [{inputs: 1}]", "as it is laid out"), ("cases:\n- {name: r1}", "has a case named")],
)
async def test_a_file_that_cannot_take_the_case_is_left_alone(typed, told):
    Path("cases.yaml").write_text(typed)
    with pytest.raises(InvalidValueError, match=told):
        await saved(shop.doubling, 2)
    assert Path("cases.yaml").read_text() == typed


@pytest.mark.parametrize(
    ("typed", "told"),
    [
        ("", "There are no cases"),
        ("- inputs: a", 'must have a list "cases"'),
        ("cases:\n- inputs: a\ncases:\n- inputs: b", "line 3 repeats the key 'cases'"),
        ("cases:\n- inputs: a: b", "line 2"),
        ("cases:\n- inputs: a\n  expected: b", "expected"),
        ("cases:\n- inputs: a\n- inputs: 0123", "put it in quotes"),
        ("cases:\n- inputs: a\n  expected_output: no", "Put it in quotes"),
        ("cases:\n- inputs: a\n- inputs: a", "Two cases are called 'a'"),
        ("cases:\n- inputs: a\n  evaluators: [Contain]", "'Contain'"),
        ("cases:\n- inputs: a\n  metadata: {recording: {}}", "recording cannot be read"),
    ],
)
async def test_a_bad_file_is_refused_before_anything_is_paid_for(typed, told, taken):
    Path("cases.yaml").write_text(typed)
    with pytest.raises(InvalidValueError, match=re.escape(told)):
        await problems(shop.agent)
    assert taken("paid") == []


async def test_a_downloaded_case_joins_the_others_in_a_folder():
    await saved(shop.agent, "Where is A1", "cases/saved.yaml")
    Path("cases/typed.yml").write_text("cases:\n- inputs: Say hi\nevaluators: [Equals: hi]")
    store = MemoryStore()
    await Runner(shop.agent, store=store).run("Where is A2", checkpoint_id="r2")
    async with serving(shop.agent, store=store) as client:
        Path("cases/r2.yaml").write_bytes((await client.get("/runs/r2/case")).content)

    report = await evaluate(Runner(shop.agent), load_cases("cases"))
    report.assert_passed()
    assert [case.output for case in report.cases] == ["A2 is refunded.", "A1 is refunded.", "hi"]


async def test_an_output_of_none_is_expected_too():
    def finder(found):
        @pure
        def find(text: str) -> str | None:
            return found

        return Chain(str).then(find).compile()

    await saved(finder(None), "A1")
    assert await problems(finder(None)) == []
    assert await problems(finder("A1")) == ["r1: Equals failed"]


async def test_a_model_that_reports_no_tokens_may_word_its_answer_anew():
    def chain(reply):
        return Chain(str).then(ScriptedModel([Message.assistant(reply)])).compile()

    runner = await saved(chain("Hello."), "Hi")
    assert (await runner.recording("r1")).usage.total_tokens == 0
    assert await problems(chain("Hello there.")) == []


async def test_a_case_is_refused_without_an_option_that_was_not_stored():
    runner, options = Runner(shop.agent), [ModelOptions(extra={"key": "sk-secret"})]
    await runner.run("Where is A1", checkpoint_id="r1", options=options)
    await save_case(runner, "r1", "cases.yaml")

    assert "sk-secret" not in Path("cases.yaml").read_text()
    with pytest.raises(InvalidValueError, match=r"Case 'r1': .* lacks: ModelOptions"):
        await problems(shop.agent)
    assert await problems(shop.agent, options=options) == []
