"""A model's credentials go to its own server, and to no other server and no log."""

import logging
import traceback
from functools import partial

import pytest
from openai import AsyncOpenAI

from graphflow.models import AuthenticationError
from graphflow.models.errors import ModelError
from graphflow.providers import OpenAIChatModel
from tests.fake_endpoint import error
from tests.providers.support import MODELS, base_url, variables, whole

SECRET = "MadeUpSecret0123456789abc"


@pytest.mark.parametrize("api_key", [None, "its-own-key"])
async def test_the_environments_credentials_stay_away_from_another_server(
    api, server, monkeypatch, api_key
):
    url_variable, key_variable = variables(api)
    vendor = key_variable.removesuffix("_API_KEY")
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{vendor}_{name}", SECRET)
    custom = [f"{name}: {SECRET}" for name in ("x-gateway", "authorization", "X-Api-Key")]
    monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "\n".join(custom))
    monkeypatch.setenv(url_variable, "http://127.0.0.1:1/v1")
    server.play(error(401))
    with pytest.raises(AuthenticationError, match=f"api_key=; {vendor}_API_KEY is sent only"):
        await whole(MODELS[api]("m", base_url=base_url(api, server.url), api_key=api_key))
    sent = str(server.requests[0].headers)
    assert SECRET not in sent and ("its-own-key" in sent) == bool(api_key)


async def test_code_may_name_the_environments_own_server(api, server, monkeypatch):
    url_variable, key_variable = variables(api)
    monkeypatch.setenv(key_variable, SECRET)
    monkeypatch.setenv(url_variable, f"{server.url}/other")
    server.play("Hi")
    await whole(MODELS[api]("m", base_url=base_url(api, server.url)))
    assert SECRET in str(server.requests[0].headers)


@pytest.mark.parametrize("api", [api for api in MODELS if api != "gemini"])
async def test_a_header_from_the_environment_is_kept_out_of_errors(api, server, monkeypatch):
    url_variable, key_variable = variables(api)
    monkeypatch.setenv(url_variable, base_url(api, server.url))
    monkeypatch.setenv(key_variable.replace("API_KEY", "CUSTOM_HEADERS"), f"X-Gateway: {SECRET}")
    server.play(error(401, f"{SECRET} has expired"))
    with pytest.raises(AuthenticationError, match="has expired") as caught:
        await whole(MODELS[api]("m"))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


async def test_an_account_from_a_windows_env_file_is_sent_trimmed(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1\r")
    server.play("Hi")
    await whole(OpenAIChatModel("m"))
    assert server.requests[0].headers["openai-organization"] == "org-1"


async def test_the_environments_server_gets_its_account_and_custom_headers(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-1")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-gateway: a:b\r\nX-Team: theirs\n")
    server.play("Hi", "Hi")
    headers = {"x-team": "ours"}
    await whole(OpenAIChatModel("m", api_key=SECRET, headers=headers))
    await whole(OpenAIChatModel("m", client=lambda: AsyncOpenAI(api_key=SECRET), headers=headers))
    expected = {
        "authorization": f"Bearer {SECRET}",
        "content-type": "application/json",
        "openai-organization": "org-1",
        "openai-project": "project-1",
        "x-gateway": "a:b",
        "x-team": "ours",
    }
    sent = [{name: request.headers[name] for name in expected} for request in server.requests]
    assert sent == [expected, expected]


@pytest.mark.parametrize("status", [307, 400, 401, 402, 403, 404, 409, 422, 429, 500, 529])
async def test_a_failure_has_the_same_cause_with_and_without_the_sdks_client(server, status):
    url, causes = f"{server.url}/v1", []
    client = partial(AsyncOpenAI, base_url=url, api_key=SECRET)
    for settings in ({"base_url": url, "api_key": SECRET}, {"client": client}):
        server.play(error(status, "No", code="refused"))
        with pytest.raises(ModelError) as caught:
            await whole(OpenAIChatModel("m", **settings))
        cause = caught.value.__cause__
        assert "authorization" not in cause.request.headers
        causes.append((type(cause), cause.status_code, cause.code, cause.body))
    assert causes[0] == causes[1]


@pytest.mark.parametrize("tail", [f"/v1?key={SECRET}", f"/{SECRET}/v1"])
async def test_a_key_in_the_address_is_sent_and_never_shown(api, server, caplog, tail):
    caplog.set_level(logging.DEBUG)
    server.play(error(401, f"Unknown: {SECRET}"))
    model = MODELS[api]("m", base_url=server.url + tail)
    with pytest.raises(AuthenticationError) as caught:
        await whole(model)
    assert SECRET in server.requests[0].path and "HTTP Request: POST" in caplog.text
    assert SECRET not in f"{caplog.text}{model!r}{traceback.format_exception(caught.value)}"
