"""Voice activity detectors behind one interface."""

from collections.abc import Callable
from enum import IntEnum
from typing import Protocol

import numpy as np
import webrtcvad

from tutti_server.batcher.records import SAMPLE_RATE, Audio
from tutti_server.session.vad import silero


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

    frame_samples = silero.FRAME_SAMPLES

    _STARTS_AT, _ENDS_BELOW, _SURE_AT = 0.5, 0.35, 0.9
    # It misses a third of lone words at -30 dB, so quiet audio is raised towards this peak, for it alone.
    _WANTED_PEAK, _MOST_GAIN, _PEAK_DECAY = 0.1, 20, 0.995

    def __init__(self) -> None:
        self._network = silero.load_network()
        self._state = np.zeros(silero.STATE_SHAPE, np.float32)
        self._lead = np.zeros(silero.LEAD_SAMPLES, np.float32)
        self._verdict = Verdict.SILENCE
        self._peak = 0.0

    def judge(self, frames: Audio) -> list[Verdict]:
        lead = silero.LEAD_SAMPLES
        windows = np.empty((len(frames), lead + self.frame_samples), np.float32)
        np.multiply(frames, self._gains(frames), out=windows[:, lead:])
        windows[0, :lead] = self._lead
        windows[1:, :lead] = windows[:-1, -lead:]
        self._lead[:] = windows[-1, -lead:]
        return [self._next_verdict(chance) for chance in self._network(windows, self._state).tolist()]

    def _next_verdict(self, chance: float) -> Verdict:
        if chance < (self._ENDS_BELOW if self._verdict else self._STARTS_AT):
            self._verdict = Verdict.SILENCE
        else:
            self._verdict = Verdict.SPEECH if chance >= self._SURE_AT else Verdict.LIKELY
        return self._verdict

    def _gains(self, frames: Audio) -> Audio:
        gains = []
        for peak in np.abs(frames).max(axis=1).tolist():
            self._peak = max(peak, self._peak * self._PEAK_DECAY, self._WANTED_PEAK / self._MOST_GAIN)
            gains.append([max(1.0, self._WANTED_PEAK / self._peak)])
        return np.array(gains, np.float32)


VADS: dict[str, Callable[[], Vad]] = {"silero": SileroVad, "webrtc": WebRtcVad}
