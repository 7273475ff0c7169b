"""Voice activity detectors behind one interface."""

import math
from collections import deque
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
    """A small network that tells speech from noise.

    Its memory adapts to a loud sound, and then takes quieter speech for more of the same. Clearing it makes
    any noise sound like an onset, so it is only faded, and only where speech is at risk: after a fall in
    level, and after speech over a loud background.
    """

    frame_samples = silero.FRAME_SAMPLES

    _STARTS_AT, _ENDS_BELOW, _SURE_AT = 0.5, 0.35, 0.9
    # It misses a third of lone words at -30 dB, so quiet audio is raised towards this peak, for it alone.
    _WANTED_PEAK, _LEAST_PEAK, _PEAK_DECAY = 0.1, 0.005, 0.995
    # As shares of the peak: all recent frames are under the first after a fall, and over the second in noise.
    _RECENT_FRAMES, _FALLEN, _BACKGROUND = 6, 1 / 6, 0.15
    _FADE, _FRAMES_AFTER_FALL, _FRAMES_AFTER_SPEECH = 0.95, 15, 30
    # With a faded memory a tick scores almost like speech, but only for a few frames.
    _TICK_FRAMES, _ABOVE_A_TICK = 5, 0.995

    def __init__(self) -> None:
        self._network = silero.new_network()
        self._verdict = Verdict.SILENCE
        self._peak = 0.0
        self._recent_peaks: deque[float] = deque(maxlen=self._RECENT_FRAMES)
        self._frame = 0
        self._fall_frame = self._speech_frame = self._fade_frame = self._silent_frame = -math.inf

    def judge(self, frames: Audio) -> list[Verdict]:
        if not self._frame:
            # After zeros, a DC offset would start with a step.
            self._network.push(np.full(self.frame_samples, frames[0, 0], np.float32).tobytes())
        data, size = np.asarray(frames, np.float32).tobytes(), 4 * self.frame_samples
        return [self._next_verdict(data[at : at + size]) for at in range(0, len(data), size)]

    def _next_verdict(self, frame: bytes) -> Verdict:
        self._frame += 1
        self._follow_level(self._network.push(frame))
        chance = self._network.chance(max(1.0, self._WANTED_PEAK / self._peak))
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


VADS: dict[str, Callable[[], Vad]] = {"silero": SileroVad, "webrtc": WebRtcVad}
