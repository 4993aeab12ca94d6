import asyncio
import runpy
import selectors
import shutil
from pathlib import Path

import pytest

from tests.fake_endpoint import FakeEndpoint, Say, error

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def output_of(tmp_path, capsys):
    """Runs a copy of an example, with none of its neighbours."""

    def run(name):
        runpy.run_path(str(shutil.copy(EXAMPLES / f"{name}.py", tmp_path)), run_name="__main__")
        return capsys.readouterr().out

    return run


class Skipping(selectors.DefaultSelector):
    """Moves a clock on in place of each wait, so work takes no time and a sleep no real time."""

    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(timeout and 0)


def run_without_real_time(main):
    selector = Skipping()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(main)


def calls(name, **arguments):
    return Say(calls=[("1", name, arguments)])


OFFLINE = {
    "travel_planner": ["find_flight found", "find_hotel found", "waits for", "Booked: flight"],
    "review_meeting": ["risk=4", "performance: risk=1", "legal: StepTimeout", "outcome='revise'"],
    "group_chat": ["1,000", "approved=False", "data: We have 10", "ordering 40", "completed"],
    "deploy_approval": ["yes_no", "choice", "text", "for approval", "(deploying", "Reply: Version"],
    "plan_execute": ["attic is taken", "Reserve the library", "invited", "Answer: The team"],
}
YES = calls("final_answer", approved=True)
ONLINE = {
    "travel_planner": (
        [
            calls("find_flight", origin="A", destination="B"),
            calls("find_hotel", city="B", nights=4),
        ],
        "90 euros short",
    ),
    "review_meeting": (
        [
            *['{"risk": 2, "comment": "Fine."}'] * 3,
            calls("final_answer", outcome="accept", reason=""),
        ],
        "outcome='accept'",
    ),
    "group_chat": (["Plan.", YES, "Figures.", YES, "All DONE", YES], "action: All DONE"),
    "deploy_approval": ([calls("ask_human", question="Now?"), "Put off."], "Reply: Put off."),
    "plan_execute": (
        [calls("final_answer", steps=["Look"]), "Looked.", calls("final_answer", answer="Seen.")],
        "Answer: Seen.",
    ),
}


@pytest.mark.parametrize("name", OFFLINE)
def test_offline(name, output_of, monkeypatch):
    if name == "review_meeting":  # Who misses its timeout must not depend on the machine.
        monkeypatch.setattr(asyncio, "run", run_without_real_time)
    printed = output_of(name)
    for expected in OFFLINE[name]:
        assert expected in printed
        printed = printed.partition(expected)[2]


@pytest.mark.parametrize("name", ONLINE)
def test_with_an_endpoint_that_answers_and_then_refuses(name, output_of, monkeypatch):
    script, expected = ONLINE[name]
    with FakeEndpoint(*script, default=error(401, "Bad key.")) as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.base_url)
        monkeypatch.setenv("OPENAI_MODEL", "local")
        assert expected in output_of(name)
        assert [request.json["model"] for request in endpoint.requests] == ["local"] * len(script)
        with pytest.raises(SystemExit, match=r"^Error: .*Bad key"):
            output_of(name)
