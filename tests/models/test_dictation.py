"""Dictated digits and letters through the real model.

dictation.flac holds `SAID`, each in 1.2 s, at 8 kHz, in the Piper voice en_US-john-medium of samples/.
"""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.simulation import Alone, repaired
from tutti.audio import AudioFile, read_audio
from tutti_server.batcher.records import SAMPLE_RATE, Row
from tutti_server.models.parakeet.steering.bursts import find_bursts
from tutti_server.models.parakeet.steering.lexicon import DIGITS
from tutti_server.models.parakeet.steering.symbols import SymbolSearch
from tutti_server.session.vad.detectors import SileroVad

SAID = (*"0123456789KWLY", "I don't know", "No", "Yeah")


@pytest.fixture(scope="module")
def say():
    """`say("4111")` is those symbols with short pauses, over a line's hiss."""
    whole = read_audio(Path(__file__).with_name("dictation.flac")).astype(np.float32) / 32768
    clips = dict(zip(SAID, np.array_split(whole, len(SAID)), strict=True))
    sounds = {said: clip[: np.flatnonzero(abs(clip) > 1e-3)[-1]] for said, clip in clips.items()}

    def splice(symbols):
        audio = np.pad(np.concatenate([np.pad(sounds[each], (0, 800)) for each in symbols]), 4000)
        return audio + np.random.default_rng(0).normal(0, 3e-4, len(audio)).astype(np.float32)

    return splice


def symbols_in(text):
    words = re.findall(r"[^\W\d]+|\d", text)
    return "".join(str(DIGITS.index(word.lower())) if word.lower() in DIGITS else word for word in words)


def heard(model, audio, language="en", **options):
    return repaired(model, Row(audio, language, **options))


def finals(model, path, language="en", **options):
    file = AudioFile(path)
    run = Alone(model, SileroVad, sample_rate=file.sample_rate, language=language, partial_ms=0, **options)
    return " ".join(run.feed(b"".join(file)).end().words)


def hard_case(speech, name):
    return next(clip.path for clip in speech("hard-cases") if clip.path.name == name)


@pytest.mark.parametrize(
    ("digits", "language", "expect"),
    [("411111111111", None, None), ("5333333390", "en", None), ("7000088883", "en", "digits")],
)
def test_a_repeated_digit_is_written_as_often_as_it_was_said(model, say, digits, language, expect):
    audio = say(digits)
    transcript = heard(model, audio, language, expect=expect)
    assert symbols_in(transcript.text) == digits
    starts = [word.start for word in transcript.words]
    assert starts == sorted(set(starts)) and transcript.words[-1].end <= len(audio) / SAMPLE_RATE


def test_a_burst_is_found_for_each_digit_and_none_in_hiss_or_silence(say):
    assert sum(burst.weight > 0.5 for burst in find_bursts(say("411259"))) == 6
    hiss = np.random.default_rng(0).normal(0, 0.05, SAMPLE_RATE).astype(np.float32)
    assert find_bursts(hiss) == find_bursts(hiss * 0) == find_bursts(hiss[:100]) == []


def test_lone_symbols_are_written_as_expected(model, say):
    rows = [Row(say(said), "en", expect="digits" if said.isdigit() else "letters") for said in "248KY"]
    assert [symbols_in(each.text) for each in model.transcribe(rows)] == list("248KY")


def test_letters_may_be_mixed_with_digits(model, say):
    assert symbols_in(heard(model, say("KWLL47Y"), expect="letters").text) == "KWLL47Y"


@pytest.mark.parametrize("expect", ["digits", "letters"])
def test_other_speech_is_still_written(model, say, hello, expect):
    # A "yeah" can pass for the letter Y.
    replies = ["I don't know", "No", *(["Yeah"] if expect == "digits" else [])]
    for audio in (*(say([reply]) for reply in replies), hello.audio[: 3 * SAMPLE_RATE]):
        assert heard(model, audio, expect=expect).text == heard(model, audio).text != ""


def test_speech_before_a_number_stays(model, say):
    text = heard(model, say(["I don't know", *"3339"]), expect="digits").text
    assert text.startswith("I don't know") and symbols_in(text).endswith("know3339")


def test_silence_and_hiss_stay_empty(model):
    hiss = np.random.default_rng(0).normal(0, 0.05, SAMPLE_RATE).astype(np.float32)
    rows = [Row(audio, "en", expect=kind) for audio in (hiss, hiss * 0) for kind in ("digits", "letters")]
    assert [each.text for each in model.transcribe(rows)] == [""] * 4


def test_a_search_that_ends_on_no_reading_leaves_the_first_pass(model, say, monkeypatch):
    monkeypatch.setattr(SymbolSearch, "_pruned", lambda *_: [])
    first_pass, expecting = model.transcribe(
        [Row(say("4728"), "en"), Row(say("4728"), "en", expect="digits")]
    )
    assert first_pass.text and expecting.text == first_pass.text


def test_rows_of_one_batch_each_keep_their_own_expectation(model, say):
    rows = [Row(say("Y"), "en", expect="letters"), Row(say("Y"), "en"), Row(say("22"), "en", expect="digits")]
    assert model.transcribe(rows) == [model.transcribe([row])[0] for row in rows]


def test_a_sentence_without_dictation_is_decoded_once(model, hello, monkeypatch):
    stepper, made = model.network.stepper, []
    monkeypatch.setattr(model.network, "stepper", lambda *given: made.append(1) or stepper(*given))
    assert "welcome" in heard(model, hello.audio[: 3 * SAMPLE_RATE]).text
    assert len(made) == 1


def test_expect_is_refused_in_another_language(model, say):
    assert model.info.expect_languages == {"en"}
    with pytest.raises(ValueError, match="cannot expect 'digits' in the language 'de'"):
        heard(model, say("2"), "de", expect="digits")


@pytest.mark.parametrize(
    ("name", "options", "digits"),
    [
        # Its three ones run together with no gap, and rounding decides whether the model hears the third.
        ("card-loops.wav", {"endpoint_ms": 1500, "max_segment_s": 30}, "4111?223456789012"),
        ("card-drops.wav", {"endpoint_ms": 1200}, "4111223456789012"),
        ("card-drops.wav", {}, "4111223456789012"),
        ("card-fifteen-ones.wav", {}, "4111111111111111"),
    ],
)
def test_a_recorded_card_number_does_not_loop(model, speech, name, options, digits):
    text = finals(model, hard_case(speech, name), **options)
    assert re.fullmatch(digits, re.sub(r"\D", "", symbols_in(text)))


def test_recorded_lone_digits_are_right_when_expected(model, speech):
    clips = speech("digits")[::2]
    found = [symbols_in(finals(model, clip.path, expect="digits")) for clip in clips]
    assert sum(map(str.__eq__, found, (symbols_in(clip.text) for clip in clips))) >= len(clips) - 1


@pytest.mark.parametrize("expect", [None, "digits"])
def test_a_sneeze_or_a_bark_gives_no_text(model, speech, expect):
    barks = [clip.path for clip in speech("noise") if clip.row["class"] == "dog_bark"]
    for path in (hard_case(speech, "sneeze.wav"), *barks):
        assert finals(model, path, expect=expect).strip() == ""
