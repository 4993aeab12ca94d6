"""`graphflow serve`, as a process on loopback."""

import os
import socket
import sys
from pathlib import Path

import httpx2
import pytest

TOKEN = "a-token-for-this-test-only"


def client_of(server):
    server.expect("http://127.0.0.1:")
    port = server.expect("\r").strip("/")
    return httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False)


def test_it_takes_its_token_from_the_environment_and_gives_the_commands_json(spawn, graphflow):
    paused = graphflow("run", "app:agent", "refund 5", "--id", "r", "--json").json
    shown = graphflow("runs", "show", "r", "--json").json
    listed = graphflow("runs", "list", "--json").json
    Path("callbacks.py").write_text("raise SystemExit('never import this')")
    environment = os.environ | {"GRAPHFLOW_TOKEN": TOKEN}
    server = spawn(
        "serve", "app:agent", "app:pricing", "--port", "0", "--deps", "app:connect", env=environment
    )
    with client_of(server) as client:
        assert client.get("/runs/r").status_code == 401
        assert "<title>" in client.get("/").text
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert client.get("/runs/r/steps").json()["steps"] == shown.pop("steps")
        assert client.get("/runs/r/feedback").json()["feedback"] == shown.pop("feedback")
        assert client.get("/runs/r").json() == paused == shown
        assert client.get("/runs").json() == listed
    assert (paused["input"], paused["status"]) == ("refund 5", "interrupted")
    server.child.terminate()
    assert server.wait() == 0
    assert TOKEN not in server.shown and "disconnected" in server.shown


def test_its_guards_follow_its_options(spawn):
    guards = "--auth app:who --allow-host agents.test --allow-origin https://app.test"
    server = spawn("serve", "app:gated", "--port", "0", "--concurrency", "1", *guards.split())
    with client_of(server) as client:

        def statuses(header, *values):
            return [client.get("/runs", headers={header: value}).status_code for value in values]

        assert statuses("X-User", "ada", "") == [200, 401]
        client.headers["X-User"] = "ada"
        assert statuses("Host", "agents.test", "other.test") == [200, 403]
        assert statuses("Origin", "https://app.test", "https://other.test") == [200, 403]
        assert [client.post("/runs").status_code for _ in range(2)] == [201, 429]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["--host", "0.0.0.0"], "with $GRAPHFLOW_TOKEN or --auth"),
        (["--auth", "app:store"], "--auth takes a function"),
        (["--allow-host", "https://agents.test"], "--allow-host takes names"),
        (["--allow-origin", "*"], "--allow-origin takes origins"),
    ],
)
def test_a_bad_option_is_refused_before_it_listens(graphflow, monkeypatch, options, told):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It listened."))
    done = graphflow("serve", "app:agent", *options)
    assert done.code == 2 and told in done.err


def test_it_explains_why_it_cannot_start(graphflow, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = graphflow("serve", "app:agent", "--port", str(taken.getsockname()[1]))
    assert done.code == 2 and "Choose another" in done.err
    for command in ("serve", "worker"):
        done = graphflow(command, "app:agent", "--store", "app.py")
        assert done.code == 1 and "not a Graphflow store" in done.err
    monkeypatch.setenv("GRAPHFLOW_TOKEN", "")
    assert "$GRAPHFLOW_TOKEN" in graphflow("serve", "app:agent", "--port", "0").err


def test_without_its_extra_it_says_how_to_install_it(graphflow, monkeypatch):
    monkeypatch.delitem(sys.modules, "adk.server", raising=False)
    monkeypatch.setitem(sys.modules, "fastapi", None)
    done = graphflow("serve", "app:agent")
    assert done.code == 2 and 'pip install ".[serve]"' in done.err
