"""Joins a row's tokens into timed words."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tutti_server.batcher.models.parakeet.shape import FRAME_S
from tutti_server.batcher.models.parakeet.steering.unknown import UNKNOWN, fill_unknown
from tutti_server.batcher.records import TimedWord, Transcript

WORD_MARK = "▁"
UNKNOWN_PIECE = "<unk>"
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
        self._unknown = pieces.index(UNKNOWN_PIECE) if UNKNOWN_PIECE in pieces else None

    def transcript(self, tokens: Sequence[Token], row_s: float) -> Transcript:
        words: list[TimedWord] = []
        for group in self.groups(tokens):
            spoken = self.spoken(group)
            start = max(group[0].frame * FRAME_S, words[-1].end if words else 0.0)
            end = max(start, (spoken[-1].frame + max(1, spoken[-1].frames)) * FRAME_S)
            times = (min(round(time, 3), row_s) for time in (start, end))
            confidence = round(min(token.probability for token in spoken), 4)
            text = self.text(group, starts_sentence=not words or words[-1].word.endswith(tuple(".?!")))
            words.append(TimedWord(text, next(times), next(times), confidence))
        return Transcript.of(words)

    def groups(self, tokens: Sequence[Token]) -> list[list[Token]]:
        """The tokens of each word."""
        groups: list[list[Token]] = []
        for token in tokens:
            if not groups or self.pieces[token.id].startswith(" "):
                groups.append([])
            groups[-1].append(token)
        return [group for group in groups if self.text(group)]

    def spoken(self, group: list[Token]) -> list[Token]:
        """Punctuation is often emitted well into the pause, and says nothing of how the word was heard."""
        return [token for token in group if any(map(str.isalnum, self.pieces[token.id]))] or group

    def text(self, group: Sequence[Token], *, starts_sentence: bool = False) -> str:
        text = "".join(
            UNKNOWN if token.id == self._unknown else self.pieces[token.id] for token in group
        ).strip()
        return fill_unknown(text, starts_sentence=starts_sentence) if UNKNOWN in text else text
