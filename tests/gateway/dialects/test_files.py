import asyncio
import io
import json
import tempfile

import av
import numpy as np
import openai
import pytest

from tests.fakes import pcm, say
from tests.gateway.dialects.tools import (
    RAW,
    fail_on,
    listen,
    openai_client,
    record_rows,
    tones,
    transcripts,
    wav,
)
from tests.gateway.jobs.media import with_tracks
from tests.servers import until
from tutti_server.gateway.dialects.openai.shapes import hints_of

SPEECH = wav(tones(1, 2, 0.6, 3, 2.0, 4))


@pytest.fixture
async def create(fake):
    async with openai_client(fake) as client:
        yield lambda file=SPEECH, **more: client.audio.transcriptions.create(
            file=("a.wav", file), model="whisper-1", **more
        )


async def prerecorded(server, content, **query):
    return await server.request("POST", "/v1/listen", content=content, params=query)


async def test_openai_gets_each_format(create):
    plain = await create()
    assert (plain.text, plain.usage.seconds) == ("w1 w2 w3 w4", 4.12)
    assert await create(response_format="text") == "w1 w2 w3 w4\n"
    assert (await create(response_format="srt")).startswith(
        "1\n00:00:00,000 --> 00:00:01,600\nw1 w2 w3\n\n2\n"
    )
    assert (await create(response_format="vtt")).startswith(
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.600\nw1 w2 w3\n"
    )
    verbose = await create(response_format="verbose_json", timestamp_granularities=["word"], language="fr")
    type(verbose).model_validate(verbose.to_dict())
    assert (verbose.duration, verbose.language) == (4.12, "fr")
    assert [segment.text for segment in verbose.segments] == [" w1 w2", " w3", " w4"]
    assert [word.start for word in verbose.words] == pytest.approx([0, 0.38, 1.36, 3.74], abs=0.02)
    assert [each.token for each in (await create(include=["logprobs"])).logprobs] == plain.text.split()


@pytest.mark.parametrize(
    ("file", "deltas"), [(SPEECH, ["w1 w2", " w3", " w4"]), (wav(tones(1.0)), [])], ids=["speech", "silence"]
)
async def test_streamed_deltas_add_up_to_the_text(create, file, deltas):
    *events, done = [event async for event in await create(file, stream=True)]
    assert [event.delta for event in events] == deltas
    assert (done.type, done.text) == ("transcript.text.done", "".join(deltas))


@pytest.mark.parametrize(
    ("asked", "hints"),
    [
        ({"keywords": ["oboe"], "prompt": "ZyntriQix, Digique Plus."}, ("oboe", "ZyntriQix", "Digique Plus")),
        (
            {"prompt": "Well, this is a talk about the sea", "temperature": 0.2, "chunking_strategy": "auto"},
            (),
        ),
    ],
)
async def test_keywords_and_a_prompt_that_lists_terms_are_hints(fake, create, asked, hints):
    rows = record_rows(fake)
    await create(**asked)
    assert {row.hints for row in rows} == {hints}


@pytest.mark.parametrize(
    "prompt",
    [
        "Hello, welcome to my talk.",
        "Hello, welcome to my talk",
        "Hi, I'm Anna.",
        "Good morning, everyone.",
        "Umm, let me think like, hmm... Okay, here's what I'm, like, thinking.",
        "Okay, so, yes",
        "Ready, steady, go!",
        "Hola, buenos d\u00edas.",
        "Hallo, willkommen zum Vortrag.",
        "\u4f60\u597d\uff0c\u6b22\u8fce\u3002",
        " , .\n",
    ],
)
def test_a_prompt_in_prose_gives_no_hints(prompt):
    assert hints_of([], prompt) == []


@pytest.mark.parametrize(
    ("prompt", "hints"),
    [
        ("metformin, blood pressure, lisinopril.", ["metformin", "blood pressure", "lisinopril"]),
        ("Kubernetes, load balancer, etcd.", ["Kubernetes", "load balancer", "etcd"]),
        ("Bank of America, IT, This American Life.", ["Bank of America", "IT", "This American Life"]),
        ("Glossary: Aimee, Shawn\r\nBBQ", ["Aimee", "Shawn", "BBQ"]),
        ("rig, derrick, well, casing", ["rig", "derrick", "well", "casing"]),
        ("Tutti", ["Tutti"]),
    ],
)
def test_a_prompt_that_lists_terms_gives_them(prompt, hints):
    assert hints_of([], prompt) == hints


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"response_format": "diarized_json"}, "speakers"),
        ({"known_speaker_names": ["agent"]}, "known_speaker_names"),
        ({"response_format": "srt", "stream": True}, "srt"),
        ({"timestamp_granularities": ["word"]}, "verbose_json"),
        ({"language": "ja"}, "'ja'"),
        ({"file": b"not audio"}, "not audio"),
        ({"file": b"not audio", "stream": True}, "not audio"),
    ],
)
async def test_openai_is_refused_in_its_own_shape(create, asked, named):
    with pytest.raises(openai.BadRequestError) as caught:
        await create(**asked)
    assert caught.value.type == "invalid_request_error" and named in caught.value.body["message"]


