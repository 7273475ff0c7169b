"""Each SDK, unmodified, against a real server on real speech: it gets the native protocol's words."""

import asyncio

import pytest
from deepgram.listen.v1.types import ListenV1Metadata, ListenV1Results

from tests.gateway.dialects.tools import (
    COMPLETED,
    DELTA,
    append,
    checked,
    deepgram_client,
    g711,
    openai_client,
)
from tests.wire import chunks, exchange, of_type, text_of, wer
from tutti.audio import AudioFile
from tutti_server.session.options import FILE_ENDPOINT_MS


async def native(server, clip, audio, **options):
    events = await exchange(server, [audio], partial_ms=0, **options)
    text = " ".join(turn["text"] for turn in of_type(events, "turn_end")) or text_of(events)
    assert wer(clip.text, text) < 20
    return text


async def test_deepgrams_sdk_live(server, clip):
    asked = {"encoding": "linear16", "sample_rate": 16_000, "language": "en-US", "punctuate": True}
    asked |= {"interim_results": True, "vad_events": True, "utterance_end_ms": 1000}
    audio = clip.pcm + bytes(64_000)
    async with deepgram_client(server).listen.v1.connect(model="nova-3", **asked) as connection:
        await connection.send_keep_alive()
        for chunk in chunks(audio, 3200):
            await connection.send_media(chunk)
        await connection.send_finalize()
        await connection.send_close_stream()
        messages = [checked(message) async for message in connection]
    assert {message.type for message in messages} == {"SpeechStarted", "Results", "UtteranceEnd", "Metadata"}
    assert isinstance(messages[-1], ListenV1Metadata)
    finals = [message for message in messages if isinstance(message, ListenV1Results) and message.is_final]
    assert finals[-1].from_finalize
    words = [word.punctuated_word for final in finals for word in final.channel.alternatives[0].words]
    assert " ".join(words) == await native(server, clip, audio, language="en")


async def test_deepgrams_sdk_with_flux(server, clip):
    asked = {"encoding": "mulaw", "sample_rate": 8000, "eager_eot_threshold": 0.5, "keyterm": ["wren"]}
    async with deepgram_client(server).listen.v2.connect(model="flux-general-en", **asked) as connection:
        await connection.send_configure({"type": "Configure", "keyterms": [], "numerals": True})
        await connection.send_media(g711(clip, "mulaw") + b"\xff" * 24_000)
        await connection.send_force_end_turn()
        await connection.send_close_stream()
        connected, configured, *turn = [checked(message) async for message in connection]
    assert (connected.type, configured.type, configured.numerals) == ("Connected", "ConfigureSuccess", True)
    assert [each.event for each in turn].count("EndOfTurn") == 1
    assert (turn[0].event, turn[-1].event, turn[-1].trigger) == ("StartOfTurn", "EndOfTurn", "model")
    assert wer(clip.text, turn[-1].transcript) < 20


async def test_deepgrams_and_openais_sdks_with_a_file(server, clip):
    wanted, file = (
        await native(server, clip, clip.pcm, endpoint_ms=FILE_ENDPOINT_MS),
        (clip.path.name, clip.path.read_bytes()),
    )
    media = deepgram_client(server).listen.v1.media
    answer = await media.transcribe_file(request=file[1], model="nova-3", smart_format=True, utterances=True)
    assert checked(answer).results.channels[0].alternatives[0].transcript == wanted
    async with openai_client(server) as client:
        create = client.audio.transcriptions.create
        verbose = await create(
            file=file, model="whisper-1", response_format="verbose_json", timestamp_granularities=["word"]
        )
        *deltas, done = [
            event async for event in await create(file=file, model="gpt-transcribe", stream=True)
        ]
    assert checked(verbose).text == " ".join(word.word for word in verbose.words) == wanted
    assert "".join(checked(delta).delta for delta in deltas) == checked(done).text == wanted


async def turns_of(connection, audio):
    """The events up to the answer to a last clear."""
    for chunk in chunks(audio, 9600):
        await connection.input_audio_buffer.append(audio=append(chunk)["audio"])
    await connection.input_audio_buffer.commit()
    await connection.input_audio_buffer.clear()
    events = []
    async with asyncio.timeout(120):
        while (event := await connection.recv()).type != "input_audio_buffer.cleared":
            events.append(event)
    return events


def heard(events):
    return " ".join(event.transcript for event in events if event.type == COMPLETED and event.transcript)


@pytest.mark.parametrize(("kind", "turn_detection"), [("pcm", {"type": "semantic_vad"}), ("pcmu", None)])
async def test_openais_realtime_client(server, clip, kind, turn_detection):
    if kind == "pcm":
        audio, options = (
            b"".join(AudioFile(clip.path, sample_rate=24_000)),
            {"sample_rate": 24_000, "turns": True},
        )
    else:
        audio, options = g711(clip, "mulaw"), {"sample_rate": 8000, "encoding": "mulaw"}
    asked = {"format": {"type": f"audio/{kind}"}, "turn_detection": turn_detection}
    asked["transcription"] = {"model": "gpt-4o-transcribe"}
    async with (
        openai_client(server) as client,
        client.realtime.connect(extra_query={"intent": "transcription"}) as connection,
    ):
        await connection.session.update(session={"type": "transcription", "audio": {"input": asked}})
        events = [checked(event) for event in await turns_of(connection, audio)]
    assert [event.type for event in events[:2]] == ["session.created", "session.updated"]
    assert heard(events) == await native(server, clip, audio, **options)
    assert " ".join(event.delta for event in events if event.type == DELTA) == heard(events)
