"""Turns one row's audio into the normalised log-mel frames that Parakeet was trained on."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tutti_server.batcher.records import Audio, Floats
from tutti_server.models.common.mel import mel_filters

HOP_SAMPLES = 160
FFT_SAMPLES = 512
PREEMPHASIS = 0.97
LOG_FLOOR = 2.0**-24
STD_FLOOR = 1e-5
#: A deviation needs two frames.
MIN_SAMPLES = 2 * HOP_SAMPLES
WINDOW = np.pad(np.hanning(400), (FFT_SAMPLES - 400) // 2).astype(np.float32)


@cache
def _sparse_filters(bins: int) -> tuple[NDArray[np.intp], Floats, NDArray[np.intp]]:
    filters = mel_filters(bins, FFT_SAMPLES)
    mel, frequency = np.nonzero(filters)
    return frequency, filters[mel, frequency], np.searchsorted(mel, np.arange(bins))


def log_mel(audio: Audio, bins: int) -> Floats:
    """(samples // 160, bins), for audio of at least `MIN_SAMPLES`."""
    padded = np.zeros(len(audio) + FFT_SAMPLES, np.float32)
    signal = padded[FFT_SAMPLES // 2 : -FFT_SAMPLES // 2]
    signal[:] = audio
    signal[1:] -= PREEMPHASIS * audio[:-1]
    frames = sliding_window_view(padded, FFT_SAMPLES)[::HOP_SAMPLES][: len(audio) // HOP_SAMPLES]
    spectrum = np.fft.rfft(frames * WINDOW)
    power = spectrum.real**2 + spectrum.imag**2
    # Not a matmul: that would wake BLAS's own pool of spinning threads.
    frequency, weight, starts = _sparse_filters(bins)
    mel: Floats = np.log(np.add.reduceat(power[:, frequency] * weight, starts, axis=1) + LOG_FLOOR)
    # In doubles, so that a constant bin becomes zeros and not magnified rounding error.
    mel = mel - mel.mean(axis=0, dtype=np.float64).astype(np.float32)
    mel /= mel.std(axis=0, ddof=1) + STD_FLOOR
    return np.ascontiguousarray(mel, np.float32)


def at_tempo(mel: Floats, tempo: float) -> Floats:
    """The frames resampled evenly in time, as if spoken faster at the same pitch."""
    if tempo == 1:
        return mel
    places = np.arange(0, len(mel) - 1, tempo)
    before, share = places.astype(np.intp), (places % 1).astype(np.float32)[:, None]
    # Rounding can put the last place on the last frame.
    after = np.minimum(before + 1, len(mel) - 1)
    return np.asarray(mel[before] * (1 - share) + mel[after] * share, np.float32)
