"""Joins stretches of speech into voices, bottom-up, and decides how many voices there are.

Distances are squared, between mean embeddings.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

#: The embedding's later axes are those along which a room or a codec moves a voice.
VOICE_AXES = 52
#: Two clusters that take turns are two people from this distance on.
IN_TURN = 0.26
#: One that follows another may be the same person in another room, so only the voice's axes count.
IN_SEQUENCE = 0.36
#: The smaller the share that is split off one voice, the further it lies from the rest. So both distances
#: grow as the clusters' sizes differ, by this power, but no further than the limit.
IMBALANCE_POWER, IMBALANCE_LIMIT = 0.7, 0.52
#: A short cluster's mean is unsure, and among more speech some lie further out by chance. As in the Bayesian
#: information criterion, the allowance for that is this, times the logarithm of their seconds and these.
CHANCE, CHANCE_S = 0.2, 10.0
#: Over hours, a voice's odd phrases add up to a cluster. So the limit keeps an allowance of at least this,
#: over the length of the smaller cluster's runs.
ODD_RUNS = 0.6
#: How much longer a distance is over all axes than over the voice's.
_ALL_AXES = 1.23


@dataclass(frozen=True)
class Clusters:
    """Sums over words, each weighted by its seconds, with a row for each cluster."""

    #: Of the embeddings.
    totals: Array
    #: Of 1, the time, its square, and the run's seconds: how much was said, when, and in what pieces.
    moments: Array
    #: How many of the seconds each label was given.
    labels: Array

    @classmethod
    def of_words(cls, embeddings: Array, seconds: Array, times: Array, runs: Indices, labels: int) -> Self:
        weights = seconds[:, None]
        moments = np.column_stack([times[:, None] ** (0, 1, 2), np.bincount(runs, seconds)[runs]])
        return cls(embeddings * weights, moments * weights, np.zeros((len(times), labels)))

    @property
    def seconds(self) -> Array:
        return self.moments[:, 0]

    @property
    def means(self) -> Array:
        return self.totals / self.moments[:, :1]

    def __len__(self) -> int:
        return len(self.totals)

    def __getitem__(self, rows: Indices | NDArray[np.bool_]) -> "Clusters":
        return Clusters(self.totals[rows], self.moments[rows], self.labels[rows])

    def __add__(self, other: "Clusters") -> "Clusters":
        return Clusters(*map(np.vstack, zip(vars(self).values(), vars(other).values(), strict=True)))

    def joined(self, groups: Indices) -> "Clusters":
        """A cluster for each of the numbers in `groups`, in their order."""
        order = groups.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
        return Clusters(*(np.add.reduceat(sums[order], starts) for sums in vars(self).values()))


def voices_in(clusters: Clusters) -> Clusters:
    """Join by Ward's criterion, until every two that are left are different people."""
    while True:
        contrasts, losses = _compare(clusters)
        losses[contrasts >= 1] = np.inf
        rows, nearest = np.arange(len(clusters)), losses.argmin(axis=1)
        # All pairs that are each other's nearest join at once.
        joins = (nearest[nearest] == rows) & (losses[rows, nearest] < np.inf)
        if not joins.any():
            return clusters
        clusters = clusters.joined(np.where(joins, np.minimum(rows, nearest), rows))


def at_most(count: int, clusters: Clusters) -> Clusters:
    """Join the two that are likeliest to be one person, while there are too many."""
    while len(clusters) > count:
        groups = np.arange(len(clusters))
        one, other = divmod(int(_compare(clusters)[0].argmin()), len(clusters))
        groups[other] = one
        clusters = clusters.joined(groups)
    return clusters


def _compare(clusters: Clusters) -> tuple[Array, Array]:
    """For each pair: its distance over the least that makes two people, and the error that joining adds."""
    seconds, means = clusters.seconds, clusters.means
    voice = _distances(means[:, :VOICE_AXES])
    whole = voice + _distances(means[:, VOICE_AXES:])
    together, unsure = np.add.outer(seconds, seconds), np.add.outer(1 / seconds, 1 / seconds)
    imbalance = (together * unsure / 4) ** IMBALANCE_POWER
    chance = CHANCE * np.log(together + CHANCE_S) * unsure
    runs_s = clusters.moments[:, 3] / seconds
    smaller_runs_s = np.where(seconds[:, None] < seconds, runs_s[:, None], runs_s)
    limit = IMBALANCE_LIMIT + np.maximum(chance, ODD_RUNS / np.minimum(smaller_runs_s, smaller_runs_s.T))
    in_sequence = voice / np.minimum(IN_SEQUENCE * imbalance + chance, limit)
    in_turn = whole / np.minimum(IN_TURN * imbalance + _ALL_AXES * chance, _ALL_AXES * limit)

    middles = clusters.moments[:, 1] / seconds
    spreads = np.sqrt(abs(clusters.moments[:, 2] / seconds - middles**2))
    take_turns = abs(middles[:, None] - middles) < spreads[:, None] + spreads
    contrasts = np.maximum(in_sequence, in_turn * take_turns)
    np.fill_diagonal(contrasts, np.inf)
    return contrasts, whole / unsure


def _distances(points: Array) -> Array:
    # Not a matmul: that would wake BLAS's own pool of spinning threads.
    products = np.einsum("ie,je->ij", points, points)
    distances: Array = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    return distances
