import json
import time

import anyio
import pytest
from fastapi import HTTPException
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from adk import MemoryStore, SQLiteStore, StoreError
from adk.server import Server
from adk.temporal import TemporalError
from graphflow import DefinitionError
from tests.server.support import direct, echo, gated, get, post, refusal, serving

TOKEN = "s3cret-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
JSON = {"Content-Type": "application/json"}
ELSEWHERE = "192.0.2.7"  # Only ever named as a request's source. Nothing connects to it.


async def statuses(client, header, values, **more):
    return [(await client.get("/runs", headers={header: v} | more)).status_code for v in values]


async def test_only_our_own_host_names_are_answered():
    ours = ["localhost", "LocalHost:80", "127.0.0.1:8000", "[::1]:1", "Agents.Test:443"]
    others = ["evil.test", "localhost.evil.test", "evil.test@localhost", "", ELSEWHERE, "[::1"]
    async with serving(echo, allowed_hosts=["agents.TEST"]) as client:
        assert await statuses(client, "Host", ours) == [200, 200, 200, 200, 403]
        assert set(await statuses(client, "Host", others)) == {403}
    async with serving(echo, allowed_hosts=["agents.TEST"], token=TOKEN) as client:
        assert set(await statuses(client, "Host", ours, **BEARER)) == {200}
    async with serving(echo, token=TOKEN) as client:
        assert await statuses(client, "Host", [ELSEWHERE, "evil.test"], **BEARER) == [200, 403]


async def test_only_our_own_and_the_allowed_origins_are_answered():
    others = ["null", "http://evil.test", "http://localhost:3000", "https://app.test.evil.test"]
    async with serving(echo, allowed_origins=["https://App.test/"]) as client:
        assert (
            await statuses(client, "Origin", ["http://localhost", "https://app.test"]) == [200] * 2
        )
        assert set(await statuses(client, "Origin", others)) == {403}
        asks = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}
        preflight = await client.options("/runs", headers=asks)
        assert preflight.headers["access-control-allow-origin"] == "https://app.test"


async def test_other_machines_need_a_token_or_a_hook():
    with pytest.raises(DefinitionError, match="token"):
        await Server(echo).serve(host="example.invalid", port=0)
    async with serving(echo, peer=ELSEWHERE) as client:
        assert refusal(await client.get("/runs")) == (403, "NotLoopback")
    async with serving(echo, peer=ELSEWHERE, token=TOKEN) as client:
        assert (await client.get("/runs", headers=BEARER)).status_code == 200


