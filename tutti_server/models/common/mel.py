"""The mel filter bank that Parakeet and Whisper share."""

from functools import cache

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, Floats


@cache
def mel_filters(bins: int, fft_samples: int) -> Floats:
    """Triangles of equal area on Slaney's scale (linear to 1 kHz, then logarithmic), a line a bin."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, bins + 2)
    edges_hz = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * log_step))[:, None]
    low, peak, high = edges_hz[:-2], edges_hz[1:-1], edges_hz[2:]
    hz = np.fft.rfftfreq(fft_samples, 1 / SAMPLE_RATE)
    triangles = np.minimum((hz - low) / (peak - low), (high - hz) / (high - peak)).clip(min=0)
    return np.asarray(triangles * 2 / (high - low), np.float32)
