import asyncio
from contextlib import AsyncExitStack
from itertools import cycle, pairwise
from random import Random

import jiwer
import numpy as np
import pytest

import tutti
from tests.client.tools import (
    assert_one_session,
    collect,
    only,
    proxy_to,
    random_cuts,
    stereo,
    words,
    write_audio,
)
from tests.fakes import pcm, random_script, say, words_of
from tests.servers import ServerProcess, local_server, until
from tests.wire import chunks, normalize
from tutti.events import Ready
from tutti.ledger import Ledger

pytestmark = pytest.mark.usefixtures("quick_retries")


def random_steps(random, audio):
    """Audio cut at any byte, with a finalize here and there in the silence between words."""
    frames, steps, start = audio.reshape(len(audio), -1), [], 0
    quiet = [at for at in range(400, len(audio) - 400, 800) if not frames[at - 400 : at + 400].any()]
    for stop in [*sorted(random.choices(quiet, k=4)), len(audio)]:
        steps += [*chunks(pcm(frames[start:stop]), random.randint(2001, 9001)), "finalize"]
        start = stop
    return steps


async def perform(session, steps, between=None):
    reading = asyncio.create_task(collect(session))
    for step in steps:
        await (session.finalize() if step == "finalize" else session.send(step))
        if between:
            await between()
    await session.end()
    return await reading


@pytest.mark.parametrize("seed", range(8))
async def test_a_session_cut_at_random_bytes_gives_the_events_of_an_unbroken_one(tones, seed):
    random = Random(seed)
    steps = random_steps(random, say(random_script(random, 8)))
    async with tutti.connect(tones.url) as session:
        unbroken = await perform(session, steps)
    async with proxy_to(tones) as proxy, tutti.connect(proxy.url) as session:
        proxy.next_cut = random_cuts(random)
        proxy.cut_all()
        events = await perform(session, steps, lambda: asyncio.sleep(0.002))
    assert session.resumes and not session.restarts
    assert_one_session(events)
    for kind in (tutti.Final, tutti.SpeechStart, tutti.SpeechEnd, tutti.Finalized):
        assert only(events, kind) == only(unbroken, kind)


@pytest.mark.parametrize("seed", range(18))
async def test_a_session_moved_between_servers_loses_and_doubles_nothing(seed):
    random = Random(seed)
    rate, split = [16000, 8000, 44100][seed % 3], bool(seed % 2)
    scripts = [random_script(random, 6, most_words=10) for _ in range(1 + split)]
    sides = [say(script, rate) for script in scripts]
    steps = random_steps(random, stereo(*sides) if split else sides[0])
    options = {"sample_rate": rate, "channels": len(sides), "split_channels": split, "max_segment_s": 3}
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(local_server()) for _ in range(2)]
        ports = cycle(server.port for server in reversed(servers))
        proxy = await stack.enter_async_context(proxy_to(servers[0]))
        session = await stack.enter_async_context(tutti.connect(proxy.url, **options))
        moves = set(random.sample(range(len(steps)), 6))
        counter = iter(range(len(steps)))

        async def between():
            await asyncio.sleep(0.001)
            if next(counter) in moves:
                restarts, proxy.target = session.restarts, next(ports)
                proxy.cut_all()
                await until(lambda: session.restarts > restarts)

        events = await perform(session, steps, between)
    assert session.restarts == 6
    channels = [0, 1] if split else [None]
    assert_one_session(events, channels)
    assert len(only(events, tutti.Finalized)) == steps.count("finalize")
    assert only(events, tutti.Ack)[-1].bytes == sum(len(step) for step in steps if step != "finalize")
    for channel, script, side in zip(channels, scripts, sides, strict=True):
        assert words(events, channel) == words_of(script)
        for word in (word for final in only(events, tutti.Final, channel) for word in final.words):
            loud = np.abs(side[round(word.start * rate) : round(word.end * rate)]) > 0
            assert loud.mean() > 0.85, "a word's times are those of the whole stream"


async def test_a_finalize_and_an_end_that_a_lost_server_never_answered_are_answered_once(tones):
    async with local_server() as first, proxy_to(first) as proxy, tutti.connect(proxy.url) as session:
        first.model.gate.clear()
        for word in (1, 2):
            await session.send(pcm(say([word])))
            await session.finalize()
        await session.end()
        await until(lambda: first.service.holding_slots()[0].received_controls == 3)
        proxy.target = tones.port
        proxy.cut_all()
        events = await collect(session)
        first.model.gate.set()
    order = [getattr(each, "text", each.type) for each in events if each.type.startswith(("final", "done"))]
    assert order == ["w1", "finalized", "w2", "finalized", "done"]


