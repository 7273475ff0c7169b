"""What a back end offers: Parakeet's encoder, and single steps of its transducer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tutti_server.batcher.records import Floats

#: In place of a token: the row's prediction network stays as it is.
KEEP_STATE = -1


class Choice(NamedTuple):
    """The likeliest token, blank included, and the likeliest duration."""

    token: int
    probability: float
    duration_index: int


class Stepper(Protocol):
    """The transducer's state for the rows of one batch."""

    def step(self, moves: Sequence[tuple[int, int, int]]) -> tuple[Floats, list[Choice]]:
        """For each (row, packed frame, token): feed the row that token, then score the frame.

        Returns a line of logits (tokens, then durations; the caller's until the next step) and a choice
        per move. A row moves at most once a step, and its first token is the blank.
        """
        ...


class Network(Protocol):
    @property
    def kernels(self) -> str:
        """The name of the arithmetic in use."""
        ...

    def encode(self, features: Sequence[Floats]) -> Floats:
        """The rows' output frames, packed end to end."""
        ...

    def hidden_states(self, features: Sequence[Floats], blocks: int) -> Floats:
        """The same from the last of the first `blocks` blocks. The others do not run."""
        ...

    def stepper(self, encoded: Floats, rows: int) -> Stepper: ...
