"""Rows that fail, workers that raise or hang, and shutting down."""

import asyncio
import signal

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from tests.fakes import pcm, say
from tests.servers import ServerProcess, local_server, until
from tests.wire import END, dial, exchange, of_type, read_until, text_of
from tutti_server.batcher.queue import Rank
from tutti_server.gateway.settings import Limits

SPEECH = pcm(say([1, 2, 3, 1.0]))


async def in_one_batch(server, *calls):
    """Hold the model until each call's final waits."""
    server.model.gate.clear()
    blocker = asyncio.create_task(exchange(server, [SPEECH], partial_ms=0))
    await until(lambda: server.service.batcher.busy)
    calls = asyncio.gather(*(tasks := [asyncio.create_task(call) for call in calls]))
    finals = server.service.batcher.scheduler.queues[Rank.FINAL]
    await until(lambda: len({entry.request.source for entry in finals}) >= len(tasks))
    server.model.gate.set()
    await blocker
    return await calls


async def test_a_row_that_makes_the_model_raise_fails_alone_with_the_whole_message():
    cause, sizes = "cannot take this row: " + "a long story " * 200, []

    def refuse_french(rows):
        sizes.append(len(rows))
        if any(row.language == "fr" for row in rows):
            raise RuntimeError(cause)

    async with local_server(batch_ms=10_000) as server:
        server.model.hook = refuse_french
        calls = [exchange(server, [SPEECH], language=language) for language in ("en", "fr", "en", "en")]
        results = await in_one_batch(server, *calls)
    [error] = of_type(results[1], "error")
    assert [text_of(events) for events in results] == ["w1 w2 w3", "", "w1 w2 w3", "w1 w2 w3"]
    assert (error["code"], error["segment"], error["fatal"]) == ("model_error", 0, False)
    assert error["message"].endswith(cause) and results[1][-1]["type"] == "done" and max(sizes) >= 4


async def test_nan_fails_its_own_segment_and_neither_the_next_nor_a_neighbours():
    audio = say([1, 2, 1.0, 3, 1.0])
    audio[1000] = np.nan
    async with local_server(batch_ms=10_000) as server:
        broken, good = await in_one_batch(
            server, exchange(server, [audio.tobytes()], encoding="pcm_f32le"), exchange(server, [SPEECH])
        )
    [error] = of_type(broken, "error")
    assert (error["segment"], text_of(broken), text_of(good)) == (0, "w3", "w1 w2 w3")
    assert "NaN" in error["message"]


@pytest.mark.parametrize("fault", [MemoryError, SystemExit])
async def test_a_worker_that_raises_is_recovered_and_its_batch_retried(fault):
    async with local_server() as server:

        def fail_once(rows):
            server.model.hook = None
            raise fault

        server.model.hook = fail_once
        events = await exchange(server, [pcm(say([1, 2]))], partial_ms=0)
        assert (text_of(events), of_type(events, "error"), server.model.hook) == ("w1 w2", [], None)


async def test_a_worker_that_hangs_turns_health_red_and_fails_its_segments_by_name():
    async with local_server(limits=Limits(hang_s=0.3), batch_rows=1) as server:
        server.model.gate.clear()
        events = await exchange(server, [SPEECH * 3], partial_ms=0)
        assert [(each["code"], each["segment"]) for each in of_type(events, "error")] == [
            ("worker_hung", number) for number in range(3)
        ]
        assert [(await server.get(path)).status_code for path in ("/healthz", "/readyz")] == [503, 503]
        server.model.gate.set()
        await until(lambda: server.service.state == "ready")
        assert (await server.get("/healthz")).status_code == 200


async def test_a_model_that_fails_on_any_audio_turns_health_red_until_it_recovers():
    def fail(rows):
        raise RuntimeError("the GPU has fallen off the bus")

    async with local_server() as server:
        server.model.hook = fail
        assert of_type(await exchange(server, [SPEECH], partial_ms=0), "error")[0]["segment"] == 0
        await until(lambda: server.service.state == "unhealthy")
        assert [(await server.get(path)).status_code for path in ("/healthz", "/readyz")] == [503, 503]
        assert (await server.status())["workers"]["failed"] == 1
        assert 'tutti_workers{state="failed"} 1.0' in (await server.get("/metrics")).text
        server.model.hook = None
        await until(lambda: server.service.state == "ready")
        assert text_of(await exchange(server, [SPEECH])) == "w1 w2 w3"


async def test_the_work_of_a_client_that_left_is_dropped():
    async with local_server(batch_rows=1) as server:
        server.model.gate.clear()
        async with dial(server, partial_ms=0) as socket:
            await socket.send(SPEECH * 4)
            for _ in range(4):
                await read_until(socket, "speech_end")
        await until(lambda: not server.service.holding_slots())
        server.model.gate.set()
        assert text_of(await exchange(server, [pcm(say([8]))], partial_ms=0)) == "w8"
        assert (await server.status())["batches"]["rows"] == 2


async def test_sigterm_lets_a_speaker_finish_tells_it_to_move_and_admits_no_one():
    with ServerProcess(fake=True) as server:
        async with dial(server) as socket:
            await socket.send(pcm(say([1, 2])))
            await read_until(socket, "speech_start")
            server.process.send_signal(signal.SIGTERM)
            await read_until(socket, "draining")
            probes = [(await server.get(path)).status_code for path in ("/healthz", "/readyz")]
            with pytest.raises(InvalidStatus, match="503"):
                await dial(server)
            await socket.send(pcm(say([3, 0.6])))
            events = await read_until(socket)
        assert (probes, text_of(events)) == ([200, 503], "w1 w2 w3")
        assert (events[-1]["code"], socket.close_code, server.process.wait(30)) == ("draining", 1012, 0)


async def test_a_drain_lets_a_turn_go_on_through_its_pause():
    async with (
        local_server() as server,
        dial(server, turns=True, endpoint_ms=2000, max_segment_s=2) as socket,
    ):
        await socket.send(pcm(say([1, 2, 3, 4, 0.4])))
        events = await read_until(socket, "speech_start")
        draining = asyncio.create_task(server.service.drain())
        events += await read_until(socket, "draining")
        await socket.send(pcm(say([5, 6, 3.0])))
        events += await read_until(socket)
        await draining
    assert [turn["text"] for turn in of_type(events, "turn_end")] == ["w1 w2 w3 w4 w5 w6"]
    assert events[-1]["code"] == "draining"


async def test_a_drain_does_not_wait_for_ever_for_a_pause_and_still_gives_the_final():
    async with local_server(drain_s=0.1) as server, dial(server) as socket:
        await socket.send(pcm(say([1, 2])))
        await read_until(socket, "ack")
        events, _ = await asyncio.gather(read_until(socket), server.service.drain())
    assert (text_of(events), events[-1]["code"]) == ("w1 w2", "draining")


async def test_a_drain_finishes_a_file_that_has_arrived_whole():
    async with local_server() as server, dial(server) as socket:
        server.model.gate.clear()
        for message in (SPEECH * 100, END):
            await socket.send(message)
        await asyncio.wait_for(await socket.ping(), 30)
        await until(lambda: server.service.holding_slots()[0].received_controls)
        draining = asyncio.create_task(server.service.drain())
        server.model.gate.set()
        events, _ = await asyncio.gather(read_until(socket), draining)
    assert (len(of_type(events, "final")), events[-1]["type"]) == (100, "done")
