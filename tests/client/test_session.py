import asyncio
import io
import subprocess
import sys
import time
from contextlib import aclosing
from http import HTTPStatus

import numpy as np
import pytest
from websockets.asyncio.server import serve

import tutti
from tests.client.tools import assert_one_session, closed_port, collect, stereo, words, write_audio
from tests.fakes import pcm, say
from tests.servers import local_server, until
from tests.wire import chunks, wer
from tutti.connection import Server
from tutti.ledger import BUFFER_S

AUDIO = say([1, 2, 1.0, 3])
TEXTS = ["w1 w2", "w3"]


async def texts(audio, url, **options):
    return [final.text async for final in tutti.transcribe(audio, url, **options)]


async def test_files_streams_arrays_and_chunks_give_the_same_text(tones, tmp_path):
    async def arriving():
        for chunk in chunks(pcm(AUDIO), 333):
            yield chunk

    path, raw = write_audio(tmp_path / "a.wav", AUDIO), tmp_path / "a.raw"
    raw.write_bytes(pcm(say([1, 2, 1.0, 3], 8000)))
    samples = np.frombuffer(pcm(AUDIO), np.int16)
    for audio in (
        path,
        str(path),
        io.BytesIO(path.read_bytes()),
        pcm(AUDIO),
        samples,
        [b"", samples],
        arriving(),
    ):
        assert await texts(audio, tones.url) == TEXTS
    assert await texts(AUDIO, tones.url, encoding="pcm_f32le") == TEXTS
    assert await texts(raw, tones.url, encoding="pcm_s16le", sample_rate=8000) == TEXTS


async def test_options_reach_the_server_and_events_come_typed(tones, tmp_path):
    path = write_audio(tmp_path / "a.wav", stereo(say([1], 8000), say([0.5, 2], 8000)), 8000)
    options = {"hint": ["a&b=c", "naïve"], "language": None, "split_channels": True}
    events = await collect(tutti.stream(path, f"{tones.url}/v1/stream?endpoint_ms=700", **options))
    assert (events[0].hint, events[0].endpoint_ms, events[0].sample_rate) == (("a&b=c", "naïve"), 700, 8000)
    assert (words(events, 0), words(events, 1)) == (["w1"], ["w2"])
    assert_one_session(events, [0, 1])


async def test_paced_audio_is_never_sent_before_its_time(tones):
    start = time.monotonic()
    async for ack in tutti.stream(pcm(AUDIO), tones.url, speed=8):
        assert not isinstance(ack, tutti.Ack) or ack.bytes / 32000 / 8 <= time.monotonic() - start + 0.01


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ws://127.0.0.1:9/v1/stream/", "ws://127.0.0.1:9"),
        (" HTTP://localhost:9/ ", "ws://localhost:9"),
        ("https://asr.example/tutti/v1/stream?language=en", "wss://asr.example/tutti"),
        ("localhost:9", "ws://localhost:9"),
        ("localhost", "ws://localhost:8000"),
        ("[::1]:9/v1", "ws://[::1]:9"),
    ],
)
def test_a_url_is_read_as_its_user_meant_it(typed, meant):
    assert Server(typed, None).url == meant


@pytest.mark.parametrize(
    "url", ["", "ftp://a", "ws://", "a:port", "a:99999", "[::1", "a b", "a..b", "ws://u:secret@a"]
)
def test_a_bad_url_is_refused_without_showing_a_password(url):
    with pytest.raises(tutti.OptionError, match="URL") as caught:
        tutti.connect(url)
    assert "secret" not in str(caught.value)


