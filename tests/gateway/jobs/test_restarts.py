"""Jobs outlive their server, and a data folder outlives its release."""

import asyncio
import json
import shutil
import signal
import stat
import time
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tutti
from tests.fakes import ToneModel, say
from tests.gateway.jobs.helpers import (
    LONG,
    LONG_WORDS,
    SHORT,
    Voices,
    change,
    client,
    finish,
    held,
    process_over,
    when,
)
from tests.gateway.jobs.media import encode
from tests.servers import local_server, until
from tutti_server.gateway.jobs.folder import MIGRATIONS
from tutti_server.gateway.settings import Limits, StartError


async def segments_of(server, job):
    return json.loads(await client(server).result(await client(server).wait(job), "json"))["segments"]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda ending: ending.name)
async def test_a_job_goes_on_after_its_server_ends_and_its_follower_misses_nothing(serving, tmp_path, ending):
    finals = []
    with process_over(tmp_path / "data") as (process, first):
        job, waiting = await client(first).submit(LONG), await client(first).submit(SHORT)
        events = client(first).events(job)
        while len(finals) < 3:
            finals += [event] if isinstance(event := await anext(events), tutti.Final) else []
        assert (await client(first).get(job)).done_s >= finals[-1].end
        process.send_signal(ending)
        assert await asyncio.to_thread(process.wait) == (0 if ending is signal.SIGTERM else -ending)
    async with serving(port=first.port) as second, aclosing(events):
        finals += [event async for event in events if isinstance(event, tutti.Final)]
        assert len(await segments_of(second, waiting)) == 2
        assert 0 < second.service.stats.batches()["rows"] - 2 <= len(finals) - 3
        assert await segments_of(second, job) == await segments_of(second, await finish(second, LONG))
    assert " ".join(final.text for final in finals).split() == LONG_WORDS


async def test_each_channel_goes_on_from_its_own_last_final(serving, tmp_path):
    stereo = encode(np.stack([say([1, 0.76] * 4), say([2, 3, 0.76] * 3)], axis=1), "wav")
    async with serving() as server:
        job = await finish(server, stereo, split_channels=True, endpoint_ms=500)
        unbroken = await segments_of(server, job)
    (tmp_path / "data/audio" / job.id).write_bytes(stereo)
    change(
        tmp_path / "data",
        "UPDATE jobs SET state = 'running'; DELETE FROM segments WHERE end_s > 4 - 2 * channel",
    )
    async with serving() as server:
        assert await segments_of(server, job) == unbroken


async def test_no_word_is_lost_or_doubled_when_the_rest_is_cut_differently(serving, tmp_path):
    async with serving() as server:
        job = await finish(server, LONG)
    (tmp_path / "data/audio" / job.id).write_bytes(LONG)
    change(
        tmp_path / "data",
        """UPDATE jobs SET state = 'running', options = '{"endpoint_ms": 5000}';
        DELETE FROM segments WHERE number > 2""",
    )
    async with serving() as server:
        segments = await segments_of(server, job)
    assert " ".join(segment["text"] for segment in segments).split() == LONG_WORDS
    assert [segment["segment"] for segment in segments] == list(range(len(segments)))


async def test_a_drain_lets_a_running_job_finish(serving):
    async with serving(drain_s=60) as server:
        with held(server.model):
            job = await when(
                client(server), await client(server).submit(SHORT), lambda job: job.state == "running"
            )
            draining = asyncio.create_task(server.service.drain())
        await draining
        assert (await client(server).get(job)).state == "done"


@pytest.mark.parametrize("calls_before", range(6))
async def test_whenever_a_drain_begins_a_job_that_was_shown_as_running_finishes(serving, calls_before):
    """The drain begins just after one of the store's calls that start the job, and each is tried."""
    async with serving(drain_s=60) as server:
        jobs, shown, drains = server.service.jobs, [], []
        call, enqueued = jobs.thread.call, []

        async def watched(function, *arguments, **named):
            result = await call(function, *arguments, **named)
            enqueued.extend(arguments[:1] if function == jobs.store.enqueue else [])
            if enqueued and not drains:
                shown.append((await call(jobs.store.get, enqueued[0], "")).state)
                if len(shown) > calls_before and not drains:
                    drains.append(asyncio.create_task(server.service.drain()))
                    await asyncio.sleep(0)
            return result

        jobs.thread.call = watched
        job = await client(server).submit(SHORT)
        await until(lambda: drains)
        await drains[0]
        state = (await client(server).get(job)).state
    assert state == "done" if "running" in shown else state in ("queued", "done")


