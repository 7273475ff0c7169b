"""Connections that no key answers for: endless heads, and sockets that never finish a request."""

import asyncio
import resource
import ssl
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.fakes import pcm, say
from tests.servers import ServerProcess, local_server
from tests.wire import dial, exchange, read_until, text_of
from tutti_server.gateway.settings import Limits

MIB = 2**20
SPEECH = pcm(say([1, 2, 1.0]))


@pytest.fixture(scope="module")
def capped():
    """With the 1,024 files that many systems allow, and 100 MiB to grow by."""
    with ServerProcess(fake=True) as server:
        process = psutil.Process(server.process.pid)
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 100 * MIB,) * 2)
        process.rlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        yield server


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
    async with dial(capped) as caller:
        silent = [await begin(capped, b"GET /" * (number % 2)) for number in range(1100)]
        assert (await capped.get("/healthz")).status_code == 200
        assert psutil.Process(capped.process.pid).num_fds() < Limits().connections_pending + 100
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
