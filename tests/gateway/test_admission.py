"""Who gets in when there is not enough for everyone."""

import asyncio
import os
from contextlib import AsyncExitStack, aclosing

import psutil
import pytest
from websockets.exceptions import InvalidStatus

from tests.fakes import pcm, say
from tests.gateway.jobs.media import encode
from tests.servers import ServerProcess, local_server, until
from tests.wire import END, dial, exchange, read_until, text_of
from tutti_server.batcher.cost import Cost
from tutti_server.gateway.access.admission import FINALS_SHARE
from tutti_server.gateway.settings import Limits
from tutti_server.gateway.streams.files import transcribe_file
from tutti_server.session.options import Options

SPEECH = pcm(say([1, 2, 1.0]))
WAV = encode(say([1, 2, 1.0]), "wav")
KEYS = ("a", "b")


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def refusal_of(connecting):
    with pytest.raises(InvalidStatus, match="503") as refusal:
        await connecting
    return refusal.value.response.body.decode()


async def stall_upload(server, path, key="a", stated=2**20):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\nContent-Length: {stated}"
    )
    writer.write(head.encode() + b"\r\n\r\nR")
    return reader, writer


async def test_each_split_channel_takes_a_slot_and_shows_in_the_load():
    async with local_server(max_sessions=10) as server, dial(server, channels=8, split_channels=True):
        status = await server.status()
        assert "counts as 3" in await refusal_of(dial(server, channels=3, split_channels=True))
        async with dial(server, channels=8), dial(server):
            assert (await server.get("/readyz")).json()["full"]
    assert (status["load"], status["sessions"]["active"], status["sessions"]["slots"]) == (0.8, 1, 8)


async def test_a_session_with_more_channels_than_the_limit_gets_an_empty_server_to_itself():
    async with local_server(max_sessions=2) as server, dial(server, channels=8, split_channels=True):
        assert "overloaded" in await refusal_of(dial(server))


@pytest.mark.parametrize(("keys", "admitted"), [(KEYS, 9), (KEYS[:1], 10)])
async def test_one_of_several_keys_leaves_the_last_slots_to_the_others(keys, admitted):
    limits = Limits(no_audio_when_full_s=600)
    async with (
        local_server(api_key=keys, max_sessions=10, limits=limits) as server,
        AsyncExitStack() as stack,
    ):
        for _ in range(admitted):
            await stack.enter_async_context(dial(server, bearer("a")))
        refusal = await refusal_of(dial(server, bearer("a")))
        assert ("key_limit" if keys == KEYS else "overloaded") in refusal
        for other in keys[1:]:
            assert text_of(await exchange(server, [SPEECH], headers=bearer(other))) == "w1 w2"


@pytest.mark.parametrize("options", [{}, {"encoding": "container"}, {"resumable": True}], ids=str)
async def test_a_session_that_sends_no_audio_gives_its_slot_to_a_newcomer_and_a_speaker_does_not(options):
    async with (
        local_server(max_sessions=2, limits=Limits(no_audio_when_full_s=0.1)) as server,
        dial(server) as speaker,
        dial(server, **options) as silent,
    ):
        await speaker.send(SPEECH)
        await read_until(speaker, "final")
        await silent.send(b"R")
        await until(lambda: any(stream.idle for stream in server.service.holding_slots()))
        async with dial(server) as newcomer:
            assert (await read_until(silent))[-1]["code"] == "idle"
            await newcomer.send(SPEECH)
            await read_until(newcomer, "final")
            assert "overloaded" in await refusal_of(dial(server))
        await speaker.send(END)
        assert (await read_until(speaker))[-1]["type"] == "done"


