"""Each refusal, from one server with little memory, and within a time that only a stall would pass."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.fakes import pcm, say
from tests.gateway.capped import KEYS, LIMITS, MIB, SESSIONS, bearer
from tests.gateway.jobs.media import encode
from tests.wire import END, FINALIZE, dial, exchange, read_until, text_of

pytestmark = pytest.mark.timeout(30, func_only=True)

SPEECH = pcm(say([1, 2, 1.0]))
WAV = encode(say([1]), "wav")


@pytest.fixture(autouse=True)
async def unharmed(capped):
    """After each test all is given back, and a caller is served."""
    capped.cap_memory()
    yield
    await status_when(
        capped,
        lambda status: (
            not any([status["sessions"]["slots"], *status["in_use"].values(), status["jobs"]["queued"]])
        ),
    )
    assert text_of(await exchange(capped, [SPEECH], headers=bearer("f"))) == "w1 w2"
    assert "MemoryError" not in capped.log() and '"level": "error"' not in capped.log().lower()


async def status_when(server, condition):
    async with asyncio.timeout(20):
        while not condition(status := await server.status()):
            await asyncio.sleep(0.02)
    return status


async def post(server, path, key="a", **body):
    return await server.request("POST", path, headers=bearer(key), **body)


async def begin(server, line, key="a", rest="\r\n"):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(f"{line} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {key}\r\n{rest}".encode())
    return reader, writer


async def send_until_closed(socket, message, most):
    """The events, up to the close that must come within `most` messages."""
    with pytest.raises(ConnectionClosed):
        for _ in range(most):
            await socket.send(message)
            await asyncio.sleep(0)
    return await read_until(socket)


async def test_a_session_that_floods_eight_channels_with_finalize_gets_only_its_share_of_live_work(capped):
    word = pcm(np.stack([say([1])] * 8, axis=1))
    async with (
        dial(capped, bearer("a"), channels=8, split_channels=True, partial_ms=0) as greedy,
        dial(capped, bearer("b"), partial_ms=0) as caller,
    ):
        with capped.held():
            for message in [word, FINALIZE] * 15:
                await greedy.send(message)
            status = await status_when(capped, lambda status: status["queue"]["bulk"]["length"] > 30)
            await caller.send(SPEECH)
            await read_until(caller, "speech_end")
        assert text_of(await read_until(caller, "final")) == "w1 w2"
    assert status["sessions"]["slots"] == 9
    assert status["queue"]["final"]["length"] <= status["limits"]["live_rows_burst"] * 1.5


async def test_audio_far_ahead_of_the_model_waits_on_the_disk_up_to_the_keys_share(capped):
    async with dial(capped, bearer("a"), partial_ms=0) as socket:
        with capped.held():
            for _ in range(120):
                await socket.send((SPEECH * 20)[:MIB])
            await status_when(capped, lambda status: status["in_use"]["audio_waiting_bytes"] > 110 * MIB)
            for _ in range(20):
                await socket.send(bytes(MIB))
            await status_when(capped, lambda status: not status["in_use"]["audio_waiting_bytes"])
        last = (await read_until(socket))[-1]
    assert (last["code"], "audio are waiting for this account" in last["message"]) == ("limit", True)


async def test_configures_that_wait_behind_audio_are_bounded(capped):
    message = json.dumps({"type": "configure", "language": "x" * 200_000})
    async with dial(capped, bearer("a"), partial_ms=0) as socket:
        with capped.held():
            await socket.send(SPEECH * 200)
            await status_when(capped, lambda status: status["queue"]["bulk"]["length"])
            for _ in range(600):
                await socket.send(message)
            await status_when(capped, lambda status: not status["in_use"]["audio_waiting_bytes"])
        last = (await read_until(socket))[-1]
    assert (last["code"], "`configure` are waiting" in last["message"]) == ("limit", True)


@pytest.mark.parametrize(("path", "count", "taken"), [("/v1/listen", 64, 32), ("/v1/jobs", 5, 5)])
async def test_uploads_that_state_the_largest_size_and_stall_keep_no_other_key_out(
    capped, path, count, taken
):
    rest = f"Content-Length: {LIMITS.upload_bytes}\r\n\r\nR"
    stalled = [await begin(capped, f"POST {path}", rest=rest) for _ in range(count)]
    await status_when(capped, lambda status: status["in_use"]["uploads"] == taken)
    assert (await post(capped, path, "b", content=WAV)).is_success
    for _, writer in stalled:
        writer.transport.abort()


async def test_a_container_that_declares_a_block_of_250_mb_is_refused(capped):
    webm, cluster = encode(say([1, 2]), "webm"), b"\x1f\x43\xb6\x75"
    block = b"\xa3" + (1 << 56 | 250_000_000).to_bytes(8) + b"\x81\x00\x00\x80"
    async with dial(capped, bearer("a"), encoding="container") as socket:
        await socket.send(webm[: webm.index(cluster)] + cluster + b"\xff\xe7\x81\x00" + block)
        last = (await send_until_closed(socket, bytes(2**16), 3800))[-1]
    assert (last["code"], "declares a block" in last["message"]) == ("bad_audio", True)


async def test_sessions_that_send_nothing_give_way_to_a_speaker(capped):
    async with AsyncExitStack() as stack:
        silent = [await stack.enter_async_context(dial(capped, bearer("a"))) for _ in range(SESSIONS)]
        await asyncio.sleep(LIMITS.no_audio_when_full_s + 0.05)
        assert text_of(await exchange(capped, [SPEECH], headers=bearer("b"))) == "w1 w2"
        assert (await read_until(silent[0]))[-1]["code"] == "idle"


async def test_a_resume_after_the_last_event_is_closed(capped):
    events = await exchange(capped, [SPEECH], headers=bearer("a"), resumable=True)
    async with dial(capped, resume=events[0]["resume_token"], seq=events[-1]["seq"]) as socket:
        assert [event["code"] for event in await read_until(socket)] == ["resume_failed"]


async def test_a_seq_that_is_too_high_harms_no_session_and_of_five_resumes_one_wins(capped):
    async def speak(socket):
        with suppress(ConnectionClosed):
            await socket.send(SPEECH)
            await socket.send(END)
        return text_of(await read_until(socket))

    async with dial(capped, bearer("a"), resumable=True) as first:
        token = json.loads(await first.recv())["resume_token"]
        async with dial(capped, resume=token, seq=99) as socket:
            assert [event["code"] for event in await read_until(socket)] == ["resume_failed"]
        sockets = await asyncio.gather(*(dial(capped, resume=token, seq=0) for _ in range(5)))
        while sum(socket.close_code is not None for socket in sockets) < 4:
            await asyncio.sleep(0.01)
        assert sorted(await asyncio.gather(*map(speak, sockets))) == ["", "", "", "", "w1 w2"]


async def test_a_long_websocket_url_gets_414(capped):
    with pytest.raises(InvalidStatus, match="414"):
        await dial(capped, bearer("a"), hint="a" * 2**13)


async def test_a_message_past_the_limit_is_closed_with_1009_at_its_header(capped):
    async with dial(capped, bearer("a")) as socket:
        socket.transport.write(b"\x82\xff" + (2**30).to_bytes(8) + bytes(4))
        await read_until(socket)
    assert socket.close_code == 1009


@pytest.mark.parametrize(
    "path",
    ["/v1/jobs", "/v1/listen", "/v1/audio/transcriptions", "/page/transcribe", "/page/format?format=srt"],
)
async def test_a_body_that_states_too_much_gets_413_before_it_is_sent(capped, path):
    reader, writer = await begin(capped, f"POST {path}", rest=f"Content-Length: {2**33}\r\n\r\n")
    assert b" 413 " in await reader.readline()
    writer.transport.abort()


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("/v1/listen", 413, "too_large"),
        ("/page/format?format=srt", 413, "too_large"),
        ("/v1/jobs", 507, "data_full"),
        ("/v1/auth/grant", 400, "bad_option"),
    ],
)
async def test_an_endless_body_is_refused_whatever_size_it_states(capped, path, status, code):
    rest = "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"
    reader, writer = await begin(capped, f"POST {path}", rest=rest)
    answer = asyncio.create_task(reader.readuntil(b'"}'))
    while not answer.done():
        writer.write(b"%x\r\n%s\r\n" % (MIB, bytes(MIB)))
        await writer.drain()
        await asyncio.sleep(0)
    writer.transport.abort()
    assert b" %d " % status in answer.result() and code.encode() in answer.result().lower()


async def test_a_file_that_lasts_too_long_gets_413(capped):
    answer = await post(capped, "/v1/audio/transcriptions", content=encode(say([70.0]), "flac"))
    assert (answer.status_code, answer.json()["error"]["code"]) == (413, "too_long")


async def test_a_full_queue_and_too_many_followers_get_503(capped):
    jobs = {}
    with capped.held():
        for key in KEYS:
            while (answer := await post(capped, "/v1/jobs", key, content=WAV)).is_success:
                jobs[key] = answer.json()["id"]
        assert (answer.status_code, answer.json()["code"]) == (503, "queue_full")
        followers, lines = [], []
        for key in "aabc":
            followers.append(await begin(capped, f"GET /v1/jobs/{jobs[key]}/events", key))
            lines.append(await followers[-1][0].readline())
    assert [line.split()[1] for line in lines] == [b"200", b"503", b"200", b"503"]
    for _, writer in followers:
        writer.transport.abort()
