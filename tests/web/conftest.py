import re
import shutil
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.servers import local_server
from tests.web.firefox import firefox
from tests.web.node import MODULES, install
from tests.web.tab import ChromiumTab
from tests.web.visitor import INSECURE_HOST, PATIENCE_MS, Visitor

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--deny-permission-prompts",
    "--use-fake-device-for-media-stream",
    f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1",
]

expect.set_options(timeout=PATIENCE_MS)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser(hello):
    """Its microphone says the sample once."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the page's tests need chromium on PATH")
    async with async_playwright() as playwright:
        microphone = f"--use-file-for-fake-audio-capture={hello.path}%noloop"
        browser = await playwright.chromium.launch(executable_path=chromium, args=[*FLAGS, microphone])
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="session")
async def visitor(browser):
    """Every test fails on a script error, a CSP violation or a console error that it did not expect."""
    context = await browser.new_context()
    context.set_default_timeout(PATIENCE_MS)
    visitor = Visitor(await context.new_page())
    yield visitor
    complaints = visitor.complaints()
    await context.close()
    assert complaints == []


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def start_firefox(tmp_path_factory):
    """Gives the one Firefox, which starts when a test first asks for it."""
    started = []

    async def start():
        program = shutil.which("firefox-esr") or shutil.which("firefox")
        if not (program and shutil.which("pulseaudio")):
            pytest.skip("needs firefox-esr and pulseaudio")
        if not started:
            started.append(await stack.enter_async_context(firefox(program, tmp_path_factory.mktemp("ff"))))
        return started[0]

    async with AsyncExitStack() as stack:
        yield start


@pytest_asyncio.fixture(params=["chromium", "firefox"], loop_scope="session")
async def new_tab(request, visitor, start_firefox):
    """Opens tabs of one browser. A test that takes this runs in both, and fails on a script error."""
    opened, errors = [], []
    visitor.expects_failed_requests = True
    await visitor.page.context.grant_permissions(["microphone", "clipboard-write"])

    async def open_tab():
        if request.param == "firefox":
            browser = await start_firefox()
            browser.errors = errors
            opened.append(await browser.new_tab())
        else:
            page = await visitor.page.context.new_page() if opened else visitor.page
            opened.append(ChromiumTab(page))
        return opened[-1]

    yield open_tab
    for tab in opened:
        await tab.close()
    # Firefox itself logs a WebSocket that a test has cut.
    assert [text for text in errors if not re.search("connection to .*ws://", text)] == []


@pytest_asyncio.fixture(loop_scope="session")
async def tab(new_tab):
    return await new_tab()


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def tones():
    """A server over the tone model, for tests that leave it as it is."""
    async with local_server() as server:
        yield server


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A Node project's folder, with the client installed."""
    if not (shutil.which("npm") and MODULES.is_dir()):
        pytest.skip("the JavaScript client's tests need Node, and `npm --prefix js install`")
    install(folder := tmp_path_factory.mktemp("project"))
    return folder
