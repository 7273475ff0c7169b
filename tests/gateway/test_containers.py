"""Containers on /v1/stream, and files through the same pipeline."""

import asyncio
import io
import json
import random
import struct
import threading
from contextlib import aclosing

import av
import numpy as np
import pytest

from tests.fakes import pcm, say, words_of
from tests.gateway.jobs.media import KINDS, encode
from tests.servers import local_server, until
from tests.wire import END, FINALIZE, chunks, dial, exchange, of_type, read_until, text_of, wer
from tutti.events import Error, Final
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.settings import Limits
from tutti_server.gateway.streams.files import transcribe_file
from tutti_server.session.options import Options

SCRIPT = [0.3, 1, 2, 3, 0.9, 40, 41, 0.9, 7, 7, 7, 0.9]
TEXT = " ".join(words_of(SCRIPT))


def send(server, messages, **options):
    return exchange(server, messages, encoding="container", **options)


async def run_file(server, path, **options):
    return [event async for event in transcribe_file(server.service, path, Options(**options), "")]


def codes(events):
    return [event["code"] for event in of_type(events, "error")]


def wav_header(size, rate=16_000):
    fields = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return b"RIFF%bWAVEfmt %bdata%b" % (
        struct.pack("<I", min(size + 36, 2**32 - 1)),
        fields,
        struct.pack("<I", size),
    )


def flac_at_one_hertz():
    with av.open(file := io.BytesIO(), "w", format="flac") as container:
        stream = container.add_stream("flac", rate=1, layout="mono", options={"frame_size": "4096"})
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.int16), "s16", "mono")
        frame.sample_rate = 1
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


@pytest.mark.parametrize("kind", KINDS)
async def test_finals_are_the_same_however_the_bytes_are_cut(kind):
    data, chance = encode(say(SCRIPT), kind), random.Random(1)
    cuts = sorted({*range(60), *chance.sample(range(len(data)), 100), len(data)})
    async with local_server() as server:
        whole = await send(server, [data])
        async with dial(server, encoding="container") as socket:
            for start, end in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
                await socket.send(data[start:end])
                await asyncio.sleep(0.0005)
            await socket.send(END)
            cut = await read_until(socket)
    assert text_of(whole) == TEXT
    assert of_type(cut, "final") == of_type(whole, "final")
    assert of_type(cut, "ack")[-1]["bytes"] == len(data)
    assert (codes(cut), cut[-1]["type"]) == ([], "done")


@pytest.mark.parametrize("kind", KINDS)
async def test_a_partial_comes_from_the_first_bytes(kind):
    data = encode(say(list(range(26))), kind)
    # FFmpeg holds ten frames of FLAC back.
    share = 0.2 if kind == "flac" else 0.11
    async with local_server() as server, dial(server, encoding="container") as socket:
        await socket.send(data[: int(share * len(data))])
        async with asyncio.timeout(30):
            assert (await read_until(socket, "partial"))[-1]["text"].startswith("w0")


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF])
async def test_a_wav_of_unknown_length_gives_the_finals_of_its_samples(size):
    first, second = pcm(say([1, 2], 8000)), pcm(say([3, 0.8, 4], 8000))
    async with local_server() as server:
        raw = await exchange(server, [first, FINALIZE, second], sample_rate=8000)
        wav = await send(server, [wav_header(size, 8000), first, FINALIZE, second])
    assert [final["text"] for final in of_type(wav, "final")] == ["w1 w2", "w3", "w4"]
    assert of_type(wav, "final") == of_type(raw, "final")


async def test_finalize_keeps_its_place_among_the_bytes():
    data = encode(say([1, 2, 0.4, 3, 4]), "webm")
    middle = len(data) // 2
    async with local_server() as server:
        events = await send(server, [FINALIZE, data[:middle], FINALIZE, data[middle:]], endpoint_ms=3000)
    told = [event.get("text", "|") for event in events if event["type"] in ("final", "finalized")]
    assert told == ["|", "w1 w2", "|", "w3 w4"]


async def test_a_configure_before_the_header_holds_for_the_audio_after_it():
    messages = ['{"type":"configure","language":"xx"}', '{"type":"configure","language":"fr"}']
    languages = set()
    async with local_server() as server:
        server.model.hook = lambda rows: languages.update(row.language for row in rows)
        events = await send(server, [*messages, encode(say([1, 2]), "webm")])
    assert [event["type"] for event in events[1:3]] == ["error", "configured"]
    assert (text_of(events), languages) == ("w1 w2", {"fr"})


