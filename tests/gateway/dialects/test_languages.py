"""Languages, translations and the choice of model, in each protocol's own fields."""

import openai
import pytest
from deepgram.listen.v1.types import ListenV1Results
from deepgram.listen.v2.types import ListenV2TurnInfo
from deepgram.types import ListenV1Response
from starlette.datastructures import QueryParams

import tutti
from tests.fakes import LaterModel, ScriptModel, ToneModel, pcm, spoken
from tests.gateway.dialects.tools import (
    CLOSE,
    COMMIT,
    COMPLETED,
    FAILED,
    RAW,
    append,
    best,
    dial,
    finals,
    listen,
    openai_client,
    send,
    tones,
    update,
    wav,
)
from tests.servers import local_server
from tests.wire import of_type, read_until
from tutti.events import Final, Word
from tutti.formats import render
from tutti_server.batcher.records import Failure
from tutti_server.gateway.dialects.deepgram import shapes
from tutti_server.gateway.dialects.deepgram.query import read_flux_query, read_query
from tutti_server.gateway.dialects.recording import parts_of, text_of

MODELS = [ToneModel.info, LaterModel.info]
SPEECH = wav(tones(1, 2, 2.0, 3))


@pytest.fixture
async def both(tmp_path):
    async with local_server(ToneModel(), LaterModel(), data_dir=tmp_path / "data") as server:
        yield server


@pytest.fixture
def foreign(both):
    """A server that has no model for the word w3."""
    scheduler = both.service.batcher.scheduler
    finish, failure = scheduler.finish, Failure("no model has this language", "unsupported_language")
    scheduler.finish = lambda batch, texts: finish(batch, [failure if "w3" in t.text else t for t in texts])
    return both


async def flux(server, *messages, **query):
    async with dial(server, "/v2/listen", **query, **RAW) as socket:
        await send(socket, *messages, CLOSE)
        return await read_until(socket)


async def realtime(server, until, **transcription):
    async with dial(server, "/v1/realtime") as socket:
        settings = update(transcription=transcription, turn_detection=None)
        await send(socket, settings, append(tones(1, 3, rate=24_000)), COMMIT)
        return (await read_until(socket, until))[-1]


@pytest.mark.parametrize(
    ("read", "query", "expected"),
    [
        (read_query, "model=nova-3&language=zh-TW", (None, "zh-Hant", ())),
        (read_query, "model=later&language=multi", ("later", None, ())),
        (read_query, "language=multi&language_hint=fr&language_hint=zh-CN", (None, None, ("fr", "zh", "en"))),
        (read_query, "language=en&detect_language=true", (None, None, ())),
        (read_query, "detect_language=en&detect_language=zh", (None, None, ("en", "zh"))),
        (read_query, "language_hint=en&language_hint=ja", (None, None, ())),
        (read_flux_query, "model=flux-general-multi&language_hint=fr", (None, None, ("fr", "en"))),
        (read_flux_query, "model=flux-general-multi&language_hint=en&redact=true", (None, "en", ())),
        (read_flux_query, "model=flux-general-multi&redact=numbers", (None, None, ())),
        (read_flux_query, "language_hint=fr&redact=numbers&numerals=true", (None, None, ("fr", "en"))),
        (read_flux_query, "language_hint=fr&numerals=true", (None, "fr", ())),
        (read_flux_query, "language_hint=zh&numerals=true", (None, None, ("zh", "en"))),
        (read_flux_query, "model=flux-general-en&language_hint=fr", (None, "en", ())),
    ],
)
def test_deepgrams_parameters_state_or_limit_the_language(read, query, expected):
    options = read(QueryParams(query), MODELS).options
    assert (options.model, options.language, options.languages) == expected


async def test_deepgram_is_told_the_language(both):
    [result] = finals(await listen(both, tones(1, 2), model="later", language="multi", **RAW))
    [alternative] = ListenV1Results.model_validate(result).channel.alternatives
    assert (alternative.languages, alternative.words[0].language) == (["zh"], "zh")
    assert result["metadata"]["model_info"]["name"] == "later"
    posted = await both.request("POST", "/v1/listen?model=later&detect_language=true", content=SPEECH)
    [channel] = ListenV1Response.model_validate(posted.json()).results.channels
    assert (channel.detected_language, channel.alternatives[0].languages) == ("zh", ["zh"])
    end = of_type(await flux(both, tones(1), model="later", language_hint=["fr", "zh"]), "TurnInfo")[-1]
    turn = ListenV2TurnInfo.model_validate(end)
    assert (turn.event, turn.languages, turn.languages_hinted) == ("EndOfTurn", ["fr"], ["fr", "zh"])


