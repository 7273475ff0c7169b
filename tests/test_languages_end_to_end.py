"""Real speech in several languages, through a server with the default models."""

import re

import pytest
from deepgram.listen.v1.types import ListenV1Results

import tutti
from tests.gateway.dialects.tools import CLOSE, RAW, checked, deepgram_client, dial, openai_client, send
from tests.wire import chunks, of_type, read_until

SCRIPTS = {"en": "a-z", "zh": "\u4e00-\u9fff", "es": "a-záéíóúñ", "ar": "\u0600-\u06ff"}
PAUSE = bytes(2 * 16_000 * 2)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def clips(speech, samples):
    """For each language, the shortest clip of at least five seconds."""
    long = [clip for clip in speech("fleurs") + speech("languages-more") if clip.row["duration"] >= 5]
    by_length = sorted(long, key=lambda clip: clip.row["duration"], reverse=True)
    return {clip.row["language"]: clip for clip in by_length} | {
        "en": min(samples, key=lambda clip: clip.row["duration"])
    }


def assert_in_turn(results):
    assert list(dict.fromkeys(code for code, _ in results)) == list(SCRIPTS)
    for code, text in results:
        assert len(re.findall(f"[{SCRIPTS[code]}]", text.lower())) > 0.6 * len(re.findall(r"\w", text))


async def test_one_session_gets_each_language_in_its_script_with_its_code(multilingual, clips):
    audio = PAUSE.join(clips[code].pcm for code in SCRIPTS)
    finals = [final async for final in tutti.transcribe(audio, multilingual.url)]
    assert_in_turn([(final.language, final.text) for final in finals])

    asked = RAW | {"model": "nova-3", "language": "multi", "punctuate": True}
    async with deepgram_client(multilingual).listen.v1.connect(**asked) as connection:
        for chunk in chunks(audio, 32_000):
            await connection.send_media(chunk)
        await connection.send_close_stream()
        messages = [checked(message) async for message in connection]
    results = [each.channel.alternatives[0] for each in messages if isinstance(each, ListenV1Results)]
    assert_in_turn([(each.languages[0], each.transcript) for each in results if each.transcript])


async def test_flux_reports_the_language_that_was_spoken_and_not_the_hint(multilingual, clips):
    async with dial(
        multilingual, "/v2/listen", model="flux-general-multi", language_hint="es", **RAW
    ) as socket:
        await send(socket, clips["en"].pcm, CLOSE)
        end = of_type(await read_until(socket), "TurnInfo")[-1]
    assert (end["languages"], end["languages_hinted"]) == (["en"], ["es"])


async def test_openais_sdk_gets_spanish_in_english(multilingual, clips):
    async with openai_client(multilingual) as client:
        answer = await client.audio.translations.create(file=clips["es"].path, model="whisper-1")
    assert "the" in answer.text.lower().split() and "los" not in answer.text.lower().split()
