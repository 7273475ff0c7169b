"""A beam search that reads a whole row as dictated symbols: digits, or letters.

The encoder hears each symbol of a run. It is the prediction network that loses count: after "one one" it
writes no more, or never stops, and after "three four" it goes on to "five". So here it is told only the
last symbol. A reading's score is its probability summed over spellings, punctuation and alignments.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tutti_server.batcher.records import Floats
from tutti_server.models.parakeet.greedy import Decoding
from tutti_server.models.parakeet.steering.branches import Branches, History, Stepping, log_softmax
from tutti_server.models.parakeet.steering.bursts import EARLY_FRAMES, Burst
from tutti_server.models.parakeet.steering.lexicon import Lexicon

BEAM_PATHS, PATHS_PER_HISTORY = 16, 2
#: No symbol is said in less, and none that stands apart from the next.
SHORTEST_FRAMES, APART_FRAMES = 2, 4
# The rest are in nats.
BEAM_WIDTH = 12.0
DURATION_WIDTH = 4.0
#: For a burst of sound with no symbol, and for a symbol with no burst.
UNWRITTEN_COST, UNSAID_COST = 8.0, 6.0
#: For "oh" as a burst's symbol: the model takes any unclear vowel for it.
OH_COST = 3.0
#: A burst's symbol may also begin as if nothing had been said, for the model is slow to repeat.
FRESH_COST = 1.0


class Symbol(NamedTuple):
    text: str
    first_frame: int
    end_frame: int
    #: The model's log-probability of the reading, up to the symbol's start and up to its end.
    before: float
    after: float


class Reading(NamedTuple):
    symbols: tuple[Symbol, ...]
    heard: float

    def cost(self, first: int, last: int) -> float:
        """How unlikely the model finds these symbols, with the pauses on both sides."""
        before = self.symbols[first - 1].after if first else 0.0
        return before - (self.symbols[last + 1].before if last + 1 < len(self.symbols) else self.heard)


class Path(NamedTuple):
    #: The model's log-probability, and what is known apart from the model.
    heard: float = 0.0
    costs: float = 0.0
    symbols: tuple[Symbol, ...] = ()
    texts: tuple[str, ...] = ()
    #: The first burst that has no symbol yet, and may still get one.
    burst: int = 0
    #: The frame at which the last symbol began. If it is unfinished, `heard` until then, and its tokens.
    began: int = -SHORTEST_FRAMES
    before: float = 0.0
    begun: History = ()

    @property
    def score(self) -> float:
        return self.heard - self.costs


class Scores(NamedTuple):
    """Log-probabilities at one frame, after one history."""

    tokens: Floats
    #: Of the blank or punctuation.
    pause: float
    jumps: list[tuple[int, float]]


@dataclass(frozen=True)
class SymbolSearch:
    lexicon: Lexicon
    decoding: Decoding
    frames: int
    bursts: Sequence[Burst]
    #: In nats, by a symbol and its first frame.
    rewards: Mapping[tuple[str, int], float]

    def run(self, branches: Branches) -> Stepping[Reading]:
        # There are few histories, and each keeps its slot for the whole row.
        yield from branches.score(self.lexicon.histories, 0, ())
        waiting: list[dict[object, Path]] = [{} for _ in range(self.frames + 1)]
        waiting[0][()] = Path()
        for frame in range(self.frames):
            scores: dict[History, Scores] = {}
            floor = max((path.score for path in waiting[frame].values()), default=0.0) - BEAM_WIDTH
            # A token that lasts no time leads to more paths in the same frame.
            while due := self._pruned(waiting[frame], floor):
                waiting[frame] = {}
                wanted = [h for h in ((), *(history for _, history in due)) if h not in scores]
                logits = yield from branches.score(wanted, frame, ())
                scores |= {history: self._scores(line) for history, line in logits.items()}
                for path, history in due:
                    for jump, grown in self._grow(path, frame, scores[history], scores[()], floor):
                        self._add(waiting, grown, min(frame + jump, self.frames))
        ended = (path for path in waiting[-1].values() if not path.begun)
        best = max(ended, key=lambda path: path.score, default=Path())
        return Reading(best.symbols, best.heard)

    def _pruned(self, paths: dict[object, Path], floor: float) -> list[tuple[Path, History]]:
        """Paths with the same history have much the same future, so few of them go on."""
        due, seen = [], Counter[History]()
        for path in sorted(paths.values(), key=lambda path: -path.score):
            history = path.begun or (self.lexicon.tokens[path.texts[-1]] if path.texts else ())
            seen[history] += 1
            if path.score >= floor and seen[history] <= PATHS_PER_HISTORY:
                due.append((path, history))
        return due[:BEAM_PATHS]

    def _scores(self, logits: Floats) -> Scores:
        blank = self.decoding.blank
        tokens, times = log_softmax(logits[: blank + 1]), log_softmax(logits[blank + 1 :]).tolist()
        pause = float(np.logaddexp.reduce(tokens[[blank, *self.lexicon.punctuation]]))
        jumps = zip(self.decoding.durations, times, strict=True)
        return Scores(tokens, pause, [(jump, time) for jump, time in jumps if time > -DURATION_WIDTH])

    def _grow(
        self, path: Path, frame: int, scores: Scores, fresh: Scores, floor: float
    ) -> Iterator[tuple[int, Path]]:
        pause = float(scores.tokens[self.decoding.blank]) if path.begun else scores.pause
        for jump, time in scores.jumps:
            yield max(jump, 1), path._replace(heard=path.heard + pause + time)
        if path.begun:
            yield from self._write(path, frame, scores, floor)
        elif frame - path.began >= SHORTEST_FRAMES:
            for begun, weight in self._beginnings(path, frame):
                yield from self._write(begun, frame, scores, floor, fresh, weight)

    def _beginnings(self, path: Path, frame: int) -> Iterator[tuple[Path, float]]:
        """A symbol takes a burst, whose weight comes with it, or shares the last one, as in fluent speech."""
        begun = path._replace(began=frame, before=path.heard)
        open_bursts = list(takewhile(lambda burst: burst.first <= frame, self.bursts[path.burst :]))
        if not open_bursts:
            shares = not self.bursts or (path.burst > 0 and frame < self.bursts[path.burst - 1].last)
            yield begun._replace(costs=path.costs + UNSAID_COST * (not shares)), 0.0
        for burst in open_bursts:
            begun = begun._replace(burst=begun.burst + 1)
            yield begun, burst.weight if frame - path.began >= APART_FRAMES or not path.texts else 0.0
            begun = begun._replace(costs=begun.costs + self._unwritten_cost(burst, path))

    def _write(
        self,
        path: Path,
        frame: int,
        scores: Scores,
        floor: float,
        fresh: Scores | None = None,
        weight: float = 0,
    ) -> Iterator[tuple[int, Path]]:
        for token, text in self.lexicon.arcs[path.begun]:
            score = float(scores.tokens[token])
            if fresh and weight:
                score = max(score, float(fresh.tokens[token]) + math.log(weight) - FRESH_COST)
            heard = path.heard + score
            costs = path.costs + OH_COST * weight * (text == "oh") - self.rewards.get((text, path.began), 0.0)
            for jump, time in scores.jumps if heard - costs >= floor else ():
                if text:
                    symbol = Symbol(text, path.began, frame + max(jump, 1), path.before, heard + time)
                    symbols, texts = (*path.symbols, symbol), (*path.texts, text)
                    yield max(jump, 1), Path(heard + time, costs, symbols, texts, path.burst, path.began)
                else:
                    yield jump, path._replace(heard=heard + time, begun=(*path.begun, token))

    def _add(self, waiting: list[dict[object, Path]], path: Path, end: int) -> None:
        """Move a path to the frame `end`, where it joins any other that reads the same."""
        while path.burst < len(self.bursts) and (burst := self.bursts[path.burst]).last < end:
            path = path._replace(costs=path.costs + self._unwritten_cost(burst, path), burst=path.burst + 1)
        key = (path.texts, path.begun, path.burst)
        if other := waiting[end].get(key):
            worse, path = (other, path) if other.score < path.score else (path, other)
            path = path._replace(heard=path.heard + math.log1p(math.exp(worse.score - path.score)))
        waiting[end][key] = path

    def _unwritten_cost(self, burst: Burst, path: Path) -> float:
        """Nothing for a second syllable."""
        last = path.symbols[-1] if path.symbols else None
        if last and last.text in self.lexicon.long_symbols and burst.first + EARLY_FRAMES <= last.end_frame:
            return 0.0
        return UNWRITTEN_COST * burst.weight