@pytest.mark.parametrize("seed", range(4))
async def test_a_draining_server_hands_its_session_to_another(tones, seed):
    random = Random(seed)
    script = random_script(random, 6)
    data = pcm(say(script))
    at = random.randrange(len(data))
    async with (
        local_server(drain_s=0) as first,
        proxy_to(first) as proxy,
        tutti.connect(proxy.url) as session,
    ):
        await session.send(data[:at])
        await until(lambda: first.service.holding_slots()[0].received_bytes == at)
        proxy.target = tones.port
        await first.service.drain()
        events = await perform(session, [data[at:]])
    assert session.restarts == 1
    assert words(events) == words_of(script)


async def test_a_drain_that_finds_no_pause_hands_the_sentence_over_whole(tones):
    data = pcm(say([1.0, 1, 2, 3]))
    async with (
        local_server(drain_s=0) as first,
        proxy_to(first) as proxy,
        tutti.connect(proxy.url) as session,
    ):
        await session.send(data[:56_000])
        await until(lambda: first.service.holding_slots()[0].received_bytes == 56_000)
        proxy.target = tones.port
        await first.service.drain()
        events = await perform(session, [data[56_000:]])
    assert [final.text for final in only(events, tutti.Final)] == ["", "w1 w2 w3"]
    assert only(events, tutti.Final)[1].start == pytest.approx(0.7, abs=0.03)


async def test_a_container_cannot_move_so_a_drain_gives_its_words_and_then_an_error(tmp_path):
    data, events = write_audio(tmp_path / "a.wav", say([1, 2, 3] * 20)).read_bytes(), []
    async with local_server(drain_s=0) as server, tutti.connect(server.url, encoding="container") as session:
        await session.send(data[:320_000])
        while not isinstance(await anext(session), tutti.SpeechStart):
            pass
        await server.service.drain()
        with pytest.raises(tutti.SessionError, match="cannot move to a new session"):
            async for event in session:
                events.append(event)
    assert words(events)[:2] == ["w1", "w2"]


async def test_a_long_silence_is_not_sent_again(tones):
    async with local_server() as first, proxy_to(first) as proxy, tutti.connect(proxy.url) as session:
        await session.send(pcm(say([1, 60.0])))
        await session.finalize()
        while not isinstance(await anext(session), tutti.Finalized):
            pass
        await session.send(pcm(say([1.0])))
        while not isinstance(await anext(session), tutti.Ack):
            pass
        proxy.target, proxy.sent_bytes = tones.port, 0
        proxy.cut_all()
        [final] = only(await perform(session, [pcm(say([2]))]), tutti.Final)
    assert (final.segment, final.text) == (1, "w2")
    assert final.words[0].start == pytest.approx(61.38, abs=0.02)
    assert proxy.sent_bytes < 3 * 32000


async def test_the_client_gives_up_after_its_stated_time_and_keeps_the_finals_it_had():
    async with local_server() as server:
        session = await tutti.connect(server.url, reconnect_s=0.3).__aenter__()
        await session.send(pcm(say([7, 1.0])))
        while not isinstance(final := await anext(session), tutti.Final):
            pass
    with pytest.raises(tutti.UnreachableError, match=r"gave up after 0\.3 s"):
        await collect(session)
    with pytest.raises(tutti.UnreachableError):
        await session.send(b"\0\0")
    await session.__aexit__()
    assert final.text == "w7"


async def test_a_server_that_accepts_and_drops_every_connection_is_not_tried_for_ever(tones):
    async with proxy_to(tones) as proxy, tutti.connect(proxy.url, reconnect_s=0.3) as session:
        proxy.next_cut = lambda: (0, 2000)
        proxy.cut_all()
        await session.send(pcm(say([1, 2, 3])))
        with pytest.raises(tutti.UnreachableError, match="gave up"):
            await collect(session)


async def test_with_reconnecting_off_a_lost_connection_is_an_error(tones):
    async with proxy_to(tones) as proxy, tutti.connect(proxy.url, reconnect_s=0) as session:
        proxy.cut_all()
        with pytest.raises(tutti.UnreachableError, match="was lost"):
            await collect(session)


async def test_a_new_server_that_refuses_the_key_ends_the_session(tones):
    async with (
        local_server(api_key=("k",)) as locked,
        proxy_to(tones) as proxy,
        tutti.connect(proxy.url) as session,
    ):
        proxy.target = locked.port
        proxy.cut_all()
        with pytest.raises(tutti.AuthError):
            await collect(session)


@pytest.mark.parametrize(
    ("encoding", "silence"), [("mulaw", b"\xff"), ("alaw", b"\xd5"), ("pcm_f32le", bytes(4))]
)
def test_a_channel_that_is_ahead_restarts_over_its_encodings_own_silence(encoding, silence):
    options = {"window_bytes": 0, "split_channels": True, "turns": False}
    ledger = Ledger(Ready(session="", model="", encoding=encoding, sample_rate=8000, channels=2, **options))
    sound = b"s" * len(silence)
    ledger.add_audio(sound * 2 * 16)
    ledger.take(tutti.Final(segment=0, text="", start=0, end=0.001, words=(), reason="pause", channel=1))
    ledger.restart()
    ledger.connected({"window_bytes": 2**20})
    assert ledger.next_message() == (sound + silence) * 8 + sound * 2 * 8


