"""`language` and `hints` through the real model."""

import pickle
import random
import unicodedata

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from tests.wire import dial, exchange, normalize, read_until, text_of
from tutti.errors import OptionError
from tutti_server.batcher.records import SAMPLE_RATE, Row
from tutti_server.models.parakeet.steering.hints import Hints, Match
from tutti_server.models.parakeet.steering.language import OTHER_SCRIPT_COST, Language, languages_of
from tutti_server.session.parsing import parse_options

IRRELEVANT = ("Kubernetes", "Harper Valley", "Zoë", "metformin", "Wellington", "speechless", "the worst")


@pytest.fixture(scope="module")
def pieces(model):
    return model.vocabulary.pieces


@pytest.fixture(scope="module")
def cut(model, hello):
    """The sample's audio from a word to the end of its first sentence."""
    audio = hello.audio[: 5 * SAMPLE_RATE]
    words = {normalize(word.word): word for word in model.transcribe([Row(audio)])[0].words}
    end = int((words["server"].end + 0.25) * SAMPLE_RATE)
    return lambda word: np.trim_zeros(
        audio[int((words[word].start - 0.04) * SAMPLE_RATE) if word else 0 : end]
    )


@pytest.fixture(scope="module")
def two_words(cut):
    return cut("speech")


@pytest.fixture(scope="module")
def sentence(cut):
    """The words "Hello, and welcome to the live speech server"."""
    return cut(None)


def texts(model, rows):
    return [transcript.text for transcript in model.transcribe(rows)]


def scripts(text):
    return {unicodedata.name(letter).split()[0] for letter in text if letter.isalpha()}


def earned(pieces, hints, *text):
    compiled, match = Hints(hints, {piece: token for token, piece in enumerate(pieces) if piece}), Match()
    for piece in (*text, " "):
        match = compiled.follow(match, piece)
    return match.earned


def test_a_short_utterance_is_written_in_the_script_of_its_language(model, two_words):
    heard = texts(model, [Row(two_words, language) for language in ("en", "ru", "el")])
    assert [scripts(text) for text in heard] == [{"LATIN"}, {"CYRILLIC"}, {"GREEK"}]
    assert normalize(heard[0]).endswith("server")


def test_lone_digits_are_written_in_english(model, speech):
    clips = speech("digits")
    heard = texts(model, [Row(clip.audio, "en") for clip in clips])
    assert all(text.isascii() for text in heard)
    assert sum(normalize(text) == normalize(clip.text) for text, clip in zip(heard, clips, strict=True)) >= 25


def test_a_language_that_the_model_lacks_is_refused_by_name(model, two_words):
    assert len(model.info.languages) == 25
    with pytest.raises(ValueError, match="lacks the language 'ja'; use one of bg, cs"):
        model.transcribe([Row(two_words, "ja")])


async def test_a_session_is_refused_a_language_that_the_model_lacks(server):
    async with dial(server, language="ja") as socket:
        (error,) = await read_until(socket)
        assert error["fatal"] and "'ja'" in error["message"] and "en, es" in error["message"]
        with pytest.raises(ConnectionClosed):
            await socket.recv()


@pytest.mark.parametrize("hint", ["東京", "東京 Tower", "שלום", "🙂", "?!"])
def test_a_hint_that_the_model_cannot_write_is_refused_by_name(model, hint):
    with pytest.raises(OptionError) as refusal:
        parse_options([("hint", "Tutti"), ("hint", hint)], [pickle.loads(pickle.dumps(model.info))])
    assert f"cannot use hint {hint!r}" in str(refusal.value)


def test_hints_that_the_model_can_write_or_respell_are_taken(model):
    hints = ("Nguyễn", "AT&T", "Hawai\u02bbi", "Łódź", "Straße", "Київ", "Αθήνα", "1234567890", *IRRELEVANT)
    assert parse_options([("hint", hint) for hint in hints], [model.info]).hint == hints


def test_a_checkpoint_with_one_script_takes_only_english(pieces):
    assert languages_of([piece for piece in pieces if piece.isascii()]) == {"en"}


def test_a_word_costs_more_the_more_it_belongs_elsewhere(pieces):
    english, german, maltese = (Language(code, pieces) for code in ("en", "de", "mt"))
    assert english.cost("Nine.", True) < 0.1 and english.cost("Nein.", True) > 3
    assert german.cost("Nein.", True) < 0.1 and german.cost("42,", True) == 0
    assert english.cost("Ninet", False) == 0 < english.cost("Ninet", True)
    assert maltese.cost("Nein.", True) == 0
    assert english.cost("Да", False) == maltese.cost("Да", True) == OTHER_SCRIPT_COST