async def test_openai_lists_the_model_and_is_refused_a_translation(fake):
    async with openai_client(fake) as client:
        assert [model.id async for model in client.models.list()] == ["tones"]
        assert (await client.models.retrieve("whisper-1")).id == "tones"
        with pytest.raises(openai.BadRequestError, match="cannot translate"):
            await client.audio.translations.create(file=("a.wav", SPEECH), model="whisper-1")


async def test_a_transcript_with_a_hole_is_an_error(fake, create):
    fail_on(fake, "w4")
    with pytest.raises(openai.InternalServerError):
        await create()
    with pytest.raises(openai.APIError, match="segment 1"):
        [event async for event in await create(stream=True)]
    answer = await prerecorded(fake, SPEECH)
    assert (answer.status_code, answer.json()["err_code"]) == (500, "MODEL_ERROR")


def two_tracks():
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as container:
        tracks = [container.add_stream("flac", 16_000, layout="mono") for _ in range(2)]
        tracks[1].metadata["language"] = "\u65e5\u672c\r\nX: y"
        for track in tracks:
            frame = av.AudioFrame.from_ndarray(np.frombuffer(tones(1, 2), "<i2")[None], "s16", "mono")
            frame.sample_rate, frame.pts = 16_000, 0
            container.mux([*track.encode(frame), *track.encode()])
    return file.getvalue()


@pytest.mark.parametrize(
    ("file", "text", "warnings"),
    [
        (SPEECH[:32_000], "w1 w2", {"damaged_audio": "cut short"}),
        (two_tracks(), "w1 w2", {"other_tracks": "2 audio tracks"}),
        (wav(tones(2.0)), "", {"no_speech": "no speech"}),
        (wav(tones(2.0))[:32_000], "", {"damaged_audio": "cut short", "no_speech": "no speech"}),
    ],
    ids=["cut short", "two tracks", "silent", "silent and cut short"],
)
async def test_every_warning_about_a_file_reaches_the_caller(fake, create, file, text, warnings):
    as_json, *_, done = [await create(file), *[event async for event in await create(file, stream=True)]]
    as_srt = await fake.request(
        "POST", "/v1/audio/transcriptions", files={"file": file}, data={"response_format": "srt"}
    )
    deepgram = await prerecorded(fake, file)
    notes = deepgram.json()["metadata"]["warnings"]
    assert as_json.text == done.text == text and [note["type"] for note in notes] == list(warnings)
    headers = [answer.headers["tutti-warning"] for answer in (as_srt, deepgram)]
    for told in (as_json.warning, done.warning, str(notes), *headers):
        assert all(words in told for words in warnings.values())


@pytest.mark.parametrize("tag", [b"", b"LIST\x04\0\0\0INFO"])
@pytest.mark.parametrize(
    "query", [{}, {"multichannel": "true"}, {"encoding": "linear16", "sample_rate": 8000}]
)
async def test_deepgram_answers_a_wav_with_no_samples_as_it_does_silence(fake, tag, query):
    answer = await fake.request("POST", "/v1/listen", content=wav(b"", 48_000, 2) + tag, params=query)
    metadata, channels = answer.json()["metadata"], answer.json()["results"]["channels"]
    assert (metadata["duration"], [note["type"] for note in metadata["warnings"]]) == (0, ["no_speech"])
    texts = [channel["alternatives"][0]["transcript"] for channel in channels]
    assert texts == [""] * (1 + ("multichannel" in query))


async def test_a_wav_of_unknown_length_is_not_empty_and_nor_is_one_that_has_lost_its_samples(fake):
    unsized = (await prerecorded(fake, wav(b"") + tones(1))).json()
    assert unsized["results"]["channels"][0]["alternatives"][0]["transcript"] == "w1"
    assert (await prerecorded(fake, SPEECH[:44])).status_code == 400


async def test_a_live_container_warns_of_its_other_tracks(fake):
    messages = await listen(fake, two_tracks())
    assert (messages[0]["type"], messages[0]["code"]) == ("Warning", "OTHER_TRACKS")
    assert transcripts(messages) == ["w1 w2"]


@pytest.mark.parametrize("path", ["/v1/listen", "/v1/audio/transcriptions"])
async def test_a_posted_turn_is_live_work_and_a_long_file_is_not(fake, path):
    for script, ranks in [([1, 2], {"final"}), ([1, 60.0], {"bulk"})]:
        await fake.request("POST", path, files={"file": wav(tones(*script))})
        assert {row["rank"] for row in (await fake.status())["batches"]["recent"][-1]["rows"]} == ranks


