"""The page when the server is cut off, replaced or full."""

import re
from itertools import count

import pytest
from playwright.async_api import expect

from tests.fakes import ToneModel, words_of
from tests.servers import local_server, until
from tests.web.proxy import proxy_to
from tests.web.visitor import wav
from tests.wire import dial, exchange, text_of
from tutti.audio import read_audio

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.fixture(autouse=True)
def requests_fail(visitor):
    visitor.expects_failed_requests = True


@pytest.mark.parametrize("ending", ["killed", "drained"])
async def test_a_server_replaced_during_speech_loses_no_words(visitor, ending):
    script = [1, 0.6, 2, 2, 3, 4, 0.6, 5]
    async with local_server() as old, local_server() as new, proxy_to(old) as proxy:
        await visitor.open(proxy.http)
        await visitor.play(script)
        await expect(visitor.finals.first).to_have_text("w1")
        if ending == "drained":
            await old.service.drain()
        proxy.go_down()
        await expect(visitor.activity).to_contain_text("Reconnecting")
        proxy.target = new
        assert await visitor.words_when_done() == words_of(script)
        assert all("/speech/" in url for url in visitor.urls if not url.startswith("blob:"))


async def test_a_file_goes_on_after_a_cut_and_repeats_no_word(visitor):
    script = [each for word in range(12) for each in (word, 12.0)]
    model = ToneModel()
    async with local_server(model, batch_rows=1) as server, proxy_to(server) as proxy:
        calls = count()
        model.hook = lambda rows: next(calls) == 8 and model.gate.clear()
        try:
            await visitor.open(proxy.http)
            await visitor.choose(wav(script, 8000))
            await expect(visitor.finals.first).to_have_text("w0")
            proxy.go_down()
            await expect(visitor.activity).to_contain_text("Reconnecting")
        finally:
            model.hook = None
            model.gate.set()
        proxy.target = server
        assert await visitor.words_when_done() == words_of(script)


async def test_a_silent_connection_is_replaced(visitor, tones):
    async with proxy_to(tones) as proxy:
        await visitor.page.clock.install()
        await visitor.open(proxy.http)
        await visitor.play([1, 5.0, 2])
        await expect(visitor.finals).to_have_text(["w1"])
        proxy.deaf = True
        await visitor.page.clock.fast_forward(6000)
        await expect(visitor.activity).to_have_text("Finishing…")
        proxy.target = None
        await visitor.page.clock.fast_forward(21_000)
        await expect(visitor.activity).to_contain_text("Reconnecting")
        proxy.target, proxy.deaf = tones, False
        assert await visitor.words_when_done() == ["w1", "w2"]


@pytest.mark.parametrize("ending", ["pressed again", "waited"])
async def test_after_a_stop_in_an_outage_the_words_stay_and_the_audio_can_be_saved_or_retried(
    visitor, tones, ending
):
    page, script = visitor.page, [1, 0.8, *range(2, 12)]
    async with proxy_to(tones) as proxy:
        await page.clock.install()
        await visitor.open(proxy.http)
        await visitor.play([*script, 60.0])
        await expect(page.locator(".partial .text")).to_contain_text("w2")
        proxy.go_down()
        await expect(visitor.activity).to_contain_text("Reconnecting")
        await page.clock.fast_forward(6000)
        await expect(visitor.transcript.locator(".summary")).to_have_text(re.compile(r"^0:(0[6-9]|[1-5])"))
        await visitor.press("Stop")
        await expect(page.locator("#record")).to_have_text("Stop waiting")
        if ending == "waited":
            await page.clock.fast_forward(310_000)
            await expect(visitor.problem).to_contain_text("cannot be reached")
        else:
            await page.clock.fast_forward(1100)
            await visitor.press("Stop waiting")
        await expect(visitor.notes).to_contain_text("has not been transcribed")
        assert (await visitor.download("text"))[1].startswith("w1\nw2")

        async with page.expect_download() as started:
            await visitor.press("Save audio")
        saved = read_audio(await (await started.value).path()).tobytes()
        assert text_of(await exchange(tones, [saved])).split() == words_of(script)[1:]

        proxy.target = tones
        await visitor.press("Try again")
        await expect(visitor.notes).to_be_empty()
        assert await visitor.words_when_done() == words_of(script)
        assert await visitor.transcript.locator(".time").all_text_contents() in (
            ["0:00", "0:00"],
            ["0:00", "0:01"],
        )


async def test_with_the_server_down_it_is_blamed_and_not_the_microphone_until_it_is_back(visitor, tones):
    await visitor.page.context.grant_permissions(["microphone"])
    async with proxy_to(tones) as proxy:
        await visitor.open(proxy.http)
        proxy.go_down()
        for act in (visitor.press("Record"), visitor.press("Play the sample"), visitor.choose(wav([1]))):
            await act
            await expect(visitor.problem).to_contain_text("The server cannot be reached")
            await expect(visitor.activity).to_have_text("Stopped")
        proxy.target = tones
        await expect(visitor.problem).to_be_empty()


async def test_a_full_or_warming_server_is_explained(visitor):
    async with local_server(max_sessions=1) as server:
        await visitor.open(server.http)
        async with dial(server):
            await visitor.play([1])
            await expect(visitor.problem).to_contain_text("The server is full")
        await until(lambda: not server.service.holding_slots())

        batcher, server.service.batcher = server.service.batcher, None
        await visitor.press("Play the sample")
        await expect(visitor.problem).to_contain_text("still loading its model")
        server.service.batcher = batcher
        await visitor.press("Play the sample")
        assert await visitor.words_when_done() == ["w1"]
