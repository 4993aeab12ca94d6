"""The installed command, on a real terminal and with real signals."""

import os
import signal
import socket
from pathlib import Path

import httpx2


def status(graphflow):
    return graphflow("runs", "show", "r", "--json").json["status"]


def test_a_chat_at_a_terminal(spawn):
    chat = spawn("chat", "app:agent")
    chat.expect("> ")
    chat.type("refund 5\n")
    chat.expect("[l]ater? ")
    chat.type("y\n")
    chat.expect("Done: refunded 5")
    chat.expect("> ")
    chat.type("\x04")
    assert chat.wait() == 0
    assert chat.shown.count("Done: refunded 5") == 1


def test_ctrl_c_at_a_prompt_leaves_the_pause_open(spawn, graphflow):
    run = spawn("run", "app:agent", "refund 5", "--id", "r")
    run.expect("[l]ater? ")
    run.child.send_signal(signal.SIGINT)
    run.type("\n")  # readline misses a signal that comes just as it shows the prompt.
    run.expect("graphflow resume app:agent r")
    assert run.wait() == 130
    assert status(graphflow) == "interrupted"


def test_ctrl_c_and_a_cancel_from_elsewhere_stop_a_run_resumably(spawn, graphflow):
    run = spawn("run", "app:gated", "--id", "r")
    run.expect("at the gate")
    run.child.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert "graphflow resume app:gated r" in run.shown and "Traceback" not in run.shown
    assert status(graphflow) == "cancelled"

    run = spawn("resume", "app:gated", "r")
    run.expect("at the gate")
    assert graphflow("resume", "app:gated", "r").code == 2
    graphflow("runs", "cancel", "r")
    assert run.wait() == 4

    Path("open").touch()
    assert graphflow("resume", "app:gated", "r").out == "through\n"
    assert Path("firsts").read_text() == "once\n"


def test_a_worker_adopts_a_killed_run_and_lets_it_finish_before_it_stops(spawn, graphflow):
    run = spawn("run", "app:gated", "--id", "r")
    run.expect("at the gate")
    run.child.kill()
    run.wait()

    worker = spawn("worker", "app:nap", "app:gated", "--drain", "5m")
    worker.expect("at the gate")
    worker.child.terminate()
    worker.expect("Stopping")
    Path("open").touch()
    assert worker.wait() == 0
    assert status(graphflow) == "completed"
    assert Path("firsts").read_text() == "once\n"


def test_serve_takes_its_token_from_the_environment_and_shares_the_store(spawn, graphflow):
    graphflow("run", "app:agent", "refund 5", "--id", "r")
    Path("callbacks.py").write_text("raise SystemExit('never import this')")
    token = "a-token-for-this-test-only"
    environment = os.environ | {"GRAPHFLOW_TOKEN": token}
    server = spawn(
        "serve", "app:agent", "app:pricing", "--port", "0", "--deps", "app:connect", env=environment
    )
    server.expect("http://127.0.0.1:")
    url = f"http://127.0.0.1:{server.expect(chr(13)).strip('/')}"

    with httpx2.Client(base_url=url, trust_env=False) as client:
        assert client.get("/runs/r").status_code == 401
        assert "<title>" in client.get("/").text
        client.headers["Authorization"] = f"Bearer {token}"
        assert client.get("/runs/r").json()["status"] == "interrupted"
    server.child.terminate()
    assert server.wait() == 0
    assert token not in server.shown and "disconnected" in server.shown


def test_serve_explains_why_it_cannot_start(graphflow, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = graphflow("serve", "app:agent", "--port", str(taken.getsockname()[1]))
    assert done.code == 2 and "Choose another" in done.err
    for command in ("serve", "worker"):
        done = graphflow(command, "app:agent", "--store", "app.py")
        assert done.code == 1 and "not a Graphflow store" in done.err
    monkeypatch.setenv("GRAPHFLOW_TOKEN", "")
    assert "$GRAPHFLOW_TOKEN" in graphflow("serve", "app:agent", "--port", "0").err