@pytest.mark.parametrize("hints", [[], ["fr"], ["fr", "en"]])
async def test_multilingual_flux_redacts_english_and_withholds_another_language(hints):
    model = ScriptModel()
    audio = pcm(spoken(model, "Mon numéro est le sept quatre et je suis ici.", 3.0, "It is seven four."))
    model.vocabulary += ["la"] * 200  # A server warms up on real speech, which has tones of any pitch.
    query = {"model": "flux-general-multi", "redact": "numbers", "language_hint": hints}
    async with local_server(model) as server, dial(server, "/v2/listen", **query, **RAW) as socket:
        await send(socket, audio, CLOSE)
        messages = await read_until(socket)
    assert [message["code"] for message in of_type(messages, "Warning")] == ["UNSUPPORTED_LANGUAGE"]
    assert messages[-1]["transcript"] == "It is [number]." and "sept" not in str(messages)


async def test_openai_is_told_the_language(both):
    async with openai_client(both) as client:
        create = client.audio.transcriptions.create
        assert [model.id async for model in client.models.list()] == ["tones", "later"]
        assert [each.code for each in (await create(file=SPEECH, model="later")).languages] == ["zh"]
        verbose = {"model": "whisper-1", "response_format": "verbose_json"}
        assert (await create(file=SPEECH, language="zh-TW", **verbose)).language == "zh"
        assert (await create(file=wav(tones(1.0)), **verbose)).language == ""
    assert (await realtime(both, COMPLETED, model="later"))["languages"] == [{"code": "zh"}]


async def test_openai_gets_a_translation(both):
    async with openai_client(both) as client:

        def translate(**more):
            return client.audio.translations.create(file=SPEECH, model="later", **more)

        assert (await translate()).text == "W1 W2 W3"
        assert "\nW1 W2\n" in await translate(response_format="srt")
        verbose = await translate(response_format="verbose_json")
        assert (verbose.language, [each.text for each in verbose.segments]) == ("english", [" W1 W2", " W3"])
        with pytest.raises(openai.BadRequestError, match="/v1/audio/translations"):
            await client.audio.transcriptions.create(file=SPEECH, model="x", extra_body={"translate": "en"})


async def test_a_job_has_its_words_and_their_translation(both):
    jobs = tutti.Jobs(both.http)
    job = await jobs.wait(await jobs.submit(SPEECH, language="zh", translate="en"))
    document = (await both.get(f"/v1/jobs/{job.id}/result", params={"format": "json"})).json()
    assert (document["text"], document["translation"]) == ("w1 w2 w3", "W1 W2 W3")
    assert await jobs.result(job, "text") == "W1 W2\nW3\n"
    assert "\nW3\n" in await jobs.result(job, "vtt")


async def test_every_stream_is_told_of_an_unsupported_language(foreign):
    messages = await listen(foreign, tones(3), language="en", **RAW)
    assert [error["variant"] for error in of_type(messages, "Error")] == ["unsupported_language"]
    assert [best(final)["transcript"] for final in finals(messages)] == [""]
    messages = await flux(foreign, tones(3), model="flux-general-en")
    assert [warning["code"] for warning in of_type(messages, "Warning")] == ["UNSUPPORTED_LANGUAGE"]
    error = (await realtime(foreign, FAILED, language="en"))["error"]
    assert (error["code"], error["type"]) == ("unsupported_language", "invalid_request_error")


async def test_a_file_in_an_unsupported_language_is_no_plain_success(foreign):
    partly = await foreign.request("POST", "/v1/listen?language=en", content=SPEECH)
    assert [each["type"] for each in partly.json()["metadata"]["warnings"]] == ["unsupported_language"]
    assert partly.json()["results"]["channels"][0]["alternatives"][0]["transcript"] == "w1 w2"
    wholly = await foreign.request("POST", "/v1/listen?language=en", content=wav(tones(3)))
    assert (wholly.status_code, wholly.json()["err_code"]) == (400, "UNSUPPORTED_LANGUAGE")
    jobs = tutti.Jobs(foreign.http)
    assert (await jobs.wait(await jobs.submit(SPEECH, language="en"))).warnings
    with pytest.raises(tutti.JobError) as failure:
        await jobs.wait(await jobs.submit(wav(tones(3)), language="en"))
    assert failure.value.code == "unsupported_language"


def final_of(text, *words, **more):
    timed = tuple(Word(word, at, at + 0.5, 0.9) for word, at in words)
    return Final(segment=0, text=text, start=0, end=timed[-1].end + 1, words=timed, reason="pause", **more)


def test_text_without_spaces_is_cut_and_joined_without_them():
    parts = parts_of(final_of("你好。再见。", ("你", 0), ("好。", 0.5), ("再见。", 3)), pause_s=1)
    assert ([part.text for part in parts], text_of(parts)) == (["你好。", "再见。"], "你好。再见。")


def test_unpunctuated_text_keeps_its_vowel_signs():
    texts = [shapes.alternative(text, [], punctuate=False)["transcript"] for text in ("यह है।", "好。再见。")]
    assert texts == ["यह है", "好 再见"]


def test_subtitles_show_a_translation_while_the_words_are_spoken():
    final = final_of("Hola amigo.", ("Hola", 1), ("amigo.", 2.5), translation="Hello, friend.")
    assert "".join(render([final], "srt")) == "1\n00:00:01,000 --> 00:00:03,000\nHello, friend.\n\n"
    assert "Hola amigo." in "".join(render([final], "jsonl"))
