"""Deepgram's `callback`, against a receiver on loopback."""

import base64

import numpy as np
import pytest
from deepgram.types import ListenV1Response

from tests.fakes import pcm, say
from tests.gateway.dialects.tools import RAW, checked, deepgram_client, fail_on, tones, wav
from tests.gateway.jobs.receiver import receiver
from tests.servers import local_server


@pytest.fixture
def serve(tmp_path):
    return lambda: local_server(data_dir=tmp_path, webhook_host=("127.0.0.1",))


async def post(server, content, **query):
    return await server.request("POST", "/v1/listen", content=content, params=query)


async def test_the_sdk_gets_an_id_and_the_callback_gets_the_answer_with_its_password(serve):
    async with serve() as server, receiver() as hook:
        accepted = await deepgram_client(server).listen.v1.media.transcribe_file(
            request=wav(tones(1, 2)), callback=f"http://me:secret@{hook.host}/hook"
        )
        called = await hook.next()
    answer = ListenV1Response.model_validate(called.json())
    assert answer.metadata.request_id == checked(accepted).request_id
    assert answer.results.channels[0].alternatives[0].transcript == "w1 w2"
    assert called.headers["authorization"] == f"Basic {base64.b64encode(b'me:secret').decode()}"


async def test_a_wav_with_no_samples_gets_an_empty_answer(serve):
    async with serve() as server, receiver() as hook:
        await post(server, wav(b""), callback=f"http://{hook.host}/hook")
        answer = ListenV1Response.model_validate((await hook.next()).json())
    assert answer.results.channels[0].alternatives[0].transcript == ""


async def test_a_callback_that_outlives_its_server_carries_what_the_caller_would_have_waited_for(serve):
    audio = pcm(np.stack([say([1, 0.38]), say([2, 3]), say([0.76])], axis=1))
    query = RAW | {"channels": 3, "multichannel": "true", "smart_format": "true"}
    async with receiver() as hook:
        async with serve() as server:
            wanted = (await post(server, audio, **query)).json()
            server.model.gate.clear()
            assert (await post(server, audio, callback=hook.url, **query)).status_code == 200
        server.model.gate.set()
        async with serve():
            body = (await hook.next()).json()
    assert body["results"] == wanted["results"] and len(body["results"]["channels"]) == 3
    assert all(body["metadata"][name] == wanted["metadata"][name] for name in ("sha256", "duration"))


async def test_a_callback_tells_of_silence_and_of_a_lost_segment(serve):
    async with serve() as server, receiver() as hook:
        await post(server, wav(tones(1.0)), callback=hook.url)
        assert "no speech" in (await hook.next()).json()["metadata"]["warnings"][0]["message"]
        fail_on(server, "w2")
        accepted = await post(server, wav(tones(1, 6.0, 2)), callback=hook.url)
        failure = (await hook.next()).json()
    assert (failure["err_code"], failure["request_id"]) == ("MODEL_ERROR", accepted.json()["request_id"])


async def test_a_callback_that_cannot_be_made_is_refused_at_once(tmp_path, serve):
    async with receiver() as hook:
        async with local_server(data_dir=tmp_path) as server:
            unlisted = await post(server, wav(tones(1)), callback=hook.url)
        async with serve() as server:
            by_put = await post(server, wav(tones(1)), callback=hook.url, callback_method="put")
            not_audio = await post(server, b"not audio", callback=hook.url, multichannel="true")
            assert not (await server.get("/v1/jobs")).json()["jobs"]
    for answer, named in [
        (unlisted, "--webhook-host"),
        (by_put, "callback_method"),
        (not_audio, "not audio"),
    ]:
        assert answer.status_code == 400 and named in answer.json()["err_msg"]