def test_a_clear_sentence_is_kept_whatever_the_language(model, sentence):
    plain, *steered = model.transcribe([Row(sentence, language) for language in (None, "en", "es", "ru")])
    assert "welcome" in plain.text and steered == [plain] * 3


def test_a_hint_changes_the_spelling_of_what_was_said(model, sentence):
    plain, hinted = model.transcribe([Row(sentence), Row(sentence, "en", ("LiveSpeech", *IRRELEVANT))])
    assert "live speech" in plain.text
    assert normalize(hinted.text) == normalize(plain.text.replace("live speech", "LiveSpeech"))
    word = next(word for word in hinted.words if word.word == "LiveSpeech")
    assert word.start == pytest.approx(next(w.start for w in plain.words if w.word == "live"), abs=0.17)


async def test_a_sessions_hint_reaches_the_model(server, hello):
    events = await exchange(server, [hello.pcm[: 8 * SAMPLE_RATE]], hint=["LiveSpeech"], language="en-US")
    assert "LiveSpeech" in text_of(events)


def test_hints_that_match_only_in_part_change_nothing(model, sentence):
    partly = ("live speech therapy", "welcomed aboard", "Hellorama", "to the lighthouse", *IRRELEVANT)
    plain, hinted = texts(model, [Row(sentence), Row(sentence, hints=partly)])
    assert hinted == plain


def test_the_most_and_strangest_hints_change_nothing(model, two_words):
    rng = random.Random(0)
    letters = "aeß東京🙂\u200b\u0301\x00<>|▁.-' İǆ\ud800"
    odd = tuple("".join(rng.choices(letters, k=rng.choice((1, 2, 100)))) for _ in range(200))
    rows = [Row(two_words), Row(two_words, "en", odd), Row(two_words, hints=("東京",))]
    assert len(set(texts(model, rows))) == 1


@pytest.mark.parametrize(
    ("hint", "text"),
    [
        ("Zyrtec", [" Z", "yr", "tec", "."]),
        ("Zyrtec", [" ", "Zy", "rte", "c", "'", "s"]),
        ("zyrtec", [" Zyrtec"]),
        ("ZYRTEC", [" Zyrtec"]),
        ("Zoe\u0308", [" Zoë"]),
        ("O\N{RIGHT SINGLE QUOTATION MARK}Hare", [" O", "'", "Hare"]),
        ("Nguyễn", [" Nguyen"]),
        ("AT&T", [" AT", " T"]),
        (' "Acme  Labs," ', [" Acme", " Labs"]),
        ("Anna Maria Lopez", [" Anna", " Anna", " Maria", " Lopez"]),
    ],
)
def test_a_hint_matches_however_it_is_typed_or_split(pieces, hint, text):
    assert earned(pieces, [hint], *text) > 0


@pytest.mark.parametrize("text", [" Zyrtecs", " Zyr", " azyrtec", " Zyr tec", " Acme", " Acme Lab"])
def test_only_a_whole_hint_earns_anything(pieces, text):
    assert earned(pieces, ["Zyrtec", "Acme Labs"], text) == 0


def test_a_hint_inside_another_and_a_common_word_earn_no_more_than_their_due(pieces):
    assert earned(pieces, ["Acme", "Acme Labs"], " Acme Labs") == earned(pieces, ["Acme Labs"], " Acme Labs")
    assert earned(pieces, ["the"], " the") == 0 < earned(pieces, ["yes"], " yes")


def test_rows_with_different_languages_and_hints_each_keep_their_own(model, two_words, sentence):
    rows = [
        Row(two_words, "ru"),
        Row(sentence, hints=("LiveSpeech",)),
        Row(two_words),
        Row(sentence, "en", IRRELEVANT),
        Row(two_words, "el", IRRELEVANT),
    ]
    together = model.transcribe(rows)
    assert together == [model.transcribe([row])[0] for row in rows]
    assert len({transcript.text for transcript in together}) == len(rows)


def test_hints_are_not_echoed_on_silence_or_noise(model, sentence):
    silence = np.zeros(SAMPLE_RATE, np.float32)
    hiss = np.random.default_rng(0).normal(0, 0.05, SAMPLE_RATE).astype(np.float32)
    hints = ("Thank you", "Yeah", "Okay", *IRRELEVANT)
    audios = [silence, hiss, np.concatenate([sentence, silence, hiss / 50])]
    *nothing, spoken = texts(model, [Row(audio, "en", hints) for audio in audios])
    assert nothing == ["", ""] and normalize(spoken).endswith("speech server")


def test_hints_are_not_echoed_on_recorded_noise(model, speech):
    rows = [Row(clip.audio[: 2 * SAMPLE_RATE], "en", IRRELEVANT) for clip in speech("noise")[::2]]
    heard = " ".join(texts(model, rows)).lower()
    assert [hint for hint in IRRELEVANT if hint.lower() in heard] == []
