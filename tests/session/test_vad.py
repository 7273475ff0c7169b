from random import Random

import numpy as np
import pytest

from tests.built import LIBRARIES
from tutti_server.recognition.segments import Closed
from tutti_server.session.vad import silero
from tutti_server.session.vad.detectors import VADS, SileroVad, Verdict
from tutti_server.session.vad.segmenter import Segmenter


def frames_of(audio, size):
    return audio[: len(audio) // size * size].reshape(-1, size)


@pytest.mark.skipif("_silero" not in LIBRARIES, reason="setup.py does not build silero.c on this platform")
def test_our_silero_gives_the_chances_of_the_published_one(samples):
    assert isinstance(silero.new_network(), silero.CompiledNetwork), "silero.c was not built"
    noise = np.random.default_rng(1).uniform(-1, 1, 20_000).astype(np.float32)
    audio = np.concatenate([samples[0].audio, noise, 0 * noise, samples[1].audio / 30])
    frames = frames_of(audio, silero.FRAME_SAMPLES)
    ours, published = (
        np.array([(network.push(frame.tobytes()), network.chance(1.5)) for frame in frames])
        for network in (silero.new_network(), silero.OnnxNetwork())
    )
    assert published[:, 1].min() < 0.1 and published[:, 1].max() > 0.9
    np.testing.assert_allclose(ours, published, atol=1e-4)


@pytest.mark.parametrize("name", ["silero", "webrtc", "silero in ONNX Runtime"])
def test_verdicts_find_speech_and_do_not_depend_on_how_many_frames_a_call_holds(name, hello, monkeypatch):
    if "ONNX" in name:
        monkeypatch.setattr(silero, "new_network", silero.OnnxNetwork)
    make, random = VADS[name.split()[0]], Random(1)
    frames = frames_of(np.pad(hello.audio, 16_000), make.frame_samples)
    whole, vad, pieces = make().judge(frames), make(), []
    while len(pieces) < len(frames):
        pieces += vad.judge(frames[len(pieces) : len(pieces) + random.randint(1, 9)])
    assert pieces == whole
    assert set(whole[:20] + whole[-10:]) == {Verdict.SILENCE}
    assert whole.count(Verdict.SPEECH) > len(whole) / 2


def segments(audio):
    segmenter = Segmenter(SileroVad(), 500, 30, True)
    marks = segmenter.push(audio.astype(np.float32)) + segmenter.cut("end")
    return [mark for mark in marks if isinstance(mark, Closed)]


def share_kept(speech, mixture, start_sample):
    """How much of the loud part of `speech` lies in the segments of a mixture that holds it."""
    levels = frames_of(speech, 512).std(axis=1)
    loud = start_sample + 256 + 512 * np.flatnonzero(levels > levels.max() / 10)
    found = segments(mixture)
    return np.mean([any(each.start_sample <= at < each.end_sample for each in found) for at in loud])


def at_peak(audio, peak):
    return audio * (peak / np.abs(audio).max())


def saw(seconds):
    noise = np.random.default_rng(1).uniform(-0.4, 0.4, 16_000 * seconds)
    return noise + np.arange(len(noise)) * 170 / 16_000 % 1 - 0.5


def test_quiet_speech_is_heard_after_loud_noise(samples):
    for clip in samples:
        quiet = at_peak(clip.audio[:48_000], 0.01)
        assert share_kept(quiet, np.concatenate([saw(4), np.zeros(4000), quiet]), 68_000) == 1


@pytest.mark.parametrize("offset", [0.05, -0.4])
def test_a_dc_offset_changes_no_verdict(hello, offset):
    frames = frames_of(np.pad(at_peak(hello.audio, 0.02), 16_000), 512)
    assert SileroVad().judge(frames + offset)[5:] == SileroVad().judge(frames)[5:]


def test_steady_noise_opens_no_sure_segment_when_it_starts_falls_or_stops():
    assert all(each.doubtful for each in segments(np.concatenate([saw(3), saw(3) / 30, np.zeros(16_000)])))


def test_speech_is_kept_after_and_under_real_music(speech, samples):
    tunes = [clip.audio for clip in speech("noise") if clip.row["class"] == "music"]
    after, under = [], []
    for number, clip in enumerate(samples):
        voice, tune = clip.audio[:80_000], tunes[number % len(tunes)]
        quiet, padded = at_peak(voice, 0.01), np.pad(voice / voice.std(), (48_000, 0))
        after.append(share_kept(quiet, np.concatenate([at_peak(tune[:64_000], 0.9), quiet]), 64_000))
        under.append(share_kept(voice, (padded + 2 * np.resize(tune, len(padded)) / tune.std()) / 40, 48_000))
    assert min(after) > 0.95 and np.mean(under) > 0.95
