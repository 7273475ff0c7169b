"""Too much of anything: a slow model, a flood, a deaf client, a crowd. Gates stand in for timing."""

import asyncio
import socket as sockets
import threading
from contextlib import AsyncExitStack

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from tests.fakes import ToneModel, pcm, say, words_of
from tests.servers import local_server, until
from tests.wire import END, FINALIZE, chunks, dial, exchange, of_type, read_until, text_of
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.queue import Rank
from tutti_server.batcher.records import SAMPLE_RATE, Kind, Request, Row
from tutti_server.gateway.access.admission import FINALS_SHARE
from tutti_server.gateway.settings import Limits
from tutti_server.gateway.streams.usage import Usage

SPEECH = pcm(say([1, 2, 3, 1.0]))


async def send_and_await_ack(socket, data, total):
    await socket.send(data)
    while (await read_until(socket, "ack"))[-1]["bytes"] < total:
        pass


async def test_behind_a_slow_model_one_partial_waits_per_session_and_the_final_goes_first():
    async with local_server() as server, dial(server) as talker, dial(server, partial_ms=0) as other:
        server.model.gate.clear()
        for number, message in enumerate(chunks(pcm(say([7] * 21))[:224_000], 16_000), 1):
            await send_and_await_ack(talker, message, 16_000 * number)
        await other.send(SPEECH)
        await read_until(other, "speech_end")
        status = await server.status()
        server.model.gate.set()
        await read_until(other, "final")
        batch = (await server.status())["batches"]["recent"][1]
    assert (status["queue"]["partial"]["length"], status["queue"]["final"]["length"]) == (1, 1)
    assert status["partials"]["skipped"] >= 5
    assert batch["rows"][0]["kind"] == "final"


async def test_pings_are_answered_while_the_model_is_busy_and_audio_piles_up():
    script = [item for word in range(600) for item in (word % 80, 0.6)]
    async with local_server() as server, dial(server) as socket:
        server.model.gate.clear()
        reading = asyncio.create_task(read_until(socket))
        for message in chunks(pcm(say(script)), 32_000):
            await socket.send(message)
        await asyncio.wait_for(await socket.ping(), 30)
        assert (await server.get("/healthz")).status_code == 200
        server.model.gate.set()
        await socket.send(END)
        assert text_of(await reading).split() == words_of(script)


async def test_an_upload_holds_a_bounded_share_of_the_queue_and_a_caller_passes_it():
    model, turns = ToneModel(), threading.Semaphore(0)
    async with local_server(model, batch_rows=2) as server, dial(server) as upload, dial(server) as caller:
        model.hook = lambda rows: turns.acquire()
        draining, uploading = asyncio.create_task(read_until(upload)), server.service.holding_slots()[0]
        for _ in range(30):
            await upload.send(SPEECH * 15)
        bulk = server.service.batcher.scheduler.queues[Rank.BULK]
        await until(lambda: uploading.received_bytes == 450 * len(SPEECH) and len(list(bulk)) > 30)
        # With all its audio at hand, only the limit can stop the upload.
        taken_s = None
        while taken_s != (taken_s := uploading.taken_s):
            await asyncio.sleep(0.2)
        await caller.send(SPEECH)
        await read_until(caller, "speech_end")
        queue = (await server.status())["queue"]
        turns.release(3)  # The batch that is running, and two more.
        assert text_of(await read_until(caller, "final")) == "w1 w2 w3"
        model.hook = None
        turns.release()
        await upload.send(END)
        assert len(of_type(await draining, "final")) == 450
    # The limit counts each segment's speech, and the last segment may take the upload past it.
    most = Limits().audio_queued_s / (len(say([1, 2, 3])) / SAMPLE_RATE) + 1
    assert queue["bulk"]["length"] <= most
    assert taken_s <= (most + 1) * len(SPEECH) / 2 / SAMPLE_RATE


async def test_audio_past_the_waiting_limit_is_refused_after_the_finals_of_what_was_acknowledged():
    async with local_server(limits=Limits(audio_waiting_bytes=10**6, audio_queued_s=5)) as server:
        server.model.gate.clear()
        async with dial(server) as socket:
            for _ in range(30):
                await socket.send(SPEECH)
                await asyncio.sleep(0.005)
            await asyncio.wait_for(await socket.ping(), 30)
            server.model.gate.set()
            events = await read_until(socket)
    taken = of_type(events, "ack")[-1]["bytes"]
    assert events[-1]["code"] == "limit" and "ack" in events[-1]["message"]
    assert len(of_type(events, "final")) == len(of_type(events, "speech_start")) >= taken // len(SPEECH) > 0


