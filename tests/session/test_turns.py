"""Turns and `configure`, over tones that stand for the words of a script."""

from dataclasses import replace
from random import Random

import pytest

from tests.fakes import GAP_S, LoudnessVad, ScriptModel, pcm, random_script, say, spoken, words_of
from tests.simulation import TONES, Alone
from tutti.events import Configured, Error, Final, Partial, TurnEnd
from tutti_server.batcher.records import Failure, Kind, Request, Result, Transcript
from tutti_server.session.options import Options
from tutti_server.session.session import Session
from tutti_server.session.turns import LONGEST_TURN_S


def converse(*parts, size=640, **options):
    model = ScriptModel()
    return Alone(model, turns=True, **options).feed(pcm(spoken(model, *parts)), size).end()


def texts(run, kind=TurnEnd):
    return [event.text for event in run.of(kind)]


def test_a_finished_answer_ends_its_turn_at_the_endpoint():
    run = converse("Yes.", 0.9, "Who is this?", 3.0)
    assert texts(run) == ["Yes.", "Who is this?"]
    assert [turn.turn for turn in run.of(TurnEnd)] == [0, 1]
    for turn in run.of(TurnEnd):
        assert turn.time - turn.words[-1].end == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    "first", ["I would like to", "I need, um.", "It is for my.", "Well,", "Hi, this is Ann.", "It is K O."]
)
def test_a_turn_waits_through_a_hesitation(first):
    run = converse(first, 1.1, "cancel it.", 3.0)
    assert len(run.of(Final)) == 2
    assert texts(run) == [f"{first} cancel it."]


def test_a_number_read_in_groups_is_one_turn_and_one_run_of_digits():
    run = converse("It's seven oh.", 0.9, "Oh two.", 1.0, "Three.", 3.0, numerals=True, language="en")
    [turn] = run.of(TurnEnd)
    assert turn.text == "It's 70023."
    assert (turn.start, turn.end) == (run.of(Final)[0].start, run.of(Final)[-1].end)
    assert turn.words[-1].end == run.of(Final)[-1].words[-1].end


def test_an_unfinished_turn_waits_as_long_as_turn_max_ms_allows():
    assert texts(converse("Four one", 4.0, "two.", 5.0, turn_max_ms=5000)) == ["Four one two."]


def test_neither_a_pause_nor_a_stall_ends_a_turn_before_turn_min_ms():
    run = Alone(turns=True, turn_min_ms=20_000).feed(pcm(say([1, 15.0, 2, 1.0])), 6400)
    assert not run.route(run.session.tick(run.now + 19)).of(TurnEnd)
    assert texts(run.route(run.session.tick(run.now + 21))) == ["w1 w2"]


def test_no_pause_in_a_turn_is_longer_than_turn_max_ms():
    assert texts(converse("I would like to", 1.0, "cancel.", 1.0, turn_max_ms=700)) == [
        "I would like to",
        "cancel.",
    ]


def test_finalize_and_a_stall_end_a_turn_at_once():
    model = ScriptModel()
    run = Alone(model, turns=True).feed(pcm(spoken(model, "Four one", 0.6)), 640)
    assert run.session.speaking and not run.of(TurnEnd)
    run.route(run.session.finalize())
    assert [event.type for event in run.events if event.type != "ack"][-2:] == ["turn_end", "finalized"]
    run.feed(pcm(spoken(model, "two", 0.6)), 640).route(run.session.tick(run.now + 4.1))
    assert texts(run) == ["Four one", "two"] and not run.session.speaking
    run.feed(pcm(spoken(model, 1.0, "Yes.", 1.0)), 640)
    assert [turn.reason for turn in run.of(TurnEnd)] == ["finalize", "stall", "pause"]


def test_a_speaker_who_never_pauses_still_gets_turns_of_bounded_length():
    script = Random(0).choices(range(80), k=400)
    run = Alone(turns=True, partial_ms=0).feed(pcm(say(script)), 32_000).end()
    assert " ".join(texts(run)).split() == words_of(script)
    assert len(run.of(TurnEnd)) > 1 and all(t.end - t.start < LONGEST_TURN_S + 15 for t in run.of(TurnEnd))


