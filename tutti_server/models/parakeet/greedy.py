"""Greedy token-and-duration decoding: one loop for a whole batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from tutti_server.models.parakeet.network import KEEP_STATE, Choice, Stepper
from tutti_server.models.parakeet.words import Token

#: The fastest speech takes about one token a frame; a row that goes far past that is looping.
BUDGET_TOKENS_PER_FRAME = 2
BUDGET_SPARE_TOKENS = 8
#: To go on after known tokens, the prediction network is fed this many of the last.
REPLAYED_TOKENS = 8


@dataclass(frozen=True)
class Decoding:
    #: The last token id. The logits of the durations follow its own.
    blank: int
    durations: tuple[int, ...]
    max_tokens_at_frame: int


@dataclass
class _Cursor:
    """How far one row has been decoded."""

    row: int
    first_frame: int
    frames: int
    #: The token that the prediction network has yet to see.
    pending: int
    frame: int = 0
    tokens_at_frame: int = 0
    tokens: list[Token] = field(default_factory=list)
    #: Known tokens that it must see after `pending`, before any choice counts.
    replay: list[int] = field(default_factory=list)

    def go_on_after(self, known: Sequence[Token]) -> None:
        self.tokens, self.frame = list(known), known[-1].frame + known[-1].frames
        self.replay = [token.id for token in known[-REPLAYED_TOKENS:]]

    @property
    def done(self) -> bool:
        budget = self.frames * BUDGET_TOKENS_PER_FRAME + BUDGET_SPARE_TOKENS
        return self.frame >= self.frames or len(self.tokens) >= budget

    def take(self, choice: Choice, decoding: Decoding) -> None:
        if self.replay:
            self.pending = self.replay.pop(0)
            return
        jump = decoding.durations[choice.duration_index]
        if choice.token == decoding.blank:
            self.pending = KEEP_STATE
            jump = max(jump, 1)
        else:
            self.pending = choice.token
            self.tokens.append(Token(choice.token, self.frame, jump, choice.probability))
            self.tokens_at_frame += 1
            if self.tokens_at_frame >= decoding.max_tokens_at_frame:
                jump = max(jump, 1)
        if jump:
            self.frame += jump
            self.tokens_at_frame = 0


def decode(
    stepper: Stepper, lengths: Sequence[int], decoding: Decoding, known: Sequence[Sequence[Token]] = ()
) -> list[list[Token]]:
    """Each row's tokens. `lengths` are the rows' encoder frames, and `known` the first tokens of each."""
    starts = [0, *accumulate(lengths)]
    cursors = [_Cursor(row, starts[row], frames, decoding.blank) for row, frames in enumerate(lengths)]
    for cursor, tokens in zip(cursors, known, strict=False):
        if tokens:
            cursor.go_on_after(tokens)
    live = cursors
    while live := [cursor for cursor in live if not cursor.done]:
        _, choices = stepper.step([(c.row, c.first_frame + c.frame, c.pending) for c in live])
        for cursor, choice in zip(live, choices, strict=True):
            cursor.take(choice, decoding)
    return [cursor.tokens for cursor in cursors]
