"""Real speech, the real model and the real VAD, through a real server."""

import asyncio
import re
import wave

import jiwer
import numpy as np
import pytest
import soxr

from tests.fakes import pcm
from tests.simulation import Alone
from tests.wire import END, FINALIZE, chunks, dial, exchange, normalize, of_type, read_until, text_of, wer
from tutti.events import Final, Partial
from tutti_server.session.vad.detectors import VADS

SECOND = np.zeros(16_000, np.float32)


async def hear(server, audio, **options):
    return text_of(await exchange(server, chunks(pcm(audio), 2**20), partial_ms=0, **options))


async def hear_all(server, audios, **options):
    return await asyncio.gather(*(hear(server, audio, **options) for audio in audios))


def as_recorded(clip):
    """The audio of an 8 kHz file at its own rate."""
    with wave.open(str(clip.path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768


def without_pauses(clips):
    def squeeze(audio):
        frames = audio[: len(audio) // 320 * 320].reshape(-1, 320)
        loud = frames.var(axis=1) > frames.var(axis=1).max() / 1500
        return frames[np.convolve(loud, np.ones(5), "same") > 0].ravel()

    return np.concatenate([squeeze(clip.audio) for clip in clips])


def compare(references, heard):
    return jiwer.process_words(normalize(" ".join(references)), normalize(heard))


async def test_eight_speakers_at_once_each_get_partials_and_their_own_words(server, speech):
    clips = [
        min(speech("read-clean")[n : n + 8], key=lambda c: abs(c.row["duration"] - 5))
        for n in range(0, 64, 8)
    ]
    shared = (await server.status())["batches"]["multi_session"]

    async def speak(clip):
        # The partial is awaited before the last audio goes, so a slow machine only takes longer.
        async with dial(server, language="en") as socket:
            first, rest = clip.pcm[:64_000], clip.pcm[64_000:]
            await socket.send(first)
            events = await read_until(socket, "partial")
            for message in (*chunks(rest, 3200), END):
                await socket.send(message)
            return events + await read_until(socket)

    results = await asyncio.gather(*map(speak, clips))
    assert wer([clip.text for clip in clips], [text_of(events) for events in results]) <= 5
    assert all(of_type(events, "partial") for events in results)
    assert (await server.status())["batches"]["multi_session"] > shared


@pytest.mark.parametrize("rate", [8000, 44_100, 48_000])
async def test_the_declared_rate_is_resampled_across_messages(server, hello, rate):
    data = pcm(soxr.resample(hello.audio, 16_000, rate).clip(-1, 1))
    events = await exchange(server, chunks(data, 2 * 128), sample_rate=rate, partial_ms=0)
    assert wer(hello.text, text_of(events)) <= 5
    assert of_type(events, "final")[-1]["end"] == pytest.approx(len(hello.audio) / 16_000, abs=0.6)


async def test_speech_from_the_first_sample_to_the_last_keeps_both_words(server, samples):
    texts = await hear_all(server, [without_pauses([clip])[640:-640] for clip in samples])
    for clip, text in zip(samples, texts, strict=True):
        wanted, heard = normalize(clip.text).split(), normalize(text).split()
        assert (heard[0], heard[-1]) == (wanted[0], wanted[-1])


@pytest.mark.parametrize("gain_db", [0, -30])
async def test_one_word_answers_are_transcribed_even_when_quiet(server, speech, gain_db):
    clips = speech("digits")
    audios = [as_recorded(clip) * 10 ** (gain_db / 20) for clip in clips]
    texts = await hear_all(server, audios, sample_rate=8000, language="en")
    assert sum(normalize(text) == normalize(clip.text) for text, clip in zip(texts, clips, strict=True)) >= (
        20 if gain_db else 25
    )
    assert all(text.isascii() for text in texts)


async def test_a_sentence_30_db_down_is_transcribed(server, speech):
    clips = speech("read-clean")[5::40]
    texts = await hear_all(server, [clip.audio * 10**-1.5 for clip in clips])
    assert wer([clip.text for clip in clips], texts) <= 5


@pytest.mark.parametrize("max_segment_s", [5, 15])
async def test_two_minutes_without_a_pause_lose_and_double_no_stretch(server, speech, max_segment_s):
    clips = [clip for first in (16, 40, 64, 88, 104, 136) for clip in speech("read-clean")[first : first + 4]]
    audio = without_pauses(clips)
    errors = compare([clip.text for clip in clips], await hear(server, audio, max_segment_s=max_segment_s))
    assert len(audio) > 110 * 16_000
    assert errors.deletions <= 4 and errors.insertions <= 4 and errors.wer <= 0.05


async def test_a_word_said_five_times_is_written_five_times(server, speech):
    [five] = [clip for clip in speech("digits") if clip.path.name.startswith("5_lucas")]
    for gap_s in (0.15, 0.8):
        audio = np.tile(np.pad(as_recorded(five), (0, round(gap_s * 8000))), 5)
        text = await hear(server, audio, sample_rate=8000, language="en")
        # This speaker's "five" is near "fife".
        assert len(re.findall("fi[fv]e|5", text.lower())) == 5, text


async def test_padding_of_zeros_or_hiss_does_not_change_the_words(server, speech):
    clip = min(speech("read-clean"), key=lambda clip: clip.row["duration"])
    hiss = np.random.default_rng(1).normal(0, 0.001, 16_000)
    pads = [fill[: round(s * 16_000)] for fill in (SECOND, hiss) for s in (0, 0.1, 0.35, 0.6, 1)]
    texts = await hear_all(server, [np.concatenate([pad, clip.audio, pad]) for pad in pads])
    assert {normalize(text) for text in texts} == {normalize(clip.text)}


async def test_a_short_answer_finalized_at_its_last_sound_is_not_taken_for_its_context(server, speech):
    clips = [clip for clip in speech("digits") if "lucas" in clip.path.name]
    turns = [pcm(np.pad(as_recorded(clip), (4000, 0))) for clip in clips]
    messages = [message for turn in turns for message in (turn, FINALIZE)]
    finals = of_type(await exchange(server, messages, sample_rate=8000, language="en"), "final")
    assert [len(final["words"]) for final in finals] == [1] * 10


async def test_noise_without_a_voice_gives_no_text_and_holds_no_segment_open(server, speech):
    clips = [clip for clip in speech("noise") if not clip.path.name.startswith(("baby", "person"))]
    for events in await asyncio.gather(*(exchange(server, chunks(clip.pcm, 3200)) for clip in clips)):
        assert not text_of(events) and not of_type(events, "partial")
        assert all(final["end"] - final["start"] < 2 for final in of_type(events, "final"))


async def test_steady_noise_after_speech_lets_the_segment_end(server, speech, hello):
    rain = next(clip for clip in speech("noise") if "rain" in clip.path.name).audio
    audio = np.concatenate([hello.audio, SECOND, SECOND, SECOND])
    audio += np.resize(rain, len(audio)) * hello.audio.std() / rain.std() / 5
    events = await exchange(server, [pcm(audio.clip(-1, 1))])
    assert of_type(events, "final")[-1]["reason"] == "pause" and wer(hello.text, text_of(events)) <= 10


async def test_each_side_of_a_stereo_call_is_its_own_source(server, speech):
    sides = speech("calls")[:2]
    audios = [as_recorded(side) for side in sides]
    stereo = np.stack([np.pad(audio, (0, max(map(len, audios)) - len(audio))) for audio in audios], axis=1)
    events = await exchange(server, [pcm(stereo)], sample_rate=8000, channels=2, split_channels=True)
    for channel, side in enumerate(sides):
        assert wer(side.text, text_of([event for event in events if event.get("channel") == channel])) <= 10


def test_partials_say_what_the_final_will_say(model, speech):
    clips = [clip for clip in speech("read-clean")[3::16] if clip.row["duration"] < 12]
    runs = [
        Alone(model, VADS["silero"], partial_ms=1000, language="en").feed(c.pcm + bytes(32_000), 3200)
        for c in clips
    ]
    pairs = [
        (final.text, [each for each in run.of(Partial) if each.segment == final.segment][-1].text)
        for run in runs
        for final in run.of(Final)
    ]
    assert wer(*map(list, zip(*pairs, strict=True))) <= 6


def test_webrtcvad_serves_clean_speech(model, hello):
    assert wer(hello.text, " ".join(Alone(model, VADS["webrtc"]).feed(hello.pcm).end().words)) <= 5