@pytest.mark.parametrize("seed", range(6))
def test_turns_depend_on_the_audio_alone_and_follow_their_finals(seed):
    random = Random(seed)
    script = [each for _ in range(5) for each in (*random_script(random, 2, 3), random.choice([0.5, 2.0]))]
    data = pcm(say(script))
    live = Alone(turns=True).feed(data, random.choice([320, 999, 6400])).end()
    session = Session("s", Options(turns=True), [TONES.info], LoudnessVad, bulk=True)
    late = [
        event
        for request in session.feed(data, 0) + session.end()
        if isinstance(request, Request)
        for event in session.take(Result(request, TONES.transcribe([request.row])[0]))
    ]
    ordered = [event for event in live.events if isinstance(event, Final | TurnEnd)]
    assert ordered == [event for event in late if isinstance(event, Final | TurnEnd)]
    assert " ".join(texts(live)).split() == words_of(script)
    ended_s = 0.0
    for event in live.events:
        if isinstance(event, TurnEnd):
            ended_s = event.time
        elif isinstance(event, Partial | Final):
            assert event.end > ended_s
    for turn, later in zip(live.of(TurnEnd), live.of(TurnEnd)[1:], strict=False):
        assert turn.end <= turn.time <= later.words[0].start + GAP_S


def test_a_failed_segment_does_not_hold_a_turn_open():
    session = Session("s", Options(turns=True, partial_ms=0), [TONES.info], LoudnessVad, bulk=True)
    outputs = session.feed(pcm(say([1, 0.6, 2, 3.0])), 0)
    first, second = (each for each in outputs if isinstance(each, Request))
    session.take(Result(first, TONES.transcribe([first.row])[0]))
    [alone] = session.take(Result(second, Failure("it broke")))
    error, turn = session.take(Result(alone, Failure("it broke")))
    assert (error.segment, turn.text) == (1, "w1")


@pytest.mark.parametrize(("rate", "size"), [(16_000, 640), (8000, 77), (8000, 10**6), (44_100, 10**6)])
def test_configure_takes_effect_in_order_with_the_audio(rate, size):
    run = Alone(sample_rate=rate, hint=("old",)).feed(pcm(say([1, 0.5], rate)), size)
    run.route(run.session.configure({"language": "fr-FR", "hint": None, "endpoint_ms": 1000}))
    run.feed(pcm(say([2, 0.7, 3, 1.2], rate)), size).end()
    assert texts(run, Final) == ["w1", "w2 w3"]
    assert [(each.language, each.hint, each.endpoint_ms) for each in run.of(Configured)] == [("fr", (), 1000)]
    rows = [request.row for request in run.requests if request.kind is not Kind.PARTIAL]
    assert [(row.language, row.hints) for row in (rows[0], rows[-1])] == [(None, ("old",)), ("fr", ())]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"endpoint_ms": 900, "language": "xx"}, "language"),
        ({"endpoint_ms": "soon"}, "endpoint_ms"),
        ({"turn_max_ms": True}, "turn_max_ms"),
        ({"expect": "colours"}, "expect"),
        ({"hint": [["a"]]}, "hint"),
        ({"sample_rate": 8000}, "sample_rate"),
        ({"open_turn": {"start": 0}}, "open_turn"),
    ],
)
def test_a_bad_configure_is_refused_by_name_and_changes_nothing(changes, named):
    run = Alone()
    before = run.session.options
    [error] = run.route(run.session.configure(changes)).of(Error)
    assert (error.code, error.fatal, named in error.message) == ("bad_option", False, True)
    assert run.session.options == before
    assert texts(run.feed(pcm(say([1, 0.6, 2]))).end(), Final) == ["w1", "w2"]


