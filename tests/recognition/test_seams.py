"""Which of a row's words are its segment's own. The model's answers are scripted."""

from dataclasses import replace
from itertools import pairwise

import pytest

from tests.fakes import LoudnessVad, ScriptModel, pcm, spoken
from tests.simulation import Alone
from tutti.events import Done, Final, TurnEnd, Word
from tutti_server.batcher.records import Failure, ModelInfo, Request, Result, Transcript
from tutti_server.recognition.records import join
from tutti_server.recognition.seams import after_cut
from tutti_server.session.options import Options
from tutti_server.session.session import Session


def timed(text, *edges):
    return [Word(word, *span, 1.0) for word, span in zip(text.split(), pairwise(edges), strict=True)]


@pytest.mark.parametrize(
    ("written", "row", "rest"),
    [
        (timed("eight seven nine.", 0, 0.4, 0.8, 1), timed("87931.", 0, 2), "31."),
        (timed("87", 0, 0.8), timed("eight seven nine three", 0, 0.4, 0.8, 1.2, 1.6), "nine three"),
        (timed("five five", 0.2, 0.6, 1), timed("five five five one", 0.2, 0.6, 1, 1.4, 1.8), "five one"),
        (timed("call me to", 0, 0.4, 0.7, 1), timed("call me tomorrow", 0, 0.4, 0.7, 1.5), "tomorrow"),
        (timed("call knee", 0, 0.4, 0.9), timed("call me now", 0, 0.4, 0.9, 1.5), "now"),
        (timed("take two hundred", 0, 0.3, 0.5, 1), timed("take 250 pills", 0, 0.3, 1.5, 2), None),
    ],
)
def test_what_follows_a_cut_is_found_however_the_two_rows_write_it(written, row, rest):
    found = after_cut(written, row, cut_s=1.0)
    assert (found if found is None else join(found)) == rest


def with_one_numeral(model, *, timed_at):
    """The model writes "250" for its three words when it has them all."""
    hear = model._hear

    def merged(audio):
        words = list(hear(audio).words)
        if [word.word for word in words[1:4]] == ["two", "hundred", "fifty"]:
            first, last = (words[at] for at in timed_at)
            words[1:4] = [replace(first, word="250", end=last.end)]
        return Transcript.of(words)

    model._hear = merged


@pytest.mark.parametrize("timed_at", [(1, 3), (1, 2), (3, 3)], ids=["across", "early", "late"])
@pytest.mark.parametrize("rest", ["fifty pills.", "fifty"])
@pytest.mark.parametrize("pause_s", [0.8, 1.7])
def test_a_numeral_for_words_on_both_sides_of_a_pause_loses_and_repeats_none(timed_at, rest, pause_s):
    model = ScriptModel()
    audio = spoken(model, "Take two hundred", pause_s, rest, 3.0)
    with_one_numeral(model, timed_at=timed_at)
    run = Alone(model, turns=True).feed(pcm(audio), 640).end()
    assert [final.text for final in run.of(Final)] == ["Take two hundred", rest]
    [turn] = run.of(TurnEnd)
    assert turn.text in (f"Take two hundred {rest}", f"Take {rest.replace('fifty', '250')}")


def test_speech_that_the_model_skips_behind_its_context_is_decoded_alone():
    model = ScriptModel()
    audio, hear = spoken(model, "Is it", 0.8, "yes", 1.0), model._hear
    model._hear = lambda audio: Transcript.of(hear(audio).words[:2])
    assert Alone(model).feed(pcm(audio), 640).end().words == ["Is", "it", "yes"]


