"""Finds where audio can be cut with the least harm."""

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, Audio

_STEP = SAMPLE_RATE // 100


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
