"""Every way a call fails gives the same typed error from every provider."""

import logging
import pickle
import socket
import sys
import time
import traceback
from contextlib import suppress
from copy import deepcopy
from datetime import timedelta
from email.utils import formatdate
from functools import partial

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr, TypeAdapter

from graphflow import DefinitionError, InvalidValueError, Message, ToolCall
from graphflow.models import (
    AuthenticationError,
    BadRequestError,
    ContextTooLongError,
    IncompleteStreamError,
    ModelConnectionError,
    ModelError,
    ModelRequest,
    ModelTimeoutError,
    OverloadedError,
    RateLimitError,
)
from graphflow.providers import AnthropicModel, OpenAIChatModel
from tests.fake_endpoint import CUT, Reply, Say, Stall, error, json_reply, sse
from tests.providers.support import (
    HELLO,
    MODELS,
    SDKS,
    base_url,
    connect,
    streamed,
    variables,
    whole,
)
from tests.wire_formats import write

MESSAGE = TypeAdapter(Message)
KEY = "sk-0123456789-secret"


async def failure(call, kind):
    with pytest.raises(ModelError) as caught:
        await call
    assert type(caught.value) is kind
    return caught.value


@pytest.mark.parametrize(
    ("status", "fields", "kind"),
    [
        (400, {"message": "Unknown parameter"}, BadRequestError),
        (400, {"message": "Reduce it", "code": "context_length_exceeded"}, ContextTooLongError),
        (400, {"message": "prompt is too long: 9 tokens > 8 maximum"}, ContextTooLongError),
        (500, {"message": "the request exceeds the available context size"}, ContextTooLongError),
        (401, {"message": "Wrong key"}, AuthenticationError),
        (404, {"message": "No such model"}, BadRequestError),
        (429, {"message": "Too many tokens for this context length tier"}, RateLimitError),
        (429, {"message": "Pay up", "code": "insufficient_quota"}, ModelError),
        (504, {"message": "Upstream timed out"}, ModelTimeoutError),
        (529, {"message": "Overloaded"}, OverloadedError),
    ],
)
async def test_a_status_is_typed_chained_and_not_retried(api, model, server, status, fields, kind):
    server.play(error(status, **fields))
    raised = await failure(whole(model), kind)
    assert fields["message"] in str(raised)
    assert raised.status == raised.__cause__.response.status_code == status
    assert type(raised.__cause__).__module__.startswith(SDKS[api].package)
    assert len(server.requests) == 1
    copy = pickle.loads(pickle.dumps(raised))
    assert (type(copy), str(copy), copy.status) == (kind, str(raised), status)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "3600"}, 3600),
        ({"Retry-After": "2", "Retry-After-Ms": "1500"}, 1.5),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        *[({"Retry-After": garbage}, None) for garbage in ("soon", "nan", "inf", "-1")],
        ({}, None),
    ],
)
async def test_the_wait_hint(server, headers, seconds):
    server.play(error(429, headers=headers))
    raised = await failure(streamed(connect("chat", server)), RateLimitError)
    assert raised.retry_after == seconds


async def test_the_wait_hint_as_a_date(model, server):
    server.play(error(503, headers={"Retry-After": formatdate(time.time() + 3600, usegmt=True)}))
    assert 3400 < (await failure(whole(model), OverloadedError)).retry_after <= 3600


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        (
            {"type": "error", "error": {"type": "overloaded_error", "message": "Oh"}},
            OverloadedError,
        ),
        ({"type": "error", "code": "rate_limit_exceeded", "message": "Oh"}, RateLimitError),
        ({"error": {"code": 400, "message": "Oh"}}, BadRequestError),
        ({"error": "Oh"}, OverloadedError),
        (b'error: {"code": 400, "message": "Oh, the context size"}\n\n', ContextTooLongError),
        (b"event: error\ndata: Oh\n\n", OverloadedError),
    ],
)
async def test_an_error_inside_a_stream(model, server, event, kind):
    server.play(Say("One two", fault=[event, "[DONE]"]))
    texts = []

    async def read():
        async for chunk in model.stream(HELLO):
            texts.append(chunk.text)

    assert "Oh" in str(await failure(read(), kind))
    assert texts == ["One", " two"]


async def test_an_error_under_status_200(model, server, ask):
    server.play(error(200, "Slow down", code=429))
    await failure(ask(model), RateLimitError)