@pytest.mark.parametrize("cut_s", [0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7])
@pytest.mark.parametrize("goes_on", [True, False])
def test_a_word_under_a_finalize_comes_once_and_no_guess_at_half_of_it_is_written(cut_s, goes_on):
    model = ScriptModel()
    data, hear = pcm(spoken(model, "one five two")), model._hear

    def guesses(audio):
        words = hear(audio).words
        return Transcript.of(
            [replace(w, word="four", confidence=0.5) if w.end - w.start < 0.2 else w for w in words]
        )

    model._hear, at = guesses, round(cut_s * 16_000) * 2
    run = Alone(model).feed(data[:at], 640)
    run.route(run.session.finalize()).feed(data[at:] if goes_on else bytes(32_000), 640).end()
    if goes_on:
        assert run.words == ["one", "five", "two"]
    else:
        # The guess is all that there will ever be of the word.
        assert run.words == ["one", *["four" if cut_s < 0.6 else "five"] * (cut_s >= 0.45)]
    assert all(final.text or final.no_text for final in run.of(Final))


@pytest.mark.parametrize("then", ["another model", "a failing context"])
def test_a_digit_left_for_the_next_final_is_kept_when_that_has_no_context(then):
    model = ScriptModel()
    data, hear = pcm(spoken(model, "one five two")), model._hear
    model._hear = lambda audio: Transcript.of([replace(word, confidence=0.7) for word in hear(audio).words])
    plain = ModelInfo("plain", languages=frozenset({"de"}))
    session, words = Session("s", Options(language="en", partial_ms=0), [model.info, plain], LoudnessVad), []
    outputs = session.feed(data[:17_600], 0) + session.finalize()
    outputs += session.configure({"language": "de"}) if then == "another model" else []
    outputs += session.feed(data[17_600:], 0) + session.end()
    for output in outputs:
        if isinstance(output, Request):
            fails = output.row.context_s > 0
            outputs += session.take(
                Result(output, Failure("") if fails else model.transcribe([output.row])[0])
            )
        elif isinstance(output, Final):
            words.append(output.text)
    assert words == ["one", "five two"]


def test_a_talk_button_let_go_inside_a_word_gets_that_word_and_nothing_after_it():
    model = ScriptModel()
    data, hear = pcm(spoken(model, "call me now")), model._hear
    model._hear = lambda audio: Transcript.of([replace(word, confidence=0.7) for word in hear(audio).words])
    run = Alone(model, turns=True, language="en").feed(data[:30_000], 600)
    run.route(run.session.finalize())
    count = len(run.events)
    assert [turn.text for turn in run.of(TurnEnd)] == ["call me now"]
    assert len(run.route(run.session.tick(run.now + 10)).events) == count


def test_a_word_said_again_right_after_a_finalize_is_not_taken_for_the_end_of_the_first():
    model = ScriptModel()
    first, second, hear = spoken(model, "five"), spoken(model, "five five"), model._hear
    model._hear = lambda audio: Transcript.of(hear(audio).words[:1])
    run = Alone(model).feed(pcm(first))
    assert run.route(run.session.finalize()).feed(pcm(second)).end().words == ["five", "five"]


def test_an_empty_final_says_why():
    model = ScriptModel()
    audio = pcm(spoken(model, "um", 1.0, "what now"))
    run = Alone(model, fillers=False, language="en").feed(audio, 640)
    run.route(run.session.hand_over(Done()))
    assert [final.no_text for final in run.of(Final)] == ["fillers", "other_final"]
    model._hear = lambda audio: Transcript("")
    assert {final.no_text for final in Alone(model).feed(audio).end().of(Final)} == {"unrecognized"}


@pytest.mark.parametrize(
    ("before", "after", "whole"),
    [("It is twenty", "five", "It is 25"), ("Card four one one one", "two two two two", "Card 41112222")],
)
def test_a_number_that_a_move_divides_is_written_as_in_an_unbroken_run(before, after, whole):
    model, options = ScriptModel(), {"turns": True, "numerals": True, "language": "en"}
    model.info = replace(model.info, embeds_speakers=True)
    [final] = Alone(model, **options).feed(pcm(spoken(model, before, 0.7))).of(Final)
    words = [
        vars(w) | {"start": w.start - final.end, "end": w.end - final.end, "speaker": -1} for w in final.words
    ]
    run = Alone(model, speakers=True, **options)
    run.route(run.session.configure({"open_turn": {"start": -final.end, "end": 0, "words": words}}))
    assert [turn.text for turn in run.feed(pcm(spoken(model, 0.6, after))).end().of(TurnEnd)] == [whole]