async def test_other_tracks_are_noticed_and_track_picks_one(tmp_path):
    with av.open(tmp_path / "two.mka", "w", format="matroska") as container:
        tracks = [container.add_stream("flac", rate=16_000, layout="mono") for _ in range(2)]
        for word, track in enumerate(tracks):
            frame = av.AudioFrame.from_ndarray(
                np.frombuffer(pcm(say([word, 0.6])), "<i2")[None], "s16", "mono"
            )
            frame.sample_rate, frame.pts = 16_000, 0
            container.mux(track.encode(frame) + track.encode(None))
    data = (tmp_path / "two.mka").read_bytes()
    async with local_server() as server:
        first, second, third = [
            await send(server, [data], **each) for each in ({}, {"track": 1}, {"track": 2})
        ]
        filed = await run_file(server, tmp_path / "two.mka") + await run_file(
            server, tmp_path / "two.mka", track=1
        )
    assert (text_of(first), codes(first), text_of(second), codes(second)) == (
        "w0",
        ["other_tracks"],
        "w1",
        [],
    )
    assert (codes(third), "track" in third[-1]["message"]) == (["bad_audio"], True)
    told = [
        each.code if isinstance(each, Error) else each.text
        for each in filed
        if isinstance(each, Error | Final)
    ]
    assert told == ["other_tracks", "w0", "w1"]


async def test_a_block_of_250_mb_is_refused_before_it_is_read():
    webm = encode(say([1, 2]), "webm", seekable=False)
    unsized_cluster, timestamp = b"\x1f\x43\xb6\x75\xff", b"\xe7\x81\x00"
    block = b"\xa3" + (1 << 56 | 250_000_000).to_bytes(8) + b"\x81\x00\x00\x80"
    head = webm[: webm.index(unsized_cluster[:4])] + unsized_cluster + timestamp + block
    async with local_server() as server, dial(server, encoding="container") as socket, asyncio.timeout(30):
        await socket.send(head + bytes(2**20))
        assert codes(await read_until(socket)) == ["bad_audio"]


async def test_a_session_with_no_bytes_ends_well():
    async with local_server() as server:
        assert [event["type"] for event in await send(server, [b""])] == ["ready", "done"]


@pytest.mark.parametrize("kind", ["wav", "flac"])
async def test_each_channel_of_a_container_can_be_a_source(kind):
    stereo = np.stack([say([1, 2, 1.52]), say([0.76, 0.76, 8, 9])], axis=1)
    async with local_server() as server:
        events = await send(server, [encode(stereo, kind)], split_channels="true")
    assert {final["channel"]: final["text"] for final in of_type(events, "final")} == {0: "w1 w2", 1: "w8 w9"}


