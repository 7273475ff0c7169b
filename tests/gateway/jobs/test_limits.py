"""Each stated limit of jobs and uploads, and a full disk."""

import asyncio
import shutil
from types import SimpleNamespace

import pytest

import tutti
from tests.gateway.jobs.helpers import LONG, LONG_WORDS, SHORT, client, finish, held, when
from tests.servers import until
from tutti_server.gateway.settings import Limits


async def start_upload(server):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(SHORT))
    writer.write(SHORT[:1000])
    await until(lambda: server.service.admission.uploads.total)
    return reader, writer


async def test_a_full_queue_refuses_until_a_job_finishes(serving):
    async with serving(limits=Limits(jobs_queued=1)) as server:
        with held(server.model):
            job = await client(server).submit(SHORT)
            with pytest.raises(tutti.BusyError, match="queue is full") as refusal:
                await client(server).submit(SHORT)
        assert refusal.value.retry_after_s
        await client(server).wait(job)
        await finish(server)


@pytest.mark.parametrize("states_size", [True, False])
@pytest.mark.parametrize(
    ("limit", "answer"), [("upload_bytes", (413, "too_large")), ("data_bytes", (507, "data_full"))]
)
async def test_a_file_past_a_limit_of_size_is_refused_and_takes_no_room(serving, limit, answer, states_size):
    async def pieces():
        yield LONG

    async with serving(limits=Limits(**{limit: 2**20})) as server:
        response = await server.request("POST", "/v1/jobs", content=LONG if states_size else pieces())
        assert (response.status_code, response.json()["code"]) == answer
        await finish(server)


async def test_an_upload_that_stalls_or_drops_frees_its_place(serving, tmp_path):
    async with serving(limits=Limits(uploads_at_once=1)) as server:
        _, writer = await start_upload(server)
        with pytest.raises(tutti.BusyError, match="uploads are arriving"):
            await client(server).submit(SHORT)
        assert await client(server).list() == []
        writer.close()
        await until(
            lambda: (
                not server.service.admission.uploads.total and not list((tmp_path / "data/audio").iterdir())
            )
        )
    async with serving(limits=Limits(upload_idle_s=0.3)) as server:
        reader, writer = await start_upload(server)
        assert b" 408 " in await reader.readline()
        writer.close()


async def test_an_upload_that_began_before_a_drain_is_kept(serving):
    async with serving() as server:
        reader, writer = await start_upload(server)
        draining = asyncio.create_task(server.service.drain())
        with pytest.raises(tutti.BusyError, match="shutting down"):
            await client(server).submit(SHORT)
        assert not draining.done()
        writer.write(SHORT[1000:])
        assert b" 202 " in await reader.readline()
        writer.close()
        await draining
    async with serving() as server:
        [job] = await client(server).list()
        assert await client(server).result(await client(server).wait(job)) == "w1 w2\nw3\n"


async def test_a_finished_job_is_deleted_when_its_time_is_up(serving):
    async with serving(limits=Limits(job_keep_s=0.1)) as server:
        job = await client(server).submit(SHORT)
        with pytest.raises(tutti.JobError, match="expired"):
            await when(client(server), job, lambda _: False)


async def test_followers_are_limited_and_one_that_leaves_frees_its_place(serving):
    async with serving(limits=Limits(job_followers=1)) as server:
        with held(server.model):
            events = client(server).events(job := await client(server).submit(SHORT))
            await anext(events)
            with pytest.raises(tutti.BusyError, match="follow jobs"):
                await client(server).wait(job)
            await events.aclose()
            await until(lambda: not server.service.admission.followers.total)


async def test_an_upload_to_a_full_disk_is_told_so(serving, monkeypatch):
    async with serving() as server:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
        with pytest.raises(tutti.JobError, match="disk is full"):
            await client(server).submit(SHORT)


