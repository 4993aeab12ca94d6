import queue
import shutil
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect, sync_playwright

from adk.server import Server
from tests.console import targets
from tests.console.support import Console

# The browser can reach nothing but this machine.
_FLAGS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")  # No longer: async tests cannot run while Playwright's loop does.
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.fail("These tests need Chromium. On Debian: apt-get install chromium", pytrace=False)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


@pytest.fixture(autouse=True)
def world(monkeypatch):
    monkeypatch.setattr(targets, "world", targets.World())
    return targets.world


@contextmanager
def serving(serve):
    """Call `serve(port=, on_ready=)` on a loop of its own, and give its URL."""
    urls = queue.Queue()
    with start_blocking_portal() as portal:
        task = portal.start_task_soon(partial(serve, port=0, on_ready=urls.put))
        try:
            yield urls.get(timeout=60)
        finally:
            task.cancel()


@pytest.fixture
def open_console(browser):
    """Opens a server's console. The page may raise no error, and ask nothing of another site."""
    faults = []
    with ExitStack() as stack:

        def open(serve, path="/"):
            url = stack.enter_context(serving(serve)) + path
            api = stack.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=100))
            page = stack.enter_context(browser.new_context()).new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
            page.on("request", lambda r: r.url.startswith(url) or faults.append(r.url))
            page.goto(url)
            return Console(page, api, url)

        yield open
    assert faults == []


@pytest.fixture
def console(open_console):
    return open_console(Server(*targets.ALL, drain=0).serve)
