import asyncio
import hashlib
import json
import uuid
from string import ascii_letters

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from tests.fakes import pcm, say
from tests.gateway.dialects.tools import (
    CLOSE,
    FINALIZE,
    KEEP_ALIVE,
    RAW,
    best,
    dial,
    fail_on,
    finals,
    listen,
    record_rows,
    send,
    tones,
    transcripts,
    wav,
)
from tests.servers import local_server, until
from tests.wire import chunks, of_type, read_until
from tutti.events import Final, Word
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.dialects.deepgram.shapes import alternative
from tutti_server.gateway.dialects.reading import options_for
from tutti_server.gateway.settings import Limits
from tutti_server.gateway.streams.pump import Phase


def flags(messages):
    return [(best(m)["transcript"], m["speech_final"], m["from_finalize"]) for m in finals(messages)]


async def test_every_finalize_is_answered_once_even_with_nothing_to_say(fake):
    async with dial(fake, "/v1/listen", **RAW) as socket:
        answers = []
        for audio in ([], [tones(1, 2)], [], [tones(1.0)], [tones(3)]):
            await send(socket, *audio, FINALIZE)
            answers += await read_until(socket, "Results")
        await send(socket, CLOSE)
        assert [message["type"] for message in await read_until(socket)] == ["Metadata"]
    assert transcripts(answers) == ["", "w1 w2", "", "", "w3"]
    assert all(answer["is_final"] and answer["from_finalize"] for answer in answers)


async def test_a_final_already_on_its_way_answers_the_finalize(fake):
    """Pipecat ends its turn at once only if the flag comes with the words."""
    fake.model.gate.clear()
    async with dial(fake, "/v1/listen", **RAW) as socket:
        await send(socket, tones(1, 1.0, 2, 1.0), FINALIZE, CLOSE)
        await until(lambda: fake.service.holding_slots()[0].pump.phase >= Phase.FINISHING)
        fake.model.gate.set()
        assert flags(await read_until(socket)) == [("w1", True, False), ("w2", True, True)]


async def test_parameters_that_only_tune_are_mapped_clamped_or_ignored(fake):
    query = {"model": "nova-3", "language": "en-US", "endpointing": 25, "no_delay": "true", "novel": "x"}
    query |= {"diarize": "false", "redact": "false", "profanity_filter": "false", "tag": ["a", "b"]}
    query |= {"keyterm": ["Tutti Frutti", "x" * 500], "keywords": ["oboe:2.5", "never:-10"]}
    rows = record_rows(fake)
    assert transcripts(await listen(fake, tones(1, 2, 0.25, 3), **RAW, **query)) == ["w1 w2", "w3"]
    assert {(row.language, row.hints) for row in rows} == {("en", ("Tutti Frutti", "oboe"))}


@pytest.mark.parametrize("query", [{"language": "multi"}, {"language": "fr", "detect_language": "true"}, {}])
async def test_the_language_is_detected_unless_one_is_named(fake, query):
    rows = record_rows(fake)
    assert transcripts(await listen(fake, tones(1), **RAW, **query)) == ["w1"]
    assert {row.language for row in rows} == {None}


@pytest.mark.parametrize(
    ("query", "named"),
    [
        (RAW | {"diarize": "true"}, "speakers"),
        (RAW | {"callback": "ws://127.0.0.1:1"}, "callback"),
        (RAW | {"redact": ["false", "phi"]}, "redact"),
        (RAW | {"profanity_filter": "true"}, "profanity_filter"),
        (RAW | {"language": "ja"}, "'ja'"),
        (RAW | {"endpointing": "s\u00f6\u00f6n\r\nX: y"}, "endpointing"),
        (RAW | {"channels": 99}, "channels"),
        ({"encoding": "speex", "sample_rate": 8000}, "speex"),
        ({"encoding": "linear16"}, "sample_rate"),
    ],
)
async def test_what_would_mislead_is_refused_in_deepgrams_shape(fake, query, named):
    with pytest.raises(InvalidStatus) as caught:
        await dial(fake, "/v1/listen", **query)
    response = caught.value.response
    assert response.status_code == 400
    assert named in json.loads(response.body)["err_msg"] and named in response.headers["dg-error"]
    assert not fake.service.holding_slots()


