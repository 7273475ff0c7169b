"""No route ignores `redact`: each hides the number, or refuses."""

import json
import re

import pytest
from websockets.exceptions import InvalidStatus

from tests.fakes import say
from tests.gateway.dialects.tools import CLOSE, COMMIT, RAW, append, dial, send, tones, update
from tests.gateway.jobs.helpers import Voices, client
from tests.gateway.jobs.media import encode
from tests.servers import local_server
from tests.wire import read_until

SCRIPT = [1, 70, 2, 1.0]
WAV = encode(say(SCRIPT), "wav")
ASKED = {"redact": "numbers", "language": "en"}
UPLOADS = ["/v1/jobs", "/v1/listen", "/v1/audio/transcriptions", "/page/transcribe"]


@pytest.fixture
async def voices(tmp_path):
    async with local_server(Voices(), data_dir=tmp_path, webhook_host=("127.0.0.1",)) as server:
        yield server


def is_hidden(text):
    return "[number]" in text and "seven" not in text


def is_refused(response):
    return response.status_code == 400 and "redact" in response.text


async def test_every_http_route_honours_it_in_the_query_or_refuses_it(voices):
    honoured = []
    for path, methods in (await voices.get("/openapi.json")).json()["paths"].items():
        for method in methods:
            route = re.sub("{.*}", "x", path)
            response = await voices.request(method, route, params=ASKED, files={"file": WAV})
            if not is_refused(response):
                assert is_hidden(await transcript_in(voices, response)), (method, path)
                honoured.append(path)
    assert set(honoured) >= set(UPLOADS[:-1])


@pytest.mark.parametrize("route", UPLOADS)
async def test_every_upload_honours_it_or_refuses_it_however_it_is_given(voices, route):
    async def post(query, form):
        fields = {"language": "en"} | form
        return await voices.request("POST", route, params=query, files={"file": WAV}, data=fields)

    assert "seven" in await transcript_in(voices, await post({}, {}))
    assert is_hidden(await transcript_in(voices, await post({"redact": "numbers"}, {})))
    in_form = await post({}, {"redact": "numbers"})
    assert is_refused(in_form) if route == "/v1/listen" else is_hidden(await transcript_in(voices, in_form))
    for misspelt in ({"Redact": "numbers"}, {"redact_pii": "true"}, {"redact": "everything"}):
        assert is_refused(await post(misspelt, {})) and is_refused(await post({}, misspelt))


async def test_a_form_with_a_callback_and_the_pages_formatter_refuse_it(voices):
    query = {"callback": f"{voices.http}/healthz"}
    assert is_refused(
        await voices.request("POST", "/v1/listen", params=query, files={"file": WAV}, data=ASKED)
    )
    assert is_refused(await voices.request("POST", "/page/format?format=srt&redact=numbers", json=[]))


async def transcript_in(server, response):
    assert response.is_success, response.text
    if response.status_code != 202:
        return response.text
    return await client(server).result(await client(server).wait(response.json()["id"]))


@pytest.mark.parametrize(
    ("route", "query", "end"),
    [
        ("/v1/stream", {}, {"type": "end"}),
        ("/v1/listen", RAW, CLOSE),
        ("/v2/listen", RAW | {"model": "flux-general-en"}, CLOSE),
    ],
)
async def test_a_stream_honours_it_in_the_query_and_refuses_it_later(voices, route, query, end):
    async with dial(voices, route, **query, **ASKED) as socket:
        await send(socket, tones(*SCRIPT), end)
        assert is_hidden(json.dumps(await read_until(socket)))
    async with dial(voices, route, **query) as socket:
        await send(socket, {"type": "Configure" if query else "configure", "redact": "numbers"}, end)
        [refusal] = [each for each in await read_until(socket) if "code" in each]
        assert refusal["code"].lower() == "bad_option" and "redact" in json.dumps(refusal)


async def test_realtime_refuses_it_and_transcribes_nothing_after_that(voices):
    with pytest.raises(InvalidStatus) as refused:
        await dial(voices, "/v1/realtime", **ASKED)
    assert b"redact" in refused.value.response.body
    for message in (update(transcription=ASKED), {"type": "session.update", "session": ASKED}):
        async with dial(voices, "/v1/realtime") as socket:
            await send(socket, message, append(tones(*SCRIPT, rate=24_000)), COMMIT)
            events = await read_until(socket)
        assert "redact" in events[-1]["error"]["message"] and "seven" not in json.dumps(events)
