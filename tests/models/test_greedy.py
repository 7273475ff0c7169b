import numpy as np
import pytest

from tutti_server.models.parakeet.greedy import Decoding, decode
from tutti_server.models.parakeet.network import Choice

BLANK = 9
DECODING = Decoding(BLANK, (0, 1, 2, 3, 4), max_tokens_at_frame=10)


class Scripted:
    """Each row always makes the same choice."""

    def __init__(self, *choices):
        self.choices, self.steps = choices, 0

    def step(self, moves):
        self.steps += 1
        return np.zeros((len(moves), BLANK + 6), np.float32), [self.choices[row] for row, _, _ in moves]


@pytest.mark.parametrize("frames", [1, 12, 400])
def test_a_row_that_loops_is_stopped_by_its_own_length_and_spares_its_neighbour(frames):
    stepper = Scripted(Choice(3, 1.0, 0), Choice(5, 1.0, 4))
    looping, neighbour = decode(stepper, [frames, 12], DECODING)
    assert len(looping) <= stepper.steps <= 2 * frames + 8
    assert [(token.id, token.frame) for token in neighbour] == [(5, 0), (5, 4), (5, 8)]


def test_a_blank_that_lasts_no_time_still_moves_on():
    stepper = Scripted(Choice(BLANK, 1.0, 0))
    assert decode(stepper, [7], DECODING) == [[]]
    assert stepper.steps == 7