async def test_results_hold_what_livekit_reads(fake):
    async with dial(fake, "/v1/listen", interim_results="true", **RAW) as socket:
        await send(socket, *chunks(tones(1, 2, 3), 3200))
        messages = await read_until(socket, "Results")
        await send(socket, tones(1.0), CLOSE)
        messages += await read_until(socket)
    *results, summary = messages
    assert not results[0]["is_final"] and best(results[0])["transcript"].startswith("w1")
    for each in results:
        assert uuid.UUID(each["metadata"]["request_id"]) == uuid.UUID(summary["request_id"])
        assert each["is_final"] == each["speech_final"] == (each is results[-1])
        assert {"confidence", "words", "transcript"} <= set(best(each))
    assert best(results[-1])["confidence"] == 0.9
    assert [word["start"] for word in best(results[-1])["words"]] == pytest.approx([0, 0.38, 0.76], abs=0.02)
    assert summary["duration"] == 2.14
    assert summary["sha256"] == hashlib.sha256(tones(1, 2, 3) + tones(1.0)).hexdigest()


async def test_speech_is_final_at_a_pause_and_not_where_a_long_turn_is_cut(fake):
    messages = await listen(fake, tones(*range(50), 1.0), **RAW)
    assert [final["speech_final"] for final in finals(messages)] == [False, True]
    assert " ".join(transcripts(messages)).split() == [f"w{number}" for number in range(50)]


async def test_with_endpointing_off_finals_come_but_none_is_speech_final(fake):
    messages = await listen(fake, tones(1, 1.0, 2, 1.0), endpointing="false", **RAW)
    assert flags(messages) == [("w1", False, False), ("w2", False, False)]


@pytest.mark.parametrize("held", [False, True])
async def test_an_utterance_ends_once_after_each_long_gap_between_words(fake, held):
    query = {"utterance_end_ms": 1500, "vad_events": "true"}
    async with dial(fake, "/v1/listen", **RAW, **query) as socket:
        (fake.model.gate.clear if held else fake.model.gate.set)()
        await send(socket, *chunks(tones(1, 0.8, 2, 3.0, 3, 2.0), 3200), CLOSE)
        if held:
            await until(lambda: fake.service.holding_slots()[0].pump.phase >= Phase.FINISHING)
            fake.model.gate.set()
        messages = await read_until(socket)
    starts = [message["timestamp"] for message in of_type(messages, "SpeechStarted")]
    assert starts == pytest.approx([0, 1.18, 4.56], abs=0.03)
    rest = [message for message in messages if message["type"] in ("Results", "UtteranceEnd")]
    assert [m.get("last_word_end") or best(m)["transcript"] for m in rest] == ["w1", "w2", 1.42, "w3", 4.8]


@pytest.mark.parametrize("contained", [False, True])
async def test_each_channel_has_its_own_results_and_answers_a_finalize(fake, contained):
    stereo = pcm(np.stack([say([1, 1.38]), say([1.0, 2, 3])], axis=1))
    audio, query = (wav(stereo, channels=2), {}) if contained else (stereo, RAW | {"channels": 2})
    messages = finals(await listen(fake, audio, FINALIZE, multichannel="true", **query))
    heard = {m["channel_index"][0]: best(m)["transcript"] for m in messages if best(m)["transcript"]}
    assert heard == {0: "w1", 1: "w2 w3"}
    assert sorted(m["channel_index"] for m in messages if m["from_finalize"]) == [[0, 2], [1, 2]]


@pytest.mark.parametrize(
    ("audio", "query"),
    [
        (wav(tones(1, 2, rate=44_100), 44_100), {}),
        (wav(tones(1, 2)), RAW),
        (say([1, 2]).tobytes(), RAW | {"encoding": "linear32"}),
    ],
    ids=["container", "wav as linear16", "linear32"],
)
async def test_audio_is_taken_as_deepgram_takes_it(fake, audio, query):
    messages = await listen(fake, *chunks(audio, 4001), **query)
    assert transcripts(messages) == ["w1 w2"]
    assert messages[-1]["duration"] == 0.76