@pytest.mark.parametrize(
    "sent",
    [
        {"Forwarded": "for=192.0.2.1"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Proto": "https"},
        {"X-Real-IP": "192.0.2.1"},
        {"Via": "1.1 proxy"},
        {"Host": "agents.test"},
    ],
)
async def test_a_request_through_a_proxy_needs_a_token_or_a_hook(sent):
    async with serving(echo, allowed_hosts=["agents.test"]) as client:
        assert refusal(await client.get("/runs", headers=sent)) == (403, "NotLoopback")
    async with serving(echo, allowed_hosts=["agents.test"], token=TOKEN) as client:
        assert (await client.get("/runs", headers=sent | BEARER)).status_code == 200


async def test_a_proxy_that_adds_no_header_is_known_by_its_http_version():
    async def proxy(scope, receive, send):
        await server({**scope, "http_version": "1.0"}, receive, send)

    server = Server(echo, drain=0)
    async with server.lifespan(), direct(proxy) as client:
        assert refusal(await client.get("/runs")) == (403, "NotLoopback")


async def test_every_route_but_the_open_ones_asks_for_the_token():
    async with serving(echo, token=f"{TOKEN}\r\n") as client:
        paths = (await client.get("/openapi.json", headers=BEARER)).json()["paths"]
        routes = [(method, path) for path in paths for method in paths[path]]
        open = {
            path
            for method, path in [*routes, ("get", "/openapi.json")]
            if (await client.request(method, path)).status_code != 401
        }
        assert open == {"/health", "/sign-in"}
        given = [f"bearer {TOKEN}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer ", b"Bearer \xe9"]
        assert await statuses(client, "Authorization", given) == [200, 401, 401, 401, 401]


async def test_a_browser_signs_in_with_a_cookie_that_runs_out(monkeypatch):
    async with serving(echo, token=TOKEN) as client:
        assert await get(client, "/sign-in") == {
            "signed_in": False,
            "takes_token": True,
            "staff": False,
        }
        assert (await client.post("/sign-in", json={"token": "güess"})).status_code == 401
        cookie = (await client.post("/sign-in", json={"token": TOKEN})).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
        assert (await client.get("/runs")).status_code == 200
        await client.delete("/sign-in")
        assert (await client.get("/runs")).status_code == 401

        cookie = (await client.post("/sign-in", json={"token": TOKEN})).headers["set-cookie"]
        pair = cookie.partition(";")[0]
        assert await statuses(client, "Cookie", [pair, pair.replace("=", "=9")]) == [200, 401]
        tomorrow = time.time() + 24 * 3600
        monkeypatch.setattr(time, "time", lambda: tomorrow)
        assert await statuses(client, "Cookie", [pair]) == [401]


async def test_a_session_holds_and_ends_on_every_server_of_the_store(tmp_path):
    async def sign_in(client):
        reply = await client.post("/sign-in", json={"token": TOKEN})
        return reply.headers["set-cookie"].partition(";")[0]

    def server(token=TOKEN):
        return serving(echo, token=token, store=SQLiteStore(tmp_path / "runs.db"))

    async with server() as one, server() as other:
        cookies = [await sign_in(one), await sign_in(one), await sign_in(other)]
        assert await statuses(other, "Cookie", cookies) == [401, 200, 200]
        await one.delete("/sign-in")
        assert await statuses(other, "Cookie", cookies) == [401, 401, 200]
    async with server() as restarted, serving(echo, token=TOKEN) as in_memory:
        assert await statuses(restarted, "Cookie", cookies) == [401, 401, 200]
        assert await statuses(in_memory, "Cookie", cookies) == [401, 401, 401]
    async with server("a-new-token") as renewed:
        assert await statuses(renewed, "Cookie", cookies) == [401, 401, 401]


async def test_an_auth_hook_decides_and_can_read_the_body():
    async def auth(request):
        if "x-banned" in request.headers:
            raise HTTPException(403, "Banned.")
        return request.headers.get("x-signature") == str(len(await request.body()))

    async with serving(echo, auth=auth) as client:
        body, signed = b'{"input": 7}', JSON | {"X-Signature": "12"}
        assert (await client.post("/runs?wait=9", content=body, headers=signed)).json()[
            "output"
        ] == 7
        assert (await client.post("/runs", content=body, headers=JSON)).status_code == 401
        assert refusal(await client.get("/runs", headers={"X-Banned": "1"})) == (403, "Forbidden")


async def test_bodies_past_the_limits_are_refused():
    async def endless():
        while True:
            yield b" " * 1024

    def nested(depth):
        return b'{"input":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"

    refused = [
        (b" " * (2**20 + 1), 413, "BodyTooLarge"),
        (endless(), 413, "BodyTooLarge"),
        (nested(65), 422, "TooDeep"),
        (b"[" * 2**20, 422, "TooDeep"),
        (b'["\\\\", "]]]", ' + b"[" * 64 + b"]" * 65, 422, "TooDeep"),
        (b'"' + b'\\"' * 2**18, 400, "InvalidJSON"),
        (b'{"input": NaN}', 400, "InvalidJSON"),
        (b'{"input": "\\ud83d"}', 400, "InvalidJSON"),
        (b'{"input": "caf\xe9"}', 400, "InvalidJSON"),
    ]
    async with serving(echo) as client:
        for body, *expected in refused:
            assert [*refusal(await client.post("/runs", content=body, headers=JSON))] == expected
        assert refusal(await client.post("/runs", data={"input": "x"})) == (415, "NotJSON")
        assert (await get(client, "/runs"))["runs"] == []
        for body in (nested(64), b'\xef\xbb\xbf{\r\n"input": "[[[["\r\n}\r\n'):
            headers = {"Content-Type": "Application/JSON; charset=UTF-8"}
            run = (await client.post("/runs?wait=60", content=body, headers=headers)).json()
            assert run["output"] == json.loads(body)["input"]


async def test_brackets_in_text_are_not_nesting():
    text = '\\"' + "[{" * 100
    async with serving(echo, max_depth=1) as client:
        assert (await post(client, "/runs", {"input": text}))["output"] == text


@pytest.mark.parametrize("option", ["concurrency", "max_streams", "max_body_bytes", "max_depth"])
@pytest.mark.parametrize("value", [0, 1.5, "8", None])
def test_a_limit_that_is_no_count_is_refused_by_name(option, value):
    with pytest.raises(DefinitionError, match=f"{option}= must be a whole number"):
        Server(echo, **{option: value})


async def test_runs_past_the_limit_are_refused_until_there_is_room():
    gate, replies = anyio.Event(), {}

    async def start(id):
        replies[id] = await client.post("/runs", json={"input": 1, "checkpoint_id": id})

    async with serving(gated, deps=gate, concurrency=2) as client:
        async with anyio.create_task_group() as group:
            for id in "abcde":
                group.start_soon(start, id)
        started = [id for id in replies if replies[id].status_code == 201]
        refused = [id for id in replies if replies[id].headers.get("retry-after") == "1"]
        assert (len(started), len(refused)) == (2, 3)
        await client.post(f"/runs/{started[0]}/fork", json={"new_id": "copy"})
        assert refusal(await client.post("/runs/copy/resume")) == (429, "TooManyRuns")
        gate.set()
        await post(client, "/runs", {"input": 1, "checkpoint_id": started[0]}, status=[200])
        await post(client, "/runs", {"input": 1, "checkpoint_id": refused[0]}, status=[201])


@pytest.mark.parametrize(
    ("error", "status"), [(StoreError, 503), (TemporalError, 503), (KeyError, 500)]
)
async def test_the_servers_own_faults_are_logged_and_not_told(error, status, caplog):
    class Broken(MemoryStore):
        async def info(self, checkpoint_id):
            raise error("/srv/private/runs.db")

    async with serving(echo, store=Broken()) as client:
        response = await client.get("/runs/r")
    assert response.status_code == status and "log" in response.json()["error"]["message"]
    assert "private" not in response.text and "private" in caplog.text


DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.sampled_from(["r", "$"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("$a\0"), inner, max_size=2),
    max_leaves=4,
)
FIELDS = {
    "/runs": ["input", "checkpoint_id", "conversation_id", "if_paused", "session"],
    "/runs/r/resume": ["answers"],
    "/runs/r/cancel": ["when", "timeout"],
    "/runs/r/fork": ["at", "new_id"],
    "/runs/r/events/e": ["value"],
}
REQUESTS = st.sampled_from(list(FIELDS)).flatmap(
    lambda path: st.tuples(st.just(path), st.dictionaries(st.sampled_from(FIELDS[path]), DATA))
)


@hypothesis_settings(max_examples=4)
@given(st.lists(REQUESTS, min_size=25, max_size=25))
async def test_no_body_makes_the_server_fail(requests):
    async with serving(gated, deps=anyio.Event()) as client:
        await client.post("/runs", json={"input": 1, "checkpoint_id": "r"})
        for path, body in requests:
            assert (await client.post(path, json=body)).status_code < 500
