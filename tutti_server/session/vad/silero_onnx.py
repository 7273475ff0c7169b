"""Silero in ONNX Runtime, where silero.c was not built: the same verdicts, at several times the cost."""

import math
from collections import deque
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from tutti_server.batcher.records import Audio
from tutti_server.session.vad.silero import FRAME_SAMPLES
from tutti_server.session.vad.silero_files import data_file
from tutti_server.session.vad.verdicts import Verdict

if TYPE_CHECKING:
    import onnxruntime

#: A window is a frame, after the end of the frame before it.
_WINDOW_SAMPLES = 64 + FRAME_SAMPLES
_STATE = 128


class OnnxSilero:
    """The network, and the rules around it that silero.c has too.

    Its memory adapts to a loud sound, and then takes quieter speech for more of the same. Clearing it makes
    any noise sound like an onset, so it is only faded, and only where speech is at risk: after a fall in
    level, and after speech over a loud background.
    """

    _STARTS_AT, _ENDS_BELOW, _SURE_AT = 0.5, 0.35, 0.9
    # It misses a third of lone words at -30 dB, so quiet audio is raised towards this peak, for it alone.
    _WANTED_PEAK, _LEAST_PEAK, _PEAK_DECAY = 0.1, 0.005, 0.995
    # As shares of the peak: all recent frames are under the first after a fall, and over the second in noise.
    _RECENT_FRAMES, _FALLEN, _BACKGROUND = 6, 1 / 6, 0.15
    _FADE, _FRAMES_AFTER_FALL, _FRAMES_AFTER_SPEECH = 0.95, 15, 30
    # With a faded memory a tick scores almost like speech, but only for a few frames.
    _TICK_FRAMES, _ABOVE_A_TICK = 5, 0.995

    def __init__(self) -> None:
        self._network = _Network()
        #: Of speech in the last frame.
        self.chance = 0.0
        self._verdict = Verdict.SILENCE
        self._peak = 0.0
        self._recent_peaks: deque[float] = deque(maxlen=self._RECENT_FRAMES)
        self._frame = 0
        self._fall_frame = self._speech_frame = self._fade_frame = self._silent_frame = -math.inf

    def judge(self, frames: Audio) -> list[Verdict]:
        if not self._frame:
            # After zeros, a DC offset would start with a step.
            self._network.push(np.full(FRAME_SAMPLES, frames[0, 0], np.float32))
        return list(map(self._next_verdict, np.asarray(frames, np.float32)))

    def _next_verdict(self, frame: Audio) -> Verdict:
        self._frame += 1
        self._follow_level(self._network.push(frame))
        chance = self.chance = self._network.chance(max(1.0, self._WANTED_PEAK / self._peak))
        if chance >= self._ENDS_BELOW:
            self._speech_frame = self._frame
        else:
            self._fade_memory()
        if chance < (self._ENDS_BELOW if self._verdict else self._STARTS_AT):
            self._verdict, self._silent_frame = Verdict.SILENCE, self._frame
        else:
            faded = self._frame - self._fade_frame < self._FRAMES_AFTER_SPEECH
            brief = self._frame - self._silent_frame < self._TICK_FRAMES
            sure = chance >= (self._ABOVE_A_TICK if faded and brief else self._SURE_AT)
            self._verdict = Verdict.SPEECH if sure else Verdict.LIKELY
        return self._verdict

    def _follow_level(self, peak: float) -> None:
        self._recent_peaks.append(peak)
        self._peak = max(peak, self._peak * self._PEAK_DECAY, self._LEAST_PEAK)
        if not self._verdict:
            recent = max(*self._recent_peaks, self._LEAST_PEAK)
            if recent < self._FALLEN * self._peak:
                self._peak, self._fall_frame = recent, self._frame

    def _fade_memory(self) -> None:
        after_speech = self._frame - self._speech_frame < self._FRAMES_AFTER_SPEECH
        masked = after_speech and min(self._recent_peaks) > self._BACKGROUND * self._peak
        if masked or self._frame - self._fall_frame < self._FRAMES_AFTER_FALL:
            self._fade_frame = self._frame
            self._network.cell *= self._FADE


class _Network:
    """It takes each window less its mean, so a DC offset makes no difference."""

    def __init__(self) -> None:
        self._session = _onnx_session()
        self._window = np.zeros(_WINDOW_SAMPLES, np.float32)
        self._hidden, self.cell = np.zeros((2, 1, 1, _STATE), np.float32)

    def push(self, frame: Audio) -> float:
        """Slide the window on by a frame, and return its peak."""
        self._window = np.concatenate([self._window[FRAME_SAMPLES:], frame])
        self._centred = self._window - self._window.mean()
        return float(np.abs(self._centred).max())

    def chance(self, gain: float) -> float:
        inputs = {"input": self._centred[None] * gain, "h": self._hidden, "c": self.cell}
        chances, self._hidden, self.cell = self._session.run(None, inputs)
        return float(chances[0])


@cache
def _onnx_session() -> "onnxruntime.InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    path = data_file("silero_vad_16k_sequence.onnx")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