async def test_a_wav_header_that_disagrees_with_the_query_is_an_error(fake):
    async with dial(fake, "/v1/listen", **RAW) as socket:
        await send(socket, wav(tones(1, rate=8000), 8000))
        [error] = await read_until(socket)
    assert (error["type"], error["variant"], socket.close_code) == ("Error", "bad_audio", 1008)


async def test_an_empty_message_closes_the_stream_as_in_older_sdks(fake):
    async with dial(fake, "/v1/listen", **RAW) as socket:
        await send(socket, tones(1), b"")
        assert transcripts(await read_until(socket)) == ["w1"]
    assert socket.close_code == 1000


async def test_keep_alive_holds_an_idle_stream_open():
    async with local_server(limits=Limits(idle_s=1)) as server, dial(server, "/v1/listen", **RAW) as kept:

        async def keep():
            while True:
                await send(kept, KEEP_ALIVE)
                await asyncio.sleep(0.05)

        keeping = asyncio.create_task(keep())
        async with dial(server, "/v1/listen", **RAW) as silent:
            assert [message["variant"] for message in await read_until(silent)] == ["idle"]
        keeping.cancel()
        await send(kept, tones(1), CLOSE)
        assert transcripts(await read_until(kept)) == ["w1"]


async def test_messages_that_cannot_be_used_are_answered_and_the_stream_goes_on(fake):
    messages = await listen(
        fake, "{", {"type": "Flush"}, {"type": "Configure", "features": {"diarize": True}}, tones(1), **RAW
    )
    assert [message["type"] for message in messages[:3]] == ["Error", "Error", "ConfigureFailure"]
    assert transcripts(messages) == ["w1"]


async def test_configure_replaces_the_key_terms_for_the_audio_after_it(fake):
    rows, configure = record_rows(fake), {"type": "Configure", "keyterms": ["oboe"]}
    messages = await listen(fake, tones(1), FINALIZE, configure, tones(2), keyterm="flute", **RAW)
    assert [answer["keyterms"] for answer in of_type(messages, "ConfigureSuccess")] == [["oboe"]]
    assert (transcripts(messages), rows[0].hints, rows[-1].hints) == (["w1", "w2"], ("flute",), ("oboe",))


async def test_a_segment_that_fails_is_reported_and_still_answers_its_finalize(fake):
    fail_on(fake, "w2")
    messages = await listen(fake, tones(2), FINALIZE, tones(5.0, 3), **RAW)
    assert messages[0]["variant"] == "model_error"
    assert [final["from_finalize"] for final in finals(messages)].count(True) == 1


async def test_a_draining_server_gives_the_turns_words_and_then_asks_for_a_reconnect(fake):
    async with dial(fake, "/v1/listen", vad_events="true", **RAW) as socket:
        await send(socket, tones(1, 2))
        await read_until(socket, "SpeechStarted")
        draining = asyncio.create_task(fake.service.drain())
        await send(socket, FINALIZE)
        assert transcripts(await read_until(socket)) == ["w1 w2"]
        await draining
    assert (socket.close_code, socket.close_reason) == (1012, "draining")


def test_text_is_bare_unless_punctuation_is_asked_for():
    text = "\u00bfQu\u00e9? Don't - pay $3.50, or 50%."
    words = tuple(Word(word, 0, 1, 0.5) for word in text.split())
    final = Final(segment=0, text=text, start=0, end=1, words=words, reason="pause")
    assert alternative(text, [final], punctuate=True)["transcript"] == text
    bare = alternative(text, [final], punctuate=False)
    assert bare["transcript"] == "qu\u00e9 don't pay $3.50 or 50%"
    assert "speaker" not in bare["words"][0]
    assert alternative("It's -5, PIN [number].", [], punctuate=False)["transcript"] == "it's -5 pin [number]"
    assert (bare["words"][1]["word"], bare["words"][1]["punctuated_word"]) == ("don't", "Don't")


def test_key_terms_that_the_model_cannot_use_are_dropped():
    model = ModelInfo("latin", takes_hints=True, hint_alphabet=frozenset(ascii_letters), hint_room_bytes=12)
    assert options_for([model], hints=["Tutti", "東京", "Wellington", "oboe"]).hint == ("Tutti", "oboe")
