"""A beam search over one row, which adds a language's costs and hints' rewards to the model's scores."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tutti_server.batcher.records import Floats
from tutti_server.models.parakeet.greedy import BUDGET_SPARE_TOKENS, BUDGET_TOKENS_PER_FRAME, Decoding
from tutti_server.models.parakeet.steering.branches import Branches, History, Stepping, log_softmax
from tutti_server.models.parakeet.steering.hints import Hints, Match
from tutti_server.models.parakeet.steering.language import Language
from tutti_server.models.parakeet.words import Token

BEAM_PATHS = 12
TOKENS_TRIED = 8
# The rest are in nats.
BEAM_WIDTH = 8.0
DURATION_WIDTH = 2.0
#: How far below the likeliest token a hint may begin, and go on.
HINT_START_WIDTH = 7.0
HINT_WIDTH = 10.0
#: How far below it each word of a hint may begin, in a row that may be noise.
UNSURE_HINT_START_WIDTH = 1.5
#: Or a word that fits no language well would be dropped, which costs nothing.
LOST_WORD_COST = 5.0


class Path(NamedTuple):
    frame: int = 0
    history: History = ()
    tokens: tuple[Token, ...] = ()
    #: The model's log-probability, less the costs of the words before `word`.
    heard: float = 0.0
    word: str = ""
    word_cost: float = 0.0
    match: Match = Match()
    #: It left the model's choice for a hint, so it must finish one or die. That leaves no debris.
    owes_hint: bool = False

    @property
    def score(self) -> float:
        return self.heard - self.word_cost + self.match.earned + self.match.promised


def word_cost(word: str, language: Language | None, hints: Hints | None, *, ended: bool) -> float:
    """A hinted word belongs to every language."""
    cost = language.cost(word, ended) if language else 0.0
    return 0.0 if cost and hints and hints.words.issuperset(re.findall(r"\w+", word.lower())) else cost


@dataclass(frozen=True)
class Search:
    pieces: Sequence[str]
    decoding: Decoding
    frames: int
    #: The first and last frame of each word that greedy decoding heard.
    spans: Sequence[tuple[int, int]]
    #: It was sure of none of them.
    unsure: bool
    #: Without one, only hints lead a path away from the first pass.
    language: Language | None
    hints: Hints | None

    def run(self, branches: Branches) -> Stepping[list[Token]]:
        """The best path's tokens, or none if no path reached the end."""
        beam = [Path()]
        while beam and (frame := min(path.frame for path in beam)) < self.frames:
            due = [path for path in beam if path.frame == frame]
            trunk = next((path for path in beam if not path.owes_hint), beam[0])
            logits = yield from branches.score([path.history for path in due], frame, trunk.history)
            floor = beam[0].score - BEAM_WIDTH - HINT_WIDTH * bool(self.hints)
            grown = [
                new for p in due if p.history in logits for new in self._grow(p, logits[p.history], floor)
            ]
            beam = self._prune(grown + [path for path in beam if path.frame > frame])
        return self._best(beam)

    def _grow(self, path: Path, logits: Floats, floor: float) -> Iterator[Path]:
        blank = self.decoding.blank
        heard, timed = log_softmax(logits[: blank + 1]), log_softmax(logits[blank + 1 :]).tolist()
        steered = self._in_alphabet(heard)
        likeliest = int(steered.argmax())
        free = self._free_tokens(steered, likeliest)
        hinted = self._hinted_tokens(path, heard, likeliest)
        best_time = max(timed)
        for token in dict.fromkeys(free + hinted):
            score = float(steered[token] if token in free else heard[token])
            if path.heard + path.match.earned + score < floor and token != likeliest:
                continue
            after = path if token == blank else self._write(path, token, for_hint=token not in free)
            if after is None:
                continue
            width = DURATION_WIDTH if self.language or after.owes_hint else 0.0
            # A hint takes time to say: its tokens may not pile up on one frame of unclear audio.
            must_move = after.owes_hint and any(last.frame == path.frame for last in path.tokens[-1:])
            for jump, time in zip(self.decoding.durations, timed, strict=True):
                if time >= best_time - width and (jump or not must_move):
                    yield self._advance(after, token, jump, min(math.exp(score), 1.0), score + time)

    def _in_alphabet(self, heard: Floats) -> Floats:
        """Letters that the language lacks hand their share to its own, not to the blank or to signs."""
        if not self.language:
            return heard
        steered, own, other = heard.copy(), self.language.own_letters, self.language.other_letters
        steered[own] += np.log1p(np.exp(heard[other]).sum() / (np.exp(heard[own]).sum() + 1e-30))
        steered[other] = -np.inf
        return steered

    def _free_tokens(self, steered: Floats, likeliest: int) -> list[int]:
        if not self.language:
            return [likeliest]
        near = np.flatnonzero(steered > steered[likeliest] - BEAM_WIDTH)
        tokens: list[int] = near[np.argsort(-steered[near], kind="stable")[:TOKENS_TRIED]].tolist()
        return tokens

    def _hinted_tokens(self, path: Path, heard: Floats, likeliest: int) -> list[int]:
        if not self.hints:
            return []
        widths = dict.fromkeys(path.match.begun, HINT_WIDTH)
        # A hint begins only in place of a word that the model heard, so never in silence.
        if likeliest != self.decoding.blank and any(a - 1 <= path.frame <= b for a, b in self.spans):
            widths[""] = HINT_START_WIDTH
        tokens = [self.decoding.blank] if path.owes_hint else []
        for start, width in widths.items():
            following = self.hints.next_tokens(start)
            tokens += following[heard[following] > heard[likeliest] - width].tolist()
        if self.unsure:
            least = heard[likeliest] - UNSURE_HINT_START_WIDTH
            return [t for t in tokens if heard[t] > least or not self._begins_word(path, t)]
        return tokens

    def _begins_word(self, path: Path, token: int) -> bool:
        return token != self.decoding.blank and (not path.word or self.pieces[token].startswith(" "))

    def _write(self, path: Path, token: int, *, for_hint: bool) -> Path | None:
        piece, heard, word, match = self.pieces[token], path.heard, path.word, path.match
        owes_hint = path.owes_hint
        if self.hints:
            match = self.hints.follow(match, piece)
            if owes_hint and match.earned > path.match.earned:
                owes_hint = False
            elif owes_hint and not (match.begun and match.begun[0] == path.match.begun[0] + piece):
                return None
            owes_hint = (owes_hint or for_hint) and bool(match.begun)
        if piece.startswith(" "):
            heard, word = heard - word_cost(word, self.language, self.hints, ended=True), ""
        word += piece.lstrip()
        ended = not word[-1:].isalnum() and not word.endswith("'")
        cost = 0.0 if owes_hint else word_cost(word, self.language, self.hints, ended=ended)
        return Path(path.frame, (*path.history, token), path.tokens, heard, word, cost, match, owes_hint)

    def _advance(self, path: Path, token: int, jump: int, probability: float, score: float) -> Path:
        tokens, most = path.tokens, self.decoding.max_tokens_at_frame
        if token != self.decoding.blank:
            tokens = (*tokens, Token(token, path.frame, jump, probability))
        if token == self.decoding.blank or (len(tokens) >= most and tokens[-most].frame == path.frame):
            jump = max(jump, 1)
        if len(tokens) >= self.frames * BUDGET_TOKENS_PER_FRAME + BUDGET_SPARE_TOKENS:
            jump = self.frames
        frame = min(path.frame + jump, self.frames)
        if token == self.decoding.blank:
            score -= LOST_WORD_COST * self._words_skipped(path, frame)
        return path._replace(frame=frame, tokens=tokens, heard=path.heard + score)

    def _words_skipped(self, path: Path, frame: int) -> int:
        """The first pass's words that a blank up to `frame` leaves with nothing in their place."""
        written = path.tokens[-1].frame + path.tokens[-1].frames if path.tokens else -1
        return sum(written < first and path.frame <= last < frame for first, last in self.spans)

    def _prune(self, paths: list[Path]) -> list[Path]:
        """Best first. Paths in the same word at the same frame have much the same future: one goes on."""
        merged: dict[object, Path] = {}
        for path in sorted(paths, key=lambda path: -path.score):
            key = (path.frame, path.word.lower(), path.match.begun, path.owes_hint)
            if (best := merged.setdefault(key, path)) is not path and self.language:
                merged[key] = best._replace(heard=best.heard + np.logaddexp(0, path.score - best.score))
        ranked = sorted(merged.values(), key=lambda path: -path.score)
        beam = [path for path in ranked[:BEAM_PATHS] if path.score > ranked[0].score - BEAM_WIDTH]
        if all(path.owes_hint for path in beam):
            beam += [path for path in ranked if not path.owes_hint][:1]
        return beam

    def _best(self, beam: list[Path]) -> list[Token]:
        """Paths that differ only in case and punctuation vote together."""
        votes: dict[object, list[tuple[float, Path]]] = {}
        for path in beam:
            earned = self.hints.follow(path.match, " ").earned if self.hints else 0.0
            if path.owes_hint and earned == path.match.earned:
                continue
            score = path.heard + earned - word_cost(path.word, self.language, self.hints, ended=True)
            text = "".join(self.pieces[token] for token in path.history)
            votes.setdefault(tuple(re.findall(r"\w+", text.lower())), []).append((score, path))
        if not votes:
            return []
        winners = max(votes.values(), key=lambda group: np.logaddexp.reduce([score for score, _ in group]))
        return list(max(winners, key=lambda vote: vote[0])[1].tokens)
