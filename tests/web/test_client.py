"""The JavaScript client in Node, as installed from `npm pack`."""

import asyncio
import random
import subprocess
from base64 import b64encode

import numpy as np
import pytest
import pytest_asyncio

from tests.fakes import pcm, random_script, say, words_of
from tests.gateway.jobs.media import encode, opus_packets
from tests.servers import local_server, until
from tests.web.node import MODULES, shell
from tests.web.proxy import proxy_to
from tests.wire import chunks, dial, exchange, of_type, text_of

pytestmark = pytest.mark.asyncio(loop_scope="session")

KEY = "a key/for=tests"
OPEN = "async (url, options) => (globalThis.session = await connect(url, options)).ready"
SEND = "(audio) => session.send(bytes(audio))"
FINISH = "async () => { await session.end(); return all(session); }"
READ_TO = """async (type) => {
    const events = [];
    for await (const event of session) if (events.push(event) && event.type === type) return events;
}"""


@pytest_asyncio.fixture(loop_scope="session")
async def js(project):
    async with shell(project) as call:
        yield call


def spoken(script):
    return b64encode(pcm(say(script))).decode()


def lose_sessions(server, proxy, *, for_good=True):
    proxy.cut()
    for stream in server.service.holding_slots():
        server.service.leave(stream, for_good=for_good)


def timed_words(finals, channel):
    words = [word for final in finals if final.get("channel") == channel for word in final["words"]]
    return [word["word"] for word in words], [word["start"] for word in words]


