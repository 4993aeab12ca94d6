import runpy
from pathlib import Path

import pytest

from tests.fake_endpoint import FakeEndpoint

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_the_writer_revises_until_the_critic_approves(run):
    assert run("writer_critic", "{tea}")[1:] == [
        "writer: We think you may quite like {tea}.",
        "critic: Be bolder.",
        "writer: At last: {tea}.",
        "final: At last: {tea}.",
    ]


def test_the_writer_gives_up_after_three_drafts_over_http(run, monkeypatch):
    no = '{"approved": false, "advice": "No."}'
    with FakeEndpoint("One", no, "Two", no, "Three", no) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        assert run("writer_critic", "tea")[-1] == "final: Three (not approved)"
    told = [message["content"] for message in server.requests[4].json["messages"][1:]]
    assert told == ["tea", "One", "Try again. No.", "Two", "Try again. No."]


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("", "19.50 + 3.71 tax = 23.21 EUR."),
        ("desk --country fr", "340.00 + 68.00 tax = 408.00 EUR."),
        ("pen=2 --country JP", "5.00 + 0.00 tax = 5.00 EUR. Export to JP, free of tax."),
        ("--mermaid", "flowchart TD"),
    ],
)
def test_the_invoice(run, arguments, printed):
    assert run("invoice_workflow", *arguments.split())[0] == printed


def test_an_unknown_item_stops_the_invoice(run):
    with pytest.raises(SystemExit, match="We do not sell kite"):
        run("invoice_workflow", "kite=1")