@pytest.mark.parametrize("gives", ["exact times", "rough times", "no words"])
def test_no_number_reaches_any_event_of_a_session_that_redacts(gives):
    model = ScriptModel()
    model.info = replace(model.info, exact_times=gives == "exact times")
    if gives == "no words":
        timed = model.transcribe
        model.transcribe = lambda rows: [replace(each, words=()) for each in timed(rows)]
    audio = spoken(model, "My pin is four 42 nine", 0.8, "seventy, thanks.", 3.0)
    run = (
        Alone(model, turns=True, redact="numbers", language="en", partial_ms=100).feed(pcm(audio), 640).end()
    )
    said = [event for event in run.events if isinstance(event, Partial | Final | TurnEnd)]
    written = " ".join(
        [event.text for event in said] + [w.word for event in said for w in getattr(event, "words", ())]
    )
    assert run.of(Partial) and "[number]" in texts(run)[0]
    assert not any(number in written for number in ("four", "42", "nine", "seventy"))


def test_a_segment_is_decoded_behind_its_sentence_and_the_turn_takes_the_better_words():
    model = ScriptModel()
    audio, hear = spoken(model, "Please", 0.7, "cancel", 0.7, "it.", 3.0, "Thanks.", 1.0), model._hear

    def mishears_a_lone_word(audio):
        words = hear(audio).words
        return Transcript.of([replace(words[0], word="Police")] if len(words) == 1 else words)

    model._hear = mishears_a_lone_word
    run = Alone(model, turns=True, partial_ms=0).feed(pcm(audio), 640).end()
    assert texts(run, Final) == ["Police", "cancel", "it.", "Thanks."]
    assert texts(run) == ["Please cancel it.", "Thanks."]
    starts = [final.words[0].start for final in run.of(Final)[:3]]
    assert [word.start for word in run.of(TurnEnd)[0].words] == pytest.approx(starts, abs=0.02)


@pytest.mark.parametrize("turns", [False, True])
def test_a_long_segment_is_decoded_behind_its_sentence_only_for_a_turn(turns):
    model, rows = ScriptModel(), []
    long = "cancel the old blue card that I lost on the train last week in town"
    audio, hear = spoken(model, "Please", 0.7, long, 3.0), model._hear
    model._hear = lambda audio: rows.append(hear(audio)) or rows[-1]
    run = Alone(model, turns=turns, partial_ms=0).feed(pcm(audio), 640).end()
    assert texts(run, Final) == ["Please", long]
    assert rows[-1].text == (f"Please {long}" if turns else long)


@pytest.mark.parametrize("skipped", ["Four", "two", "five"])
def test_a_turn_keeps_a_word_that_the_model_skips_when_it_decodes_it_again(skipped):
    model = ScriptModel()
    audio, hear = spoken(model, "Four one two three five", 0.7, "six.", 3.0), model._hear

    def skips_in_a_context(audio):
        words = hear(audio).words
        return Transcript.of([word for word in words if word.word != skipped or len(words) < 6])

    model._hear = skips_in_a_context
    run = Alone(model, turns=True, partial_ms=0).feed(pcm(audio), 640).end()
    assert texts(run) == ["Four one two three five six."]


def test_a_turn_repeats_no_word_at_a_forced_cut():
    for length in range(14, 30):
        script = [*range(length), 0.6, 70, 0.6, 71, 3.0]
        run = Alone(turns=True, partial_ms=0, max_segment_s=4).feed(pcm(say(script)), 6400).end()
        assert " ".join(texts(run)).split() == words_of(script)


def test_a_hand_over_in_mid_sentence_leaves_the_turn_open():
    model = ScriptModel()
    audio = spoken(model, "I would like to", 0.7, "cancel", 0.3, "my", 0.3, "old", 0.3, "blue", 0.3, "card")
    run = Alone(model, turns=True).feed(pcm(audio), 640)
    run.route(run.session.hand_over(Error(code="draining", message="", fatal=True)))
    assert texts(run, Final) == ["I would like to", ""] and not run.of(TurnEnd)


def test_a_final_after_a_stop_and_a_long_pause_starts_with_a_capital():
    run = converse("Hi.", 2.0, "my name is", 2.0, "long.", 2.0, "iPhone.", 1.0)
    assert texts(run, Final) == ["Hi.", "My name is", "long.", "iPhone."]
