import pytest
from pytest import approx

from tests.bench.made_up import answered, final, partial, refused, run_of, stream_log
from tutti.bench.score import NEVER, score_stream
from tutti.bench.settings import Delay
from tutti.bench.summary import spread
from tutti.events import Word

TWO = [("THE CAT SAT ON THE WARM MAT", 1, 4), ("A DOG RAN AFTER IT", 6, 8)]
CAT = final(4.7, 0, "The cat sat on the warm mat.", 0.7, 4.2)
DOG = final(9.0, 1, "A dog ran after it.", 5.7, 8.2)


def test_delays_run_from_the_audio_whatever_times_the_server_gives():
    texts = [
        partial(1.6, 0, "The"),
        partial(4.3, 0, "The cat sat on the warm mat"),
        CAT._replace(end_s=4.69),
        DOG,
    ]
    score = score_stream(stream_log(TWO, texts))
    assert (score.words, score.word_errors) == (12, 0)
    assert score.final_s == approx([0.7, 1.0])
    assert score.shown_s == approx([0.3, 1.0])
    assert score.first_partial_s == approx([0.6, 3.0])


def test_an_utterance_cut_in_two_waits_for_its_second_final():
    halves = [final(4.1, 0, "The cat sat", 1, 2), final(5.5, 1, "on the warm mat", 2, 4)]
    assert score_stream(stream_log(TWO[:1], halves)).final_s == approx([1.5])


def test_two_utterances_in_one_final_both_wait_for_it():
    both = final(9, 0, f"{CAT.text} {DOG.text}", 0.7, 8.2)
    assert score_stream(stream_log(TWO, [both])).final_s == approx([5, 1])


@pytest.mark.parametrize(
    "first",
    [[], [CAT._replace(text="")], [final(4.1, 0, "The cat sat", 1, 2)], [partial(4.2, 0, CAT.text)]],
    ids=["nothing", "an empty final", "the first half alone", "a partial alone"],
)
def test_an_utterance_whose_end_never_became_final_is_missing(first):
    score = score_stream(stream_log(TWO, [*first, DOG]))
    assert score.final_s == score.shown_s == approx([NEVER, 1.0])


@pytest.mark.parametrize("lost", range(3))
def test_a_lost_final_among_repeats_of_one_clip_never_shortens_a_delay(lost):
    spoken = [("good morning", 5 * index, 5 * index + 2) for index in range(3)]
    texts = [final(5 * i + 3, i, "good morning", 5 * i, 5 * i + 2) for i in range(3) if i != lost]
    delays = score_stream(stream_log(spoken, texts)).final_s
    assert min(delays) >= 1 and NEVER in delays


@pytest.mark.parametrize("ending", ["warm hat", "warm", "warmmat"])
def test_a_misheard_last_word_is_a_word_error_and_not_a_missing_final(ending):
    texts = [
        CAT._replace(text=f"The cat sat on the {ending}"),
        DOG._replace(text="Oh uhm a dog ran after it"),
    ]
    score = score_stream(stream_log(TWO, texts))
    assert score.word_errors >= 2
    assert score.final_s == approx([0.7, 1.0])


def test_the_last_word_is_not_shown_by_an_earlier_use_of_it():
    texts = [
        partial(3.1, 0, "no I said"),
        partial(3.4, 0, "no I said no"),
        final(4, 0, "No, I said no.", 1, 3),
    ]
    assert score_stream(stream_log([("no i said no", 1, 3)], texts)).shown_s == approx([0.4])


def test_a_partial_shows_the_last_word_though_it_is_later_split_into_two_finals():
    halves = [final(6, 0, "The cat sat", 1, 2), final(7, 1, "on the warm mat", 2, 4)]
    assert score_stream(stream_log(TWO[:1], [partial(4.5, 0, CAT.text), *halves])).shown_s == approx([0.5])


def test_gaps_count_speech_alone_and_all_of_it():
    texts = [partial(1.5, 0, "The"), partial(2, 0, "The cat"), CAT, DOG]
    assert score_stream(stream_log(TWO, texts)).gaps_s == approx([0.5, 0.5, 2, 2])
    assert score_stream(stream_log(TWO, [])).gaps_s == approx([5])


def timed(segment, text, start_s):
    """A final whose words last half a second each."""
    words = [Word(word, start_s + i / 2, start_s + (i + 1) / 2, 1) for i, word in enumerate(text.split())]
    return final(words[-1].end + 1, segment, text, start_s, words[-1].end)._replace(words=tuple(words))


