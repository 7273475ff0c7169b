"""Reads the likeliest tokens from a CTC model's scores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Run(NamedTuple):
    """Consecutive frames on which one token was the likeliest."""

    id: int
    frame: int
    frames: int
    probability: float


def best_path(logits: NDArray[np.float32], blank: int) -> list[Run]:
    """For one row's (frames, tokens). A token said twice has a blank between, so both are kept."""
    best = logits.argmax(1)
    probabilities = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
    starts = np.flatnonzero(np.diff(best, prepend=-1)).tolist()
    return [
        Run(int(best[start]), start, end - start, float(probabilities[start:end].max()))
        for start, end in zip(starts, [*starts[1:], len(best)], strict=False)
        if best[start] != blank
    ]
