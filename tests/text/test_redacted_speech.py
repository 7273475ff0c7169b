"""The rows of benchmarks/redaction.py, on a part of its recordings, with the real models."""

from collections import Counter
from dataclasses import replace

import pytest
from recordings import read_set
from redaction import KINDS, entity_listener, live, score, words_left

import tutti
from tests.servers import local_server
from tutti.events import Final, Partial
from tutti_server.batcher.queue import work_seconds


@pytest.fixture(scope="module")
def real():
    return entity_listener({}, threads=1)


@pytest.fixture(scope="module")
def clips(speech):
    return lambda name: {clip.name: clip for clip in read_set(speech(name)[0].path.parent)}


def test_a_bank_call_loses_its_names_and_its_address_and_keeps_its_amounts(real, clips):
    calls = clips("calls")
    names = ("02e41649e7c441fd-caller.wav", "00d676d7058c49bb-caller.wav")
    total = sum((score(real, calls[name]) for name in names), Counter())
    for label in ("name", "place", "identifier"):
        assert total[f"{label} hidden"] == total[label] >= 4, label
    assert total["amount"] and not total["amount hidden"]
    assert total["other hidden"] < total["other"] / 100


def test_an_interview_keeps_its_words(real, clips):
    clip = clips("interviews")["RES0091.mp3"]
    counts = score(real, replace(clip, pcm=clip.pcm[: 120 * clip.rate]), is_labelled=False)
    assert counts["other hidden"] < counts["other"] / 100


def test_no_word_of_a_dictated_identifier_is_left(real, clips):
    for clip in list(clips("dictation").values())[4:8]:
        assert not words_left(real, clip), clip.name


@pytest.mark.parametrize("kind", ["numbers", "identifiers"])
def test_misheard_digits_go_too_also_at_a_cut(real, clips, kind):
    numbers = clips("numbers")
    assert not words_left(real, numbers["57-george.flac"], [kind])
    clip = numbers["14-theo.flac"]
    session, cut = real.session(clip, language="en", redact=(kind,)), 2 * round(1.79 * clip.rate)
    outputs = session.feed(clip.pcm[:cut], 0.0) + session.finalize() + session.feed(clip.pcm[cut:], 0.0)
    finals = [event for event in real.answer(session, outputs + session.end()) if isinstance(event, Final)]
    assert {word.word.strip(".,") for final in finals for word in final.words} == {f"[{kind[:-1]}]"}


def test_names_add_little_to_the_work_that_the_batcher_is_given(real, clips, monkeypatch):
    work, decode = Counter(), real.decode
    monkeypatch.setattr(real, "decode", lambda row: work.update({row.task: work_seconds(row)}) or decode(row))
    live(real, clips("calls")["00d676d7058c49bb-caller.wav"], redact=KINDS)
    assert 0 < work["entities"] < 0.15 * work["transcribe"]


async def test_a_stream_is_redacted_through_a_real_socket(real, speech):
    path = next(clip.path for clip in speech("calls") if clip.path.name == "3a20358e1bfc4a17-caller.wav")
    async with local_server(real.models[0], vad="silero") as server:
        assert (await server.status())["finds_names"]
        events = [event async for event in tutti.stream(path, server.url, redact=list(KINDS), language="en")]
    text = " ".join(event.text for event in events if isinstance(event, Partial | Final))
    assert "name is [name]" in text and "a new one" in text and "Michael" not in text