@pytest.mark.parametrize("restarts", [False, True], ids=["cut", "restarted"])
@pytest.mark.parametrize("channels", [[None], [0, 1]], ids=["mono", "split"])
async def test_connections_lost_at_random_leave_the_words_and_times_of_an_unbroken_run(
    js, restarts, channels
):
    chance = random.Random(4)
    scripts = [random_script(chance, 8) for _ in channels]
    sides = [say(script, 44_100) for script in scripts]
    audio = pcm(np.stack([np.pad(side, (0, max(map(len, sides)) - len(side))) for side in sides], axis=1))
    options = {"sample_rate": 44_100, "channels": len(channels), "split_channels": len(channels) > 1}
    async with local_server() as server, proxy_to(server) as proxy:
        unbroken = of_type(await exchange(server, [audio], **options), "final")
        await js(OPEN, proxy.http, options)
        for piece in chunks(audio, len(audio) // 8 + 1):
            await until(lambda: any(stream.attached for stream in server.service.holding_slots()))
            await js(SEND, b64encode(piece).decode())
            await asyncio.sleep(chance.uniform(0, 0.05))
            proxy.deaf = True
            await asyncio.sleep(chance.uniform(0, 0.02))
            lose_sessions(server, proxy, for_good=restarts)
        events = await js(FINISH)
        resumes, moves = await js("() => [session.resumes, session.restarts]")

    finals = of_type(events, "final")
    for channel, script in zip(channels, scripts, strict=True):
        words, starts = timed_words(finals, channel)
        assert words == words_of(script)
        assert starts == pytest.approx(timed_words(unbroken, channel)[1], abs=0.03)
        segments = [final["segment"] for final in finals if final.get("channel") == channel]
        assert segments == list(range(len(segments)))
    assert moves > 0 if restarts else (resumes > 0, moves) == (True, 0)
    assert [event["type"] for event in events if event["type"] in ("ready", "done")] == ["ready", "done"]
    assert not any("seq" in event or "resume_token" in event for event in events)


async def test_opus_packets_stay_apart_when_they_are_sent_again(js):
    sent = [b64encode(packet).decode() for packet in opus_packets(say([1, 2, 0.7] * 6, 48_000))]
    async with local_server() as server, proxy_to(server) as proxy:
        await js(OPEN, proxy.http, {"encoding": "opus"})
        for part in chunks(sent, 150):
            await until(lambda: any(stream.attached for stream in server.service.holding_slots()))
            await js("(packets) => packets.forEach((each) => session.send(bytes(each)))", part)
            lose_sessions(server, proxy, for_good=False)
        assert text_of(await js(FINISH)).split() == ["w1", "w2"] * 6
        assert await js("() => session.resumes")


@pytest.mark.parametrize("restarts", [False, True], ids=["cut", "restarted"])
async def test_each_control_is_answered_once_and_accepted_options_outlast_the_connection(js, restarts):
    hints = [f"{number} {'é' * 90}" for number in range(200)]
    async with local_server() as server, proxy_to(server) as proxy:
        heard = []
        server.model.hook = heard.extend
        assert (await js(OPEN, proxy.http, {"hint": hints, "partial_ms": 0}))["hint"] == hints
        await js("() => session.configure({ language: 'fr' })")
        await js("() => session.configure({ language: 'xx' })")
        await js(SEND, spoken([1]))
        await js("() => session.finalize()")
        events = await js(READ_TO, "finalized")
        proxy.deaf = True
        await js(SEND, spoken([2]))
        await js("() => { session.finalize(); session.configure({ hint: null }); }")
        await js(SEND, spoken([1.0, 3]))
        lose_sessions(server, proxy, for_good=restarts)
        events += await js(FINISH)

    told = [event.get("text") or event.get("code") or event["type"] for event in events]
    answers = ["configured", "bad_option", "w1", "finalized", "w2", "finalized", "configured", "w3", "done"]
    assert [each for each in told if each in answers] == answers
    assert {row.language for row in heard} == {"fr"}
    assert (heard[0].hints, heard[-1].hints) == (tuple(hints), ())


@pytest.mark.parametrize("restarts", [False, True], ids=["cut", "restarted"])
async def test_a_turn_is_told_whole_and_once_though_the_connection_is_lost_inside_it(js, restarts):
    options = {"turns": True, "endpoint_ms": 100, "partial_ms": 0}
    before, after = [1, 3.0, 2, 0.25], [3, 3.0, 4]
    async with local_server() as server, proxy_to(server) as proxy:
        unbroken = of_type(await exchange(server, [pcm(say(before + after))], **options), "turn_end")
        await js(OPEN, proxy.http, options)
        await js(SEND, spoken(before))
        events = await js(READ_TO, "turn_end") + await js(READ_TO, "final")
        lose_sessions(server, proxy, for_good=restarts)
        await js(SEND, spoken(after))
        events += await js(FINISH)

    turns = of_type(events, "turn_end")
    assert text_of(events) == "w1 w2 w3 w4"
    assert [(turn["turn"], turn["text"]) for turn in turns] == [(0, "w1"), (1, "w2 w3"), (2, "w4")]
    assert [turn["start"] for turn in turns] == pytest.approx([turn["start"] for turn in unbroken], abs=0.31)


async def test_a_drained_server_hands_over_and_the_token_is_fetched_again_until_it_comes(js):
    keyed = {"api_key": (KEY,)}
    async with local_server(**keyed) as old, local_server(**keyed) as new, proxy_to(old) as proxy:
        await js(
            """async (url, key) => {
                Object.assign(globalThis, { calls: 0, states: [] });
                const token = async () => (++calls === 2 ? Promise.reject(new Error("down too")) : key);
                globalThis.session = await connect(url, { token, onconnection: (up) => states.push(up) });
            }""",
            proxy.http,
            KEY,
        )
        await js(SEND, spoken([1, 1.0]))
        events = await js(READ_TO, "final")
        proxy.target = new
        await old.service.drain()
        await js(SEND, spoken([2]))
        events += await js(FINISH)
        assert (text_of(events), of_type(events, "draining")) == ("w1 w2", [])
        assert await js("() => [calls, states, session.restarts]") == [3, [False, True], 1]


async def test_more_audio_than_is_kept_can_be_sent_before_any_event_is_read(js, tones):
    await js(OPEN, tones.url, {"sample_rate": 8000, "encoding": "pcm_f32le"})
    await js("() => session.send(new Float32Array(8000 * 200))")
    await js(SEND, b64encode(say([7], 8000).tobytes()).decode())
    [final] = of_type(await js(FINISH), "final")
    assert (final["text"], round(final["words"][0]["start"])) == ("w7", 200)


async def test_a_container_resumes_but_says_that_it_cannot_move(js):
    head, tail = chunks(data := encode(say([1, 1.0, 2]), "wav"), len(data) // 2 + 1)
    async with local_server() as server, proxy_to(server) as proxy:
        for for_good in (False, True):
            await js(OPEN, proxy.http, {"encoding": "container"})
            await js(SEND, b64encode(head).decode())
            lose_sessions(server, proxy, for_good=for_good)
            await js(SEND, b64encode(tail).decode())
            outcome = await js(FINISH)
            assert "cannot move" in outcome["message"] if for_good else text_of(outcome) == "w1 w2"


async def test_a_server_that_stays_away_fails_the_session_after_the_events_so_far(js, tones):
    async with proxy_to(tones) as proxy:
        await js(OPEN, proxy.http, {"reconnect_s": 0.3})
        proxy.go_down()
        assert [event["type"] for event in await js(READ_TO, "ready")] == ["ready"]
        assert "gave up after 0.3 s" in (await js("() => all(session)"))["message"]
        assert (await js(SEND, spoken([1])))["code"] == "unreachable"
        assert (await js(OPEN, proxy.http))["code"] == "unreachable"


async def test_each_mistake_is_named_and_closing_frees_the_slot(js):
    async with local_server(api_key=(KEY,), max_sessions=1) as server:

        async def refusal(url=server.http, **options):
            error = await js(OPEN, url, {"token": KEY} | options)
            assert error["name"] == "TuttiError" and KEY not in error["message"]
            return f"{error['code']}: {error['message']}"

        assert (await refusal(token="wrong")).startswith("unauthorized")
        assert "bad_option: sample_rate 7 is outside" in await refusal(sample_rate=7)
        assert "longer than 100 characters" in await refusal(hint=["x" * 3000])
        assert "a key goes in `token`" in await refusal(apiKey=KEY)
        assert "not a string" in await refusal(token={"token": KEY})
        assert "URL is not valid" in await refusal("ftp://127.0.0.1")
        assert "HTTP 40" in await refusal(f"{server.http}/elsewhere")
        assert (await js("() => listen()"))["code"] == "microphone"
        await until(lambda: not server.service.holding_slots())
        async with dial(server, headers={"Authorization": f"Bearer {KEY}"}):
            assert (await refusal()).startswith("overloaded")
        await until(lambda: not server.service.holding_slots())

        await js(OPEN, f" 127.0.0.1:{server.port}/v1/stream?language=fr ", {"token": KEY})
        assert await js("() => session.ready.language") == "fr"
        assert "is not pcm_s16le" in (await js("() => session.send(new Float32Array(9))"))["message"]
        assert "not Blob" in (await js("() => session.send(new Blob())"))["message"]
        assert (
            "fewer hints" in (await js("() => session.configure({ hint: Array(1e4).fill('a') })"))["message"]
        )
        await js("() => session.close()")
        await until(lambda: not server.service.holding_slots(), 10)
        assert (await js(SEND, spoken([1])))["code"] == "after_end"


async def test_usage_gives_the_accounts_audio_or_says_why_not(js):
    async with local_server(api_key=(KEY,)) as server:
        await exchange(server, [bytes(64_000)], headers={"Authorization": f"Bearer {KEY}"})
        ask = "(url, options) => usage(url, options)"
        used = await js(ask, server.url, {"token": KEY})
        assert (used["audio_s"], used["days"][0]["kind"]) == (2, "stream")
        assert (await js(ask, server.url, {"token": KEY, "until": "2020-01-01"}))["days"] == []
        wrong = [{"token": "wrong"}, {"token": KEY, "since": "May"}, {"key": KEY}]
        codes = [(await js(ask, server.url, options))["code"] for options in wrong]
    assert codes == ["unauthorized", "bad_option", "bad_option"]


async def test_the_installed_types_accept_right_use_and_reject_wrong(project):
    (project / "use.ts").write_text("""
        import { connect, TuttiError } from "tutti-asr";
        const session = await connect("ws://127.0.0.1:8000", { language: "en", token: async () => "t" });
        await session.send(new Int16Array(1));
        for await (const event of session) if (event.type === "final") event.words[0].start.toFixed();
        new TuttiError("code", "message").code.length;
        // @ts-expect-error
        await session.configure({ sample_rate: 8000 });
        // @ts-expect-error
        for await (const event of session) event.text;
    """)
    command = [MODULES / ".bin/tsc", "--strict", "--noEmit", "--module", "nodenext", "use.ts"]
    checked = await asyncio.to_thread(subprocess.run, command, cwd=project, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")
