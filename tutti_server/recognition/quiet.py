"""Finds where audio can be cut with the least harm."""

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, Audio

_STEP = SAMPLE_RATE // 100
_LAST_STEPS = 3


def tame(audio: Audio) -> Audio:
    """Float input can hold anything, and one NaN would deafen a recurrent VAD for good."""
    return np.fmax(np.fmin(audio, np.float32(1)), np.float32(-1))


def quietest(audio: Audio, stretch: int) -> int:
    """The middle of the quietest `stretch` samples, as an index. Audio shorter than that gives 0."""
    if len(audio) < stretch:
        return 0
    steps = tame(audio[: len(audio) // _STEP * _STEP]).reshape(-1, _STEP)
    energy = np.convolve(steps.var(axis=1), np.ones(stretch // _STEP), "valid")
    return int(energy.argmin()) * _STEP + stretch // 2


def ends_loud(audio: Audio) -> bool:
    """Whether the audio stops within 15 dB of its loudest sound, as it does inside a vowel."""
    energy = tame(audio[len(audio) % _STEP :]).reshape(-1, _STEP).var(axis=1)
    return bool(len(energy) and 30 * energy[-_LAST_STEPS:].mean() > energy.max())