async def test_a_job_waits_out_a_full_disk_says_so_and_loses_nothing(serving):
    async with serving() as server:
        jobs, queue = client(server), server.service.jobs
        with held(server.model):
            job = await jobs.submit(LONG)
            # SQLite takes this for as many pages as it has, and past them answers as on a full disk.
            await queue.thread.call(queue.store._run, "PRAGMA max_page_count = 1")
        job = await when(jobs, job, lambda job: job.warnings)
        assert (job.state, "disk is full" in job.warnings[0]) == ("running", True)
        await queue.thread.call(queue.store._run, "PRAGMA max_page_count = 100000")
        job = await jobs.wait(job)
        assert ((await jobs.result(job)).split(), job.warnings) == (LONG_WORDS, [])


async def test_a_cancel_on_a_full_disk_stops_the_job_frees_its_audio_and_is_recorded_later(serving, tmp_path):
    async with serving(limits=Limits(jobs_at_once=1)) as server:
        jobs, queue = client(server), server.service.jobs
        with held(server.model):
            both = [await jobs.submit(LONG), await jobs.submit(SHORT)]
            await when(jobs, both[0], lambda job: job.state == "running")
            # Every write now fails, as it does once the write-ahead log cannot grow.
            await queue.thread.call(queue.store._run, "PRAGMA query_only = ON")
            assert [(await jobs.cancel(job)).state for job in both] == ["cancelled"] * 2
            assert not list((tmp_path / "data/audio").iterdir())
        await queue.thread.call(queue.store._run, "PRAGMA query_only = OFF")
        for job in both:
            assert (await when(jobs, job, lambda job: job.finished_at)).state == "cancelled"
        await finish(server)


KEYS = ("greedy", "modest")


async def test_one_key_cannot_take_the_whole_queue_or_every_running_place(serving):
    async with serving(api_key=KEYS, limits=Limits(jobs_queued=8, jobs_at_once=2)) as server:
        greedy, modest = (client(server, key) for key in KEYS)
        with held(server.model):
            with pytest.raises(tutti.BusyError, match="share of the queue"):
                for _ in range(8):
                    await greedy.submit(SHORT)
            await when(modest, await modest.submit(SHORT), lambda job: job.state == "running")
        for job in await greedy.list():
            await greedy.wait(job)


async def test_a_free_place_goes_to_the_key_with_the_fewest_running(serving):
    async with serving(api_key=KEYS, limits=Limits(jobs_at_once=4)) as server:
        await server.service.jobs.stop()
        ids = [(await client(server, key).submit(SHORT)).id for key in ("greedy", "greedy", "modest")]
        thread, store = server.service.jobs.thread, server.service.jobs.store
        first = await thread.call(store.next_up, {})
        second = await thread.call(store.next_up, {first.id: first.owner})
    assert [first.id, second.id] == [ids[0], ids[2]]


async def test_one_key_cannot_fill_the_data_folder(serving):
    async with serving(api_key=KEYS, limits=Limits(data_bytes=4 * len(LONG) + 2**19)) as server:
        with held(server.model):
            with pytest.raises(tutti.JobError, match="share of the data folder"):
                for _ in range(4):
                    await client(server, "greedy").submit(LONG)
            assert not (await client(server, "modest").submit(LONG)).finished


async def test_sizes_that_are_declared_and_never_sent_take_no_room(serving):
    head = b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer greedy\r\n"
    async with serving(api_key=KEYS, limits=Limits(data_bytes=5 * 2**22)) as server:
        writers = [(await asyncio.open_connection("127.0.0.1", server.port))[1] for _ in range(5)]
        for writer in writers:
            writer.write(head + b"Content-Length: %d\r\n\r\nR" % 2**22)
        await until(lambda: server.service.admission.uploads.total == 5)
        modest = client(server, "modest")
        assert (await modest.wait(await modest.submit(LONG))).state == "done"
        for writer in writers:
            writer.close()


async def test_one_key_cannot_take_every_followers_place(serving):
    async with serving(api_key=KEYS, limits=Limits(job_followers=2)) as server:
        greedy, modest = (client(server, key) for key in KEYS)
        with held(server.model):
            events = greedy.events(job := await greedy.submit(SHORT))
            await anext(events)
            with pytest.raises(tutti.BusyError):
                await greedy.wait(job)
        assert (await modest.wait(await modest.submit(SHORT))).state == "done"
        await events.aclose()
