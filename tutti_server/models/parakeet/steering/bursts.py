"""Finds the bursts of sound in a row: evidence of where words are, which the decoder's habits cannot sway."""

from typing import NamedTuple

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, Audio
from tutti_server.models.parakeet.shape import FRAME_S

STEPS_PER_FRAME = 4
STEP_SAMPLES = round(FRAME_S * SAMPLE_RATE) // STEPS_PER_FRAME
#: A burst stands this far over the valleys on both sides. Its core is what lies as near its peak.
PROMINENCE_DB = 15
#: From surely no word to surely one: the steps of its core, and its peak beside the row's.
CORE_STEPS, PEAK_DB = (2, 8), (-28, -14)
#: The model writes a word's first token up to this many frames before the core.
EARLY_FRAMES = 5
#: 200 to 1500 Hz, where vowels are loud and the ends of "six" and "eight" are not.
_VOWEL_BAND = slice(4, 31)
_WINDOW = np.hamming(STEP_SAMPLES)


class Burst(NamedTuple):
    #: The first and last frame in which a word of this burst can begin.
    first: int
    last: int
    #: From 0 for a click or a breath, to 1 for a full vowel.
    weight: float
    #: From valley to valley.
    samples: slice


def find_bursts(audio: Audio) -> list[Burst]:
    steps = audio[: len(audio) // STEP_SAMPLES * STEP_SAMPLES].reshape(-1, STEP_SAMPLES)
    power = (np.abs(np.fft.rfft(steps * _WINDOW)[:, _VOWEL_BAND]) ** 2).sum(axis=1)
    if not power.any():
        return []
    # Digital silence is no quieter than the line's own hiss, or the hiss beside it would be a burst.
    levels = 10 * np.log10(np.maximum(power, np.percentile(power[power > 0], 5)))
    bursts: list[Burst] = []
    for part in np.split(np.arange(len(levels)), _valleys(levels.tolist())):
        peak = levels[part].max()
        core = part[levels[part] > peak - PROMINENCE_DB]
        if peak >= levels.min() + PROMINENCE_DB and len(core) > CORE_STEPS[0]:
            weight = np.interp(len(core), CORE_STEPS, (0, 1)) * np.interp(
                peak - levels.max(), PEAK_DB, (0, 1)
            )
            first, last = int(core[0]) // STEPS_PER_FRAME - EARLY_FRAMES, int(core[-1]) // STEPS_PER_FRAME
            samples = slice(int(part[0]) * STEP_SAMPLES, int(part[-1] + 1) * STEP_SAMPLES)
            bursts.append(Burst(first, last, float(weight), samples))
    return bursts


def _valleys(levels: list[float]) -> list[int]:
    """The lowest step of each fall and rise by `PROMINENCE_DB`."""
    valleys, peak, low = [], -np.inf, 0
    for step, level in enumerate(levels):
        if min(peak, level) - levels[low] >= PROMINENCE_DB:
            valleys.append(low)
            peak, low = level, step
        elif level > peak:
            peak, low = level, step
        elif level < levels[low]:
            low = step
    return valleys
