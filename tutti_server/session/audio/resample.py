"""One channel at any rate to 16 kHz, with the same result however it is cut."""

import numpy as np
import soxr

from tutti_server.batcher.records import SAMPLE_RATE, Audio

_NOTHING = np.zeros(0, np.float32)


class Resampler:
    def __init__(self, sample_rate: int) -> None:
        self._rate = sample_rate
        self._stream = (
            None if sample_rate == SAMPLE_RATE else soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1)
        )
        self._samples_in = 0
        self._samples_out = 0

    def push(self, audio: Audio) -> Audio:
        if self._stream is None:
            return audio
        out: Audio = self._stream.resample_chunk(np.ascontiguousarray(audio))
        self._samples_in += len(audio)
        self._samples_out += len(out)
        return out

    def flush(self) -> Audio:
        """The samples that the filter still holds. More audio may follow."""
        if self._stream is None:
            return _NOTHING
        tail = self._stream.resample_chunk(_NOTHING, last=True)
        self._stream.clear()
        # Each flush rounds to a whole sample; owing by the totals keeps that from adding up to drift.
        owed = max(0, self._samples_in * SAMPLE_RATE // self._rate - self._samples_out)
        self._samples_out += owed
        return np.pad(tail[:owed], (0, max(0, owed - len(tail))))
