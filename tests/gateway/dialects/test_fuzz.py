"""Whatever a client sends is used or refused, and never a fault."""

import copy
import json
import random

import pytest
from starlette.datastructures import QueryParams

from tests.fakes import ToneModel
from tests.gateway.dialects import tools
from tests.gateway.dialects.tools import RAW, append, dial, listen, send, tones, update, wav
from tests.wire import of_type, read_until
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.dialects.deepgram.query import configured_params, read_flux_query, read_query
from tutti_server.gateway.dialects.errors import refusal_response
from tutti_server.gateway.dialects.reading import parse_object, past_wav_header
from tutti_server.gateway.settings import MOST_VALUES
from tutti_server.session.options import Options

TEXTS = [
    "",
    "true",
    "false",
    "-1",
    "0",
    "25",
    "1e999",
    "nan",
    "9" * 5000,
    "\u0663",
    "\x00\r\n",
    "\U0001f600",
    "fr",
]
VALUES = [*TEXTS, "\ud800", None, True, -1, 0, 8000, 10**400, 0.5, float("inf"), [], {}, [[]], ["\ud800"]]


def mutated(rng, value):
    """A copy with one value, at any depth, replaced or removed."""
    value = node = copy.deepcopy(value)
    while isinstance(node[name := rng.choice(list(node))], dict) and rng.random() < 0.85:
        node = node[name]
    node[name] = rng.choice(VALUES)
    if rng.random() < 0.1:
        del node[name]
    return value


def test_deepgram_queries_are_read_or_refused():
    rng, read = random.Random(0), 0
    names = [
        "encoding",
        "sample_rate",
        "channels",
        "endpointing",
        "utterance_end_ms",
        "utt_split",
        "language",
    ]
    names += ["utterances", "keyterm", "keywords", "multichannel", "language_hint", "redact"]
    for _ in range(2000):
        pairs = [*RAW.items(), *((rng.choice(names), rng.choice(TEXTS)) for _ in range(3))]
        try:
            assert 300 <= read_query(QueryParams(pairs), [ToneModel.info]).options.endpoint_ms <= 10_000
            read += 1
        except Refusal as refusal:
            response = refusal_response("/v1/listen", refusal)
            assert response.status_code == 400 and response.headers["dg-error"].isprintable()
    assert 200 < read < 1800


def test_a_flux_configure_is_read_or_refused():
    rng, outcomes = random.Random(0), set()
    thresholds = {"eot_threshold": 0.8, "eager_eot_threshold": 0.4, "eot_timeout_ms": 3000}
    whole = {"keyterms": ["a"], "language_hints": ["en"], "numerals": False, "thresholds": thresholds}
    for _ in range(1000):
        try:
            options = read_flux_query(
                configured_params(QueryParams(RAW), mutated(rng, whole)), [ToneModel.info]
            ).options
            assert 300 <= options.endpoint_ms <= options.turn_max_ms <= 10_000
            outcomes.add("read")
        except Refusal as refusal:
            assert refusal.message.isprintable()
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_a_damaged_wav_header_never_costs_audio():
    rng, audio = random.Random(0), tones(1)
    for _ in range(2000):
        data = bytearray(wav(audio))
        data[rng.randrange(44)] = rng.choice([0, 1, 255, rng.randrange(256)])
        assert past_wav_header(bytes(data), Options()).endswith(audio)


@pytest.mark.parametrize("text", ["[" * 5000, '{"a":[' + "0," * MOST_VALUES + "0]}", "1" * 5000, " " * 10**6])
def test_json_that_is_deep_wide_or_long_is_refused(text):
    with pytest.raises(ValueError, match="a message"):
        parse_object(text, 200_000)


async def test_a_deepgram_stream_outlives_any_text(fake):
    rng = random.Random(0)
    texts = [json.dumps(mutated(rng, tools.FINALIZE | {"channel": 0})) for _ in range(200)]
    texts = [text[: rng.randrange(len(text))] if rng.random() < 0.2 else text for text in texts]
    assert tools.transcripts(await listen(fake, *texts, tones(1), **RAW))[-1] == "w1"


@pytest.mark.parametrize("seed", range(2))
async def test_a_realtime_session_outlives_any_event(fake, seed):
    rng, pcm = random.Random(seed), {"type": "audio/pcm", "rate": 24_000}
    asked = {"model": "m", "language": "en", "languages": ["en"], "keywords": ["a"], "prompt": "b"}
    vad = {"type": "server_vad", "silence_duration_ms": 500}
    events = [
        update(format=pcm, transcription=asked, turn_detection=vad),
        {"type": "session.update", "session": {"include": ["x"], "audio": {"input": {"format": pcm}}}},
        append(bytes(600)) | {"event_id": "e"},
        tools.COMMIT | {"event_id": "e"},
    ]
    async with dial(fake, "/v1/realtime") as socket:
        await send(socket, b"binary", *(mutated(rng, rng.choice(events)) for _ in range(400)), tools.CLEAR)
        assert len(of_type(await read_until(socket, "input_audio_buffer.cleared"), "error")) > 50
        await send(
            socket, update(format=pcm, turn_detection=None), append(tones(1, rate=24_000)), tools.COMMIT
        )
        assert (await read_until(socket, tools.COMPLETED))[-1]["transcript"] == "w1"


async def test_any_form_is_answered_or_refused(fake):
    rng, statuses = random.Random(0), set()
    names = ["language", "prompt", "keywords[]", "stream", "response_format", "timestamp_granularities[]"]
    names += ["chunking_strategy[silence_duration_ms]", "languages[]", "include[]"]
    for _ in range(30):
        form = {rng.choice(names): rng.choice(TEXTS) for _ in range(3)}
        answer = await fake.request(
            "POST", "/v1/audio/transcriptions", data=form, files={"file": wav(tones(1))}
        )
        statuses.add(answer.status_code)
    assert statuses == {200, 400}
