"""The clouds' real SDK clients against loopback. Each is given made-up credentials explicitly."""

import asyncio
import base64
import json
import logging
import struct
import threading
import zlib
from contextvars import ContextVar
from functools import partial

import anthropic
import anyio
import httpx2
import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from adk import ChatModelAgent, Runner, SQLiteStore
from callbacks import LoggingHandler, OpenTelemetryHandler
from graphflow import DefinitionError
from graphflow.models import (
    AuthenticationError,
    ModelConnectionError,
    ModelError,
    ModelOptions,
    RateLimitError,
)
from graphflow.providers import (
    AnthropicModel,
    OpenAIChatModel,
    OpenAIEmbedder,
    OpenAIResponsesModel,
)
from tests import wire_formats
from tests.fake_endpoint import FakeEndpoint, Reply, Say, Stall, error, json_reply, sse
from tests.providers.support import connect, streamed, whole

TOKEN = "made-up-token-0123456789"
AWS = {
    "aws_access_key": "AKIDMADEUP",
    "aws_secret_key": "made-up-secret",
    "aws_session_token": TOKEN,
    "aws_region": "eu-west-1",
}
HTTP = partial(httpx2.AsyncClient, verify=False, trust_env=False)  # Certificates load slowly.


def azure(url, **settings):
    return openai.AsyncAzureOpenAI(
        azure_endpoint=url,
        api_version="2025-04-01-preview",
        azure_ad_token_provider=settings.pop("token", lambda: TOKEN),
        http_client=HTTP(),
        **settings,
    )


def claude_client(cls, **credentials):
    return lambda url: cls(base_url=url, http_client=HTTP(), **credentials)


def bedrock_openai(url):
    return openai.AsyncBedrockOpenAI(
        base_url=f"{url}/v1", api_key=TOKEN, aws_region="eu-west-1", http_client=HTTP()
    )


