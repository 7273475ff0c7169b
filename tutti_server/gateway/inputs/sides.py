"""Tells a call with one side on each channel from ordinary stereo, for `split_channels=auto`."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from tutti.audio import AudioFile
from tutti.errors import AudioError

AUTO = ("split_channels", "auto")

#: Ten minutes, in chunks of a tenth of a second.
_MOST_CHUNKS = 6000
#: A root mean square of 60 is 55 dB under full scale.
_QUIETEST_POWER = 60**2
_OVER_NOISE = 10
#: 20 dB. Two microphones in one room are closer than that, and would each give the other's words too.
_ALONE_RATIO = 100
_ONE_SOUND_LIKENESS = 0.8


def settle_channels(pairs: Iterable[tuple[str, str]], path: Path) -> list[tuple[str, str]]:
    """A file's options, with `split_channels=auto` as true or false. It blocks while it reads the file."""
    pairs = list(pairs)
    if AUTO not in pairs:
        return pairs
    track = dict(pairs).get("track", "")
    split = has_two_sides(path, int(track) if track.isdecimal() and len(track) <= 3 else None)
    return [*(pair for pair in pairs if pair != AUTO), ("split_channels", str(split).lower())]


def has_two_sides(path: Path, track: int | None) -> bool:
    """Whether each of two channels is at times heard alone, and they do not mostly carry one sound."""
    try:
        with AudioFile(path, sample_rate=8000, split_channels=True, track=track) as audio:
            measures = np.array(
                list(map(_measure, islice(audio, _MOST_CHUNKS if audio.channels == 2 else 0)))
            )
    except AudioError:
        # Whoever transcribes the file will say what is wrong with it.
        return False
    if not len(measures):
        return False
    power, likeness = measures[:, :2], measures[:, 2]
    # A line's hiss is neither a voice, nor a reason to doubt the other side's.
    noise = np.percentile(power, 5, axis=0)
    sounding = power > _QUIETEST_POWER + _OVER_NOISE * noise
    voice = np.maximum(power - noise, 0)
    alone = sounding & (voice > _ALONE_RATIO * voice[:, ::-1])
    shared = sounding.any(axis=1) & ~alone.any(axis=1) & (likeness > _ONE_SOUND_LIKENESS)
    return bool(alone.any(axis=0).all() and alone.sum() > shared.sum())


def _measure(chunk: bytes) -> tuple[float, float, float]:
    """Each channel's power, and the cosine of their spectra, which a delay between them does not change."""
    channels = np.frombuffer(chunk, "<i2").reshape(-1, 2).T.astype(float)
    left, right = np.abs(np.fft.rfft(channels))
    return *channels.var(axis=1), left @ right / (np.linalg.norm(left) * np.linalg.norm(right) or 1)