@pytest.mark.parametrize("streams", [False, True])
async def test_a_caller_who_leaves_frees_the_work_and_the_upload(
    fake, create, streams, monkeypatch, tmp_path
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    fake.model.audio_s = 0.05
    rows = record_rows(fake)
    asking = asyncio.create_task(create(wav(tones(*[1, 2.0] * 200)), stream=streams))
    await until(lambda: rows)
    if streams:
        await (await asking).close()
    else:
        asking.cancel()
    await until(lambda: not fake.service.files and not list(tmp_path.iterdir()))
    assert len(rows) < 200


async def test_deepgram_gets_utterances_and_paragraphs(fake):
    body = (await prerecorded(fake, SPEECH, utterances="true", smart_format="true")).json()
    [[best]] = [channel["alternatives"] for channel in body["results"]["channels"]]
    assert (best["transcript"], len(best["words"]), body["metadata"]["duration"]) == ("w1 w2 w3 w4", 4, 4.12)
    assert [utterance["transcript"] for utterance in body["results"]["utterances"]] == ["w1 w2 w3", "w4"]
    assert best["paragraphs"]["transcript"] == "w1 w2 w3 w4"
    body = (await prerecorded(fake, wav(tones(1, 2, 6.0, 3)), paragraphs="true")).json()
    paragraphs = body["results"]["channels"][0]["alternatives"][0]["paragraphs"]
    assert paragraphs["transcript"] == "w1 w2\n\nw3"
    assert paragraphs["paragraphs"][1]["sentences"] == [{"text": "w3", "start": 6.76, "end": 7.0}]


@pytest.mark.parametrize("path", ["/v1/listen", "/v1/audio/transcriptions"])
async def test_a_file_is_heard_whole_across_a_pause_that_would_end_a_live_segment(fake, path):
    rows = record_rows(fake)
    await fake.request("POST", path, files={"file": wav(tones(1, 0.9, 2))})
    assert [fake.model._hear(row.audio).text for row in rows] == ["w1 w2"]


async def test_utterances_part_at_pauses_inside_a_segment(fake):
    body = (await prerecorded(fake, SPEECH, utterances="true", utt_split=0.5)).json()
    assert [utterance["transcript"] for utterance in body["results"]["utterances"]] == ["w1 w2", "w3", "w4"]


async def test_deepgram_gets_every_channel_even_a_silent_one(fake):
    audio = wav(pcm(np.stack([say([1, 0.38]), say([2, 3]), say([0.76])], axis=1)), channels=3)
    channels = (await prerecorded(fake, audio, multichannel="true")).json()["results"]["channels"]
    assert [channel["alternatives"][0]["transcript"] for channel in channels] == ["w1", "w2 w3", ""]


@pytest.mark.parametrize(
    ("content", "query"),
    [
        (tones(1, 2), RAW),
        (say([1, 2], 8000).tobytes(), {"encoding": "linear32", "sample_rate": 8000}),
        (wav(tones(1, 2, rate=48_000), 48_000), RAW),
        (wav(tones(1, 2, rate=48_000), 48_000), {"encoding": "linear16"}),
    ],
    ids=["linear16", "linear32", "a header wins", "a header needs no rate"],
)
async def test_deepgram_may_send_a_raw_file(fake, content, query):
    answer = await prerecorded(fake, content, **query)
    assert answer.json()["results"]["channels"][0]["alternatives"][0]["transcript"] == "w1 w2"
    assert "tutti-warning" not in answer.headers


async def test_deepgram_is_refused_a_url_and_what_is_not_audio(fake):
    by_url = await fake.request("POST", "/v1/listen", json={"url": f"{fake.http}/static/sample.wav"})
    not_audio = await prerecorded(fake, json.dumps([1]))
    assert (by_url.status_code, not_audio.status_code) == (400, 400)
    assert "--url-host" in by_url.json()["err_msg"] and not_audio.json()["err_code"] == "BAD_AUDIO"
    no_rate = await prerecorded(fake, tones(1), encoding="linear16")
    assert no_rate.status_code == 400 and "needs sample_rate" in no_rate.json()["err_msg"]


async def test_track_picks_the_audio_track_of_a_file_or_a_live_container(fake, create):
    video = with_tracks(say([1, 0.6]), say([2, 0.6]))
    posted = (await prerecorded(fake, video, track=1)).json()["results"]["channels"][0]
    assert posted["alternatives"][0]["transcript"] == "w2"
    assert (await create(video, extra_body={"track": 1})).text == "w2"
    assert transcripts(await listen(fake, video, track=1))[0] == "w2"
    assert transcripts(await listen(fake, tones(1, 0.6), track="inbound", **RAW))[0] == "w1"
    for track in (2, "x"):
        refused = await prerecorded(fake, video, track=track)
        assert (refused.status_code, "track" in refused.json()["err_msg"]) == (400, True)
        with pytest.raises(openai.BadRequestError, match="track"):
            await create(video, extra_body={"track": track})
