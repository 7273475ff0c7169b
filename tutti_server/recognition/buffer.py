"""The recent past of a source's audio, addressed by the source's one sample counter."""

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, Audio


class AudioBuffer:
    def __init__(self) -> None:
        self._store = np.empty(SAMPLE_RATE, np.float32)
        self._store_sample = 0
        self._keep_sample = 0
        self.end_sample = 0

    def append(self, audio: Audio) -> None:
        if self.end_sample - self._store_sample + len(audio) > len(self._store):
            kept = self.view(self._keep_sample, self.end_sample)
            # A new store each time, so views already handed out stay valid.
            self._store = np.empty(max(SAMPLE_RATE, 2 * (len(kept) + len(audio))), np.float32)
            self._store[: len(kept)] = kept
            self._store_sample = self._keep_sample
        used = self.end_sample - self._store_sample
        self._store[used : used + len(audio)] = audio
        self.end_sample += len(audio)

    def view(self, start_sample: int, end_sample: int) -> Audio:
        assert self._keep_sample <= start_sample <= end_sample <= self.end_sample
        return self._store[start_sample - self._store_sample : end_sample - self._store_sample]

    def forget_before(self, sample: int) -> None:
        self._keep_sample = max(self._keep_sample, sample)
