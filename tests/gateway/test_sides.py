import wave

import numpy as np
import pytest

from tutti_server.gateway.inputs.sides import AUTO, settle_channels

#: How much of each of two voices goes to the left channel, and how much to the right.
MIXES = {
    "a side each": ([1, 0], [0, 1], "true"),
    "one side much quieter": ([1, 0], [0, 0.1], "true"),
    "the same on both": ([0.5, 0.5], [0.5, 0.5], "false"),
    "two microphones in a room": ([0.7, 0.3], [0.3, 0.7], "false"),
    "opposite phase": ([0.5, 0.5], [-0.5, -0.5], "false"),
    "one dead channel": ([0.5, 0.5], [0, 0], "false"),
}


@pytest.mark.parametrize(("hiss", "later"), [(0, 48_000), (0.003, 48_000), (0, 0)])
@pytest.mark.parametrize("mix", MIXES)
def test_stereo_is_split_only_where_each_voice_has_a_channel(samples, tmp_path, mix, hiss, later):
    *gains, expected = MIXES[mix]
    one, other = (clip.audio[:80_000] for clip in samples[:2])
    voices = np.stack([np.pad(one, (0, later)), np.pad(other, (later, 0))], axis=1)
    audio = voices @ np.array(gains).T + np.random.default_rng(0).normal(0, hiss, voices.shape)
    with wave.open(str(path := tmp_path / "call.wav"), "wb") as file:
        file.setparams((2, 2, 16_000, 0, "NONE", ""))
        file.writeframes((audio.clip(-1, 1) * 32767).astype("<i2").tobytes())
    assert settle_channels([AUTO, ("hint", "a")], path) == [("hint", "a"), ("split_channels", expected)]


def test_mono_and_what_is_not_audio_are_left_unsplit(hello, tmp_path):
    (notes := tmp_path / "notes").write_text("Dear diary")
    for path in (hello.path, notes):
        assert settle_channels([AUTO], path) == [("split_channels", "false")]