async def test_a_client_that_never_reads_is_bounded_then_dropped_and_others_go_on(monkeypatch):
    # Or the kernel's own timeout would race the server's.
    monkeypatch.delattr(sockets, "TCP_USER_TIMEOUT", raising=False)
    limits = Limits(events_unread=50, unread_s=0.5)
    async with local_server(limits=limits) as server:
        small = sockets.socket()
        small.setsockopt(sockets.SOL_SOCKET, sockets.SO_RCVBUF, 1024)
        small.connect(("127.0.0.1", server.port))
        deaf = await dial(server, socket_options={"sock": small}, endpoint_ms=100)
        await until(server.service.holding_slots)
        deaf.transport.pause_reading()
        [stream], most_unread = server.service.holding_slots(), 0
        # Long words fill the kernel's buffers in a few segments.
        hear = server.model._hear
        server.model._hear = lambda audio: long_winded(hear(audio))
        await deaf.send(pcm(say([9, 0.2] * 400)))
        neighbour = asyncio.create_task(exchange(server, [SPEECH]))
        while stream in server.service.holding_slots():
            most_unread = max(most_unread, len(stream.outbox))
            await asyncio.sleep(0.01)
        assert text_of(await neighbour) == "w1 w2 w3"
        deaf.transport.abort()
        assert (await server.status())["errors"] == {"limit": 1}
    # Finals that were already with the model still join the queue.
    assert 50 <= most_unread < 250


def long_winded(transcript):
    words = [word for word in transcript.words for _ in range(500 if word.word == "w9" else 1)]
    return type(transcript)(transcript.text, tuple(words))


async def test_a_newcomer_past_capacity_gets_503_and_those_admitted_go_on():
    async with local_server(max_sessions=2) as server, dial(server) as first:
        async with dial(server):
            with pytest.raises(InvalidStatus) as refusal:
                await dial(server)
            assert (await server.get("/readyz")).json() == {"state": "ready", "full": True}
            await first.send(SPEECH)
            assert text_of(await read_until(first, "final")) == "w1 w2 w3"
        await until(lambda: len(server.service.holding_slots()) == 1)
        assert text_of(await exchange(server, [SPEECH])) == "w1 w2 w3"
        assert (await server.status())["refusals"] == {"overloaded": 1}
    response = refusal.value.response
    assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
    assert b"overloaded" in response.body


async def test_the_backlog_of_a_caller_who_has_caught_up_is_no_longer_bulk():
    async with local_server() as server, dial(server, partial_ms=0) as socket:
        server.model.gate.clear()
        queues = server.service.batcher.scheduler.queues
        # Past real time by more than 10 s, yet within the session's share.
        await send_and_await_ack(socket, SPEECH * 7, len(SPEECH) * 7)
        assert queues[Rank.BULK]
        await asyncio.sleep(0.1)
        await socket.send(bytes(640))
        await until(lambda: not queues[Rank.BULK], 10)
        server.model.gate.set()
        await socket.send(END)
        assert text_of(await read_until(socket)).split() == ["w1", "w2", "w3"] * 7


async def test_admission_follows_the_models_measured_speed():
    async with local_server(max_sessions=None, workers=2) as server:
        batcher = server.service.batcher
        batcher.scheduler.costs = [Cost(0, 0, FINALS_SHARE / 10.01)]
        assert (await server.status())["sessions"]["limit"] == 20
        batcher.slowdowns[0] = 1.4
        assert (await server.status())["sessions"]["limit"] == 20
        batcher.slowdowns[0] = 3
        assert (await server.status())["sessions"]["limit"] == 10


async def test_sessions_without_partials_leave_room_for_more():
    async def admitted(**options):
        async with local_server(max_sessions=None) as server, AsyncExitStack() as stack:
            server.service.batcher.scheduler.costs = [Cost(0, 0, FINALS_SHARE / 10.5)]
            for count in range(100):
                try:
                    await stack.enter_async_context(dial(server, **options))
                except InvalidStatus:
                    return count
            return None

    assert (await admitted(), await admitted(partial_ms=0)) == (10, 18)


@pytest.mark.parametrize(("row_s", "load"), [(6, 1), (3, 0.5), (0, 1 / 3), (9, 1.5)])
def test_a_sources_load_follows_the_seconds_of_its_finals(row_s, load):
    usage, row = Usage(0), Row(np.zeros(row_s * SAMPLE_RATE, np.float32))
    assert usage.load(lambda model: 1, 1, 0) == 1
    for segment in range(100):
        for kind in Kind:
            usage.add(Request("s", segment, kind, row), 6 * segment)
    assert usage.load(lambda model: 1, 1, 597) == pytest.approx(load, rel=0.01)


async def test_a_model_that_runs_slower_than_at_warm_up_is_noticed():
    async with local_server(ToneModel(audio_s=0.002), max_sessions=None) as server:
        server.model.audio_s = 0.2
        await exchange(server, [SPEECH])
        assert server.service.batcher.slowdowns[0] > 1


async def test_audio_that_piles_up_is_joined_but_never_across_a_control():
    messages = [*chunks(pcm(say([1, 2])), 320), FINALIZE, *chunks(pcm(say([3])), 320), END]
    async with local_server() as server, dial(server) as socket:
        await read_until(socket, "ready")
        [stream], sizes = server.service.holding_slots(), []
        feed = stream.pump.session.feed
        stream.pump.session.feed = lambda data, *rest: sizes.append(len(data)) or feed(data, *rest)
        for message in messages:
            await socket.send(message)
        events = await read_until(socket)
    assert [final["text"] for final in of_type(events, "final")] == ["w1 w2", "w3"]
    assert len(sizes) < 20
