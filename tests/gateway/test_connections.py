"""Connections that no key answers for: endless heads, and sockets that never finish or never read."""

import asyncio
import os
import resource
import socket
import ssl
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.fakes import pcm, say
from tests.gateway.capped import MIB, bearer
from tests.servers import local_server, until
from tests.wire import dial, exchange, read_until, text_of
from tutti_server.gateway.settings import Limits

SPEECH = pcm(say([1, 2, 1.0]))
UPGRADE = (
    b"GET /v1/stream?resume=x&seq=0 HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


async def begin(server, data=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(data)
    return reader, writer


async def answer_of(reader, writer):
    """All that comes before the close."""
    answer = b""
    with suppress(ConnectionError):
        async with asyncio.timeout(30):
            while data := await reader.read(2**16):
                answer += data
    writer.transport.abort()
    return answer


@pytest.mark.parametrize(
    ("start", "more"),
    [(b"GET /", b"a"), (b"GET / HTTP/1.1\r\nX: ", b"a"), (b"GET / HTTP/1.1\r\n", b"X: a\r\n")],
    ids=["URL", "one header", "many headers"],
)
async def test_an_endless_head_is_cut_off_at_once(capped, start, more):
    refusal = await answer_of(*await begin(capped, start + more * (Limits().request_head_bytes // len(more))))
    assert refusal.startswith(b"HTTP/1.1 431 ") and b"URL and headers" in refusal
    _, writer = await begin(capped, start)
    with pytest.raises(ConnectionError):
        for _ in range(64):
            writer.write(more * (MIB // len(more)))
            await asyncio.wait_for(writer.drain(), 30)
    assert (await capped.get("/healthz")).status_code == 200


async def test_more_silent_sockets_than_the_server_has_files_keep_no_one_out(capped):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    async with dial(capped, bearer("a")) as caller:
        silent = [await begin(capped, b"GET /" * (number % 2)) for number in range(1100)]
        assert (await capped.get("/healthz")).status_code == 200
        assert capped.usage.num_fds() < Limits().connections_pending + 100
        await caller.send(SPEECH)
        assert text_of(await read_until(caller, "final")) == "w1 w2"
    for _, writer in silent:
        writer.transport.abort()


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /healthz HTTP/1.1\r\n",
        b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\nGET /",
        b"POST /v1/jobs HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n1",
    ],
    ids=["nothing", "half a head", "half a second head", "half a refused body"],
)
async def test_a_request_that_is_never_finished_is_closed_and_one_at_work_is_not(sent):
    async with (
        local_server(api_key=("key",), limits=Limits(request_head_s=0.5)) as server,
        dial(server, {"Authorization": "Bearer key"}) as caller,
    ):
        answer = await answer_of(*await begin(server, sent))
        await caller.send(SPEECH)
        assert text_of(await read_until(caller, "final")) == "w1 w2"
    assert answer.startswith(b"HTTP/1.1") == (b"\r\n\r\n" in sent)


async def test_a_tls_handshake_that_never_ends_gives_way_to_newcomers(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    limits = Limits(connections_pending=2, request_head_s=600)
    async with local_server(tls_cert=cert, tls_key=key, limits=limits) as server:
        silent = [await begin(server) for _ in range(3)]
        trusting = {"ssl": ssl.create_default_context(cafile=cert)}
        assert text_of(await exchange(server, [SPEECH], socket_options=trusting)) == "w1 w2"
        assert [await answer_of(*each) for each in silent[:2]] == [b"", b""]
        silent[2][1].transport.abort()


async def turned_away(server):
    """A WebSocket that has read its refusal and the close frame, and does not answer."""
    reader, writer = await begin(server, UPGRADE)
    assert b"resume_failed" in await reader.readuntil(b"\x88\x02\x03\xf0")
    return reader, writer


@pytest.mark.parametrize("fragments", [1, 255])
async def test_sockets_that_were_turned_away_hold_no_part_of_a_message(capped, fragments):
    size = 255 * 2**16 // fragments
    frame = b"\xff" + size.to_bytes(8) + bytes(4 + size)
    unfinished = (b"\x02" + frame + (b"\x00" + frame) * (fragments - 1))[:-1]
    writers = [(await turned_away(capped))[1] for _ in range(10)]
    for writer in writers:
        writer.write(unfinished)
        await asyncio.wait_for(writer.drain(), 30)
    assert text_of(await exchange(capped, [SPEECH], headers=bearer("a"))) == "w1 w2"
    assert "MemoryError" not in capped.log()
    for writer in writers:
        writer.transport.abort()


async def test_sockets_that_were_turned_away_are_pending_and_a_resumed_session_is_not():
    async with (
        local_server(api_key=("a",), limits=Limits(connections_pending=2)) as server,
        dial(server, bearer("a"), resumable=True) as first,
    ):
        token = (await read_until(first, "ready"))[0]["resume_token"]
        async with dial(server, resume=token, seq=0) as resumed:
            sockets = [await turned_away(server) for _ in range(4)]
            assert [reader.at_eof() for reader, _ in sockets][::3] == [True, False]
            await resumed.send(SPEECH)
            assert text_of(await read_until(resumed, "final")) == "w1 w2"
        for _, writer in sockets:
            writer.transport.abort()


@pytest.mark.parametrize("path", [b"/static/sample.wav", b"/v1/status"], ids=["public", "refused"])
async def test_a_keyless_client_that_never_reads_its_answers_is_closed(path):
    request = b"GET %s HTTP/1.1\r\nHost: a\r\n\r\n" % path
    async with local_server(api_key=("a",), limits=Limits(request_head_s=0.3)) as server:
        with socket.socket() as deaf:
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            deaf.connect(("127.0.0.1", server.port))
            await until(lambda: peers_of(server))
            [peer] = peers_of(server)
            # Small buffers, so that a few answers fill them.
            with socket.socket(fileno=os.dup(peer.fd)) as accepted:
                accepted.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024)
            deaf.sendall(request * 600)
            await until(lambda: not peers_of(server), timeout_s=20)
        assert (await server.get("/static/sample.wav")).status_code == 200


def peers_of(server):
    """The server's ends of its open connections."""
    sockets = psutil.Process().net_connections("tcp")
    return [each for each in sockets if each.laddr.port == server.port and each.raddr]
