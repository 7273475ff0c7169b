"""The page on a server with keys."""

import time

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.gateway.jobs.helpers import SHORT, client
from tests.servers import local_server
from tests.web.visitor import wav
from tutti_server.gateway.access import guard

pytestmark = pytest.mark.asyncio(loop_scope="session")

KEY, OTHER_KEY = "a-key-for-tests-only", "another key/="


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def keyed(tmp_path_factory):
    """Each key has one finished job."""
    async with local_server(api_key=(KEY, OTHER_KEY), data_dir=tmp_path_factory.mktemp("data")) as server:
        for key, name in ((KEY, "first's"), (OTHER_KEY, "second's")):
            await client(server, key).wait(await client(server, key).submit(SHORT, name=name))
        yield server


@pytest.fixture(autouse=True)
def requests_fail(visitor):
    visitor.expects_failed_requests = True


@pytest.fixture
def end_tokens(monkeypatch):
    """Moves the server's clock for tokens past the life of all that it has made."""

    class Later:
        ahead_s = 0

        def time(self):
            return time.time() + self.ahead_s

        def __call__(self):
            self.ahead_s += 4000

    monkeypatch.setattr(guard, "time", later := Later())
    return later


async def test_a_key_is_sent_only_for_a_token_and_stored_nowhere(visitor, keyed):
    page, carriers = visitor.page, []
    page.on("request", lambda request: KEY in str(request.headers) and carriers.append(request.url))
    await visitor.open(keyed.http)
    await visitor.enter_key("wrong")
    await expect(page.get_by_role("dialog")).to_contain_text("does not accept that")
    await visitor.enter_key(f"“{KEY}”")
    await expect(page.get_by_role("dialog")).to_contain_text("Copy it again")
    await visitor.enter_key(f" {KEY} ")
    await expect(page.locator("#server-state")).to_have_text("Ready")
    await visitor.play([1])
    assert await visitor.words_when_done() == ["w1"]

    assert carriers == [f"{keyed.http}/v1/tokens?ttl_s=3600"]
    assert not any(KEY in url or "tutti." in url for url in visitor.urls)
    assert await page.locator("#key").input_value() == ""
    stored = await page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
    assert KEY not in stored and "tutti." not in stored


async def test_a_key_can_be_changed_or_forgotten_and_its_jobs_leave_the_page_at_once(visitor, keyed):
    page, names = visitor.page, visitor.page.locator(".job h2")
    await visitor.open(f"{keyed.http}/#jobs")
    await visitor.enter_key(KEY)
    await expect(names).to_have_text(["first's"])
    await page.route("**/v1/jobs?*", lambda route: route.abort())
    await visitor.press("Change key")
    await visitor.enter_key(OTHER_KEY)
    await expect(page.get_by_role("dialog")).to_be_hidden()
    assert await names.count() == 0
    await page.unroute("**/v1/jobs?*")
    await expect(names).to_have_text(["second's"])

    await visitor.press("Change key")
    await visitor.press("Forget key")
    assert await names.count() == 0
    await expect(page.locator("#server-state")).to_have_text("Key needed")


async def test_a_token_that_ends_is_renewed_with_the_key(visitor, keyed, end_tokens):
    await visitor.open(f"{keyed.http}/#jobs")
    await visitor.enter_key(KEY)
    await expect(visitor.page.locator(".job")).to_have_count(1)
    end_tokens()
    assert (await visitor.download("SRT"))[0] == "first's.srt"
    end_tokens()
    await visitor.page.get_by_role("link", name="Transcribe").click()
    await visitor.play([1])
    assert await visitor.words_when_done() == ["w1"]


async def test_without_the_key_the_page_asks_when_a_token_ends_or_is_missing(visitor, keyed, end_tokens):
    page = visitor.page
    made = await keyed.request("POST", "/v1/tokens?ttl_s=600", headers={"Authorization": f"Bearer {KEY}"})
    await visitor.open(keyed.http)
    await visitor.press("Not now")
    await visitor.choose(wav([1, 2]))
    await visitor.enter_key(made.json()["token"])
    assert await visitor.words_when_done() == ["w1", "w2"]

    await page.get_by_role("link", name="Jobs").click()
    await expect(page.locator(".job")).to_have_count(1)
    end_tokens()
    await expect(page.get_by_role("dialog")).to_contain_text("needs a key")
    await expect(page.locator(".job")).to_have_count(0)
    await visitor.enter_key(KEY)
    await expect(page.locator(".job")).to_have_count(1)


@pytest.mark.parametrize("forget", [False, True], ids=["changed", "forgotten"])
async def test_files_that_wait_or_have_failed_never_become_the_next_keys_jobs(visitor, keyed, forget):
    page, posts = visitor.page, []

    async def fail_one_and_stall_the_next(route):
        posts.append(route)
        if len(posts) == 1:
            await route.abort()

    await visitor.open(f"{keyed.http}/#jobs")
    await visitor.enter_key(KEY)
    await expect(page.locator(".job")).to_have_count(1)
    await page.route("**/v1/jobs", fail_one_and_stall_the_next)
    await visitor.choose_all(dict.fromkeys(["a.wav", "b.wav", "c.wav"], SHORT))
    await expect(page.locator(".upload .state")).to_contain_text(["Not taken", "Uploading", "Waiting"])
    await visitor.press("Change key")
    if forget:
        await visitor.press("Forget key")
        await visitor.press("Enter key")
    await visitor.enter_key(OTHER_KEY)
    await expect(page.locator(".job h2")).to_have_text(["second's"])
    assert (await page.locator(".upload").count(), len(posts)) == (0, 2)
