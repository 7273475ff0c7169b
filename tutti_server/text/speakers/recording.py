"""Keeps the embeddings of a whole recording's words, to give them all to its voices at the end."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tutti_server.text.speakers.clusters import Array
from tutti_server.text.speakers.paths import Discriminant, best_path, scatter_of

#: After each, the voices and the scatter are measured again on the words that each voice was given.
PASSES = 3
#: Words are unpacked this many at a time.
_BLOCK_WORDS = 2048


class Recording:
    """It takes 144 bytes a word, which is about 1.5 MB for an hour of speech."""

    def __init__(self) -> None:
        self._embeddings, self._facts = bytearray(), bytearray()

    def add(self, embeddings: Array, seconds: Array, costs: Array, starts: Array, ends: Array) -> None:
        self._embeddings += embeddings.astype(np.float16).tobytes()
        self._facts += np.column_stack([seconds, costs, starts, ends]).astype(np.float32).tobytes()

    def changes(self, means: Array) -> list[tuple[float, int]]:
        """From when each label holds, given a first estimate of the voices. Labels count by first speech."""
        seconds, costs, starts, ends = np.frombuffer(self._facts, np.float32).reshape(-1, 4).T.astype(float)
        embeddings = np.frombuffer(self._embeddings, np.float16).reshape(len(seconds), -1)
        scatter = np.zeros((means.shape[1],) * 2)
        for _ in range(PASSES):
            discriminant = Discriminant(means, scatter)
            errors = [discriminant.errors(block, seconds[at]) for at, block in _blocks(embeddings)]
            path = best_path(np.vstack(errors), costs)
            scatter, totals = np.zeros_like(scatter), np.zeros_like(means)
            for at, block in _blocks(embeddings):
                scatter += scatter_of(block - means[path[at]], seconds[at])
                np.add.at(totals, path[at], block * seconds[at, None])
            spoken = np.bincount(path, seconds, len(means))
            means = totals[spoken > 0] / spoken[spoken > 0, None]
        firsts = np.flatnonzero(np.diff(path, prepend=-1))
        times = np.append(0, (ends[:-1] + starts[1:]) / 2)[firsts].round(3).tolist()
        labels: dict[int, int] = {}
        speakers = [labels.setdefault(voice, len(labels)) for voice in path[firsts].tolist()]
        return list(zip(times, speakers, strict=True))


def _blocks(embeddings: NDArray[np.float16]) -> Iterator[tuple[slice, Array]]:
    for start in range(0, len(embeddings), _BLOCK_WORDS):
        at = slice(start, start + _BLOCK_WORDS)
        yield at, embeddings[at].astype(np.float64)
