"""Numerals and redaction of real speech, through a real server."""

import re

import pytest

import tutti
from tutti.events import Final, Partial, TurnEnd


def hard_case(speech, name):
    return next(clip for clip in speech("hard-cases") if clip.path.name == name)


async def test_a_date_is_written_alike_at_8_and_16_khz(server, speech):
    for name in ("date-8k.wav", "date-16k.wav"):
        finals = tutti.transcribe(hard_case(speech, name).path, server.url, numerals=True, partial_ms=0)
        assert "on June 4th all day" in " ".join([final.text async for final in finals])


async def test_no_digit_of_a_postal_code_reaches_any_event(server, speech):
    path = hard_case(speech, "zip-with-pauses.wav").path
    events = [e async for e in tutti.stream(path, server.url, language="en", redact="numbers", turns=True)]
    texts = [event.text for event in events if isinstance(event, Partial | Final | TurnEnd)]
    texts += [word.word for event in events if isinstance(event, Final | TurnEnd) for word in event.words]
    assert "sorry" in " ".join(texts) and "[number]" in " ".join(texts)
    assert not re.search(r"\d|\b(seven|zero|oh|two|three)\b", " ".join(texts).lower())


@pytest.mark.parametrize(
    ("name", "language", "expected"),
    [
        ("millions-es.flac", "es", "2 millones"),
        ("time-alarm.flac", "en", "for 6:45"),
        ("fraction-hundredth.flac", "en", "one hundredth of a second"),
        ("version.flac", "en", "version 2.4.1"),
        ("range-people.flac", "en", "two or three hundred people"),
    ],
)
async def test_a_spoken_number_keeps_its_value(server, speech, name, language, expected):
    path = next(clip.path for clip in speech("reported") if clip.path.name == name)
    finals = tutti.transcribe(path, server.url, language=language, numerals=True, partial_ms=0)
    assert expected in " ".join([final.text async for final in finals])
