"""Voice activity detectors behind one interface."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from typing import Protocol

import numpy as np
import onnxruntime
import webrtcvad

from tutti_server.batcher.records import SAMPLE_RATE, Audio


class Vad(Protocol):
    """One source's detector. Its answers depend on the audio alone, not on how many frames a call holds."""

    frame_samples: int

    def is_speech(self, frames: Audio) -> list[bool]:
        """A verdict for each of [frame, sample]: finite audio at 16 kHz in [-1, 1]."""
        ...


class WebRtcVad:
    """Nearly free, but it takes most noise for speech."""

    frame_samples = 480

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(2)

    def is_speech(self, frames: Audio) -> list[bool]:
        return [self._vad.is_speech(frame.tobytes(), SAMPLE_RATE) for frame in (frames * 32767).astype("<i2")]


class SileroVad:
    """A small network that tells speech from noise."""

    frame_samples = 512

    _LEAD_SAMPLES = 64
    _STARTS_AT, _ENDS_BELOW = 0.5, 0.35

    def __init__(self) -> None:
        self._network = _silero_network()
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)
        self._lead = np.zeros(self._LEAD_SAMPLES, np.float32)
        self._speaking = False

    def is_speech(self, frames: Audio) -> list[bool]:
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
            verdicts.append(self._speaking)
        return verdicts


@cache
def _silero_network() -> onnxruntime.InferenceSession:
    # Found by path, because importing silero_vad imports torch and sets its thread count.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


VADS: dict[str, Callable[[], Vad]] = {"silero": SileroVad, "webrtc": WebRtcVad}
