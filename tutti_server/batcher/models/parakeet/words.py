"""Joins a row's tokens into timed words."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tutti_server.batcher.models.parakeet.shape import FRAME_S
from tutti_server.batcher.records import TimedWord, Transcript

WORD_MARK = "▁"
CONTROL_PIECE = re.compile(r"<.+>")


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

    def transcript(self, tokens: Sequence[Token], row_s: float) -> Transcript:
        groups: list[list[Token]] = []
        for token in tokens:
            if not groups or self.pieces[token.id].startswith(" "):
                groups.append([])
            groups[-1].append(token)
        groups = [group for group in groups if self._text(group)]
        words: list[TimedWord] = []
        for group in groups:
            # Punctuation is often emitted well into the pause, and says nothing of how the word was heard.
            spoken = [token for token in group if any(map(str.isalnum, self.pieces[token.id]))] or group
            start = max(group[0].frame * FRAME_S, words[-1].end if words else 0.0)
            end = max(start, (spoken[-1].frame + max(1, spoken[-1].frames)) * FRAME_S)
            times = (min(round(time, 3), row_s) for time in (start, end))
            confidence = round(min(token.probability for token in spoken), 4)
            words.append(TimedWord(self._text(group), next(times), next(times), confidence))
        return Transcript.of(words)

    def _text(self, tokens: Sequence[Token]) -> str:
        return "".join(self.pieces[token.id] for token in tokens).strip()
