"""Scores several token histories of one row through a `Stepper`, whose states can only move forward."""

from collections.abc import Generator, Sequence
from typing import TypeVar

import numpy as np

from tutti_server.batcher.records import Floats
from tutti_server.models.parakeet.network import KEEP_STATE, Stepper

T = TypeVar("T")
History = tuple[int, ...]
#: Work that yields moves for a stepper and is sent their logits, so that rows can share steps.
Stepping = Generator[list[tuple[int, int, int]], Floats, T]

#: A new branch is told only this many of its last tokens, or a long row's cost would be quadratic.
REPLAYED_TOKENS = 16


def log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


class Branches:
    """One row's share of a stepper: a slot for each history in use."""

    def __init__(self, slots: range, first_frame: int, blank: int) -> None:
        self._free, self._first_frame, self._blank = list(slots), first_frame, blank
        self._slots: dict[History, int] = {}

    def score(self, histories: list[History], frame: int, trunk: History) -> Stepping[dict[History, Floats]]:
        """The logits at `frame`, for `histories` in order of merit. Once slots run out, some get none.

        No branch takes the slot of `trunk`, so that its state stays exact.
        """
        needed = trunk if trunk in self._slots else trunk[:-1]
        feeds: dict[History, History] = {}
        for history in dict.fromkeys(histories):
            parent = history[:-1]
            if history in self._slots:
                feeds[history] = (KEEP_STATE,)
            elif parent in self._slots and parent not in feeds and (parent != needed or history == trunk):
                self._slots[history], feeds[history] = self._slots.pop(parent), history[-1:]
            elif self._free:
                self._slots[history] = self._free.pop()
                feeds[history] = (self._blank, *history[-REPLAYED_TOKENS:])
        scores: dict[History, Floats] = {}
        for back in range(max(map(len, feeds.values()), default=0), 0, -1):
            due = [history for history, feed in feeds.items() if len(feed) >= back]
            logits = yield [(self._slots[h], self._first_frame + frame, feeds[h][-back]) for h in due]
            scores = dict(zip(due, logits, strict=True))
        return scores


def run_together(stepper: Stepper, work: Sequence[Stepping[T]]) -> list[T]:
    results: dict[int, T] = {}
    waiting = {index: next(each) for index, each in enumerate(work)}
    while waiting:
        logits, _ = stepper.step([move for moves in waiting.values() for move in moves])
        for index, moves in list(waiting.items()):
            own, logits = logits[: len(moves)], logits[len(moves) :]
            try:
                waiting[index] = work[index].send(own)
            except StopIteration as stop:
                results[index] = stop.value
                del waiting[index]
    return [results[index] for index in range(len(work))]
