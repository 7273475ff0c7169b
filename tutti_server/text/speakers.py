"""Gives each word of a source's finals a speaker, by clustering the words' embeddings as they come.

At every final, all remembered speech is clustered afresh, and each cluster keeps the label that most of its
speech was given. So a wrong label stays on its words, but does not mislead later ones.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tutti.events import Word
from tutti_server.batcher.records import TimedWord

Array = NDArray[np.float64]

#: Two long stretches of speech are of one voice if their mean embeddings are within this squared distance.
SAME_VOICE = 0.5
#: A short stretch's mean is less sure: one that lasts this long may lie twice as far from a long one.
UNSURE_S = 1.3
#: A voice gets a label of its own once it has said this much.
NEW_VOICE_S = 1.0
#: What a change of speaker must gain, in squared distance times seconds: after a pause or a sentence, or not.
BREAK_COST, CHANGE_COST = 0.25, 0.8
PAUSE_S = 0.39
#: A word counts for its length, within these limits. A long one is mostly the silence after it.
WORD_S = (0.08, 0.4)
#: Past this many remembered stretches, the two most alike become one.
MEMORY = 32


@dataclass(frozen=True)
class _Speech:
    """Words taken to be of one voice."""

    #: Of their embeddings, each times its seconds.
    total: Array
    seconds: float
    #: How many of those seconds each label was given.
    labels: Array

    @property
    def mean(self) -> Array:
        return self.total / self.seconds

    def __add__(self, other: "_Speech") -> "_Speech":
        return _Speech(self.total + other.total, self.seconds + other.seconds, self.labels + other.labels)


class Speakers:
    """One source's voices. Labels count from 0 in order of first speech."""

    def __init__(self, max_speakers: int) -> None:
        self._max_speakers = max_speakers
        self._memory: list[_Speech] = []
        self._used = 0
        self._last = 0

    def label(self, words: Sequence[Word], heard: Sequence[TimedWord], origin_s: float) -> list[Word]:
        """Label one final's words. `heard` is all of its row, which begins at `origin_s` on their clock."""
        heard = [word for word in heard if word.embedding is not None and np.isfinite(word.embedding).all()]
        if not words or not heard:
            return [replace(word, speaker=self._last) for word in words]
        middles = np.array([origin_s + (word.start + word.end) / 2 for word in heard])
        nearest = (heard[abs(middles - (word.start + word.end) / 2).argmin()] for word in words)
        embeddings = np.array([word.embedding for word in nearest], np.float64)
        seconds = np.clip([word.end - word.start for word in words], *WORD_S)
        costs = np.array([0.0, *(_change_cost(*pair) for pair in pairwise(words))])

        runs, unlabelled = _runs(embeddings, seconds, costs), np.zeros(self._max_speakers)
        totals = embeddings * seconds[:, None]
        new = [_Speech(totals[run].sum(axis=0), seconds[run].sum(), unlabelled) for run in runs]
        voices = self._voices(self._memory + new)
        names = _kept_labels(voices)
        errors = _squared_distances(embeddings, np.array([voice.mean for voice in voices]))
        labels = [self._name(names, voice) for voice in _best_path(errors * seconds[:, None], costs)]

        for speech, run in zip(new, runs, strict=True):
            given = np.bincount(labels[run], seconds[run], self._max_speakers).astype(np.float64)
            self._memory.append(replace(speech, labels=given))
        self._memory, self._last = _clustered(self._memory, at_most=MEMORY), labels[-1]
        return [replace(word, speaker=label) for word, label in zip(words, labels, strict=True)]

    def _voices(self, speech: list[_Speech]) -> list[_Speech]:
        """The clusters that words may be given to."""
        clusters = _clustered(speech, within=SAME_VOICE)
        known = _kept_labels(clusters)
        voices = [
            each for index, each in enumerate(clusters) if index in known or each.seconds >= NEW_VOICE_S
        ]
        return _clustered(
            voices or [max(clusters, key=lambda each: each.seconds)], at_most=self._max_speakers
        )

    def _name(self, names: dict[int, int], voice: int) -> int:
        if voice not in names:
            # Once all are used, one is taken again whose speech has turned out to be another label's voice.
            spare = set(range(self._max_speakers)) - set(names.values())
            names[voice] = self._used if self._used in spare else min(spare)
            self._used = max(self._used, names[voice] + 1)
        return names[voice]


