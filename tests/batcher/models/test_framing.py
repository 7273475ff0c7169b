import numpy as np
import pytest

from tutti_server.batcher.models.parakeet.repairs.framing import sound_span, transcribe_framed
from tutti_server.batcher.records import SAMPLE_RATE, Row, TimedWord, Transcript


def noise(*stretches):
    """Of each (seconds, level) in turn."""
    rng = np.random.default_rng(0)
    parts = [rng.normal(0, level, round(seconds * SAMPLE_RATE)) for seconds, level in stretches]
    return np.concatenate(parts).astype(np.float32)


def span_s(audio):
    return tuple(sample / SAMPLE_RATE for sample in sound_span(audio))


def test_zeros_go_to_the_sample_and_hiss_down_to_a_margin():
    assert span_s(noise((0.123, 0), (1, 0.1), (0.5, 0))) == (0.123, 1.123)
    assert span_s(noise((1, 1e-3), (2, 0.1), (1, 1e-4))) == (0.7, 3.2)
    assert span_s(noise((1, 1e-3), (0.5, 0.1), (1, 1e-4))) == (0.84, 1.56)


def test_a_word_60_db_under_the_loudest_stays():
    start_s, end_s = span_s(noise((1, 1e-4), (0.1, 5e-4), (1, 1e-4), (1, 0.5), (1, 1e-4), (0.1, 5e-4)))
    assert (start_s, end_s) == (0.7, 4.2)


def test_steady_sound_near_the_speech_level_stays():
    assert span_s(noise((1, 0.02), (1, 0.1), (1, 0.02))) == (0, 3)


@pytest.mark.parametrize(("confidence", "words"), [(0.9, (TimedWord("Yes.", 1.1, 1.5, 0.9),)), (0.3, ())])
def test_a_second_try_counts_only_if_it_is_sure_and_keeps_the_rows_clock_and_options(confidence, words):
    answers = iter([Transcript(""), Transcript("Yes.", (TimedWord("Yes.", 0.5, 1.2, confidence),))])

    def recognise(rows):
        assert [(row.language, row.hints) for row in rows] == [("en", ("yes",))]
        return [next(answers)]

    row = Row(noise((1, 0), (0.16, 0.001), (0.34, 0.1)), "en", ("yes",))
    assert transcribe_framed([row], recognise)[0].words == words


@pytest.mark.parametrize(
    ("stretches", "tries"),
    [([(2, 0)], 0), ([(2, 0.1)], 1), ([(3, 0.1), (3, 0.01)], 1), ([(1, 0.1), (1, 0.01)], 2)],
)
def test_only_a_short_row_that_rises_and_falls_is_tried_twice(stretches, tries):
    tried = []
    transcribe_framed([Row(noise(*stretches))], lambda rows: tried.append(rows) or [Transcript("")])
    assert len(tried) == tries


@pytest.mark.parametrize(
    ("stretches", "added_s"), [([(0.5, 0.1)], 0.16), ([(0.16, 1e-3), (0.5, 0.1)], 0), ([(2, 0.1)], 0)]
)
def test_only_a_lone_word_that_starts_at_once_gets_a_run_up_and_its_times_stay(stretches, added_s):
    row = Row(noise(*stretches))

    def recognise(rows):
        assert rows[0].seconds == pytest.approx(row.seconds + added_s)
        return [Transcript("No.", (TimedWord("No.", 0.0, 0.3 + added_s, 1.0),))]

    assert transcribe_framed([row], recognise)[0].words == (TimedWord("No.", 0.0, 0.3, 1.0),)
