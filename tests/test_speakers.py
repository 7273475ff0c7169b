"""Speaker labels through a real server. The samples have two voices."""

import numpy as np
import soxr

from tests.fakes import pcm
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
