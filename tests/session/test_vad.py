from random import Random

import numpy as np
import pytest

from tests.built import LIBRARIES
from tutti_server.recognition.quiet import tame
from tutti_server.recognition.segments import Closed
from tutti_server.session.vad import silero
from tutti_server.session.vad.detectors import VADS, SileroVad, Verdict
from tutti_server.session.vad.segmenter import Segmenter
from tutti_server.session.vad.silero_onnx import OnnxSilero


def frames_of(audio, size):
    return audio[: len(audio) // size * size].reshape(-1, size)


needs_c = pytest.mark.skipif(
    "_silero" not in LIBRARIES, reason="setup.py does not build silero.c on this platform"
)


def varied(samples):
    """Speech and noise that rise and fall in level, so that each of the rules around the network is used."""
    noise = np.random.default_rng(1).uniform(-1, 1, 20_000).astype(np.float32)
    voice = samples[2].audio[:64_000]
    masked = np.pad(voice / voice.std(), 32_000) / 20 + np.resize(noise, 128_000) / 10
    parts = [samples[0].audio, noise, 0 * noise, samples[1].audio / 30, masked, saw(2), voice / 50 + 0.1]
    return np.concatenate(parts).astype(np.float32)


@needs_c
def test_our_silero_gives_the_chances_of_the_published_one_and_the_verdicts_of_the_rules_in_python(samples):
    assert silero.library(), "silero.c was not built"
    frames, ours, published = frames_of(varied(samples), silero.FRAME_SAMPLES), SileroVad(), OnnxSilero()
    got = np.array([(*ours.judge(frame[None]), ours.state.chance) for frame in frames])
    wanted = np.array([(*published.judge(frame[None]), published.chance) for frame in frames])
    assert set(wanted[:, 0]) == set(Verdict)
    np.testing.assert_allclose(got, wanted, atol=1e-3)


@needs_c
def test_a_streams_chances_are_the_same_to_the_bit_whatever_shares_the_call(samples):
    frames, random = frames_of(varied(samples), silero.FRAME_SAMPLES), Random(1)
    clips = [frames[(at := random.randrange(len(frames) - 80)) : at + 80] for _ in range(60)]
    clips[7] = np.where(clips[7] > 0, np.float32("nan"), np.float32("-inf"))
    streams, verdicts = [silero.Stream() for _ in clips], [b"" for _ in clips]
    while left := [at for at, done in enumerate(verdicts) if len(done) < 80]:
        called = random.sample(left, random.randint(1, len(left)))
        audio = [clips[at][len(verdicts[at]) :][: random.randint(0, 9)] for at in called]
        for at, more in zip(called, silero.judge([streams[at] for at in called], audio), strict=True):
            verdicts[at] += more
    for clip, stream, shared in zip(clips, streams, verdicts, strict=True):
        alone = silero.Stream()
        assert (silero.judge([alone], [tame(clip)]), alone.chance) == ([shared], stream.chance)


@pytest.mark.parametrize("name", ["silero", "webrtc", "silero in ONNX Runtime"])
def test_verdicts_find_speech_and_do_not_depend_on_how_many_frames_a_call_holds(name, hello, monkeypatch):
    if "ONNX" in name:
        monkeypatch.setattr(silero, "library", lambda: None)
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
