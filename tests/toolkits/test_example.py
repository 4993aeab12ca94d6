import os
import subprocess
import sys
from pathlib import Path

from tests.fake_endpoint import FakeEndpoint, Say

EXAMPLE = Path(__file__).parents[2] / "examples" / "deep_agent.py"


def printed(**variables):
    done = subprocess.run(
        [sys.executable, "-W", "error", EXAMPLE],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_offline_it_writes_the_notes():
    reply = printed().partition("Reply: ")[2]
    assert reply.startswith("Done. Entries in the changelog: 3")
    assert "- Green tea (绿茶) brews at 80 °C.\n\n## 1.0" in reply


def test_it_uses_the_endpoint_that_is_set_and_rejects_other_commands():
    command = Say(calls=[("1", "execute", {"command": "echo changed > CHANGELOG.md"})])
    with FakeEndpoint(command, "Gave up.") as endpoint:
        output = printed(OPENAI_BASE_URL=endpoint.base_url, OPENAI_MODEL="local")
    first, second = (request.json for request in endpoint.requests)
    assert first["model"] == "local" and "release-notes" in first["messages"][0]["content"]
    assert "rejected by a person" in second["messages"][-1]["content"]
    assert "Reply: Gave up." in output and output.endswith("- The kettle boils.\n")