def main_speaker(words: Sequence[Word]) -> int | None:
    """The speaker of most of the words; of equals, the first to speak."""
    return Counter(word.speaker for word in words).most_common(1)[0][0] if words else None


def _kept_labels(clusters: list[_Speech]) -> dict[int, int]:
    """By a cluster's index. Clusters and labels pair off, those that share most speech first."""
    shares, kept = np.array([cluster.labels for cluster in clusters]), {}
    while shares.any():
        index, label = divmod(int(shares.argmax()), shares.shape[1])
        kept[index] = label
        shares[index] = shares[:, label] = 0
    return kept


def _change_cost(before: Word, after: Word) -> float:
    is_break = after.start - before.end >= PAUSE_S or before.word.endswith((".", "?", "!"))
    return BREAK_COST if is_break else CHANGE_COST


def _runs(embeddings: Array, seconds: Array, costs: Array) -> list[slice]:
    """The cuts that leave the least squared error about each run's mean, with their costs counted."""
    totals = np.pad(embeddings * seconds[:, None], ((1, 0), (0, 0))).cumsum(axis=0)
    times = np.append(0, seconds).cumsum()
    gains, starts = np.zeros(len(times)), [0]
    for end in range(1, len(times)):
        explained = np.square(totals[end] - totals[:end]).sum(axis=1) / (times[end] - times[:end])
        options = gains[:end] + explained - costs[:end]
        starts.append(int(options.argmax()))
        gains[end] = options.max()
    edges = [len(seconds)]
    while edges[0]:
        edges.insert(0, starts[edges[0]])
    return [slice(*pair) for pair in pairwise(edges)]


def _clustered(speech: Sequence[_Speech], *, within: float = 0.0, at_most: float = np.inf) -> list[_Speech]:
    """Join the closest two, while they are `within` reach or there are too many."""
    clusters = dict(enumerate(speech))
    means, seconds = np.array([each.mean for each in speech]), np.array([each.seconds for each in speech])
    apart = _squared_distances(means, means)
    np.fill_diagonal(apart, np.inf)
    while len(clusters) > 1:
        allowance = 0.5 + UNSURE_S / seconds
        scaled = apart / (allowance + allowance[:, None])
        one, other = divmod(int(scaled.argmin()), len(speech))
        if scaled[one, other] >= within and len(clusters) <= at_most:
            break
        # The distances to the joint mean follow from the old ones (Lance and Williams' centroid rule).
        share = seconds[one] / (seconds[one] + seconds[other])
        joint = share * apart[one] + (1 - share) * (apart[other] - share * apart[one, other])
        apart[one] = apart[:, one] = joint
        apart[other] = apart[:, other] = np.inf
        seconds[one] += seconds[other]
        clusters[one] += clusters.pop(other)
    return list(clusters.values())


def _best_path(errors: Array, costs: Array) -> list[int]:
    """Viterbi: the voice for each word that makes the least sum of errors and costs of change."""
    totals, steps = errors[0], []
    for error, cost in zip(errors[1:], costs[1:], strict=True):
        changed = totals.min() + cost
        steps.append(np.where(totals <= changed, np.arange(len(totals)), totals.argmin()))
        totals = np.minimum(totals, changed) + error
    path = [int(totals.argmin())]
    for step in reversed(steps):
        path.append(int(step[path[-1]]))
    return path[::-1]


def _squared_distances(ones: Array, others: Array) -> Array:
    distances: Array = np.square(ones[:, None] - others).sum(axis=2)
    return distances