async def test_a_session_that_fell_silent_gives_way_only_when_the_server_is_full_and_keeps_its_words():
    async with (
        local_server(max_sessions=2, limits=Limits(idle_when_full_s=0.1)) as server,
        dial(server) as muted,
    ):
        await muted.send(pcm(say([1, 2])))
        await until(lambda: any(stream.idle for stream in server.service.holding_slots()))
        async with dial(server):
            assert len(server.service.holding_slots()) == 2
            async with dial(server):
                events = await read_until(muted)
    assert (text_of(events), events[-1]["code"]) == ("w1 w2", "idle")


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/listen"])
async def test_a_key_that_stalls_its_uploads_leaves_room_for_other_keys(path, tmp_path):
    limits = Limits(uploads_at_once=8, data_bytes=4 * 2**20)
    async with local_server(api_key=KEYS, data_dir=tmp_path, limits=limits) as server:
        stalled = [await stall_upload(server, path) for _ in range(8)]
        await until(lambda: server.service.stats.refusals["key_limit"] == 4)
        answer = await server.request("POST", path, content=WAV, headers=bearer("b"))
        status = (await server.get("/v1/status", headers=bearer("b"))).json()
        for _, writer in stalled:
            writer.transport.abort()
        await until(lambda: not server.service.uploads)
        assert server.service.admission.uploaded.total == 0
    assert (answer.is_success, status["in_use"]["uploads"]) == (True, 4)


async def test_sessions_that_send_far_ahead_share_a_total_and_a_caller_is_spared():
    limits = Limits(audio_waiting_total_bytes=6 * 2**20, audio_queued_s=1)
    async with local_server(limits=limits) as server, AsyncExitStack() as stack:
        server.model.gate.clear()
        first, second, caller = [await stack.enter_async_context(dial(server)) for _ in range(3)]
        await first.send(SPEECH * 100)
        await until(lambda: server.service.admission.waiting_audio.total)
        await second.send(SPEECH * 100)
        assert "bytes of audio are waiting" in (await read_until(second))[-1]["message"]
        waiting = (await server.status())["in_use"]["audio_waiting_bytes"]
        for message in (SPEECH * 16, END):
            await caller.send(message)
        await first.close()
        server.model.gate.set()
        assert text_of(await read_until(caller)).split() == ["w1", "w2"] * 16
    assert 5 * 2**20 < waiting < 6 * 2**20 and server.service.admission.waiting_audio.total == 0


async def test_a_server_that_is_killed_during_an_upload_leaves_no_audio(tmp_path):
    with ServerProcess(fake=True, env=os.environ | {"TMPDIR": str(tmp_path)}) as server:
        _, writer = await stall_upload(server, "/v1/listen", stated=2**23)
        writer.write(bytes(2**22))
        process = psutil.Process(server.process.pid)
        await until(lambda: process.io_counters().write_chars > 2**21)
        assert (await server.status())["in_use"]["uploads"] == 1
        process.kill()
        writer.transport.abort()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


async def ranks_of(server, path, **more):
    before = (await server.status())["batches"]["total"]
    async for _ in transcribe_file(server.service, path, Options(), "", **more):
        pass
    batches = (await server.status())["batches"]["recent"]
    return [row["rank"] for batch in batches if batch["id"] > before for row in batch["rows"]]


async def test_a_short_posted_file_is_live_work_and_a_job_is_not(tmp_path):
    (tmp_path / "turn").write_bytes(WAV)
    async with local_server() as server:
        assert await ranks_of(server, tmp_path / "turn") == ["final"]
        assert await ranks_of(server, tmp_path / "turn", known={}) == ["bulk"]


async def test_a_file_that_states_no_length_is_live_only_at_first(tmp_path):
    (tmp_path / "long").write_bytes(encode(say([1, 0.9] * 8), "webm", seekable=False))
    async with local_server(limits=Limits(live_file_s=4)) as server:
        ranks = await ranks_of(server, tmp_path / "long")
    assert (ranks[0], ranks[-1]) == ("final", "bulk")


async def test_short_files_are_bulk_past_a_few_at_once_or_past_what_callers_leave_free(tmp_path):
    (tmp_path / "turn").write_bytes(WAV)
    async with local_server(limits=Limits(live_file_s=3)) as server:
        server.service.batcher.scheduler.costs = [Cost(0, 0, FINALS_SHARE)]
        async with AsyncExitStack() as stack:
            for owner in "xy":
                events = transcribe_file(server.service, tmp_path / "turn", Options(), owner)
                await anext(await stack.enter_async_context(aclosing(events)))
            assert (await ranks_of(server, tmp_path / "turn"))[-1] == "bulk"
        ranks = [await ranks_of(server, tmp_path / "turn") for _ in range(12)]
    assert ranks[0] == ["final"] and ["bulk"] in ranks
