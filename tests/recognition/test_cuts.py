"""Real speech and the real model, broken at seeded points: a quick part of benchmarks/cuts.py."""

from dataclasses import replace
from random import Random

import cuts
import pytest
from dictation import at_rate
from recordings import Clip, Listener, read_set, text_of

from tutti.audio import AudioFile
from tutti.events import Final, TurnEnd

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def listener():
    return Listener({})


@pytest.fixture(scope="module")
def folder(speech):
    return speech("paused")[0].path.parent.parent


@pytest.fixture(scope="module")
def postcodes(folder):
    clips = [clip for clip in read_set(folder / "dictation") if clip.row["kind"] == "postcode"]
    return [replace(clip, row={"digits": True}) for clip in clips]


@pytest.mark.parametrize("name", ["espeak-0", "espeak-1", "espeak-2", "espeak-7", "espeak-9"])
def test_a_pause_inside_a_number_loses_no_word_and_the_turn_has_the_number(listener, folder, name):
    [clip] = [clip for clip in read_set(folder / "paused") if clip.name == f"{name}.flac"]
    events = listener.events(clip, turns=True)
    assert cuts.has_all_after_pause(clip, events)
    assert cuts.digits_of_turns(listener.events(clip, turns=True, numerals=True)) == [clip.row["digits"]]


def test_a_pause_inside_a_number_of_a_file_loses_no_word(listener, folder):
    [clip] = [clip for clip in read_set(folder / "paused") if clip.name == "espeak-1.flac"]
    at = cuts.byte_at(clip, next(e for e in listener.events(clip) if isinstance(e, Final)).end)
    longer = replace(clip, pcm=clip.pcm[:at] + bytes(cuts.byte_at(clip, 0.9)) + clip.pcm[at:])
    assert cuts.has_all_after_pause(clip, listener.events(longer, endpoint_ms=1500))


@pytest.mark.parametrize("name", ["stall", "move"])
def test_a_stall_or_a_move_inside_a_digit_gives_the_turn_of_an_unbroken_run(listener, postcodes, name):
    for clip in postcodes[:6]:
        unbroken = listener.events(clip, turns=True, numerals=True)
        words = [word for event in unbroken if isinstance(event, Final) for word in event.words]
        broken = cuts.BREAKS[name](listener, clip, words, Random(clip.name), turns=True, numerals=True)
        assert [e.text for e in broken if isinstance(e, TurnEnd)] == [text_of(unbroken, TurnEnd)]


def test_a_pause_between_dictated_digits_loses_and_doubles_none(listener, folder):
    """In fluent digits, the quietest moment is often inside a word."""
    clips = [clip for clip in read_set(folder / "numbers") if len(clip.row["digits"]) == 5][:4]
    found = cuts.sweep(listener, clips, "pause", seed=0)
    assert (found["lost"], found["doubled"], found["words"]) == (0, 0, 20)


@pytest.mark.parametrize("name", ["finalize", "forced_cut"])
def test_a_break_in_a_postal_code_loses_and_doubles_no_digit(listener, postcodes, name):
    found = cuts.sweep(listener, postcodes[:8], name, seed=0)
    assert (found["lost"], found["doubled"]) == (0, 0) and found["words"] == 40


@pytest.mark.parametrize("name", ["pause", "finalize", "forced_cut"])
def test_a_break_in_read_speech_loses_and_doubles_no_word(listener, folder, name):
    clips = [clip for clip in read_set(folder / "read-clean") if 3 < clip.row["duration"] < 5][::8]
    found = cuts.sweep(listener, clips, name, seed=0)
    assert (found["lost"], found["doubled"]) == (0, 0) and found["words"] > 30


@pytest.mark.parametrize("rate", [8000, 16_000, 48_000])
def test_repeated_digits_of_a_telephone_are_all_there_at_any_rate(listener, folder, rate):
    [clip] = [clip for clip in read_set(folder / "numbers") if clip.name == "09-george.flac"]
    events = listener.events(at_rate(clip, rate), language="en", turns=True, numerals=True)
    assert cuts.digits_of_turns(events) == [clip.row["digits"]]


def test_a_word_of_another_language_is_written_as_often_as_it_was_said(listener, folder):
    file = AudioFile(folder / "reported/repeat-es.flac")
    clip = Clip("repeat", "", "es", file.sample_rate, b"".join(file), {})
    assert clip.words(text_of(listener.events(clip, language="es"))) == ["ocho"] * 6


def test_a_bark_gives_no_text_even_where_the_model_is_sure_of_a_word(listener, folder):
    [bark] = [clip for clip in read_set(folder / "noise") if clip.name.startswith("dog_bark-5")]
    deeper = replace(at_rate(bark, bark.rate * 12 // 10), rate=bark.rate)
    assert {(e.text, e.no_text) for e in listener.events(deeper) if isinstance(e, Final)} == {("", "noise")}