vertex = claude_client(
    anthropic.AsyncAnthropicVertex, region="global", project_id="shop", access_token=TOKEN
)
CLOUDS = {
    "azure chat": (OpenAIChatModel, azure, "/openai/deployments/m/chat/completions?api-version="),
    "azure responses": (OpenAIResponsesModel, azure, "/openai/responses?api-version="),
    "bedrock openai": (OpenAIResponsesModel, bedrock_openai, "/v1/responses"),
    "bedrock": (
        AnthropicModel,
        claude_client(anthropic.AsyncAnthropicBedrockMantle, **AWS),
        "/v1/messages",
    ),
    "bedrock runtime": (
        AnthropicModel,
        claude_client(anthropic.AsyncAnthropicBedrock, **AWS),
        "/model/m/invoke",
    ),
    "foundry": (
        AnthropicModel,
        claude_client(anthropic.AsyncAnthropicFoundry, azure_ad_token_provider=lambda: TOKEN),
        "/v1/messages",
    ),
    "vertex": (
        AnthropicModel,
        vertex,
        "/projects/shop/locations/global/publishers/anthropic/models/m:",
    ),
}
PROVIDERS = {"azure": "azure.ai.openai", "bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}
PROVIDERS["foundry"] = PROVIDERS["azure"]


def on(cloud, server, **settings):
    api, make, _ = CLOUDS[cloud]
    return api("m", client=partial(make, server.url), **settings)


def aws_frame(payload, **headers):
    """A message in AWS's event stream encoding."""
    head = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        head += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


def aws_stream(frames):
    return Reply(frames, content_type="application/vnd.amazon.eventstream")


class Cloud(FakeEndpoint):
    """Answers at the clouds' own paths, and in Bedrock's binary stream."""

    def render(self, item, request):
        path = request.path.partition("?")[0]
        if not isinstance(item, Say) or not path.startswith(("/model/", "/projects/")):
            return super().render(item, request)
        body, content, ending = wire_formats.write(item, "/v1/messages")
        if path.endswith(("/invoke", ":rawPredict")):
            return json_reply(body)
        if path.endswith(":streamRawPredict"):
            return sse(*content, *ending)
        chunks = (base64.b64encode(json.dumps(event).encode()) for event in [*content, *ending])
        frame = partial(aws_frame, message_type="event", event_type="chunk")
        return aws_stream([frame({"bytes": chunk.decode()}) for chunk in chunks])


@pytest.fixture
def server():
    with Cloud() as endpoint:
        yield endpoint


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_a_cloud_signs_in_and_routes_in_its_own_way(cloud, server):
    model = on(cloud, server)
    said = Say("Let me look.", calls=[("c1", "weather", {"city": "Oslo"})])
    for ask in (whole, streamed):
        server.play(said)
        reply = await ask(model)
        assert (reply.text, reply.tool_calls[0].arguments) == (said.text, {"city": "Oslo"})
        assert reply.usage.total_tokens == 15
        sent = server.requests[-1]
        assert sent.path.startswith(CLOUDS[cloud][2])
        if cloud in ("bedrock", "bedrock runtime"):
            assert sent.headers["Authorization"].startswith(
                "AWS4-HMAC-SHA256 Credential=AKIDMADEUP"
            )
            assert sent.headers["X-Amz-Security-Token"] == TOKEN
        else:
            assert sent.headers["Authorization"] == f"Bearer {TOKEN}"
    assert model.provider == PROVIDERS[cloud.split()[0]]
    assert len(server.connections) == 1


async def test_an_error_in_bedrocks_stream_has_its_class(server):
    frame = partial(aws_frame, message_type="exception", exception_type="throttlingException")
    server.play(aws_stream([frame({"message": "Slow down."})]))
    with pytest.raises(RateLimitError, match="Slow down"):
        await streamed(on("bedrock runtime", server))


async def test_azure_at_any_host_gets_its_token_limit_and_serves_embeddings(server):
    server.play("Hi", json_reply({"data": [{"embedding": [1, 2]}]}))
    await whole(on("azure chat", server, options=ModelOptions(max_tokens=9)))
    assert server.requests[0].json["max_completion_tokens"] == 9
    embedder = OpenAIEmbedder("e", client=partial(azure, server.url))
    assert await embedder.embed(["a"]) == [[1.0, 2.0]]
    assert server.requests[1].path.startswith("/openai/deployments/e/embeddings?")


def echo(request):
    names = ("Authorization", "X-Api-Key", "X-Amz-Security-Token")
    return f"Bad: {[request.headers[name] for name in names]}"


@pytest.mark.parametrize("source", ["azure chat", "bedrock", "foundry", "chat", "anthropic"])
async def test_no_credential_reaches_a_journal_a_log_or_a_span(source, server, tmp_path, caplog):
    if source not in CLOUDS:
        model = connect(source, server, api_key=lambda: TOKEN)
    else:
        model = on(source, server)
    server.play(
        lambda request: error(401, echo(request)),
        lambda request: json_reply({"error": {"message": echo(request)}}),
    )
    caplog.set_level(logging.DEBUG)
    spans, traces = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    traces.add_span_processor(SimpleSpanProcessor(spans))
    callbacks = [
        OpenTelemetryHandler(tracer_provider=traces, capture_content=True),
        LoggingHandler(capture_content=True),
    ]
    store = SQLiteStore(tmp_path / "runs.db")
    runner = Runner(ChatModelAgent(name="desk", model=model), store=store)
    for _ in range(2):
        with pytest.raises(ModelError, match=r"Bad: .*\*\*\*") as raised:
            await runner.run("Hello", callbacks=callbacks)
        assert TOKEN not in f"{raised.value} {raised.value.__cause__} {model!r}"
    store.close()
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    traced = "".join(span.to_json() for span in spans.get_finished_spans())
    sender_log = "HTTP Request: POST" if source in ("chat", "responses") else "Sending HTTP Request"
    assert b"Bad: " in stored and "Bad: " in traced and sender_log in caplog.text
    assert TOKEN.encode() not in stored and TOKEN not in traced and TOKEN not in caplog.text
    assert '"server.address": "127.0.0.1"' in traced


async def test_a_users_client_neither_retries_nor_follows_redirects_and_keeps_its_timeout(server):
    model = OpenAIChatModel("m", client=partial(azure, server.url, timeout=0.05))
    moved = Reply([b"{}"], status=307, headers={"Location": f"{server.url}/elsewhere"})
    server.play(error(429), moved, Reply([Stall()]))
    for message in ("429", "307", "silent for 0.05 s"):
        with pytest.raises(ModelError, match=message):
            await whole(model)
    assert len(server.requests) == 3


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize("setting", ["client", "http_client"])
def test_clients_serve_one_event_loop_after_another(setting, as_function, server):
    made = []

    def make():
        made.append(vertex(server.url) if setting == "client" else HTTP())
        return made[-1]

    settings = {setting: make if as_function else make()}
    if setting == "http_client":
        settings["base_url"] = server.url
    model = AnthropicModel("m", **settings)
    server.play("One", "Two")
    assert [asyncio.run(streamed(model)).text for _ in range(2)] == ["One", "Two"]
    closed = made[-1].is_closed() if setting == "client" else made[-1].is_closed
    assert closed == as_function


async def test_an_http_client_brings_its_proxy(server):
    with FakeEndpoint("From the proxy") as proxy:
        model = connect("chat", server, http_client=partial(HTTP, proxy=proxy.url))
        assert (await whole(model)).text == "From the proxy"
    assert proxy.requests[0].path == f"{server.base_url}/chat/completions"
    assert not server.requests


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_asked_for_each_request(api, is_async, server):
    user, threads = ContextVar("user"), set()

    def key():
        threads.add(threading.get_ident())
        return f"key-of-{user.get()}\n"

    async def async_key():
        return key()

    async def ask_as(name):
        user.set(name)
        await whole(model)

    model = connect(api, server, api_key=async_key if is_async else key)
    server.play("Hi", "Hi")
    async with anyio.create_task_group() as tasks:
        for name in ("ann", "bob"):
            tasks.start_soon(ask_as, name)
    own_headers = {"anthropic": ("X-Api-Key", ""), "gemini": ("X-Goog-Api-Key", "")}
    header, prefix = own_headers.get(api, ("Authorization", "Bearer "))
    sent = sorted(request.headers.get_all(header) for request in server.requests)
    assert sent == [[f"{prefix}key-of-ann"], [f"{prefix}key-of-bob"]]
    assert (threading.get_ident() in threads) == is_async


@pytest.mark.parametrize(
    ("cause", "expected"),
    [(RuntimeError, AuthenticationError), (ConnectionError, ModelConnectionError)],
)
async def test_a_sign_in_that_fails_sends_nothing(cause, expected, server):
    def token():
        raise cause("No token.")

    through_client = OpenAIChatModel("m", client=partial(azure, server.url, token=token))
    for model in (through_client, connect("chat", server, api_key=token)):
        with pytest.raises(expected) as raised:
            await whole(model)
        assert isinstance(raised.value.__cause__, cause)
    for nothing in (None, ""):
        with pytest.raises(DefinitionError, match="api_key= function"):
            await whole(connect("chat", server, api_key=lambda nothing=nothing: nothing))
    assert not server.requests


def test_clients_that_cannot_work_are_refused(server):
    sync = openai.OpenAI(
        base_url=server.url, api_key=TOKEN, http_client=httpx2.Client(verify=False)
    )
    for settings, message in [
        ({"client": sync}, "async client of the openai"),
        ({"client": vertex(server.url)}, "async client of the openai"),
        ({"client": azure(server.url), "api_key": TOKEN}, "brings its own"),
        ({"http_client": "proxy", "base_url": server.url}, "httpx2.AsyncClient"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            OpenAIChatModel("m", **settings)
