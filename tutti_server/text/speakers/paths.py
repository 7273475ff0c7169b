"""Finds where the speaker changes in a row of words, from their embeddings, pauses and punctuation.

Costs and errors are in squared distance times seconds.
"""

from itertools import pairwise

import numpy as np

from tutti.events import Word
from tutti_server.text.speakers.clusters import Array, Indices

PAUSE_S = 0.39
#: What a change of speaker costs, by how many of a pause and a sentence's end come before the word.
CHANGE_COSTS = (0.25, 0.05, 0.02)
#: After a question and a pause, another speaker is likelier than the same one.
ANSWER_COST = -0.03
#: A run's mean is fitted to its own words, so a cut must gain this, and twice the cost of a change.
RUN_COST = 0.25
#: Until much more than this has been said, words are taken to scatter evenly, with this variance an axis.
PRIOR_S, WORD_VARIANCE = 10.0, 0.012
#: The share of their scatter that is always taken as even.
SHRINKAGE = 0.25


def change_cost(before: Word | None, after: Word) -> float:
    if not before:
        return 0.0
    paused = after.start - before.end >= PAUSE_S
    if paused and before.word.endswith("?"):
        return ANSWER_COST
    return CHANGE_COSTS[paused + before.word.endswith((".", "?", "!"))]


def runs_of(embeddings: Array, seconds: Array, costs: Array) -> Indices:
    """Each word's run, by the cuts that leave the least squared error about each run's mean."""
    totals = np.vstack([np.zeros(embeddings.shape[1]), embeddings * seconds[:, None]]).cumsum(axis=0)
    times, prices = np.append(0, seconds).cumsum(), np.append(0, RUN_COST + 2 * costs[1:].clip(0))
    gains, starts = np.zeros(len(times)), [0]
    for end in range(1, len(times)):
        explained = np.square(totals[end] - totals[:end]).sum(axis=1) / (times[end] - times[:end])
        options = gains[:end] + explained - prices[:end]
        starts.append(int(options.argmax()))
        gains[end] = options[starts[-1]]
    edges = [len(seconds)]
    while edges[0]:
        edges.insert(0, starts[edges[0]])
    return np.repeat(np.arange(len(edges) - 1), [end - start for start, end in pairwise(edges)])


def scatter_of(deviations: Array, seconds: Array) -> Array:
    scatter: Array = np.einsum("we,wf->ef", deviations * seconds[:, None], deviations)
    return scatter


class Discriminant:
    """Measures words against voices. An axis counts for less, the more one voice's words scatter along it."""

    def __init__(self, means: Array, scatter: Array) -> None:
        even = np.eye(len(scatter))
        scatter = scatter + PRIOR_S * WORD_VARIANCE * even
        shape = (1 - SHRINKAGE) * scatter / scatter.diagonal().mean() + SHRINKAGE * even
        self._directions = np.linalg.solve(shape, means.T).T
        self._offsets = (means * self._directions).sum(axis=1)

    def errors(self, embeddings: Array, seconds: Array) -> Array:
        """For each word and voice, less a term that all voices share."""
        distances: Array = self._offsets - 2 * np.einsum("we,ve->wv", embeddings, self._directions)
        return distances * seconds[:, None]


def best_path(errors: Array, costs: Array, before: int | None = None) -> Indices:
    """Viterbi: each word's voice, for the least errors and costs. `before` had the word before the first."""
    changes = 1 - np.eye(errors.shape[1])
    totals = errors[0] + (0 if before is None else costs[0] * changes[before])
    steps = np.zeros(errors.shape, np.uint8)
    for at in range(1, len(errors)):
        options = totals + costs[at] * changes
        steps[at], totals = options.argmin(axis=1), options.min(axis=1) + errors[at]
    path = np.full(len(errors), totals.argmin())
    for at in range(len(errors) - 1, 0, -1):
        path[at - 1] = steps[at, path[at]]
    return path
