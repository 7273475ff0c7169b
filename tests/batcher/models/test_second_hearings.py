"""When a row is heard again, for skipped speech or misleading context, and which words are kept."""

import numpy as np
import pytest

from tutti_server.batcher.models.parakeet.repairs.context import check_context
from tutti_server.batcher.models.parakeet.repairs.ending import without_guess
from tutti_server.batcher.models.parakeet.repairs.skips import recover_skips
from tutti_server.batcher.records import SAMPLE_RATE, Row, TimedWord, Transcript


def speech(seconds):
    """Noise that rises and falls like syllables."""
    samples = np.arange(round(seconds * SAMPLE_RATE))
    level = np.where(samples % 4000 < 3000, 0.1, 0.001)
    return (np.random.default_rng(0).normal(size=len(samples)) * level).astype(np.float32)


def said(*words):
    return Transcript(" ".join(word[0] for word in words), tuple(TimedWord(*word) for word in words))


class Hearing:
    """Gives each row that it is asked about the next answer."""

    def __init__(self, *answers):
        self.rows, self._answers = [], iter(answers)

    def __call__(self, rows):
        self.rows += rows
        return [next(self._answers, said()) for _ in rows]


def test_skipped_words_return_in_place_on_the_rows_clock_and_the_word_beside_them_is_not_doubled():
    whole, skipping = (
        said(("All", 0, 1, 1), ("heard.", 1, 2, 1)),
        said(("rain", 0, 1, 1), ("early.", 3, 4, 1)),
    )
    hearing = Hearing(said(("Rain,", 0.9, 1.2, 1), ("had", 1.2, 2, 1), ("stopped", 2, 3.4, 1)))
    rows = [Row(speech(2)), Row(speech(4), "en", ("rain",))]
    assert recover_skips(rows, [whole, skipping], hearing, 35) == [
        whole,
        said(("rain", 0, 1, 1), ("had", 1.2, 2, 1), ("stopped", 2, 3, 1), ("early.", 3, 4, 1)),
    ]
    assert [(row.seconds, row.language, row.hints) for row in hearing.rows] == [(4, "en", ("rain",))]


@pytest.mark.parametrize("answer", [said(("Ha", 1, 2, 0.4), ("ha", 2, 3, 0.5)), said(("Yeah.", 1, 2, 1))])
def test_unsure_or_lone_words_from_a_skip_are_left_out_after_two_tries(answer):
    hearing = Hearing(answer, answer)
    assert recover_skips([Row(speech(3))], [said()], hearing, 35) == [said()]
    assert len(hearing.rows) == 2


def test_a_pause_and_wordless_context_are_not_skips():
    pause = np.concatenate([speech(1), np.zeros(2 * SAMPLE_RATE, np.float32), speech(1)])
    rows, hearing = [Row(pause), Row(speech(3), context_s=2)], Hearing()
    heard = [said(("One.", 0, 1, 1), ("Two.", 3, 4, 1)), said(("Three.", 2, 3, 1))]
    assert recover_skips(rows, heard, hearing, 35) == heard
    assert hearing.rows == []


def test_a_partial_is_not_decoded_in_parts():
    hearing, row = Hearing(), Row(speech(4), context_s=2, draft=True)
    assert recover_skips([row], check_context([row], [said()], hearing), hearing, 35) == [said()]
    assert hearing.rows == []


def test_a_skip_with_its_margins_fits_the_model():
    hearing = Hearing()
    recover_skips([Row(speech(35))], [said()], hearing, 35)
    assert [row.seconds for row in hearing.rows] == [34, 34.5]


CONTEXT = ("Three,", 0, 1, 1), ("four,", 1, 2, 1)


@pytest.mark.parametrize(
    ("own", "alone", "kept"),
    [
        ([], [("Five.", 0.1, 0.5, 0.9)], [("Five.", 2.1, 2.5, 0.9)]),
        ([("five,", 2, 2.5, 1), ("six.", 2.6, 3, 0.2)], [("Five.", 0, 0.5, 1)], [("five,", 2, 2.5, 1)]),
        ([("five,", 2, 2.5, 1), ("six.", 2.6, 3, 0.2)], [("Five", 0, 0.5, 1), ("six", 0.6, 1, 1)], None),
        ([("five,", 2, 2.5, 1), ("six.", 2.6, 3, 0.9)], [("Five.", 0, 0.5, 1)], None),
        ([("five.", 2, 2.5, 0.2)], [], None),
    ],
    ids=["lost", "made up", "heard alone too", "sure", "the only word"],
)
def test_a_short_answer_is_checked_without_its_context(own, alone, kept):
    checked = check_context([Row(speech(3), context_s=2)], [said(*CONTEXT, *own)], Hearing(said(*alone)))
    assert checked == [said(*CONTEXT, *(kept or own))]


@pytest.mark.parametrize(
    ("word", "confidence", "pause_s", "stays"),
    [("and", 0.4, 0.2, False), ("and", 0.9, 0.2, True), ("and", 0.4, 0, True), ("no", 0.4, 0.2, True)],
)
def test_only_an_unsure_connective_before_a_pause_is_taken_for_a_guess(word, confidence, pause_s, stays):
    row = Row(np.pad(speech(1.1), (0, round(pause_s * SAMPLE_RATE))))
    words = [("Well,", 0, 0.9, 1), (word, 0.9, 1.1, confidence)]
    assert without_guess(row, said(*words)) == said(*words[: 1 + stays])
