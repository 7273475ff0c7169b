"""Gives each word of a source's finals a speaker, by clustering the words' embeddings as they come."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tutti.events import Word
from tutti_server.batcher.records import Floats, TimedWord

_SAME_VOICE = 0.55
_PAUSE_S = 0.3


class Speakers:
    """Labels count from 0 in order of first speech."""

    def __init__(self, max_speakers: int) -> None:
        self._max_speakers = max_speakers
        self._sums: list[Floats] = []

    def label(self, words: Sequence[Word], heard: Sequence[TimedWord], origin_s: float) -> list[Word]:
        """Label one final's words. `heard` is all of its row, which begins at `origin_s` on their clock."""
        heard = [word for word in heard if word.embedding is not None]
        if not heard:
            return [replace(word, speaker=0) for word in words]
        middles = np.array([origin_s + (word.start + word.end) / 2 for word in heard])
        runs: list[list[Word]] = []
        for word in words:
            if not runs or word.start - runs[-1][-1].end >= _PAUSE_S:
                runs.append([])
            runs[-1].append(word)
        labelled = []
        for run in runs:
            nearest = [heard[abs(middles - (word.start + word.end) / 2).argmin()] for word in run]
            speaker = self._identify(np.array([word.embedding for word in nearest]).sum(axis=0))
            labelled += [replace(word, speaker=speaker) for word in run]
        return labelled

    def _identify(self, voice: Floats) -> int:
        scores = [voice @ each / (np.linalg.norm(voice) * np.linalg.norm(each)) for each in self._sums]
        if max(scores, default=-1) < _SAME_VOICE and len(scores) < self._max_speakers:
            self._sums.append(voice)
            return len(scores)
        speaker = int(np.argmax(scores))
        self._sums[speaker] += voice
        return speaker


def main_speaker(words: Sequence[Word]) -> int | None:
    """The speaker of most of the words; of equals, the first to speak."""
    return Counter(word.speaker for word in words).most_common(1)[0][0] if words else None