async def test_a_container_survives_a_dropped_connection():
    data = encode(say(SCRIPT), "webm")
    async with local_server() as server:
        unbroken = await send(server, [data])
        socket = await dial(server, encoding="container", resumable="true")
        await socket.send(data[: len(data) // 2])
        before = await read_until(socket, "final")
        socket.transport.abort()
        async with dial(server, resume=before[0]["resume_token"], seq=before[-1]["seq"]) as socket:
            await socket.send(data[json.loads(await socket.recv())["received_bytes"] :])
            await socket.send(END)
            after = await read_until(socket)
    finals = [final | {"seq": 0} for final in of_type(before + after, "final")]
    assert finals == [final | {"seq": 0} for final in of_type(unbroken, "final")]


async def test_bytes_that_hold_no_sound_are_acknowledged_too():
    header = wav_header(0)[:30]
    async with local_server() as server, dial(server, encoding="container") as socket:
        await socket.send(header)
        assert (await read_until(socket, "ack"))[-1]["bytes"] == len(header)


async def test_a_small_file_that_expands_waits_for_the_model_and_its_thread_ends_with_it():
    minutes = encode(say([1, 0.7] * 200), "ogg")
    async with local_server(limits=Limits(audio_queued_s=3)) as server:
        server.model.gate.clear()
        try:
            async with dial(server, encoding="container") as socket:
                await socket.send(minutes)
                await read_until(socket, "speech_end")
                await asyncio.sleep(0.3)
                [stream] = server.service.holding_slots()
                assert stream.taken_s < 10
        finally:
            server.model.gate.set()
        await until(lambda: all(thread.name != "tutti-decoder" for thread in threading.enumerate()))


async def test_what_the_decoder_holds_gets_its_final_when_the_server_drains():
    data = encode(say([1, 2, 3, 4, 5]), "flac")
    async with local_server(drain_s=0) as server, dial(server, encoding="container") as socket:
        await socket.send(data)
        events = []
        while not events or events[-1]["bytes"] < len(data):
            events += await read_until(socket, "ack")
        _, rest = await asyncio.gather(server.service.drain(), read_until(socket))
    assert (text_of(events + rest), codes(rest)) == ("w1 w2 w3 w4 w5", ["draining"])


@pytest.mark.parametrize("kind", KINDS)
async def test_a_container_declared_as_pcm_is_told_the_way_out(kind):
    async with local_server() as server:
        events = await exchange(server, [encode(say([1]), kind)])
    assert codes(events) == ["bad_audio"]
    assert "encoding=container" in events[-1]["message"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a shopping list\n" * 20, "not audio"),
        (bytes(100_000), "not audio"),
        (wav_header(3200) + bytes(3200) + b"more" * 100, "one container"),
        (encode(say(SCRIPT * 4), "m4a"), "fragmented MP4"),
        (flac_at_one_hertz(), "1 Hz is too low"),
    ],
    ids=["text", "pcm", "more after its end", "MP4 with its index last", "1 Hz"],
)
async def test_what_cannot_be_streamed_is_refused_by_name(data, cause):
    async with local_server() as server:
        events = await send(server, [data])
    assert codes(events) == ["bad_audio"]
    assert cause in events[-1]["message"]


@pytest.mark.parametrize(
    ("kind", "states_length"), [*((kind, True) for kind in KINDS), ("webm", False), ("flac", False)]
)
async def test_a_truncated_file_gives_what_it_holds_and_says_so(kind, states_length, tmp_path):
    data = encode(say([1, 2, 0.9, *range(10, 20)]), kind, seekable=states_length)
    path = tmp_path / "cut"
    path.write_bytes(data[: len(data) // 2 + 21])
    async with local_server() as server:
        streamed, filed = await send(server, [path.read_bytes()]), await run_file(server, path)
    assert text_of(streamed).startswith("w1 w2 w10 w11")
    assert (codes(streamed), streamed[-1]["type"]) == (["damaged_audio"], "done")
    assert [event.text for event in filed if isinstance(event, Final)][0] == "w1 w2"  # noqa: RUF015
    [warning] = [event.message for event in filed if isinstance(event, Error)]
    assert "cut short" in warning
    assert str(tmp_path) not in warning


async def test_a_playlist_opens_no_other_file_and_no_url(tmp_path, monkeypatch):
    (tmp_path / "other.mp3").write_bytes(encode(say([1, 2]), "mp3"))
    monkeypatch.chdir(tmp_path)
    visits = []
    bait = await asyncio.start_server(lambda _, writer: visits.append(writer.close()), "127.0.0.1", 0)
    url = f"http://127.0.0.1:{bait.sockets[0].getsockname()[1]}/other.mp3"
    async with bait, local_server() as server:
        for target in ("other.mp3", tmp_path / "other.mp3", url):
            for playlist in (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
                f"ffconcat version 1.0\nfile '{target}'\n",
            ):
                (tmp_path / "list.m3u8").write_text(playlist)
                events = await send(server, [playlist.encode()])
                assert (codes(events), text_of(events)) == (["bad_audio"], "")
                with pytest.raises(Refusal, match="not audio"):
                    await run_file(server, tmp_path / "list.m3u8")
    assert not visits


async def test_every_real_variant_decodes_to_its_stated_length_or_is_refused_by_name(speech):
    async with local_server() as server:
        for clip in speech("formats"):
            before_s = server.service.stats.audio_s
            events = await send(server, chunks(clip.path.read_bytes(), 50_000))
            streamed_s = server.service.stats.audio_s - before_s
            if clip.row["streams"].startswith("pcm_f24le"):
                assert "24-bit samples in 4 bytes" in events[-1]["message"]
                continue
            filed = await run_file(server, clip.path)
            assert events[-1]["type"] == "done", clip.path.name
            assert streamed_s == pytest.approx(filed[-1].duration_s, abs=0.02), clip.path.name
            assert not codes(events), clip.path.name
            assert not any(isinstance(event, Error) for event in filed), clip.path.name
            if clip.row["seconds"] != "none":
                assert streamed_s == pytest.approx(float(clip.row["seconds"]), abs=0.02), clip.path.name


async def test_a_long_file_runs_at_bulk_rank_in_no_session_slot_and_is_counted(tmp_path):
    (tmp_path / "a").write_bytes(encode(say(SCRIPT), "m4a"))
    async with local_server(max_sessions=1, limits=Limits(live_file_s=2)) as server, dial(server):
        events = await run_file(server, tmp_path / "a")
        status = await server.status()
    assert " ".join(event.text for event in events if isinstance(event, Final)) == TEXT
    assert {row["rank"] for batch in status["batches"]["recent"] for row in batch["rows"]} == {"bulk"}
    assert status["finals"]["total"] == 3


async def test_files_are_limited_in_number_and_length(tmp_path):
    (tmp_path / "short").write_bytes(encode(say([1]), "wav"))
    (tmp_path / "long").write_bytes(encode(say(SCRIPT), "webm"))
    async with local_server(limits=Limits(files_at_once=1, file_s=2)) as server:
        async with aclosing(transcribe_file(server.service, tmp_path / "short", Options(), "")) as first:
            await anext(first)
            with pytest.raises(Refusal, match="1 files are at work"):
                await run_file(server, tmp_path / "short")
        with pytest.raises(Refusal, match="longer than"):
            await run_file(server, tmp_path / "long")


@pytest.mark.parametrize("kind", ["webm", "mp4"])
async def test_real_speech_in_a_recorders_container_is_transcribed(server, hello, kind):
    events = await send(server, chunks(encode(hello.audio, kind), 1000))
    assert wer(hello.text, text_of(events)) < 10


async def test_an_open_turn_before_the_header_is_refused_and_not_lost():
    messages = ['{"type":"configure","open_turn":{"words":[]}}', encode(say([1]), "flac")]
    async with local_server() as server:
        events = await exchange(server, messages, encoding="container", turns=True)
    assert "raw audio" in of_type(events, "error")[0]["message"] and text_of(events) == "w1"
