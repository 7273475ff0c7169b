from random import Random

import numpy as np
import pytest

from tests.client.audio.made import RATE, decoded, from_file, plain
from tutti.audio.mixer import Mixer


def mixed(*channels):
    return Mixer(len(channels), RATE).mix(np.stack(channels, axis=1).astype(np.float32))[:, 0]


def likeness(voice, mix):
    return abs(np.corrcoef(voice, mix)[0, 1])


def hiss(like, level, seed=1):
    return np.random.default_rng(seed).normal(0, level, len(like))


@pytest.fixture(scope="module")
def voices(samples):
    return [clip.audio[: 3 * RATE] for clip in samples[:2]]


def test_mono_is_untouched_and_like_channels_are_averaged(voices):
    voice, column = voices[0], voices[0][:, None]
    assert Mixer(1, RATE).mix(column) is column
    np.testing.assert_allclose(mixed(voice, voice), voice, atol=1e-6)


@pytest.mark.parametrize("gains", [(1, -1), (-0.8, 1), (1, 1, -1, -1), (1, -0.5, -0.5), (1, -0.03)])
def test_channels_in_opposite_phase_do_not_cancel(voices, gains):
    voice = voices[0]
    mix = mixed(*(gain * voice + hiss(voice, 3e-4, seed) + 0.1 for seed, gain in enumerate(gains)))
    assert likeness(voice[RATE // 2 :], mix[RATE // 2 :]) > 0.95 and mix.std() > 0.8 * voice.std()


def test_a_voice_in_phase_and_one_in_opposite_phase_are_both_kept(voices):
    first, second = voices
    mix = mixed(np.concatenate([first, second, first]), np.concatenate([first, -second, first]))
    assert all(
        part.std() > 0.9 * voice.std() for part, voice in zip(np.split(mix, 3), [*voices, first], strict=True)
    )


@pytest.mark.parametrize("live", range(6))
def test_a_voice_on_any_one_of_six_channels_keeps_its_level(voices, live):
    channels = np.zeros((len(voices[0]), 6))
    channels[:, live] = voices[0]
    mix = decoded(from_file(plain(channels, "wav", "pcm_s16le")))
    np.testing.assert_allclose(mix[RATE:], voices[0][RATE:], atol=1e-3)


@pytest.mark.parametrize("gain", [1, 0.03])
def test_channels_that_take_turns_come_out_at_like_levels(voices, gain):
    first, second = voices
    left, right = np.concatenate([first, 0 * second]), np.concatenate([0 * first, gain * second])
    mix = mixed(left + hiss(left, 2e-5), right + hiss(right, 2e-5, 2))
    for part, voice in zip(np.split(mix, 2), voices, strict=True):
        assert likeness(voice, part) > 0.9
        assert 0.25 * voice.std() < part.std() < 1.05 * voice.std()


def test_hum_on_one_channel_does_not_cover_a_quiet_voice_on_another(voices):
    voice = np.concatenate(voices) / 30
    hum = 0.1 * np.sin(2 * np.pi * 60 * np.arange(len(voice)) / RATE) + hiss(voice, 0.01)
    assert likeness(voice[2 * RATE :], mixed(hum, voice)[2 * RATE :]) > 0.9


def test_a_nan_on_one_channel_spoils_nothing(voices):
    assert likeness(voices[0], mixed(voices[0], np.full(3 * RATE, np.nan))) > 0.95


@pytest.mark.parametrize("channels", [2, 8])
def test_the_mix_is_the_same_however_the_audio_is_cut(voices, channels):
    audio = np.stack([(-1) ** each * voices[each // 3 % 2] for each in range(channels)], axis=1)
    mixer, cuts = Mixer(channels, RATE), sorted(Random(1).choices(range(len(audio)), k=200))
    pieces = [mixer.mix(piece) for piece in np.split(audio, cuts)]
    assert np.array_equal(np.concatenate(pieces)[:, 0], mixed(*audio.T))
