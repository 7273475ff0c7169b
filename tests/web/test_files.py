"""Files in the transcribe view, which the server decodes."""

import io
import re
from base64 import b64encode

import av
import numpy as np
import pytest
from playwright.async_api import expect

from tests.fakes import say, words_of
from tests.gateway.jobs.media import encode
from tests.servers import local_server
from tests.web.visitor import wav
from tutti_server.gateway.settings import Limits

pytestmark = pytest.mark.asyncio(loop_scope="session")

SCRIPT = [1.3, 1, 2, 3, 3.0, 4, 4, 5]


def written(format, codec, rate, *scripts):
    """A file with one audio track for each script."""
    file = io.BytesIO()
    with av.open(file, "w", format=format) as container:
        tracks = [container.add_stream(codec, rate=rate, layout="mono") for _ in scripts]
        for track in tracks:
            track.bit_rate = 96_000
        for track, script in zip(tracks, scripts, strict=True):
            frame = av.AudioFrame.from_ndarray(say(script, rate)[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, 0
            container.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()


def gsm_wav():
    """A second of silence. FFmpeg here reads GSM but cannot write it, so the header is written out."""
    header = b"fmt " + np.array([20, 0x10031, 8000, 1625, 65, 320 << 16 | 2], "<u4").tobytes()
    data = b"data" + (1625).to_bytes(4, "little") + bytes(1626)
    return b"RIFF" + (4 + len(header + data)).to_bytes(4, "little") + b"WAVE" + header + data


def stereo(left, right):
    length = max(len(left), len(right))
    sides = [np.pad(side, (0, length - len(side))) for side in (left, right)]
    return encode(np.stack(sides, axis=1), "wav", seekable=True)


async def transcribed(visitor, content, name):
    await visitor.choose(content, name)
    await expect(visitor.page.locator(".transcript:first-child:not(.active) h2")).to_have_text(name)
    return await visitor.transcript.locator(".who:visible, .text").all_text_contents()


async def test_a_dropped_file_can_be_copied_and_downloaded_and_outlasts_the_next(visitor, tones):
    page = visitor.page
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await visitor.open(tones.http)
    dragged = await page.evaluate_handle(
        """(base64) => {
            const dragged = new DataTransfer();
            const bytes = Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
            dragged.items.add(new File([bytes], "my.talk.wav"));
            return dragged;
        }""",
        b64encode(wav(SCRIPT, 44_100)).decode(),
    )
    await page.dispatch_event("body", "drop", {"dataTransfer": dragged})
    assert await visitor.words_when_done() == words_of(SCRIPT)

    await visitor.press("Copy")
    await expect(visitor.transcript).to_contain_text("Copied")
    assert await page.evaluate("navigator.clipboard.readText()") == "w1 w2 w3\nw4 w4 w5\n"
    assert await visitor.download("text") == ("my.talk.txt", "w1 w2 w3\nw4 w4 w5\n")
    _, srt = await visitor.download("SRT")
    assert re.fullmatch(r"1\n00:00:01,.*\nw1 w2 w3\n\n2\n00:00:05,.*\nw4 w4 w5\n\n", srt)

    await visitor.choose(wav([9]))
    await expect(page.locator(".final .text")).to_have_text(["w9", "w1 w2 w3", "w4 w4 w5"])


async def test_kinds_of_file_that_a_browser_cannot_decode_are_transcribed(visitor, tones):
    await visitor.open(tones.http)
    kinds = {
        "m4a": ("ipod", "alac"),
        "ac3": ("ac3", "ac3"),
        "aiff": ("aiff", "pcm_s16be"),
        "wma": ("asf", "wmav2"),
    }
    for extension, (format, codec) in kinds.items():
        content = written(format, codec, 44_100, [0.5, 1, 2, 0.5])
        assert await transcribed(visitor, content, f"talk.{extension}") == ["w1 w2"]
    await transcribed(visitor, gsm_wav(), "gsm.wav")
    await expect(visitor.transcript.locator(".summary")).to_contain_text("0:01 of 0:01")


async def test_a_stereo_call_gives_both_sides_and_other_stereo_is_heard_once(visitor, tones):
    call = stereo(say([1, 2, 3, 4, 3.0, 5]), say([0.76, 11, 12, 13]))
    await visitor.open(tones.http)
    assert await transcribed(visitor, call, "call.wav") == [
        "Left",
        "w1 w2 w3 w4",
        "Right",
        "w11 w12 w13",
        "Left",
        "w5",
    ]
    assert (await visitor.download("text"))[1] == "[Left] w1 w2 w3 w4\n[Right] w11 w12 w13\n[Left] w5\n"
    assert "[Right] w11" in (await visitor.download("SRT"))[1].replace("W", "w")

    voice = say([1, 2])
    for name, gain in {"same.wav": 1, "panned.wav": 0.3, "one-sided.wav": 0, "opposite.wav": -1}.items():
        assert await transcribed(visitor, stereo(voice, gain * voice), name) == ["w1 w2"]
    await (await visitor.option("A stereo file")).select_option(label="Always label the sides")
    assert await transcribed(visitor, stereo(voice, voice), "split.wav") == [
        "Left",
        "w1 w2",
        "Right",
        "w1 w2",
    ]


async def test_other_tracks_damage_and_silence_are_told_on_the_card(visitor, tones):
    film = written("matroska", "flac", 16_000, [1], [2])
    await visitor.open(tones.http)
    assert await transcribed(visitor, film, "film.mkv") == ["w1"]
    await expect(visitor.notes).to_contain_text("track")
    await (await visitor.option("audio track")).fill("1")
    assert await transcribed(visitor, film, "dubbed.mkv") == ["w2"]
    await visitor.press("Reset options")

    whole = wav([1, 4.0, 2])
    assert await transcribed(visitor, whole[: len(whole) // 2], "cut.wav") == ["w1"]
    await expect(visitor.notes).to_contain_text("cut short")
    assert await transcribed(visitor, wav([1.0]), "silent.wav") == []
    await expect(visitor.notes).to_have_text(re.compile("^No speech was found[^.]*.$"))
    await expect(visitor.activity).to_have_text("No speech")


async def test_files_that_cannot_be_used_are_named_with_the_cause(visitor):
    async with local_server(limits=Limits(upload_bytes=2**20)) as server:
        await visitor.open(server.http)
        await visitor.choose(b"Dear diary\n" * 100, "<b>notes.wav")
        await expect(visitor.problem).to_contain_text("“<b>notes.wav” was not taken")
        await visitor.choose(b"")
        await expect(visitor.problem).to_contain_text("is empty")
        await visitor.choose(wav([40.0]))
        await expect(visitor.problem).to_contain_text("larger than the server takes")
        await expect(visitor.page.locator(".transcript")).to_have_count(0)


async def test_what_is_no_list_of_finals_is_not_formatted(tones):
    final = {"segment": 0, "reason": "end", "start": 0, "end": 1, "text": "a " * 20_000, "words": []}
    bodies = [{"content": b"{"}, {"json": [{"text": 1}]}, {"json": [final]}, {"content": bytes(9 << 20)}]
    answers = [await tones.request("POST", "/page/format?format=srt", **body) for body in bodies]
    assert [answer.status_code for answer in answers] == [400, 400, 413, 413]
