"""Which model writes a segment, and which language it is given."""

from dataclasses import replace

import numpy as np
import pytest
from recordings import MODELS, Listener, read_set, text_of

from tests.fakes import LoudnessVad, ScriptModel, pcm, spoken
from tests.simulation import Alone
from tutti.events import Error, Final, Partial, TurnEnd
from tutti_server.batcher.records import ModelInfo, Request, Result, TimedWord, Transcript
from tutti_server.recognition.language import Reading
from tutti_server.session.options import Options
from tutti_server.session.session import Session

ENGLISH, FRENCH = "I would like to pay my bill.", "Je voudrais payer ma facture."
#: The first model writes words with a "q" at their end unsurely, and the second hears Mandarin in them.
MANDARIN = "woq yaoq fuq zhangq danq"


class First(ScriptModel):
    def _hear(self, audio):
        words = super()._hear(audio).words
        return Transcript.of([replace(w, confidence=0.3 if w.word.endswith("q") else 0.95) for w in words])


class Second:
    info = ModelInfo(
        "second", languages=frozenset({"en", "fr", "zh"}), identifies_language=True, translates=True
    )

    def __init__(self, first):
        self.first, self.tasks = first, []

    def transcribe(self, rows):
        [row] = rows
        self.tasks.append(row.task)
        is_mandarin = self.first._hear(row.audio).text.endswith("q")
        heard = (("zh", 0.99), ("en", 0.01)) if is_mandarin else (("en", 0.99), ("zh", 0.01))
        if row.task == "identify":
            return [Transcript("", languages=heard)]
        if row.task == "translate":
            return [Transcript(f"from {row.language}")]
        words = (TimedWord("付", 0.3, 0.5, 0.9), TimedWord("账", 0.5, 0.7, 0.9))
        return [Transcript("付账", words, language=row.language or heard[0][0], languages=heard)]


def converse(*parts, alone=False, pause_s=2.5, **options):
    """The events, and what the second model was asked."""
    first = First()
    models = [first] if alone else [first, Second(first)]
    data = pcm(spoken(first, *(part for each in parts for part in (each, pause_s))))
    session, events = Session("s", Options(**options), [model.info for model in models], LoudnessVad), []

    def route(outputs):
        events.extend(output for output in outputs if not isinstance(output, Request))
        for request in (output for output in outputs if isinstance(output, Request)):
            route(session.take(Result(request, models[request.row.model].transcribe([request.row])[0])))

    for at in range(0, len(data), 3200):
        route(session.feed(data[at : at + 3200], at / 32_000))
    route(session.end())
    return events, getattr(models[-1], "tasks", [])


def said(events, kind=Final):
    return [(event.language, event.text) for event in events if isinstance(event, kind)]


def test_sure_words_name_their_language_and_cost_the_second_model_nothing():
    events, tasks = converse(ENGLISH, "Okay.", FRENCH)
    assert (said(events), tasks) == ([("en", ENGLISH), ("en", "Okay."), ("fr", FRENCH)], [])


def test_a_switch_is_followed_both_ways_and_no_partial_shows_invented_words():
    events, _ = converse(ENGLISH, MANDARIN, MANDARIN, ENGLISH, turns=True)
    expected = [("en", ENGLISH), ("zh", "付账"), ("zh", "付账"), ("en", ENGLISH)]
    assert said(events) == said(events, TurnEnd) == expected
    assert {event.segment for event in events if isinstance(event, Partial)} == {0, 3}


def test_a_turn_of_two_languages_keeps_each_models_words():
    events, _ = converse(
        MANDARIN, ENGLISH, "Thanks.", pause_s=0.7, turns=True, turn_max_ms=1000, endpoint_ms=300
    )
    assert [text for _, text in said(events, TurnEnd)] == [f"付账 {ENGLISH} Thanks."]


def test_a_short_answer_keeps_the_language_of_its_source():
    assert said(converse(ENGLISH, "hmq")[0])[1] == ("en", "Hmq")
    assert said(converse(MANDARIN, "Hey.")[0])[1] == ("zh", "付账")


def test_a_stated_language_goes_straight_to_the_first_model_that_has_it():
    assert converse(ENGLISH, language="zh", partial_ms=0)[1] == ["transcribe"]
    events, tasks = converse(MANDARIN, language="fr")
    assert (said(events), tasks) == ([("fr", MANDARIN)], [])


@pytest.mark.parametrize("options", [{"language": "fr"}, {"languages": ("fr",)}, {"languages": ("fr", "zh")}])
def test_plain_english_is_called_english_whatever_was_expected(options):
    assert said(converse(ENGLISH, "Merci.", **options)[0]) == [("en", ENGLISH), ("fr", "Merci.")]


@pytest.mark.parametrize("options", [{"alone": True}, {"model": "tones"}])
def test_speech_that_no_model_can_write_is_an_error_and_the_session_goes_on(options):
    events, tasks = converse(MANDARIN, ENGLISH, **options)
    [error] = [event for event in events if isinstance(event, Error)]
    assert (error.code, error.segment, error.fatal, tasks) == ("unsupported_language", 0, False, [])
    assert said(events) == [("en", ENGLISH)]


def test_finals_and_turns_carry_a_translation_and_english_is_its_own():
    events, _ = converse(ENGLISH, FRENCH, MANDARIN, translate="en", turns=True)
    for kind in (Final, TurnEnd):
        assert [e.translation for e in events if isinstance(e, kind)] == [ENGLISH, "from fr", "from zh"]


def test_words_that_cannot_tell_give_no_language():
    assert Reading.of("1995", ("de", "fr", "it")).likeliest(None)[1] < 0.5
    model = ScriptModel()
    model.info = replace(model.info, languages=frozenset({"de", "fr", "it"}))
    assert Alone(model).feed(pcm(spoken(model, "1995"))).end().of(Final)[0].language is None


@pytest.fixture(scope="module")
def listener():
    return Listener({})


@pytest.fixture(scope="module")
def clip_of(speech):
    def find(name, file):
        return next(clip for clip in read_set(speech(name)[0].path.parent) if file in clip.name)

    return find


@pytest.mark.slow
def test_real_vietnamese_is_written_as_such_or_refused_by_parakeet_alone(listener, clip_of):
    clip = clip_of("reported", "lacks-vi")
    [(language, text)] = said(listener.events(clip))
    assert language == "vi" and not text.isascii()
    alone = Listener({}, names=MODELS[:1]).events(clip)
    assert [event.code for event in alone if isinstance(event, Error)] == ["unsupported_language"]
    assert not text_of(alone)


@pytest.mark.slow
def test_a_strong_accent_is_written_in_english(listener, clip_of):
    assert said(listener.events(clip_of("reported", "accent-script"))) == [("en", "That's say it is good.")]


@pytest.mark.slow
def test_speakers_are_labelled_whichever_model_writes(listener, clip_of):
    clips = [clip_of("reported", "lacks-vi"), clip_of("accented", "000240071")]
    pcms = [np.frombuffer(clip.pcm, "<i2") for clip in clips]
    assert {clip.rate for clip in clips} == {16_000}
    both = replace(clips[0], pcm=np.concatenate([pcms[0], np.zeros(32_000, "<i2"), pcms[1]]).tobytes())
    finals = [e for e in listener.events(both, speakers=True) if isinstance(e, Final) and e.text]
    assert [(final.language, final.speaker) for final in finals] == [("vi", 0), ("en", 1)]
