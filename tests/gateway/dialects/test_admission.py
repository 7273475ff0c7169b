"""Keys and overload, in each protocol's own terms."""

import asyncio
import json

import openai
import pytest
from websockets.exceptions import InvalidStatus

from tests.gateway.dialects.tools import RAW, deepgram_client, dial, openai_client, send, tones, update, wav
from tests.servers import local_server, until
from tests.wire import read_until
from tutti_server.gateway.settings import Limits

SOCKETS = ["/v1/listen", "/v2/listen", "/v1/realtime"]


def code_of(path, body):
    return body["err_code"].lower() if path.endswith("listen") else body["error"]["code"]


async def refused(server, path, socket_options=None):
    with pytest.raises(InvalidStatus) as caught:
        await dial(server, path, socket_options, **RAW)
    return caught.value.response


@pytest.mark.parametrize("path", SOCKETS)
async def test_a_full_server_answers_a_handshake_with_503(path):
    async with local_server(max_sessions=1) as server, dial(server, path, **RAW):
        response = await refused(server, path)
        assert (await server.status())["refusals"] == {"overloaded": 1}
    assert (response.status_code, response.headers["retry-after"]) == (503, "2")
    assert code_of(path, json.loads(response.body)) == "overloaded"


@pytest.mark.parametrize("path", SOCKETS)
async def test_a_dropped_connection_leaves_its_slot_for_the_reconnect(path):
    async with local_server(max_sessions=1) as server:
        for _ in range(3):
            (await dial(server, path, **RAW)).transport.abort()
            await until(lambda: not server.service.holding_slots())
        assert (await server.status())["sessions"]["total"] == 3


@pytest.mark.parametrize("path", ["/v1/listen", "/v1/audio/transcriptions"])
async def test_a_full_server_answers_a_file_with_503(path):
    async with local_server(limits=Limits(files_at_once=0)) as server:
        answer = await server.request("POST", path, files={"file": wav(tones(1))})
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
    assert code_of(path, answer.json()) == "overloaded"


@pytest.mark.parametrize(
    ("path", "offer"),
    [
        ("/v1/listen", lambda key: {"additional_headers": {"Authorization": f"Token {key}"}}),
        ("/v1/listen", lambda key: {"subprotocols": ["token", key]}),
        ("/v1/listen", lambda key: {"subprotocols": ["bearer", key]}),
        ("/v1/realtime", lambda key: {"additional_headers": {"Authorization": f"Bearer {key}"}}),
        ("/v1/realtime", lambda key: {"subprotocols": ["realtime", f"openai-insecure-api-key.{key}"]}),
    ],
)
async def test_each_way_to_send_a_key_admits_the_right_one_alone(path, offer):
    async with local_server(api_key=("right",)) as server:
        async with dial(server, path, offer("right"), **RAW) as socket:
            assert socket.subprotocol == offer("").get("subprotocols", [None])[0]
        for options in (offer("wrong"), None):
            response = await refused(server, path, options)
            assert response.status_code == 401
            assert code_of(path, json.loads(response.body)) in ("unauthorized", "invalid_api_key")


async def test_a_refusals_log_line_names_the_route_and_the_option_and_not_its_value(fake, caplog):
    caplog.set_level("INFO", "tutti_server")
    with pytest.raises(InvalidStatus):
        await dial(fake, "/v1/listen", redact="secret", **RAW)
    await fake.request("POST", "/v1/audio/transcriptions", files={"file": b"x"}, data={"language": "secret"})
    for path, message, answer in [
        ("/v1/realtime", update(transcription={"language": "secret"}), "error"),
        ("/v2/listen", {"type": "Configure", "language_hints": ["secret"]}, "ConfigureFailure"),
    ]:
        async with dial(fake, path, **RAW) as socket:
            await send(socket, message)
            await read_until(socket, answer)
    async with dial(fake, "/v1/stream", endpoint_ms="secret") as socket:
        await read_until(socket)
    lines = [record for record in caplog.records if record.message == "refused"]
    assert [(line.route, line.option) for line in lines] == [
        ("/v1/listen", "redact"),
        ("/v1/audio/transcriptions", "language"),
        ("/v1/realtime", "language"),
        ("/v2/listen", "languages"),
        ("/v1/stream", "endpoint_ms"),
    ]
    assert "secret" not in str([vars(line) for line in lines])


async def test_a_server_without_keys_grants_a_token_that_works(fake):
    granted = await deepgram_client(fake).auth.v1.tokens.grant()
    async with dial(fake, "/v1/listen", {"subprotocols": ["bearer", granted.access_token]}, **RAW) as socket:
        assert socket.subprotocol == "bearer"


async def test_the_sdks_keys_and_deepgrams_granted_tokens_work():
    async with local_server(api_key=("right",)) as server:
        granted = await deepgram_client(server, api_key="right").auth.v1.tokens.grant(ttl_seconds=90)
        assert granted.expires_in == 90
        by_token = deepgram_client(server, access_token=granted.access_token)
        answer = await by_token.listen.v1.media.transcribe_file(request=wav(tones(1)))
        assert answer.results.channels[0].alternatives[0].transcript == "w1"
        for key, body, status in [(granted.access_token, "", 403), ("right", '{"ttl_seconds":1e99}', 400)]:
            headers = {"Authorization": f"Token {key}"}
            again = await server.request("POST", "/v1/auth/grant", headers=headers, content=body)
            assert again.status_code == status
        async with openai_client(server, "wrong") as client:
            with pytest.raises(openai.AuthenticationError):
                await client.models.list()


async def test_a_grant_whose_body_stalls_counts_as_an_upload_until_it_times_out_or_drops(caplog):
    head = b"POST /v1/auth/grant HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
    async with local_server(limits=Limits(upload_idle_s=0.5)) as server:
        for drops in (False, True):
            reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
            writer.write(head)
            await until(lambda: server.service.uploads == 1, timeout_s=10)
            assert drops or b" 408 " in await reader.readline()
            writer.transport.abort()
            await until(lambda: not server.service.uploads)
    assert server.service.stats.refusals == {"idle": 1, "bad_request": 1}
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
