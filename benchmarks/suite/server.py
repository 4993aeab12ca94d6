"""The Chat Completions server on loopback. It is in the driver, so its CPU time is not counted."""

from collections import deque

from benchmarks.suite.script import ANSWER, CHUNK, Script
from tests.fake_endpoint import FakeEndpoint, Say, error


def loopback_server():
    server = FakeEndpoint(default=_play)
    server.requests = deque(maxlen=0)
    return server


def _play(request):
    """Refuse a client that saves work by leaving out its tool or a part of the history."""
    script, messages = Script.named(request.json["model"]), request.json["messages"]
    offered = [tool["function"]["name"] for tool in request.json.get("tools", ())]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    turn = len(results)
    if "bump" not in offered or results != [script.result(x) for x in range(turn)]:
        return error(400, "The request lacks the tool or some of its results.")
    if script.chunks:
        return Say(CHUNK * script.chunks)
    return Say(calls=[(f"c{turn}", "bump", {"x": turn})]) if turn < script.turns else Say(ANSWER)
