"""When a row is decoded again, and which words are kept. The model's answers are scripted."""

import numpy as np
import pytest

from tests import simulation
from tutti_server.batcher.records import SAMPLE_RATE, Row, TimedWord, Transcript


def speech(seconds):
    """Noise that rises and falls like syllables."""
    samples = np.arange(round(seconds * SAMPLE_RATE))
    level = np.where(samples % 4000 < 3000, 0.1, 0.001)
    return (np.random.default_rng(0).normal(size=len(samples)) * level).astype(np.float32)


def said(*words):
    return Transcript(" ".join(word[0] for word in words), tuple(TimedWord(*word) for word in words))


def noise(*stretches):
    """Of each (seconds, level) in turn."""
    rng = np.random.default_rng(0)
    parts = [rng.normal(0, level, round(seconds * SAMPLE_RATE)) for seconds, level in stretches]
    return np.concatenate(parts).astype(np.float32)


class Scripted:
    """Gives each row that it is asked about the next answer."""

    def __init__(self, *answers):
        self.rows, self._answers = [], iter(answers)

    def transcribe(self, rows):
        self.rows += rows
        return [next(self._answers, said()) for _ in rows]


def repaired(row, *answers):
    model = Scripted(*answers)
    return simulation.repaired(model, row), model.rows


SKIPPING = said(("rain", 0, 1, 1), ("early.", 3, 4, 1))
SKIPPED = said(("Rain,", 0.9, 1.2, 1), ("had", 1.2, 2, 1), ("stopped", 2, 3.4, 1))
WHOLE = said(("rain", 0, 1, 1), ("had", 1.2, 2, 1), ("stopped", 2, 3, 1), ("early.", 3, 4, 1))


def test_skipped_words_return_in_place_on_the_rows_clock_and_the_word_beside_them_is_not_doubled():
    result, asked = repaired(Row(speech(4), "en", ("rain",)), SKIPPING, SKIPPED)
    assert (result, result.repairs) == (WHOLE, ("recover_skips",))
    assert [(row.seconds, row.language, row.hints) for row in asked[1:]] == [(4, "en", ("rain",))]


@pytest.mark.parametrize("answer", [said(("Ha", 1, 2, 0.4), ("ha", 2, 3, 0.5)), said(("Yeah.", 1, 2, 1))])
def test_unsure_or_lone_words_from_a_skip_are_left_out_after_two_tries(answer):
    result, asked = repaired(Row(speech(5)), said(), answer, answer)
    assert (result, len(asked)) == (said(), 3)


@pytest.mark.parametrize(
    ("row", "heard"),
    [
        (
            Row(np.concatenate([speech(1), np.zeros(2 * SAMPLE_RATE, np.float32), speech(1)])),
            said(("One.", 0, 1, 1), ("Two.", 3, 4, 1)),
        ),
        (Row(speech(3), context_s=2), said(("Three.", 2, 3, 1))),
        (Row(speech(4), draft=True), SKIPPING),
    ],
    ids=["a pause", "wordless context", "a partial"],
)
def test_what_is_not_a_skip_in_a_final_is_decoded_once(row, heard):
    result, asked = repaired(row, heard)
    assert (result, len(asked)) == (heard, 1)


def test_a_skip_with_its_margins_fits_the_model():
    assert [row.seconds for row in repaired(Row(speech(35)))[1]] == [35, 29, 29.5]


@pytest.mark.parametrize(
    ("text", "confidence", "pause_s", "options", "stays"),
    [
        ("She left, and", 0.4, 0.2, {}, False),
        ("Well, and", 0.4, 0.2, {"language": "en"}, False),
        ("She left, and", 0.9, 0.2, {}, True),
        ("She left, and", 0.4, 0, {}, True),
        ("She left, no", 0.4, 0.2, {}, True),
        ("Ich will was", 0.4, 0.2, {}, True),
        ("Sie war in", 0.4, 0.2, {"language": "de"}, True),
        ("She said to", 0.4, 0.2, {"language": "en", "context_s": 0.8}, True),
    ],
    ids=[
        "a guess",
        "in English",
        "sure",
        "no pause",
        "no connective",
        "German",
        "set to German",
        "an answer",
    ],
)
def test_only_an_unsure_english_connective_that_ends_a_phrase_is_taken_for_a_guess(
    text, confidence, pause_s, options, stays
):
    row = Row(np.pad(speech(1.6), (0, round(pause_s * SAMPLE_RATE)), constant_values=1e-6), **options)
    *before, last = text.split()
    words = [*((word, n / 4, 0.9, 1) for n, word in enumerate(before)), (last, 0.9, 1.6, confidence)]
    assert repaired(row, said(*words))[0] == said(*words[: len(before) + stays])


@pytest.mark.parametrize(("confidence", "words"), [(0.9, (TimedWord("Yes.", 1.1, 1.5, 0.9),)), (0.3, ())])
def test_a_second_try_at_an_empty_row_counts_only_if_it_is_sure_and_keeps_the_rows_clock(confidence, words):
    row = Row(noise((1, 0), (0.16, 0.001), (0.34, 0.1)))
    assert repaired(row, said(), said(("Yes.", 0.5, 1.2, confidence)))[0].words == words


@pytest.mark.parametrize(
    ("stretches", "tries"),
    [([(2, 0)], 0), ([(2, 0.1)], 1), ([(3, 0.1), (3, 0.01)], 1), ([(1, 0.1), (1, 0.01)], 2)],
)
def test_only_a_short_empty_row_that_rises_and_falls_is_tried_twice(stretches, tries):
    assert len(repaired(Row(noise(*stretches), draft=True))[1]) == tries


@pytest.mark.parametrize(
    ("stretches", "added_s"), [([(0.5, 0.1)], 0.16), ([(0.16, 1e-3), (0.5, 0.1)], 0), ([(2, 0.1)], 0)]
)
def test_only_a_lone_word_that_starts_at_once_gets_a_run_up_and_its_times_stay(stretches, added_s):
    row = Row(noise(*stretches), draft=True)
    result, [asked] = repaired(row, said(("No.", 0.0, 0.3 + added_s, 1.0)))
    assert asked.seconds == pytest.approx(row.seconds + added_s)
    assert result.words == (TimedWord("No.", 0.0, 0.3, 1.0),)
