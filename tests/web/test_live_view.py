"""The live view."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.fakes import pcm, say
from tests.gateway.jobs.helpers import SHORT, client, held
from tests.servers import local_server
from tests.web.proxy import proxy_to
from tests.wire import exchange, text_of
from tutti_server.gateway.settings import Account, Limits

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_sessions_show_as_lanes_with_their_shared_batch_and_no_text(visitor):
    page = visitor.page
    async with local_server(batch_window_ms=300) as server:
        await visitor.open(f"{server.http}/#live")
        await expect(page.locator("#lanes")).to_contain_text("Nothing is being transcribed")

        runs = await asyncio.gather(*(exchange(server, [pcm(say([word]))]) for word in (41, 42, 43)))
        assert [text_of(events) for events in runs] == ["w41", "w42", "w43"]
        await expect(page.locator(".lane")).to_have_count(3)
        await visitor.press("Pause")
        names = await page.locator(".lane").all_text_contents()
        assert sorted(names) == sorted(events[0]["session"][:8] for events in runs)
        shared = (await server.status())["batches"]["multi_session"]
        assert (await page.locator(".mark.shared").get_attribute("d")).count("M") == shared
        await expect(page.locator("#batches")).to_contain_text(names[0])
        assert not re.search(r"w4[123]|NaN|undefined|null", await page.locator("#live-view").inner_html())


async def test_jobs_are_counted_and_keep_the_worker_busy_and_an_old_delay_is_not_shown(visitor, tmp_path):
    page = visitor.page
    async with local_server(data_dir=tmp_path, limits=Limits(jobs_at_once=1)) as server:
        await visitor.open(f"{server.http}/#live")
        await exchange(server, [pcm(say([1]))])
        await expect(page.locator("#delay-value")).to_have_text(re.compile(r"\d m?s"))
        with held(server.model):
            for _ in range(3):
                await client(server).submit(SHORT)
            await expect(page.locator("#job-count-note")).to_have_text("1 running, 2 queued")
            await expect(page.locator("#load-value")).to_have_text(re.compile(r"^[1-9]\d+%"))
        status = await server.status()
        status["finals"]["age_s"] = 125
        await page.route("**/v1/status", lambda route: route.fulfill(json=status))
        await expect(page.locator("#delay-note")).to_have_text("no live final for 2:05")
        await expect(page.locator("#delay-value")).not_to_have_text(re.compile(r"\d"))


async def test_hundreds_of_sessions_fit_on_a_phone(visitor, tones):
    status = await tones.status()
    row = {"segment": 0, "kind": "partial", "rank": "partial", "audio_s": 2, "queue_s": 0.05}
    rows = [row | {"session": f"{number:016x}"} for number in range(500)]
    status["uptime_s"] = 100
    status["batches"]["recent"] = [
        {"id": number, "start": 96 + number / 25, "compute_s": 0.03, "rows": rows[number % 5 :: 5]}
        for number in range(100)
    ]
    page = visitor.page
    await page.route("**/v1/status", lambda route: route.fulfill(json=status))
    await page.set_viewport_size({"width": 320, "height": 640})
    await visitor.open(f"{tones.http}/#live")
    await expect(page.locator("#lanes-note")).to_have_text(
        re.compile("500 sessions .* first 120 .* 100 of 100")
    )
    await page.get_by_text("Latest batches").click()
    assert await page.locator("#lanes *").count() < 500
    assert await page.evaluate("document.documentElement.scrollWidth") == 320


async def test_a_lost_server_is_noticed_and_found_again(visitor, tones):
    visitor.expects_failed_requests = True
    async with proxy_to(tones) as proxy:
        await visitor.open(f"{proxy.http}#live")
        proxy.go_down()
        await expect(visitor.page.locator("#live-problem")).to_contain_text("cannot be reached")
        proxy.target = tones
        await expect(visitor.page.locator("#server-state")).to_have_text("Ready")
        await expect(visitor.page.locator("#live-problem")).to_be_empty()


async def test_among_several_accounts_only_the_metrics_key_shows_the_load(visitor):
    page = visitor.page
    visitor.expects_failed_requests = True
    accounts = (Account("sales", ("sales-key",)), Account("support", ("support-key",)))
    async with local_server(accounts=accounts, metrics_key=("watcher",)) as server:
        await visitor.open(f"{server.http}/#live")
        await page.locator("#key-form input").fill("sales-key")
        await page.keyboard.press("Enter")
        await expect(page.locator("#live-problem")).to_contain_text("only its metrics key")
        await expect(page.locator("#sessions-value")).to_be_hidden()
        await visitor.press("Change key")
        await page.locator("#key-form input").fill("watcher")
        await page.keyboard.press("Enter")
        await expect(page.locator("#sessions-value")).to_have_text("0")
        await expect(page.locator("#sessions-value")).to_be_visible()
