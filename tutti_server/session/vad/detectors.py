"""Voice activity detectors behind one interface."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import webrtcvad

from tutti_server.batcher.records import SAMPLE_RATE, Audio
from tutti_server.session.vad import silero
from tutti_server.session.vad.silero_onnx import OnnxSilero
from tutti_server.session.vad.verdicts import Verdict


class Vad(Protocol):
    """One source's detector. Its answers depend on the audio alone, not on how many frames a call holds."""

    frame_samples: int

    def judge(self, frames: Audio) -> list[Verdict]:
        """A verdict for each of [frame, sample]: finite audio at 16 kHz in [-1, 1]."""
        ...


class WebRtcVad:
    """Nearly free, but it takes most noise for speech."""

    frame_samples = 480

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(2)

    def judge(self, frames: Audio) -> list[Verdict]:
        return [
            Verdict.SPEECH if self._vad.is_speech(frame.tobytes(), SAMPLE_RATE) else Verdict.SILENCE
            for frame in (frames * 32767).astype("<i2")
        ]


class SileroVad:
    """A small network that tells speech from noise."""

    frame_samples = silero.FRAME_SAMPLES

    def __init__(self) -> None:
        self.state = silero.Stream() if silero.library() else OnnxSilero()

    def judge(self, frames: Audio) -> list[Verdict]:
        if isinstance(self.state, OnnxSilero):
            return self.state.judge(frames)
        return list(map(Verdict, *silero.judge([self.state], [np.ascontiguousarray(frames, np.float32)])))


VADS: dict[str, Callable[[], Vad]] = {"silero": SileroVad, "webrtc": WebRtcVad}
