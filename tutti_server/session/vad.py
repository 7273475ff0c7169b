"""Voice activity detectors behind one interface."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from importlib.metadata import distribution
from typing import Protocol

import numpy as np
import onnxruntime
import webrtcvad

from tutti_server.batcher.records import SAMPLE_RATE, Audio


class Verdict(IntEnum):
    SILENCE = 0
    #: Enough for a segment, but a tick or a bark scores this too.
    LIKELY = 1
    SPEECH = 2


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

    frame_samples = 512

    _LEAD_SAMPLES = 64
    _STARTS_AT, _ENDS_BELOW, _SURE_AT = 0.5, 0.35, 0.9
    # It misses a third of lone words at -30 dB, so quiet audio is raised towards this peak, for it alone.
    _WANTED_PEAK, _MOST_GAIN, _PEAK_DECAY = 0.1, 20, 0.995

    def __init__(self) -> None:
        self._network = _silero_network()
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)
        self._lead = np.zeros(self._LEAD_SAMPLES, np.float32)
        self._speaking = False
        self._peak = 0.0

    def judge(self, frames: Audio) -> list[Verdict]:
        frames = self._raised(frames)
        windows = np.empty((len(frames), self._LEAD_SAMPLES + self.frame_samples), np.float32)
        windows[:, self._LEAD_SAMPLES :] = frames
        windows[0, : self._LEAD_SAMPLES] = self._lead
        windows[1:, : self._LEAD_SAMPLES] = frames[:-1, -self._LEAD_SAMPLES :]
        self._lead = frames[-1, -self._LEAD_SAMPLES :].copy()
        chances, self._hidden, self._cell = self._network.run(
            None, {"input": windows, "h": self._hidden, "c": self._cell}
        )
        verdicts = []
        for chance in chances.tolist():
            self._speaking = chance >= (self._ENDS_BELOW if self._speaking else self._STARTS_AT)
            verdicts.append(Verdict(self._speaking + (chance >= self._SURE_AT)))
        return verdicts

    def _raised(self, frames: Audio) -> Audio:
        gains = []
        for peak in np.abs(frames).max(axis=1).tolist():
            self._peak = max(peak, self._peak * self._PEAK_DECAY, self._WANTED_PEAK / self._MOST_GAIN)
            gains.append([max(1.0, self._WANTED_PEAK / self._peak)])
        return frames * np.array(gains, np.float32)


@cache
def _silero_network() -> onnxruntime.InferenceSession:
    # Found by path, because importing silero_vad imports torch and sets its thread count.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


VADS: dict[str, Callable[[], Vad]] = {"silero": SileroVad, "webrtc": WebRtcVad}