@pytest.mark.parametrize("fault", [[], [CUT], [b'data: {"cho']], ids=["ends", "drops", "mid-line"])
async def test_half_a_reply(model, server, ask, fault):
    server.play(Say("One two", fault=fault))
    assert (await failure(ask(model), IncompleteStreamError)).transient


@pytest.mark.parametrize("reply", [Reply([Stall()]), Say("One two", fault=[Stall()])])
async def test_silence(api, server, reply):
    server.play(reply)
    raised = await failure(streamed(connect(api, server, timeout=0.1)), ModelTimeoutError)
    assert "timeout=" in str(raised)


async def test_a_hang_up_before_any_answer(model, server):
    server.play(Reply([CUT]))
    assert (await failure(whole(model), ModelConnectionError)).transient


@pytest.mark.parametrize(
    "reply",
    [
        Reply([b"<html>" + b"Welcome " * 9000], content_type="text/html"),
        json_reply({"status": "ok"}),
        sse({"type": "content_block_start", "choices": 1}, {"type": "response.completed"}),
    ],
    ids=["page", "other JSON", "other events"],
)
async def test_a_server_of_another_kind(model, server, reply):
    server.play(reply)
    message = str(await failure(streamed(model), ModelError))
    assert "base_url=" in message
    assert len(message) < 1500


async def test_a_redirect_is_not_followed(model, server):
    server.play(Reply([], status=307, headers={"Location": f"{server.url}/elsewhere"}))
    assert "base_url=" in str(await failure(whole(model), BadRequestError))
    assert len(server.requests) == 1


async def test_an_unreachable_server_is_named_without_its_credentials(api):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{reserved.getsockname()[1]}"
        model = MODELS[api]("m", base_url=f"http://ann:hunter2@{host}/x?token=opensesame")
        raised = await failure(whole(model), ModelConnectionError)
    assert f"Could not reach http://{host}/x (" in str(raised)
    assert variables(api)[0] in str(raised)
    shown = repr(model) + "".join(traceback.format_exception(raised))
    assert "hunter2" not in shown
    assert "opensesame" not in shown


@pytest.mark.parametrize(
    "reply",
    [
        error(401, f"Incorrect key: {KEY}"),
        Reply([f"Bearer {KEY}".encode()], status=502, content_type="text/plain"),
        sse({"error": {"message": "x" * 990 + KEY}}),
        json_reply({"echo": KEY}),
        Reply([b"{}"], headers={f"Broken {KEY}": "header"}),
    ],
    ids=["status", "text", "stream", "unreadable", "protocol"],
)
async def test_an_echoed_key_is_hidden(api, server, reply, caplog):
    caplog.set_level(logging.INFO)
    server.play(reply)
    model = connect(api, server, api_key=KEY)
    with pytest.raises(ModelError) as caught:
        await streamed(model)
    cause = caught.value.__cause__
    shown = [model, vars(model), cause, getattr(cause, "__dict__", ""), caplog.text]
    assert KEY[:8] not in repr(shown) + "".join(traceback.format_exception(caught.value))
    assert "***" in str(caught.value)


async def test_a_missing_key_fails_before_any_request(api, ask, server, monkeypatch):
    monkeypatch.setattr(SDKS[api], "default_url", server.url)
    model = MODELS[api]("m")
    raised = await failure(ask(model), AuthenticationError)
    assert f"Set {variables(api)[1]}" in str(raised) and server.requests == []


@pytest.mark.parametrize("line_end", [b"", b"\ndata: "], ids=["one line", "many lines"])
async def test_an_endless_event_is_refused(server, line_end):
    server.play(sse(b"data: ", *[b"x" * 2**20 + line_end] * 66, Stall()))
    raised = await failure(streamed(connect("chat", server)), ModelError)
    assert "more than 64 MiB" in str(raised)