async def test_loopback_ignores_a_proxy(tones, monkeypatch):
    with closed_port() as held:
        for name in ("ws_proxy", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{held.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert await texts(pcm(AUDIO), tones.http) == TEXTS


async def test_no_server_and_tls_to_a_plain_one_are_each_named(tones):
    with closed_port() as held, pytest.raises(tutti.UnreachableError, match="tutti serve"):
        await texts(b"", f"127.0.0.1:{held.getsockname()[1]}")
    with pytest.raises(tutti.UnreachableError, match="ws://"):
        await texts(b"", f"wss://127.0.0.1:{tones.port}")
    with pytest.raises(tutti.UnreachableError, match="check the URL"):
        await texts(b"", f"{tones.url}/elsewhere")


async def test_a_redirect_is_not_followed_and_another_kind_of_server_is_named(tones):
    def redirect(connection, request):
        if request.path.startswith("/moved"):
            response = connection.respond(HTTPStatus.FOUND, "")
            response.headers["Location"] = f"{tones.url}/v1/stream"
            return response
        return None

    async with serve(lambda socket: socket.send("hello"), "127.0.0.1", 0, process_request=redirect) as other:
        url = f"127.0.0.1:{other.sockets[0].getsockname()[1]}"
        with pytest.raises(tutti.UnreachableError, match="302"):
            await texts(b"", f"{url}/moved")
        with pytest.raises(tutti.SessionError, match="protocol"):
            await texts(b"", url)
    assert tones.service.stats.sessions == 0


async def test_the_key_comes_from_the_argument_or_the_environment_and_is_never_shown(monkeypatch):
    async with local_server(api_key=("right",)) as server:
        with pytest.raises(tutti.AuthError, match="needs an API key"):
            await texts(b"", server.url)
        monkeypatch.setenv("TUTTI_API_KEY", "right\n")
        assert await texts(pcm(AUDIO), server.url) == TEXTS
        for key, kind in (("secret", tutti.AuthError), ("secret\r\nX: y", tutti.OptionError)):
            with pytest.raises(kind) as caught:
                await texts(b"", server.url, api_key=key)
            assert "secret" not in str(caught.value)


async def test_a_full_server_says_when_to_retry_and_a_closed_session_frees_its_place_at_once():
    async with local_server(max_sessions=1) as server:
        async with aclosing(tutti.stream(pcm(say([1] * 100)), server.url, speed=1)) as events:
            await anext(events)
            with pytest.raises(tutti.BusyError, match=r"full.*retry after \d+ s") as caught:
                await texts(b"", server.url)
        assert caught.value.code == "overloaded" and caught.value.retry_after_s > 0
        await until(lambda: not server.service.holding_slots(), server.service.settings.limits.resume_s / 2)


@pytest.mark.parametrize(
    ("audio", "options", "kind", "cause"),
    [
        (b"", {"sample_rate": 7}, tutti.OptionError, "sample_rate 7"),
        (b"", {"langauge": "en"}, tutti.OptionError, "langauge"),
        (b"", {"speed": 0}, tutti.OptionError, "speed"),
        ("a.wav", {"sample_rate": 8000}, tutti.OptionError, "encoding"),
        ("missing.wav", {}, tutti.AudioError, "missing.wav"),
        ("missing.raw", {"encoding": "mulaw"}, tutti.AudioError, "missing.raw"),
        (b"RIFF\0\0\0\0WAVEfmt ", {}, tutti.AudioError, "WAV header"),
        (AUDIO, {}, tutti.AudioError, "float32 is not pcm_s16le"),
        (["text"], {}, tutti.AudioError, "not str"),
        (None, {}, tutti.AudioError, "not NoneType"),
    ],
)
async def test_bad_input_raises_one_typed_error_that_names_it(tones, audio, options, kind, cause):
    with pytest.raises(kind, match=cause):
        await texts(audio, tones.url, **options)


async def test_audio_after_the_end_is_refused_and_the_session_finishes(tones):
    async with tutti.connect(tones.url) as session:
        await session.send(pcm(AUDIO))
        await session.end()
        await session.end()
        with pytest.raises(tutti.SessionError, match="ended"):
            await session.send(b"\0\0")
        assert words(await collect(session)) == ["w1", "w2", "w3"]


async def test_a_source_that_breaks_off_still_gets_its_finals(tones):
    def breaking():
        yield pcm(AUDIO)
        raise OSError("unplugged")

    heard = []
    with pytest.raises(OSError, match="unplugged"):
        async for final in tutti.transcribe(breaking(), tones.url):
            heard.append(final.text)
    assert heard == TEXTS


async def test_a_failed_segment_raises_after_the_other_finals(tones):
    def fail_on_w1(rows):
        if any(tones.model._hear(row.audio).text == "w1 w2" for row in rows):
            raise RuntimeError("no luck")

    tones.model.hook, heard = fail_on_w1, []
    with pytest.raises(tutti.SessionError, match=r"segment 0.*no luck"):
        async for final in tutti.transcribe(pcm(AUDIO), tones.url):
            heard.append(final.text)
    assert heard == ["w3"]


async def test_a_slow_server_holds_the_sender_back_and_nothing_piles_up(tones):
    block, sent_s = pcm(say([5, 6, 1.24], 8000)), 0

    async def send_all():
        nonlocal sent_s
        while sent_s < 2 * BUFFER_S:
            await session.send(block)
            sent_s += 2
        await session.end()

    tones.model.gate.clear()
    async with tutti.connect(tones.url, sample_rate=8000) as session:
        sending = asyncio.create_task(send_all())
        [stream] = tones.service.holding_slots()
        await until(lambda: sent_s >= BUFFER_S and stream.received_bytes > 100 * 16000)
        await asyncio.sleep(0.2)
        assert sent_s <= BUFFER_S + 2
        assert stream.received_bytes - stream.pump.session.taken_bytes <= session.ready.window_bytes
        tones.model.gate.set()
        await sending
        assert words(await collect(session)) == ["w5", "w6"] * BUFFER_S


async def test_a_caller_who_never_reads_gets_an_error_and_not_endless_memory(tones, monkeypatch):
    monkeypatch.setattr("tutti.client.MAX_UNREAD_EVENTS", 20)
    async with tutti.connect(tones.url) as session:
        with pytest.raises(tutti.SessionError, match="unread"):
            while True:
                await session.send(pcm(AUDIO))


async def test_the_blocking_client_does_what_the_async_one_does(tones):
    def use():
        assert [final.text for final in tutti.sync.transcribe(iter([pcm(AUDIO)]), tones.url)] == TEXTS
        with tutti.sync.connect(tones.url, partial_ms=0) as session:
            session.send(pcm(say([4])))
            session.finalize()
            session.end()
            assert [event.type for event in session][-3:] == ["final", "finalized", "done"]
        with pytest.raises(tutti.SessionError, match="ended"):
            session.send(b"")
        with pytest.raises(tutti.OptionError), tutti.sync.connect(tones.url, channels=0):
            pass
        next(tutti.sync.stream(pcm(AUDIO), tones.url, speed=0.01))

    await asyncio.to_thread(use)
    await until(lambda: not tones.service.holding_slots())


async def test_a_program_that_leaves_a_stream_open_exits_and_has_imported_nothing_heavy(tones):
    program = f"""
import sys, time, tutti
events = tutti.sync.stream(iter(lambda: time.sleep(999), 0), {tones.url!r})
print(next(events).type, *{{"torch", "av", "numpy", "tutti_server"}} & set(sys.modules))
"""
    done = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", program], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "ready\n", "")


@pytest.mark.parametrize(
    ("example", "clips"),
    [("transcribe_file", ["hello"]), ("live_captions", ["hello"]), ("push_to_talk", ["weather", "garden"])],
)
def test_the_examples_print_the_samples_words(server, samples, tmp_path, example, clips):
    command = [sys.executable, "-m", f"tutti.samples.{example}", server.url]
    lines = subprocess.check_output(command, text=True, cwd=tmp_path).splitlines()
    heard = " ".join(line.lstrip(" .0123456789") for line in lines if not line.startswith("  ..."))
    assert wer(" ".join(clip.text for clip in samples if clip.path.stem in clips), heard) < 10
