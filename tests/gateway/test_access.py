"""Keys, tokens, foreign pages and TLS."""

import hmac
import logging
import re
import ssl
import subprocess
from dataclasses import replace

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from tests.fakes import pcm, say
from tests.servers import local_server
from tests.wire import dial, exchange, read_until, text_of
from tutti_server.gateway.access.keys import Keys
from tutti_server.gateway.server import listener
from tutti_server.gateway.settings import Settings, StartError

SPEECH = pcm(say([1, 2, 1.0]))
KEYS = ("first-key", "second-key")


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


async def test_every_route_but_the_probes_and_the_page_needs_a_key():
    async with local_server(api_key=KEYS) as server:
        paths = (await server.get("/openapi.json", headers=bearer(KEYS[0]))).json()["paths"]
        routes = [(method, re.sub("{.*?}", "x", path)) for path in paths for method in paths[path]]
        routes += [("get", path) for path in ("/", "/static/main.js", "/openapi.json", "/static/../metrics")]
        answers = {route: (await server.request(*route)).status_code for route in routes}
        for headers in (None, bearer("wrong"), bearer(KEYS[0][:-1])):
            with pytest.raises(InvalidStatus, match="401"):
                await dial(server, headers)
    public = {path for (_, path), status in answers.items() if status != 401}
    assert public == {"/", "/static/main.js", "/healthz", "/readyz"}
    assert {("get", "/v1/status"), ("get", "/metrics"), ("post", "/v1/tokens")} < set(answers)


async def test_each_key_works_by_header_or_subprotocol():
    async with local_server(api_key=KEYS) as server:
        assert text_of(await exchange(server, [SPEECH], headers=bearer(KEYS[0]))) == "w1 w2"
        async with dial(server, socket_options={"subprotocols": ["bearer", KEYS[1]]}) as socket:
            assert ((await read_until(socket, "ready"))[0]["model"], socket.subprotocol) == (
                "tones",
                "bearer",
            )


async def test_a_token_works_on_any_server_with_its_key_but_makes_no_tokens():
    async with local_server(api_key=KEYS) as maker, local_server(api_key=KEYS[1:]) as other:
        token = (await maker.request("POST", "/v1/tokens", headers=bearer(KEYS[1]))).json()["token"]
        assert KEYS[1] not in token
        assert text_of(await exchange(other, [SPEECH], headers=bearer(token))) == "w1 w2"
        assert (await maker.request("POST", "/v1/tokens", headers=bearer(token))).status_code == 403
        too_long = await maker.request("POST", "/v1/tokens?ttl_s=3601", headers=bearer(KEYS[0]))
        assert (too_long.status_code, "ttl_s" in too_long.json()["message"]) == (400, True)


async def test_a_stream_token_opens_streams_and_nothing_else(tmp_path):
    async with local_server(api_key=KEYS, data_dir=tmp_path) as server:
        made = await server.request("POST", "/v1/tokens?scope=stream", headers=bearer(KEYS[0]))
        token = made.json()["token"]
        assert text_of(await exchange(server, [SPEECH], headers=bearer(token))) == "w1 w2"
        for path in ("/v1/listen?encoding=linear16&sample_rate=16000", "/v1/realtime?intent=transcription"):
            async with connect(server.url + path, additional_headers=bearer(token), proxy=None):
                pass
        paths = (await server.get("/openapi.json", headers=bearer(KEYS[0]))).json()["paths"]
        for path in set(paths) - {"/", "/healthz", "/readyz"}:
            for method in paths[path]:
                answer = await server.request(method, re.sub("{.*?}", "x", path), headers=bearer(token))
                assert (answer.status_code, "only open streams" in answer.text) == (403, True), path
        widened = await server.get("/v1/jobs", headers=bearer(token.replace("stream.", "")))
        unknown = await server.request("POST", "/v1/tokens?scope=jobs", headers=bearer(KEYS[0]))
    assert (widened.status_code, unknown.status_code, "scope" in unknown.text) == (401, 400, True)


def test_a_token_of_the_first_release_is_still_valid():
    signature = hmac.new(b"first-key", b"token until 1000", "sha256").hexdigest()
    caller = Keys(Settings(api_key=KEYS)).identify(f"tutti.1000.{signature}", 999)
    assert (caller.by_token, caller.streams_only) == (True, False)


def test_a_token_expires_cannot_be_extended_and_dies_with_its_key():
    keys = Keys(Settings(api_key=KEYS))
    caller = keys.identify(KEYS[0], 0)
    token = caller.token(1000)
    assert keys.identify(token, 999) == replace(caller, by_token=True)
    assert keys.identify(token, 1000) is None
    assert keys.identify(token.replace(".1000.", ".2000."), 999) is None
    assert Keys(Settings(api_key=KEYS[1:])).identify(token, 999) is None


async def test_a_keys_cap_counts_its_tokens_and_leaves_other_keys_alone():
    async with local_server(api_key=KEYS, max_sessions_per_key=1) as server:
        token = (await server.request("POST", "/v1/tokens", headers=bearer(KEYS[0]))).json()["token"]
        async with dial(server, bearer(KEYS[0])), dial(server, bearer(KEYS[1])):
            with pytest.raises(InvalidStatus, match="503") as refusal:
                await dial(server, bearer(token))
    assert b"key_limit" in refusal.value.response.body


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "tutti:8000"}, 200),
        ({"Origin": "https://app.example"}, 200),
        ({"Origin": "https://foreign.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"}, 403),
    ],
)
async def test_a_keyless_server_is_closed_to_foreign_pages(headers, status):
    async with local_server(allow_origin=("https://app.example",)) as server:
        assert (await server.get("/v1/status", headers=headers)).status_code == status
        if status == 403 and "Host" not in headers:
            with pytest.raises(InvalidStatus, match="403"):
                await dial(server, headers)


@pytest.mark.parametrize(("api_key", "warned"), [((), True), (KEYS, False)])
async def test_listening_beyond_loopback_with_no_key_is_warned_of(api_key, warned, caplog):
    async with local_server(host="0.0.0.0", api_key=api_key):
        warnings = [each for each in caplog.records if each.name == listener.__name__]
    assert [each.levelno for each in warnings] == [logging.WARNING] * warned


async def test_tls_carries_a_session_and_wrong_files_are_named(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    async with local_server(tls_cert=cert, tls_key=key) as server:
        trusting = {"ssl": ssl.create_default_context(cafile=cert)}
        assert server.url.startswith("wss://")
        assert text_of(await exchange(server, [SPEECH], socket_options=trusting)) == "w1 w2"
    with pytest.raises(StartError, match="cannot use the TLS files"):
        async with local_server(tls_cert=key, tls_key=cert):
            pass
