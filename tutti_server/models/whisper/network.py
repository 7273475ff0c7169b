"""What decoding asks of Whisper's network, whether the C kernels or torch compute it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from tutti_server.batcher.records import Floats
from tutti_server.models.whisper.window import Window

#: One row's keys and values, for each layer of the decoder.
Memory = TypeVar("Memory")


class Feed(NamedTuple):
    """Tokens for a row, which replace any that it had from `position` on."""

    tokens: Sequence[int]
    position: int = 0


class Scores(NamedTuple):
    logits: Floats
    #: The alignment heads' scores for the frames that hold audio, before the softmax: (heads, frames).
    alignment: Floats


class Network(Protocol[Memory]):
    def encode(self, window: Window) -> Memory:
        """One row at a time: its frames fill a matrix product by themselves."""
        ...

    def step(self, memories: Sequence[Memory], feeds: Sequence[Feed]) -> list[Scores]:
        """The scores of each row's next token, as if the row were alone."""
        ...


def flatten(feeds: Sequence[Feed]) -> tuple[list[int], list[int]]:
    """The rows' tokens end to end, and their positions."""
    tokens = [token for feed in feeds for token in feed.tokens]
    return tokens, [feed.position + offset for feed in feeds for offset in range(len(feed.tokens))]
