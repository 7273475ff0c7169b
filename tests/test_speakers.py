"""Speaker labels through a real server. The samples have two voices; the rest are real recordings."""

from collections import Counter
from itertools import pairwise

import numpy as np
import soxr

import tutti
from tests.fakes import pcm
from tests.gateway.jobs.media import encode
from tests.wire import chunks, exchange, of_type


def clips(samples, *names):
    return [next(clip.audio for clip in samples if clip.path.stem == name) for name in names]


async def finals(server, audio, **options):
    events = await exchange(server, chunks(pcm(audio), 2**20), partial_ms=0, speakers="true", **options)
    return [final for final in of_type(events, "final") if final["words"]]


def labels(finals):
    return {word["speaker"] for final in finals for word in final["words"]}


async def test_two_voices_that_take_turns_without_a_pause_keep_their_labels(server, samples):
    turns = clips(samples, "weather", "garden", "train")
    heard = await finals(server, np.concatenate(turns), endpoint_ms=2000)
    changes = np.cumsum([len(turn) / 16_000 for turn in turns])[:-1]
    words = [word for final in heard for word in final["words"]]
    expected = [changes.searchsorted((word["start"] + word["end"]) / 2) % 2 for word in words]
    assert [word["speaker"] for word in words] == expected
    assert any(labels([final]) == {0, 1} for final in heard)
    for final in heard:
        own = [word["speaker"] for word in final["words"]]
        assert 2 * own.count(final["speaker"]) >= len(own)


async def test_each_channel_of_a_call_counts_its_own_speakers_from_0(server, samples):
    garden, kitchen, weather = (each[:56_000] for each in clips(samples, "garden", "kitchen", "weather"))
    pause = np.zeros(16_000, np.float32)
    sides = np.stack([np.concatenate([first, pause, kitchen]) for first in (garden, weather)], axis=1)
    call = soxr.resample(sides, 16_000, 8000).clip(-1, 1)
    heard = await finals(server, call, sample_rate=8000, channels=2, split_channels="true")
    assert [labels(final for final in heard if final["channel"] == n) for n in (0, 1)] == [{0}, {0, 1}]


async def both_ways(server, audio, **options):
    """The words as a stream labels them, and as a file does."""
    events = tutti.stream(audio, server.url, speakers=True, relabel=True, partial_ms=0, **options)
    *earlier, relabel, _ = [event async for event in events]
    sent = [event for event in earlier if isinstance(event, tutti.Final)]
    return [[word for final in each for word in final.words] for each in (sent, map(relabel.apply, sent))]


def reported(speech, name):
    return next(clip for clip in speech("reported") if clip.path.stem == name)


def between(words, start, end):
    return {word.speaker for word in words if start <= (word.start + word.end) / 2 < end}


async def test_a_doctor_and_a_patient_with_like_voices_come_apart_within_a_minute(server, speech):
    live, file = await both_ways(server, reported(speech, "two-people").path)
    doctor, patient = (
        [(0, 2), (14, 17), (22, 27), (54, 61), (69, 75)],
        [(18, 20), (29, 32), (43, 52), (63, 67)],
    )
    for words in (live, file):
        assert between(words, 0, 75) == {0, 1}
        assert [between(words, *span) for span in doctor + patient] == 5 * [{0}] + 4 * [{1}]


async def test_a_one_word_answer_belongs_to_the_one_who_answered(server, speech):
    for words in await both_ways(server, reported(speech, "short-answer").path):
        answers = [
            (question.speaker, answer.word, answer.speaker)
            for question, answer in pairwise(words)
            if question.word.rstrip("?") in ("chills", "discharge")
        ]
        assert answers == 2 * [(0, "No.", 1)]


async def test_eight_readers_in_turn_get_eight_labels_as_a_file(server, speech):
    starts = [0, 4.58, 9.7, 13.51, 19.93, 26.66, 31.32, 38.51, 43.39, 48.1, 54.25, 60.93, 67.59, 73.5, 80.35]
    _, words = await both_ways(server, reported(speech, "eight-speakers").path, endpoint_ms=1500)
    # The model may time a turn's first word in the gap of 0.3 s before it.
    turns = [between(words, start - 0.3, end - 0.3) for start, end in pairwise([*starts, 85.77, 99])]
    assert turns == 2 * [{label} for label in range(8)]


async def test_a_call_has_the_same_two_people_as_m4a(server, speech):
    call = next(clip for clip in speech("calls-mixed") if clip.path.stem == "0002f70f7386445b")
    jobs = tutti.Jobs(server.http)
    job = await jobs.wait(await jobs.submit(encode(call.audio, "m4a"), speakers=True))
    words = [word async for final in jobs.events(job) for word in getattr(final, "words", ())]
    found = Counter()
    for word in words:
        people = {
            turn["speaker"] for turn in call.row["turns"] if between([word], turn["start"], turn["end"])
        }
        found.update((name, word.speaker) for name in people if len(people) == 1)
    assert set(found) == {("agent", 0), ("caller", 1)} and min(found.values()) > 15


async def test_a_reader_who_moves_to_a_room_with_an_echo_keeps_one_label(server, speech):
    audio = np.concatenate([clip.audio for clip in speech("read-clean")[:4]])
    echo = np.random.default_rng(0).normal(size=4000) * np.logspace(0, -3, 4000)
    half = len(audio) // 2
    audio[half:] += np.convolve(audio[half:], echo / np.linalg.norm(echo))[: len(audio) - half]
    for words in await both_ways(server, pcm(audio / 2)):
        assert between(words, 0, 99) == {0}