def paths_in(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield value, key
        if isinstance(item, dict | list):
            yield from paths_in(item)


@settings(max_examples=60)
@given(st.randoms(), st.sampled_from([None, 7, "x", [], [7], {}, {"x": [7]}]))
async def test_a_damaged_reply_gives_a_sound_message_or_a_model_error(model, server, random, junk):
    def damaged(request):
        say = Say("Hi", calls=[("a", "f", {"x": 1})], reasoning="Hm", signature="s")
        body, content, ending = write(say, request.path)
        events = deepcopy([*content, *ending] if request.streams else [body])
        container, key = random.choice([p for p in paths_in(events) if p[0] is not events])
        container[key] = junk
        return sse(*events) if request.streams else json_reply(events[0])

    server.default = damaged
    for ask in (whole, streamed):
        with suppress(ModelError):
            reply = await ask(model)
            assert MESSAGE.validate_json(MESSAGE.dump_json(reply, warnings="error")) == reply


async def test_credentials_come_from_the_environment_or_not_at_all(api, server, monkeypatch):
    url_variable, key_variable = variables(api)
    server.default = "Hi"
    monkeypatch.setenv(url_variable, base_url(api, server.url) + "/\r\n")
    await whole(connect(api, server))
    monkeypatch.setenv(key_variable, f"{KEY}\r\n")
    model = MODELS[api]("some-model")
    assert server.url in repr(model)
    await whole(model)
    await whole(connect(api, server, api_key=""))
    header, value = (
        ("X-Goog-Api-Key", KEY) if api == "gemini" else ("Authorization", f"Bearer {KEY}")
    )
    assert [r.headers[header] for r in server.requests] == [None, value, None]
    assert len({request.path for request in server.requests}) == 1


async def test_a_login_a_query_and_headers_reach_the_server(api, server):
    server.play("Hi")
    url = server.url.replace("//", "//ann:p%40ss@") + "/gateway?api-version=7"
    await whole(MODELS[api]("m", base_url=url, api_key=KEY, headers={"x-team": "blue"}))
    (request,) = server.requests
    assert request.path.startswith("/gateway/")
    assert request.path.endswith(f"?{'alt=sse&' * (api == 'gemini')}api-version=7")
    assert request.headers.get_all("Authorization") == ["Basic YW5uOnBAc3M="]
    assert request.headers["X-Team"] == "blue"


@pytest.mark.parametrize(
    "bad",
    [
        {"base_url": "ann:secret@localhost:8080"},
        {"base_url": "http://localhost:secret"},
        {"base_url": ""},
        {"api_key": "sk-\nsecret"},
        {"api_key": "“secret”"},
        {"headers": {"X-Key": "secret\r\nHost: other"}},
        {"timeout": 0},
        {"timeout": "60"},
        {"headers": {"X-Team": None}},
        {"options": {"temperature": 0}},
        {"model": None},
    ],
)
def test_bad_settings_are_named_and_not_quoted(bad):
    with pytest.raises(DefinitionError, match=next(iter(bad)).rstrip("s")) as caught:
        OpenAIChatModel(**{"model": "m", **bad})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "message",
    [Message.user("\udcff"), Message.assistant(tool_calls=[ToolCall("f", {"x": object()})])],
)
async def test_what_json_cannot_hold_is_refused(model, server, message):
    await failure(whole(model, ModelRequest([message])), BadRequestError)
    assert server.requests == []


def test_the_missing_extra_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(DefinitionError, match=r'pip install "\.\[anthropic\]"'):
        AnthropicModel("m", base_url="http://127.0.0.1")


async def test_a_secret_str_is_sent_and_its_echo_is_hidden(server):
    server.play(error(401, f"{KEY} is wrong"))
    model = connect("chat", server, api_key=SecretStr(KEY), timeout=timedelta(minutes=1))
    assert "*** is wrong" in str(await failure(whole(model), AuthenticationError))
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("given", ["Hi", [Message.user("Hi")], ModelRequest("Hi")])
async def test_what_is_no_request_is_named(server, ask, given):
    with pytest.raises(InvalidValueError, match=r"ModelRequest\(\[Message.user"):
        await ask(connect("chat", server), given)


async def test_a_status_that_a_hook_of_the_http_client_raises_is_typed_too(server):
    async def refuse(response):
        response.raise_for_status()

    client = partial(httpx2.AsyncClient, event_hooks={"response": [refuse]})
    server.play(error(429, message="Slow down"))
    model = OpenAIChatModel("m", base_url=base_url("chat", server.url), http_client=client)
    await failure(whole(model), RateLimitError)


async def test_an_error_keeps_its_code_beside_half_an_emoji(server):
    server.play(error(400, message="Near \ud83d", code="context_length_exceeded"))
    model = OpenAIChatModel("m", base_url=base_url("chat", server.url))
    assert str(await failure(whole(model), ContextTooLongError)).encode()
