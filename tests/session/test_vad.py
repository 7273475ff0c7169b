from importlib.util import find_spec
from random import Random

import numpy as np
import pytest

from tutti_server.session.vad import silero
from tutti_server.session.vad.detectors import VADS, Verdict


def frames_of(audio, size):
    return audio[: len(audio) // size * size].reshape(-1, size)


@pytest.mark.skipif(not find_spec("tutti_server.session.vad._silero"), reason="silero.c was not built")
def test_our_silero_gives_the_chances_of_the_published_one(samples):
    noise = np.random.default_rng(1).uniform(-1, 1, 20_000).astype(np.float32)
    audio = np.concatenate([samples[0].audio, noise, 0 * noise, samples[1].audio / 30])
    windows = frames_of(audio, silero.LEAD_SAMPLES + silero.FRAME_SAMPLES)
    ours, published = (
        network(windows, np.zeros(silero.STATE_SHAPE, np.float32))
        for network in (silero.load_network(), silero.onnx_network())
    )
    assert published.min() < 0.1 and published.max() > 0.9
    np.testing.assert_allclose(ours, published, atol=1e-4)


@pytest.mark.parametrize("name", ["silero", "webrtc", "silero in ONNX Runtime"])
def test_verdicts_find_speech_and_do_not_depend_on_how_many_frames_a_call_holds(name, hello, monkeypatch):
    if "ONNX" in name:
        monkeypatch.setattr(silero, "load_network", silero.onnx_network)
    make, random = VADS[name.split()[0]], Random(1)
    frames = frames_of(np.pad(hello.audio, 16_000), make.frame_samples)
    whole, vad, pieces = make().judge(frames), make(), []
    while len(pieces) < len(frames):
        pieces += vad.judge(frames[len(pieces) : len(pieces) + random.randint(1, 9)])
    assert pieces == whole
    assert set(whole[:20] + whole[-10:]) == {Verdict.SILENCE}
    assert whole.count(Verdict.SPEECH) > len(whole) / 2
