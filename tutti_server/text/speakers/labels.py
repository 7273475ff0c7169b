"""Gives the words of a source's finals their speakers as they come, and again once a file has ended.

At every final, all remembered speech is clustered afresh, and each cluster keeps the label that most of its
speech was given. So a wrong label stays on its words, but does not mislead later ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tutti.events import Word
from tutti_server.batcher.records import TimedWord
from tutti_server.text.speakers.clusters import Array, Clusters, Indices, at_most, voices_in
from tutti_server.text.speakers.paths import Discriminant, best_path, change_cost, runs_of, scatter_of
from tutti_server.text.speakers.recording import Recording

#: A voice gets a label of its own once it has said this much.
NEW_VOICE_S = 1.0
#: In a whole recording it needs this share of the speech, or these seconds. Less is mostly an exclamation.
FILE_VOICE_SHARE, FILE_VOICE_S = 0.04, 2.0
#: A shorter run says more of its word than of its voice. It gets a label, but is not remembered.
SHORTEST_RUN_S = 0.5
#: A word counts for its length, within these limits. A long one is mostly the silence after it.
WORD_S = (0.08, 0.4)
#: Past this many remembered clusters, the two most alike become one.
MEMORY = 32


class Speakers:
    """One source's voices. Labels count from 0 in order of first speech.

    With `keep_words`, every word's embedding is kept for `relabel`.
    """

    def __init__(self, max_speakers: int, keep_words: bool = False) -> None:
        self._max_speakers = max_speakers
        self._recording = Recording() if keep_words else None
        self._memory: Clusters | None = None
        #: Of the words about the means of their voices.
        self._scatter: Array | None = None
        self._used = 0
        self._last: Word | None = None

    def label(self, words: Sequence[Word], heard: Sequence[TimedWord], origin_s: float) -> list[Word]:
        """Label one final's words. `heard` is all of its row, which begins at `origin_s` on their clock."""
        heard = [word for word in heard if word.embedding is not None and np.isfinite(word.embedding).all()]
        if not words or not heard:
            return [replace(word, speaker=self._last_label) for word in words]
        starts, ends = np.array([(word.start, word.end) for word in words], np.float64).T
        middles = np.array([origin_s + (word.start + word.end) / 2 for word in heard])
        nearest = abs(middles - (starts + ends)[:, None] / 2).argmin(axis=1)
        embeddings = np.array([heard[index].embedding for index in nearest], np.float64)
        seconds = (ends - starts).clip(*WORD_S)
        costs = np.array(list(map(change_cost, [self._last, *words], words)))
        if self._recording:
            self._recording.add(embeddings, seconds, costs, starts, ends)
        labels = self._labels(embeddings, seconds, costs, starts)
        labelled = [replace(word, speaker=label) for word, label in zip(words, labels, strict=True)]
        self._last = labelled[-1]
        return labelled

    def relabel(self) -> list[tuple[float, int]]:
        """With all of the speech known: each time from which another person speaks, and that one's label."""
        assert self._recording, "the words were not kept"
        if not self._memory:
            return []
        clusters = voices_in(self._memory)
        least_s = min(FILE_VOICE_S, FILE_VOICE_SHARE * clusters.seconds.sum(), clusters.seconds.max())
        voices = clusters[clusters.seconds >= least_s]
        return self._recording.changes(at_most(self._max_speakers, voices).means)

    @property
    def _last_label(self) -> int:
        return (self._last and self._last.speaker) or 0

    def _labels(self, embeddings: Array, seconds: Array, costs: Array, times: Array) -> list[int]:
        runs = runs_of(embeddings, seconds, costs)
        remembered = np.bincount(runs, seconds)[runs] >= SHORTEST_RUN_S
        words = Clusters.of_words(embeddings, seconds, times, runs, self._max_speakers)
        new = words[remembered].joined(runs[remembered])
        if not (speech := self._memory + new if self._memory else new):
            return [0] * len(times)
        voices = self._voices(speech)
        names, means = _kept_labels(voices), voices.means
        scatter = np.zeros((means.shape[1],) * 2) if self._scatter is None else self._scatter
        before = next((voice for voice, label in names.items() if label == self._last_label), None)
        path = best_path(Discriminant(means, scatter).errors(embeddings, seconds), costs, before)
        labels = self._named(path, names)

        rows = len(speech) - len(new) + np.unique(runs[remembered], return_inverse=True)[1]
        np.add.at(speech.labels, (rows, np.array(labels)[remembered]), seconds[remembered])
        self._memory = at_most(MEMORY, speech)
        self._scatter = scatter + scatter_of(embeddings - means[path], seconds)
        return labels

    def _voices(self, speech: Clusters) -> Clusters:
        """The clusters that words may be given to."""
        clusters = voices_in(speech)
        is_voice = clusters.seconds >= min(NEW_VOICE_S, clusters.seconds.max())
        is_voice[list(_kept_labels(clusters))] = True
        return at_most(self._max_speakers, clusters[is_voice])

    def _named(self, path: Indices, names: dict[int, int]) -> list[int]:
        for voice in path.tolist():
            if voice not in names:
                # Once all are used, one is taken again whose speech has turned out to be another's voice.
                spare = set(range(self._max_speakers)) - set(names.values())
                names[voice] = self._used if self._used in spare else min(spare)
                self._used = max(self._used, names[voice] + 1)
        return [names[voice] for voice in path.tolist()]


def _kept_labels(clusters: Clusters) -> dict[int, int]:
    """By a cluster's index. Clusters and labels pair off, those that share most speech first."""
    shares, kept = clusters.labels.copy(), {}
    while shares.any():
        index, label = divmod(int(shares.argmax()), shares.shape[1])
        kept[index] = label
        shares[index] = shares[:, label] = 0
    return kept