async def test_servers_share_a_folder_and_take_over_only_from_one_that_is_gone(serving):
    async with serving() as staying:
        async with serving() as leaving:
            with held(leaving.model):
                job, doomed = [await client(leaving).submit(audio) for audio in (LONG, LONG)]
                async with serving() as newcomer:
                    await finish(newcomer)
                    assert newcomer.service.stats.finals == 2
                assert (await client(staying).cancel(doomed)).state == "cancelled"
                assert staying.service.stats.finals == 0
                await leaving.service.jobs.stop()
        assert (await client(staying).result(await client(staying).wait(job))).split() == LONG_WORDS
        assert (await client(staying).get(doomed)).state == "cancelled"


async def test_a_job_that_cannot_go_on_fails_by_name_and_leftovers_are_removed(serving, tmp_path):
    async with serving() as server:
        with held(server.model):
            french, lost, fatal, half = [
                await client(server).submit(SHORT, language=code) for code in ("fr", "en", "en", "en")
            ]
            await server.service.jobs.stop()
    (tmp_path / "data/audio" / lost.id).unlink()
    change(
        tmp_path / "data",
        f"""UPDATE jobs SET state = 'running', crashes = 4 WHERE id = '{fatal.id}';
        UPDATE jobs SET state = 'uploading' WHERE id = '{half.id}'""",
    )
    other = ToneModel()
    other.info = replace(other.info, name="english", languages=frozenset({"en"}))
    async with serving(other) as server:
        for job, cause in ((lost, "audio is gone"), (fatal, "stopped 5 times")):
            with pytest.raises(tutti.JobError, match=cause):
                await client(server).wait(job)
        waiting = await when(client(server), french, lambda job: job.warnings)
        assert waiting.state == "queued" and "waits" in waiting.warnings[0] and "'fr'" in waiting.warnings[0]
        assert (await client(server).wait(await client(server).submit(SHORT))).state == "done"
    async with serving(other, ToneModel()) as server:
        done = await client(server).wait(french)
    assert (done.state, done.warnings) == ("done", [])
    assert not list((tmp_path / "data/audio").iterdir())


async def test_a_job_that_hangs_the_model_fails_after_its_tries_and_its_neighbour_does_not(serving):
    hangs = []

    def hang_on_french(rows):
        if any(row.language == "fr" for row in rows):
            hangs.append(time.sleep(0.5))

    async with serving() as server:
        await server.service.jobs.stop()
        fatal, neighbour = [await client(server).submit(SHORT, language=code) for code in ("fr", "en")]
    model = ToneModel()
    model.hook = hang_on_french
    async with serving(model, limits=Limits(hang_s=0.3, job_tries=2)) as server:
        failed = await when(client(server), fatal, lambda job: job.finished)
        assert (await client(server).wait(neighbour)).state == "done"
    assert (failed.error["code"], len(hangs)) == ("crashed", 2)
    assert "the model hung or failed 2 times" in failed.error["message"]


async def test_a_folder_of_version_1_opens_and_its_unfinished_job_goes_on(serving, tmp_path):
    """The fixture is never made again: it is what users have on their disks."""
    shutil.copytree(Path(__file__).with_name("version-1"), tmp_path / "data")
    async with serving() as server:
        cut_off, done = await client(server).list()
        assert (done.name, done.state, done.options["language"]) == ("réunion.flac", "done", "fr")
        assert await client(server).result(done, "srt") == "1\n00:00:00,000 --> 00:00:01,000\nw9\n\n"
        assert await client(server).result(await client(server).wait(cut_off)) == "w1 w2\nw3\n"
        assert [job.id for job in await client(server).list(search="w9")] == [done.id]
        assert [job.id for job in await client(server).list(search="REUNION")] == [done.id]
        assert (await client(server).correct(done, 0, text="neuf")).original_text == "w9"
        assert (done.webhook, (await finish(server)).state) == (None, "done")