async def test_real_speech_through_a_hundred_cut_connections_gives_the_finals_of_an_unbroken_run(
    model, speech
):
    random, sent = Random(0), []
    async with local_server(model, vad="silero") as server, proxy_to(server) as proxy:
        async with tutti.connect(proxy.url, partial_ms=0) as session:
            proxy.next_cut = random_cuts(random)
            proxy.cut_all()
            reading = asyncio.create_task(collect(session))
            clips = iter(clip for clip in speech("read-clean") if clip.row["duration"] < 6)
            while sum(proxy.cuts) < 100 or len(sent) < 4:
                sent.append(next(clips).pcm + bytes(20_000))
                for chunk in chunks(sent[-1], 1601):
                    await session.send(chunk)
                    await asyncio.sleep(0.01)
            await session.end()
            events = await reading
        unbroken = await collect(tutti.stream(sent, server.url, partial_ms=0))
    assert min(proxy.cuts) >= 30 and not session.restarts
    assert len(words(events)) > 20
    assert only(events, tutti.Final) == only(unbroken, tutti.Final)
    assert_one_session(events)


async def test_real_servers_killed_restarted_and_drained_mid_sentence_lose_and_double_no_word(model, speech):
    clips = [clip for clip in speech("read-clean") if 4 < clip.row["duration"] < 6][:4]
    parts = [clip.pcm + bytes(32_000) for clip in clips]
    data = b"".join(parts)
    kill_at, drain_at = len(parts[0]) + 80_001, len(parts[0] + parts[1]) + 125_001
    events = []

    async def hear(byte):
        while not (isinstance(event := await anext(session), tutti.Ack) and event.bytes > byte - 16_000):
            events.append(event)

    async with AsyncExitStack() as stack:
        last = await stack.enter_async_context(local_server(model, vad="silero"))
        first = stack.enter_context(await asyncio.to_thread(ServerProcess))
        proxy = await stack.enter_async_context(proxy_to(first))
        session = await stack.enter_async_context(tutti.connect(proxy.url, partial_ms=0, reconnect_s=500))
        await session.send(data[:kill_at])
        await hear(kill_at)
        first.process.kill()
        first.process.wait()
        await session.send(data[kill_at:drain_at])
        second = stack.enter_context(
            await asyncio.to_thread(ServerProcess, "--drain-s", "0", port=first.port)
        )
        await hear(drain_at)
        proxy.target = last.port
        second.process.terminate()
        assert await asyncio.to_thread(second.process.wait) == 0
        events += await perform(session, [data[drain_at:]])
        unbroken = await collect(tutti.stream(data, last.url, partial_ms=0))
    assert session.restarts == 2
    heard = normalize(" ".join(words(events)))
    changes = jiwer.process_words(normalize(" ".join(clip.row["text"] for clip in clips)), heard)
    assert changes.deletions == 0 and all(a != b for a, b in pairwise(heard.split())), heard
    # The model can mishear a name, or guess how a sentence goes on after a breath.
    assert changes.insertions <= 2 and changes.substitutions <= 2, heard
    assert len(words(events)) > 30
    assert [final.segment for final in only(events, tutti.Final)] == list(
        range(len(only(events, tutti.Final)))
    )
    assert only(events, tutti.Final)[-1].end == pytest.approx(only(unbroken, tutti.Final)[-1].end, abs=0.2)


@pytest.mark.parametrize("seed", range(6))
async def test_turns_and_configured_options_survive_a_move(seed):
    random = Random(seed)
    turns = [[random.randrange(80) for _ in range(3)] for _ in range(4)]
    script = [part for a, b, c in turns for part in (a, 0.7, b, 0.7, c, 2.4)]
    steps = chunks(pcm(say(script)), 12_800)
    languages = []
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(local_server()) for _ in range(2)]
        for server in servers:
            server.model.hook = lambda rows: languages.extend(row.language for row in rows)
        ports = cycle(server.port for server in reversed(servers))
        proxy = await stack.enter_async_context(proxy_to(servers[0]))
        session = await stack.enter_async_context(tutti.connect(proxy.url, turns=True))
        await session.configure(language="fr")
        await session.configure(language="xx")
        moves, counter = set(random.sample(range(len(steps)), 8)), iter(range(len(steps)))

        async def between():
            await asyncio.sleep(0.01)
            if next(counter) in moves:
                restarts, proxy.target = session.restarts, next(ports)
                proxy.cut_all()
                await until(lambda: session.restarts > restarts)

        events = await perform(session, steps, between)
    ended = only(events, tutti.TurnEnd)
    assert [(turn.turn, turn.text.split()) for turn in ended] == list(enumerate(map(words_of, turns)))
    assert [turn.words[0].start for turn in ended] == pytest.approx([4.94 * n for n in range(4)], abs=0.03)
    assert len(only(events, tutti.Configured)) == 1 and set(languages) == {"fr"}
    assert [error.code for error in only(events, tutti.Error)] == ["bad_option"]
