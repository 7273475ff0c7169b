"""Voice agents post each spoken turn as a short file. It ranks as live work, as far as callers allow."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tutti_server.batcher.bucket import TokenBucket
from tutti_server.gateway.access.shares import is_fair

#: A live file's audio comes all at once, so it weighs on the callers' delay as this many streams do.
_STREAMS_PER_FILE = 4


def most_live_files(capacity: int) -> int:
    return max(2, capacity // _STREAMS_PER_FILE)


class LiveFile:
    def __init__(self, longest_s: float, audio: TokenBucket) -> None:
        self._longest_s, self._audio = longest_s, audio
        self._paid_s = 0.0
        self._live = True

    def covers(self, taken_s: float, channels: int, free_capacity: int) -> bool:
        """True while it is short, and its account's files bring no more audio than more callers could."""
        audio_s, self._paid_s = channels * (taken_s - self._paid_s), taken_s
        self._live = (
            self._live
            and taken_s <= self._longest_s
            and self._audio.spend(audio_s, max(1, free_capacity), time.monotonic(), most_debt=audio_s)
        )
        return self._live


class LiveFiles:
    def __init__(self, longest_s: float, *, several_keys: Callable[[], bool]) -> None:
        self._longest_s, self._several_keys = longest_s, several_keys
        self._at_work: Counter[str] = Counter()
        self._audio: dict[str, TokenBucket] = {}

    @contextmanager
    def place(self, owner: str, capacity: int) -> Iterator[LiveFile | None]:
        """None if workers that carry `capacity` streams have enough live files. The file is then bulk."""
        held, free = self._at_work[owner], most_live_files(capacity) - self._at_work.total() - 1
        if free < 0 or (self._several_keys() and held and not is_fair(held + 1, free)):
            yield None
            return
        audio = self._audio.setdefault(owner, TokenBucket(2 * self._longest_s))
        self._at_work[owner] += 1
        try:
            yield LiveFile(self._longest_s, audio)
        finally:
            self._at_work[owner] -= 1
