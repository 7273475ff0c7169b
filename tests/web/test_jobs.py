"""The jobs view."""

import re

import httpx
import numpy as np
import pytest
from playwright.async_api import expect

from tests.fakes import say
from tests.gateway.jobs.helpers import SHORT, client, finish, held
from tests.gateway.jobs.media import encode
from tests.servers import local_server
from tests.web.visitor import Visitor, wav
from tutti_server.gateway.settings import Limits

pytestmark = pytest.mark.asyncio(loop_scope="session")

DATES = re.compile(r"^Added .*20\d\d.*(Finished|Cancelled) .*20\d\d.*Will be deleted .*20\d\d")


async def test_a_long_file_goes_as_a_job_that_outlasts_the_page(visitor, tmp_path):
    page, job = visitor.page, visitor.page.locator(".job")
    (tmp_path / "<b>long.wav").write_bytes(wav([1, 2, 60.0, 3], 48_000))
    async with local_server(data_dir=tmp_path / "data") as server:
        await visitor.open(server.http)
        await page.locator("#file").set_input_files(tmp_path / "<b>long.wav")
        await expect(job.locator(".text")).to_have_text(["w1 w2", "w3"])
        await page.reload()
        await expect(job.locator("h2")).to_have_text("<b>long.wav")
        await expect(job.locator(".state")).to_have_text("Done · 1:01 of 1:01")
        await expect(job.locator(".dates")).to_have_text(DATES)
        assert (await visitor.download("text"))[1].lower().split() == ["w1", "w2", "w3"]
        name, srt = await visitor.download("SRT")
        assert (name.endswith("long.srt"), "\n2\n00:01:00," in srt) == (True, True)
        await visitor.press("Delete")
        await expect(job).to_have_count(0)
        assert (await server.get("/v1/jobs")).json()["jobs"] == []
        await page.goto("about:blank")


async def test_several_files_are_all_listed_and_stop_together_and_a_bad_one_is_named(visitor, tmp_path):
    page, visitor.expects_failed_requests = visitor.page, True
    contents = {"a.wav": wav([1]), "notes.txt": b"Dear diary\n" * 99} | dict.fromkeys(
        ["b.wav", "c.wav"], SHORT
    )
    posts = []

    async def stall_the_third(route):
        posts.append(route)
        if len(posts) < 3:
            await route.continue_()

    await page.route("**/v1/jobs", stall_the_third)
    async with local_server(data_dir=tmp_path) as server:
        await visitor.open(f"{server.http}/#jobs")
        with held(server.model):
            await visitor.choose_all(contents)
            await expect(page.locator(".upload .state")).to_contain_text(
                ["Not taken", "Uploading", "Waiting"]
            )
            await expect(page.locator(".upload h2")).to_have_text(["notes.txt", "b.wav", "c.wav"])
            await expect(page.locator(".upload .problem").first).to_contain_text("audio")
            await visitor.press("Stop all")
            await expect(page.locator(".job .state")).to_contain_text(["Cancelled"])
        await visitor.press("Dismiss")
        await expect(page.locator(".upload")).to_have_count(0)
        assert len(posts) == 3


async def test_a_cancelled_job_has_its_dates_and_its_words_to_download_under_its_name(visitor, tmp_path):
    job = visitor.page.locator(".job")
    async with local_server(data_dir=tmp_path, batch_rows=1) as server:
        server.model.hook = lambda rows: server.model.gate.clear()
        try:
            await client(server).submit(wav([1, 2, 40.0, 3, 40.0, 4], 8000), name="v1.2 final")
            await visitor.open(f"{server.http}/#jobs")
            await job.get_by_text("Transcript", exact=True).click()
            await expect(job.locator(".text")).to_have_text(["w1 w2"])
            await visitor.press("Cancel")
            await expect(job.locator(".dates")).to_have_text(DATES)
        finally:
            server.model.hook = None
            server.model.gate.set()
        await visitor.page.reload()
        assert await visitor.download("text") == ("v1.2 final.txt", "w1 w2\n")
        name, srt = await visitor.download("SRT")
        assert (name, "1 w2" in srt) == ("v1.2 final.srt", True)


async def test_a_stereo_call_as_a_job_is_labelled_on_the_page_and_in_its_paragraphs(visitor, tmp_path):
    call = encode(np.stack([say([1, 2, 0.76]), say([0.76, 11, 12])], axis=1), "wav", seekable=True)
    async with local_server(data_dir=tmp_path) as server:
        await visitor.open(f"{server.http}/#jobs")
        await visitor.choose(call, "Call.WAV")
        await expect(visitor.page.locator(".who, .text")).to_have_text(["Left", "w1 w2", "Right", "w11 w12"])
        await expect(visitor.page.locator(".job .state")).to_contain_text("Done")
        name, text = await visitor.download("paragraphs")
        assert (name, re.findall(r"\[(\w+)\]", text)) == ("Call (paragraphs).txt", ["Left", "Right"])


async def test_older_jobs_can_be_reached_and_an_error_shows_beside_its_button_until_it_is_over(
    visitor, tmp_path
):
    page, visitor.expects_failed_requests = visitor.page, True
    async with local_server(data_dir=tmp_path) as server:
        await finish(server, name="oldest")
        with held(server.model):
            async with httpx.AsyncClient(trust_env=False) as http:
                for _ in range(110):
                    await http.post(f"{server.http}/v1/jobs", content=SHORT)
            await visitor.open(f"{server.http}/#jobs")
            for shown in (50, 50):
                await expect(page.locator(".job")).to_have_count(shown)
                async with page.expect_response(re.compile("after=")):
                    await visitor.press("Older jobs")
            oldest = page.locator(".job").last
            await expect(oldest.locator("h2")).to_have_text("oldest")

            await page.route("**/v1/**", lambda route: route.abort())
            await expect(page.locator("#server-state")).to_have_text("Offline")
            await oldest.get_by_role("button", name="Download SRT").click()
            await expect(oldest.get_by_text("cannot be reached")).to_be_in_viewport()
            await page.unroute("**/v1/**")
            await expect(oldest.locator(".problem")).to_be_empty()
            await visitor.press("Newer jobs")
            await expect(page.locator(".job")).to_have_count(50)
            await page.goto("about:blank")


async def test_six_running_jobs_can_be_followed_in_two_tabs(visitor, tmp_path):
    async with local_server(data_dir=tmp_path, limits=Limits(jobs_at_once=6)) as server:
        tabs = [visitor, Visitor(await visitor.page.context.new_page())]
        with held(server.model):
            for _ in range(6):
                await client(server).submit(wav([1, 2, 3.0, 3]))
            for tab in tabs:
                await tab.open(f"{server.http}/#jobs")
                await expect(tab.page.locator(".job .state")).to_contain_text(["Transcribing"] * 6)
                await tab.page.locator(".job summary").evaluate_all(
                    "all => all.forEach((each) => each.click())"
                )
            for tab in tabs:
                async with tab.page.expect_response("**/v1/status"):
                    await expect(tab.page.locator("#server-state")).to_have_text("Ready")
        for tab in tabs:
            await expect(tab.page.locator(".text")).to_have_text(["w1 w2", "w3"] * 6)
            await tab.page.goto("about:blank")
