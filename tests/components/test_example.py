import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from graphflow.testing import ScriptedModel
from tests.components.samples import docx, paragraph, pdf
from tests.fake_endpoint import FakeEndpoint

ROOT = Path(__file__).parents[2]


@pytest.fixture
def ask(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/returns.md").write_text("# Refunds\n\nWe pay back within {five} days.")
    (tmp_path / "notes/HOURS.TXT").write_text("The shop opens at nine.")

    def run(question, **variables):
        command = [sys.executable, ROOT / "examples/folder_qa.py", "notes", question]
        env = os.environ | variables | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_offline(ask):
    assert ask("When do you open?") == "[notes/HOURS.TXT]\nThe shop opens at nine.\n"


def test_with_a_model_over_http(ask):
    with FakeEndpoint("In five days.") as server:
        assert ask("How long is a refund?", OPENAI_BASE_URL=server.base_url) == "In five days.\n"
    sent = server.requests[0].json["messages"][-1]["content"]
    assert sent.count("within {five} days") == 1 and "nine" not in sent


async def test_every_format_is_cited_and_indexed_again(tmp_path, monkeypatch, capsys):
    main = runpy.run_path(str(ROOT / "examples/folder_qa.py"))["main"]
    echo = ScriptedModel(lambda request: request.messages[-1].text)
    monkeypatch.setitem(main.__globals__, "choose_model", lambda: echo)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").mkdir()
    files = {
        "terms.pdf": pdf("Welcome.", "The warranty lasts two years."),
        "care.docx": docx(paragraph("The warranty needs a receipt.")),
        "faq.html": b"<p>The warranty covers parts.",
        "prices.csv": b"item;warranty\nKettle;3",
        "plans.json": b'[{"warranty": "extended"}]',
    }
    for name, content in files.items():
        (tmp_path / "notes" / name).write_bytes(content)
    await main("notes", "Warranty?", "notes.db")
    sent = capsys.readouterr().out
    assert "[notes/terms.pdf, page 2]\nThe warranty lasts two years." in sent
    for label in ("care.docx", "faq.html", "prices.csv, row 2", "plans.json, record 1"):
        assert f"[notes/{label}]" in sent

    (tmp_path / "notes/terms.pdf").write_bytes(pdf("The warranty lasts one year."))
    (tmp_path / "notes/care.docx").unlink()
    await main("notes", "Warranty?", "notes.db")
    sent = capsys.readouterr().out
    assert "[notes/terms.pdf, page 1]\nThe warranty lasts one year." in sent
    assert "two years" not in sent and "care.docx" not in sent