@pytest.mark.parametrize(
    ("end_s", "text", "words", "errors"),
    [
        (1.7, "Twin", 0, 0),
        (1.8, "twenty one", 1, 0),
        (2.79, "Twenty one cuts", 2, 0),
        (2.8, "Twenty one cuts", 3, 1),
        (3.3, "twenty, one cats. Sat on", 4, 0),
        (3.3, "Twenty cats", 4, 2),
        (3.3, "Oh twenty one cats sat", 4, 0),
        (3.3, "", 4, 4),
    ],
)
def test_a_partial_should_hold_the_words_that_ended_300_ms_before_it(end_s, text, words, errors):
    score = score_stream(stream_log([], [partial(end_s, 0, text), timed(0, "Twenty one cats sat.", 1)]))
    assert (score.partial_words, score.partial_errors) == (words, errors)


def test_partial_error_is_summed_over_partials_against_the_finals_that_each_spans():
    texts = [partial(3.3, 0, "The cat sat town"), timed(0, "The cat", 1), partial(3.8, 1, "sat down")]
    run = run_of([stream_log([], [*texts, timed(1, "sat down.", 2), timed(2, "Then it left.", 6)])])
    assert (run.partial_words, run.partial_error_percent) == (6, approx(100 / 6))


def test_finals_with_no_word_times_give_no_partial_error():
    assert run_of([stream_log(TWO, [partial(4, 0, "The"), CAT])]).partial_error_percent is None


def test_many_short_gaps_do_not_hide_a_long_one():
    assert spread([0.1] * 99 + [5.0], by_time=True).p95 == 5


@pytest.mark.parametrize(
    ("language", "said", "heard", "errors"),
    [
        ("en", "MISTER SMITH DOESN'T OWE TWENTY ONE", "Mr. Smith doesn\u2019t owe 21.", 0),
        ("fr", "Numéro erroné", "numero errone", 0),
        ("de", "um acht", "acht", 1),
    ],
)
def test_only_english_gets_the_english_normaliser(language, said, heard, errors):
    log = stream_log([(said, 1, 3)], [final(4, 0, heard, 1, 3)], language)
    assert score_stream(log).word_errors == errors


def test_words_heard_in_noise_are_errors():
    assert score_stream(stream_log([], [CAT])).word_errors == 7


def test_percentiles_are_values_that_happened():
    run = run_of([answered(index / 100) for index in range(1, 101)])
    assert (run.final_s.p50, run.final_s.p95, run.final_s.p99) == approx((0.5, 0.95, 0.99))
    assert run.held and run.speech_share == approx(0.1) and run.achieved_rate == run.offered_rate == 100


def test_missing_finals_push_the_percentiles_up():
    run = run_of([answered(0.5)] * 9 + [answered(0, heard=None)])
    assert (run.final_s.p50, run.final_s.p95, run.final_s.missing) == (0.5, NEVER, 1)
    assert run.wer_percent == 10
    assert run.valid and run.reasons == ("1 of 10 utterances got no final",)


def test_a_refusal_loses_the_count_but_the_admitted_streams_are_measured():
    run = run_of([answered(0.5), refused(), refused()])
    assert (run.held, run.admitted, run.final_s.p99, run.wer_percent) == (False, 1, 0.5, 0)
    assert (run.offered_rate, run.achieved_rate, run.refusals) == (3, 1, {"overloaded": 2})


def test_a_run_with_every_stream_refused_has_no_figures():
    run = run_of([refused()])
    assert (run.held, run.final_s, run.wer_percent) == (False, None, None)


@pytest.mark.parametrize(("field", "value"), [("failure", "connection_lost"), ("errors", ["model_error"])])
def test_a_failed_stream_or_segment_loses_the_count(field, value):
    stream = answered(0.5)
    setattr(stream, field, value)
    assert not run_of([stream]).held


def test_each_part_of_the_goal_is_judged():
    stream = answered(2, heard="could morning")
    stream.texts.insert(0, partial(3.2, 0, "could morning"))
    assert run_of([stream]).reasons == ("final p95 2.00 s is over 1.5 s",)
    assert run_of([stream], delay=Delay.SHOWN).held
    assert run_of([stream], max_p95_s=2, max_wer_percent=3, max_partial_gap_s=1).reasons == (
        "WER 50.00% is over 3%",
        "partial gap p95 2.00 s is over 1 s",
    )


@pytest.mark.parametrize(
    ("lateness_s", "valid"),
    [([0.002] * 999 + [0.2], True), ([0.002] * 95 + [0.08] * 5, False), ([0.002] * 999 + [0.6], False)],
)
def test_a_run_is_invalid_when_the_generator_was_late(lateness_s, valid):
    run = run_of([answered(0.5)], lateness_s)
    assert run.valid == run.held == valid
