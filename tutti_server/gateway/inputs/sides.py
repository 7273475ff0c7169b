"""Tells a call with one side on each channel from ordinary stereo, for `split_channels=auto`."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from tutti.audio import AudioFile
from tutti.errors import AudioError

AUTO = ("split_channels", "auto")

# In chunks of a tenth of a second.
_MOST_CHUNKS = 6000
_LEAST_CHUNKS_ALONE = 2
#: A root mean square of 60 is 55 dB under full scale.
_QUIETEST_POWER = 60**2
_OVER_NOISE = 10
#: 20 dB. Two microphones in one room are closer than that, and would each give the other's words too.
_ALONE_RATIO = 100


def settle_channels(pairs: Iterable[tuple[str, str]], path: Path) -> list[tuple[str, str]]:
    """A file's options, with `split_channels=auto` as true or false. It blocks while it reads the file."""
    pairs = list(pairs)
    if AUTO not in pairs:
        return pairs
    track = dict(pairs).get("track", "")
    split = has_two_sides(path, int(track) if track.isdecimal() and len(track) <= 3 else None)
    return [*(pair for pair in pairs if pair != AUTO), ("split_channels", str(split).lower())]


def has_two_sides(path: Path, track: int | None) -> bool:
    """Whether each of two channels is at times heard alone, and one or the other often is."""
    try:
        with AudioFile(path, sample_rate=8000, split_channels=True, track=track) as audio:
            chunks = islice(audio, _MOST_CHUNKS if audio.channels == 2 else 0)
            frames = (np.frombuffer(chunk, "<i2").reshape(-1, 2) for chunk in chunks)
            power = np.array([np.square(each, dtype=float).mean(axis=0) for each in frames])
    except AudioError:
        # Whoever transcribes the file will say what is wrong with it.
        return False
    if not len(power):
        return False
    # A line's hiss is neither a voice, nor a reason to doubt the other side's.
    noise = np.percentile(power, 5, axis=0)
    sounding = power > _QUIETEST_POWER + _OVER_NOISE * noise
    voice = np.maximum(power - noise, 0)
    alone = (sounding & (voice > _ALONE_RATIO * voice[:, ::-1])).sum(axis=0)
    return bool(alone.min() >= _LEAST_CHUNKS_ALONE and 5 * alone.sum() >= sounding.any(axis=1).sum())
