"""The page when the server is cut off, replaced, full or locked."""

import asyncio
import random
from base64 import b64encode

import pytest
from playwright.async_api import expect

from tests.fakes import ToneModel, pcm, random_script, say, words_of
from tests.servers import local_server, until
from tests.web.proxy import proxy_to
from tests.web.visitor import wav
from tests.wire import chunks, dial, exchange, of_type
from tutti_server.gateway.settings import Limits

pytestmark = pytest.mark.asyncio(loop_scope="module")

KEY = "a-key-for-tests-only"
RATE = 44_100

# The page's stream with no view around it, so that a test can feed it piece by piece.
OPEN_STREAM = """async (sampleRate) => {
    const { Stream } = await import("./static/stream.js");
    window.finals = [];
    const onEvent = (event) => event.type === "final" && finals.push(event);
    window.stream = new Stream({ sampleRate, options: [], onEvent });
    window.running = stream.run();
}"""
WRITE = (
    "(base64) => stream.write(new Int16Array(Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)).buffer))"
)
FINISH = "async () => { stream.end(); await running; return finals; }"


@pytest.fixture(autouse=True)
def requests_fail(visitor):
    visitor.expects_failed_requests = True


def received_bytes(server):
    return sum(stream.received_bytes for stream in server.service.holding_slots())


def timed_words(finals):
    words = [word for final in finals for word in final["words"]]
    return [word["word"] for word in words], [word["start"] for word in words]


@pytest.mark.parametrize("restarts", [False, True], ids=["cut", "restarted"])
async def test_connections_lost_at_random_leave_the_words_and_times_of_an_unbroken_run(visitor, restarts):
    chance = random.Random(4)
    script = random_script(chance, 8)
    audio, page = pcm(say(script, RATE)), visitor.page
    async with local_server() as server, proxy_to(server) as proxy:
        unbroken = of_type(await exchange(server, [audio], sample_rate=RATE), "final")
        await visitor.open(proxy.http)
        await page.evaluate(OPEN_STREAM, RATE)
        for piece in chunks(audio, len(audio) // 16 * 2):
            await until(lambda: any(stream.attached for stream in server.service.holding_slots()))
            await page.evaluate(WRITE, b64encode(piece).decode())
            await asyncio.sleep(chance.uniform(0, 0.05))
            proxy.deaf = True
            await asyncio.sleep(chance.uniform(0, 0.02))
            proxy.cut()
            for stream in server.service.holding_slots():
                server.service.leave(stream, for_good=restarts)
        finals = await page.evaluate(FINISH)
        sessions = (await server.status())["sessions"]["total"] - 1

    words, starts = timed_words(finals)
    assert words == words_of(script)
    assert starts == pytest.approx(timed_words(unbroken)[1], abs=0.03)
    assert [final["segment"] for final in finals] == list(range(len(finals)))
    assert sessions > 5 if restarts else sessions == 1
    assert all("/speech/" in url for url in visitor.urls)


@pytest.mark.parametrize("ending", ["killed", "drained"])
async def test_a_server_replaced_during_speech_loses_no_words(visitor, ending):
    script = [1, 0.6, 2, 2, 3, 4, 0.6, 5]
    async with local_server() as old, local_server() as new, proxy_to(old) as proxy:
        await visitor.open(proxy.http)
        await visitor.play(script)
        await expect(visitor.finals.first).to_have_text("w1")
        if ending == "drained":
            await old.service.drain()
        proxy.target = None
        proxy.cut()
        await expect(visitor.activity).to_contain_text("Reconnecting")
        proxy.target = new
        assert await visitor.words_when_done() == words_of(script)


async def test_a_long_file_waits_for_acks_and_a_silent_connection_is_replaced(visitor):
    script = [1, 1.0, 2, 100.0, 3]
    model = ToneModel()
    async with local_server(model, limits=Limits(audio_queued_s=0.1)) as server, proxy_to(server) as proxy:
        await visitor.page.clock.install()
        await visitor.open(proxy.http)
        model.gate.clear()
        try:
            await visitor.choose(wav(script))
            await until(lambda: received_bytes(server) > 0)
            [stream] = server.service.holding_slots()
            await until(lambda: stream.received_bytes > stream.window_bytes)
            await asyncio.sleep(0.2)
            assert stream.received_bytes < 1.2 * stream.window_bytes
            async with visitor.page.expect_websocket(lambda socket: "resume=" in socket.url):
                await visitor.page.clock.fast_forward(21_000)
        finally:
            model.gate.set()
        assert await visitor.words_when_done() == words_of(script)


async def test_a_server_that_never_returns_is_given_up_and_the_words_so_far_stay(visitor, tones):
    async with proxy_to(tones) as proxy:
        await visitor.page.clock.install()
        await visitor.open(proxy.http)
        await visitor.play([1, 60.0])
        await expect(visitor.finals).to_have_text(["w1"])
        proxy.target = None
        proxy.cut()
        await expect(visitor.activity).to_contain_text("Reconnecting")
        await visitor.page.clock.fast_forward(310_000)
        await expect(visitor.problem).to_contain_text("did not come back. Audio after 0:")
        await expect(visitor.finals).to_have_text(["w1"])
        await visitor.choose(wav([1]))
        await expect(visitor.problem).to_contain_text("cannot be reached")


async def test_a_full_or_warming_server_is_explained(visitor):
    async with local_server(max_sessions=1) as server:
        await visitor.open(server.http)
        async with dial(server):
            await visitor.choose(wav([1]))
            await expect(visitor.problem).to_contain_text("The server is full")
        await until(lambda: not server.service.holding_slots())

        batcher, server.service.batcher = server.service.batcher, None
        await visitor.choose(wav([1]))
        await expect(visitor.problem).to_contain_text("still loading its model")
        server.service.batcher = batcher
        await visitor.choose(wav([1]))
        assert await visitor.words_when_done() == ["w1"]


async def enter(page, secret):
    await expect(page.get_by_label("API key or token")).to_be_focused()
    await page.keyboard.insert_text(secret)
    await page.keyboard.press("Enter")


async def test_a_key_is_sent_once_for_a_token_and_kept_nowhere(visitor):
    page, carriers = visitor.page, []
    page.on("request", lambda request: KEY in str(request.headers) and carriers.append(request.url))
    async with local_server(api_key=(KEY,)) as server:
        await visitor.open(server.http)
        await enter(page, "wrong")
        await expect(page.get_by_role("dialog")).to_contain_text("does not accept that")
        await enter(page, f"“{KEY}”")
        await expect(page.get_by_role("dialog")).to_contain_text("Copy it again")
        await enter(page, f" {KEY} ")
        await expect(page.locator("#server-state")).to_have_text("Ready")
        await visitor.choose(wav([1]))
        assert await visitor.words_when_done() == ["w1"]

    assert carriers == [f"{server.http}/v1/tokens?ttl_s=3600"]
    assert not any(KEY in url or "tutti." in url for url in visitor.urls)
    assert await page.locator("#key").input_value() == ""
    assert await page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0


async def test_a_stream_without_a_key_asks_for_one_and_takes_a_token(visitor):
    async with local_server(api_key=(KEY,)) as server:
        made = await server.request(
            "POST", "/v1/tokens?ttl_s=600", headers={"Authorization": f"Bearer {KEY}"}
        )
        await visitor.open(server.http)
        await visitor.press("Not now")
        await visitor.choose(wav([1, 2]))
        await enter(visitor.page, made.json()["token"])
        assert await visitor.words_when_done() == ["w1", "w2"]