async def test_a_folder_that_cannot_be_used_stops_the_start_by_name(serving, tmp_path):
    async def refusal(folder):
        with pytest.raises(StartError) as error:
            async with local_server(data_dir=folder):
                pass
        return str(error.value)

    database = tmp_path / "data/jobs.sqlite"
    async with serving():
        assert stat.S_IMODE(database.stat().st_mode) == 0o600
    change(database.parent, f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    before = database.read_bytes()
    assert f"schema version {len(MIGRATIONS) + 1}, from a newer Tutti" in await refusal(database.parent)
    assert database.read_bytes() == before
    assert "--data-dir" in await refusal(database)
    database.write_bytes(b"something else" * 100)
    assert "jobs.sqlite: file is not a database" in await refusal(database.parent)


async def test_a_damaged_page_gives_an_error_that_names_the_database(serving, tmp_path):
    path = tmp_path / "data/jobs.sqlite"
    async with serving() as server:
        job = await finish(server, LONG)
    data = bytearray(path.read_bytes())
    page = data.rindex(b'{"type":"final"') // 4096 * 4096
    data[page : page + 4096] = b"\xff" * 4096
    path.write_bytes(data)
    async with serving() as server:
        for read in (client(server).result, client(server).wait):
            with pytest.raises(tutti.JobError, match=r"jobs\.sqlite .* is damaged"):
                await read(job)
        assert (await server.get("/healthz")).status_code == 200
    change(path.parent, "UPDATE jobs SET state = 'running'")
    async with serving() as server:
        failed = await when(client(server), job, lambda job: job.finished)
    assert failed.error["code"] == "database_damaged"


async def test_a_job_that_starts_again_keeps_each_voices_label(serving, tmp_path):
    audio = encode(say([*range(1, 9), 0.9, *range(41, 49), 0.9, *range(51, 59), 0.9, *range(11, 19)]), "wav")
    async with serving(Voices()) as server:
        job = await finish(server, audio, speakers=True, endpoint_ms=500)
        unbroken = await segments_of(server, job)
    (tmp_path / "data/audio" / job.id).write_bytes(audio)
    change(tmp_path / "data", "UPDATE jobs SET state = 'running'; DELETE FROM segments WHERE number > 2")
    async with serving(Voices()) as server:
        assert await segments_of(server, job) == unbroken
    assert [segment["speaker"] for segment in unbroken] == [0, 1, 1, 0]


async def test_a_folder_of_version_2_opens_with_its_options_its_secret_and_its_webhook(serving, tmp_path):
    """The fixture is never made again. No host is listed, so nothing is called."""
    shutil.copytree(Path(__file__).with_name("version-2"), tmp_path / "data")
    async with serving() as server:
        jobs = client(server)
        cut_off, done = await jobs.list()
        assert await jobs.result(done) == "[Agent] w1\n[Caller] w2\n"
        assert (done.webhook["state"], cut_off.webhook["host"]) == ("delivered", done.webhook["host"])
        assert await jobs.result(await jobs.wait(cut_off)) == "w1 w2\nw3\n"
        assert (await when(jobs, cut_off, lambda job: job.webhook["attempts"])).webhook["state"] == "pending"
        assert await jobs.webhook_secret() == "whsec_" + "A" * 43 + "="
        _, found = await jobs.list(search="w2")
        assert found.matches == [{"segment": 0, "channel": 1, "start": 1.0, "text": "w2"}]


async def test_a_folder_of_version_3_opens_with_its_corrections_its_index_and_its_audio(serving, tmp_path):
    """The fixture is never made again."""
    shutil.copytree(Path(__file__).with_name("version-3"), tmp_path / "data")
    async with serving() as server:
        jobs = client(server)
        cut_off, done = await jobs.list()
        assert (await jobs.result(done), done.revision) == ("[Doctor] Zoë 在北京\nw3\n", 2)
        assert [job.matches[0]["start"] for job in await jobs.list(search="zoe 在北")] == [0]
        assert (await anext(jobs.audio(done))).startswith(b"fLaC")
        assert (await jobs.restore(done, 0)).text == "w1 w2"
        assert await jobs.result(await jobs.wait(cut_off)) == "w1 w2\nw3\n"
