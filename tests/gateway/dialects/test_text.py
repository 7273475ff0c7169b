"""Numerals, redaction, fillers and speakers, under the hosted APIs' names."""

from dataclasses import replace

import pytest

from tests.fakes import ToneModel
from tests.gateway.dialects.tools import (
    RAW,
    best,
    checked,
    deepgram_client,
    finals,
    listen,
    openai_client,
    tones,
    transcripts,
    wav,
)
from tests.servers import local_server
from tutti.events import Final, Word
from tutti_server.batcher.records import Transcript
from tutti_server.gateway.dialects.deepgram import results
from tutti_server.gateway.dialects.deepgram.query import Layout

WORDS = ["My", "PIN", "is", "um", "four", "two", "nine", "one."]
SPOKEN = tones(*range(len(WORDS)))


class SentenceModel(ToneModel):
    """Writes the sentence's nth word for tone n."""

    info = replace(ToneModel.info, languages=frozenset({"en", "mt"}))

    def _hear(self, audio):
        words = [
            replace(each, word=WORDS[int(each.word[1:]) % len(WORDS)]) for each in super()._hear(audio).words
        ]
        return Transcript(" ".join(each.word for each in words), tuple(words))


@pytest.fixture
async def talker():
    async with local_server(SentenceModel()) as server:
        yield server


async def posted(server, **query):
    return (await server.request("POST", "/v1/listen", content=wav(SPOKEN), params=query)).json()


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ({}, "my pin is um four two nine one"),
        ({"numerals": "true"}, "my pin is um 4291"),
        ({"smart_format": "true", "language": "en-US"}, "My PIN is um 4291."),
        ({"filler_words": "false", "language": "en"}, "my pin is four two nine one"),
        ({"redact": "numbers"}, "my pin is um [number]"),
        ({"redact": ["ssn", "true"], "smart_format": "true"}, "My PIN is um [number]."),
    ],
)
async def test_deepgrams_parameters_shape_the_text_live_and_for_a_file(talker, query, text):
    [final] = finals(await listen(talker, SPOKEN, **RAW, **query))
    [[whole]] = [each["alternatives"] for each in (await posted(talker, **query))["results"]["channels"]]
    name = "punctuated_word" if "smart_format" in query else "word"
    for heard in (best(final), whole):
        assert heard["transcript"] == " ".join(word[name] for word in heard["words"]) == text


async def test_smart_format_works_in_a_language_without_numerals_and_redaction_is_refused(talker):
    query = {"language": "mt", "smart_format": "true", "filler_words": "false"}
    assert "four two nine one" in transcripts(await listen(talker, SPOKEN, **RAW, **query))[0]
    assert [each["parameter"] for each in (await posted(talker, **query))["metadata"]["warnings"]] == [
        "numerals"
    ]
    assert "redact" in (await posted(talker, language="mt", redact="numbers"))["err_msg"]


async def test_configure_turns_numerals_on_in_mid_stream(talker):
    configure = {"type": "Configure", "features": {"numerals": True}}
    messages = await listen(talker, SPOKEN, {"type": "Finalize"}, configure, SPOKEN, **RAW)
    assert transcripts(messages) == ["my pin is um four two nine one", "my pin is um 4291"]


def test_utterances_and_paragraphs_part_where_the_voice_changes_inside_a_segment():
    said = [("Ready,", 0), ("Dr.", 0), ("Lee?", 0), ("Yes.", 1), ("Go.", 1)]
    words = tuple(Word(text, at, at + 1, 0.9, speaker) for at, (text, speaker) in enumerate(said))
    final = Final(
        segment=0, text="Ready, Dr. Lee? Yes. Go.", start=0, end=5, words=words, reason="end", speaker=0
    )
    answer = results.answer({"channels": 1}, [final], [], Layout(paragraphs=True, utterance_split_s=0.8))[
        "results"
    ]
    assert [(each["speaker"], each["transcript"], each["end"]) for each in answer["utterances"]] == [
        (0, "Ready, Dr. Lee?", 3),
        (1, "Yes. Go.", 5),
    ]
    paragraphs = answer["channels"][0]["alternatives"][0]["paragraphs"]
    assert paragraphs["transcript"] == "Speaker 0: Ready, Dr. Lee?\n\nSpeaker 1: Yes. Go."
    assert [(each["speaker"], len(each["sentences"])) for each in paragraphs["paragraphs"]] == [
        (0, 1),
        (1, 2),
    ]


async def test_two_real_voices_are_told_apart_under_each_apis_name(server, samples):
    clips = {clip.path.stem: clip.pcm for clip in samples}
    audio = clips["garden"] + bytes(32_000) + clips["weather"]
    live = [best(final)["words"] for final in finals(await listen(server, audio, diarize="true", **RAW))]
    assert (live[0][0]["speaker"], live[-1][-1]["speaker"]) == (0, 1)
    media = deepgram_client(server).listen.v1.media
    answer = checked(await media.transcribe_file(request=wav(audio), diarize=True, utterances=True))
    assert [each.speaker for each in answer.results.utterances] == [0, 1]
    asked = {"file": ("a.wav", wav(audio)), "model": "any", "response_format": "diarized_json"}
    async with openai_client(server) as client:
        whole = checked(await client.audio.transcriptions.create(**asked))
        events = [
            checked(each) async for each in await client.audio.transcriptions.create(**asked, stream=True)
        ]
    assert (whole.segments[0].speaker, whole.segments[-1].speaker) == ("A", "B")
    assert " ".join(each.text for each in whole.segments) == whole.text == events[-1].text
    streamed = [each for each in events if each.type == "transcript.text.segment"]
    assert [each.to_dict() for each in streamed] == [each.to_dict() for each in whole.segments]
