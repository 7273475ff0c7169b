"""Joins a row's tokens into timed words."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tutti_server.batcher.records import TimedWord, Transcript
from tutti_server.models.parakeet.shape import FRAME_S
from tutti_server.models.parakeet.unknown import UNKNOWN, fill_unknown

WORD_MARK = "▁"
UNKNOWN_PIECE = "<unk>"
CONTROL_PIECE = re.compile(r"<.+>")
_FRAME_MS = round(FRAME_S * 1000)


class Token(NamedTuple):
    id: int
    #: The encoder frame at which it was emitted, and how many it lasts.
    frame: int
    frames: int
    probability: float


class Vocabulary:
    def __init__(self, tokenizer: dict[str, Any]) -> None:
        """`tokenizer` is the content of tokenizer.json."""
        vocab = tokenizer["model"]["vocab"]
        pieces = sorted(vocab, key=vocab.__getitem__) if isinstance(vocab, dict) else [p for p, _ in vocab]
        #: By token id; a space starts a word, and a control token is empty.
        self.pieces: list[str] = [
            "" if CONTROL_PIECE.fullmatch(piece) else piece.replace(WORD_MARK, " ") for piece in pieces
        ]
        self._written = [
            UNKNOWN if piece == UNKNOWN_PIECE else own for piece, own in zip(pieces, self.pieces, strict=True)
        ]
        self._is_spoken = [any(map(str.isalnum, piece)) for piece in self.pieces]
        self._starts_word = [piece.startswith(" ") for piece in self.pieces]

    def transcript(self, tokens: Sequence[Token], row_s: float) -> Transcript:
        """In front of a GPU this is much of the host's time, so a plain word takes one loop and few calls."""
        written, is_spoken = self._written, self._is_spoken
        words: list[TimedWord] = []
        end = 0.0
        for group in self._split(tokens):
            text, last, confidence = "", None, 1.0
            for token in group:
                text += written[token.id]
                if is_spoken[token.id]:
                    last = token
                    if token.probability < confidence:
                        confidence = token.probability
            if last is None:
                last, confidence = group[-1], min(token.probability for token in group)
            if UNKNOWN in text:
                text = self.text(group, starts_sentence=not words or words[-1].word.endswith(tuple(".?!")))
            if text := text.strip():
                start = _within(group[0].frame * _FRAME_MS / 1000, end, row_s)
                end = _within((last.frame + (last.frames or 1)) * _FRAME_MS / 1000, start, row_s)
                words.append(TimedWord(text, start, end, round(confidence * 10_000) / 10_000))
        return Transcript.of(words)

    def groups(self, tokens: Sequence[Token]) -> list[list[Token]]:
        """The tokens of each word."""
        return [group for group in self._split(tokens) if self.text(group)]

    def spoken(self, group: list[Token]) -> list[Token]:
        """Punctuation is often emitted well into the pause, and says nothing of how the word was heard."""
        return [token for token in group if self._is_spoken[token.id]] or group

    def text(self, group: Sequence[Token], *, starts_sentence: bool = False) -> str:
        text = "".join([self._written[token.id] for token in group]).strip()
        return fill_unknown(text, starts_sentence=starts_sentence) if UNKNOWN in text else text

    def _split(self, tokens: Sequence[Token]) -> list[list[Token]]:
        groups: list[list[Token]] = []
        for token in tokens:
            if self._starts_word[token.id] or not groups:
                groups.append([token])
            else:
                groups[-1].append(token)
        return groups


def _within(time_s: float, low: float, high: float) -> float:
    return low if time_s < low else high if time_s > high else time_s
