"""Seconds of audio by account: counted once, stored, and shown to no other account."""

import asyncio
import json
from dataclasses import asdict

import pytest
from prometheus_client.parser import text_string_to_metric_families

import tutti
from tests.client.commands import run
from tests.fakes import LaterModel, ToneModel, pcm, say
from tests.gateway.jobs.helpers import LONG, SHORT, client, finish, process_over, when
from tests.gateway.jobs.test_accounts import bearer
from tests.servers import local_server, until
from tests.wire import dial, exchange, read_until
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.metrics import usage
from tutti_server.gateway.settings import Account
from tutti_server.gateway.streams import meter

ACCOUNTS = Account("sales", ("sales-key",)), Account("support", ("support-key",))
TWO_S = pcm(say([1, 2, 1.24]))


async def used(server, key="", **days):
    report = await tutti.usage(server.http, api_key=key, **days)
    assert report.audio_s == pytest.approx(sum(day.audio_s for day in report.days))
    return {(day.model, day.kind): day.audio_s for day in report.days}


async def test_streams_files_and_jobs_are_counted_by_model_and_outlast_a_restart(serving, tmp_path):
    expected = {
        ("tones", "stream"): 2,
        ("later", "stream"): 4,
        ("tones", "file"): 3.24,
        ("later", "job"): 3.24,
    }
    async with serving(ToneModel(), LaterModel(), accounts=ACCOUNTS) as server:
        key, jobs = bearer("sales-key"), client(server, "sales-key")
        await exchange(server, [TWO_S], headers=key, language="en")
        await exchange(server, [TWO_S * 2], headers=key, language="zh")
        await server.request("POST", "/v1/listen?language=en", content=SHORT, headers=key)
        await jobs.delete(await jobs.wait(await jobs.submit(SHORT, language="zh")))
        assert (await used(server, "sales-key"), await used(server, "support-key")) == (expected, {})
    async with serving(accounts=ACCOUNTS) as server:
        assert await used(server, "sales-key") == expected
        report = await asyncio.to_thread(tutti.sync.usage, server.http, api_key="sales-key")
        assert (report.account, report.days[0].day, report.stored) == ("sales", usage.today(), True)
        _, own, _ = await run("usage", "--url", server.url, "--api-key", "sales-key")
        _, everyones, _ = await run("admin", "usage", "--data-dir", tmp_path / "data", "--json")
    assert own.splitlines()[-1].split() == ["sales", "total", "12.5"]
    sales, support = map(json.loads, everyones.splitlines())
    assert (sales, support["account"], support["audio_s"]) == (asdict(report), "support", 0)


async def test_a_session_that_changes_language_counts_each_part_for_its_model():
    async with local_server(ToneModel(), LaterModel()) as server:
        change = json.dumps({"type": "configure", "language": "zh"})
        async with dial(server, language="en") as socket:
            await socket.send(TWO_S)
            first = (await read_until(socket, "final"))[-1]["end"]
            for message in (change, TWO_S, '{"type":"end"}'):
                await socket.send(message)
            await read_until(socket)
        assert await used(server) == pytest.approx(
            {("tones", "stream"): first, ("later", "stream"): 4 - first}
        )
        report = await tutti.usage(server.http, api_key="")
    assert (report.account, report.stored) == ("anonymous", False)


async def test_days_are_kept_apart_and_can_be_chosen(serving, monkeypatch):
    async with serving() as server:
        for day in ("2026-01-30", "2026-01-31", "2026-02-01"):
            monkeypatch.setattr(usage, "today", lambda day=day: day)
            await exchange(server, [TWO_S])
        report = await tutti.usage(server.http, api_key="", since="2026-01-31")
        assert ([day.day for day in report.days], report.audio_s) == (["2026-01-31", "2026-02-01"], 4)
        assert await used(server, until="2026-01-30") == {("tones", "stream"): 2}
        with pytest.raises(tutti.OptionError, match="since"):
            await used(server, since="31/01/2026")
        assert "unknown parameter 'account'" in (await server.get("/v1/usage?account=sales")).text


async def test_an_open_sessions_silence_is_stored_too_and_waits_out_a_full_disk(serving, monkeypatch, caplog):
    assert 2 * meter._WAIT_S + usage.SAVE_EVERY_S < 60
    monkeypatch.setattr(meter, "_WAIT_S", 0.1)
    monkeypatch.setattr(usage, "SAVE_EVERY_S", 0.05)

    async def refuse(entries):
        raise Refusal(507, "disk_full", "the disk is full")

    async with serving() as server, dial(server) as socket, serving() as neighbour:
        with monkeypatch.context() as patch:
            patch.setattr(server.service.usage.book, "add", refuse)
            await socket.send(bytes(32_000 * 7))
            await until(lambda: "usage cannot be saved" in caplog.text)
        async with asyncio.timeout(20):
            while await used(neighbour) != {("tones", "stream"): 7}:
                await asyncio.sleep(0.05)


async def test_a_job_counts_once_though_its_server_is_killed(serving, tmp_path):
    with process_over(tmp_path / "data") as (_, server):
        job = await client(server).submit(LONG, numerals=True)
        await when(client(server), job, lambda job: job.done_s > 10)
    async with serving() as server:
        job = await client(server).wait(job)
        assert await used(server) == {("tones", "job"): job.duration_s}


async def test_a_refused_file_counts_for_nothing(serving):
    async with serving() as server:
        assert (await server.request("POST", "/v1/listen", content=b"no audio" * 99)).status_code == 400
        await finish(server)
        assert await used(server) == {("tones", "job"): 3.24}


async def test_only_the_metrics_key_sees_other_accounts(serving):
    async def seen(key):
        text = (await server.get("/metrics", headers=bearer(key))).text
        samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
        name = "tutti_account_audio_seconds_total"
        return text, {
            each.labels["account"]: each.value for each in samples if each.name == name and each.value
        }

    async with serving(accounts=ACCOUNTS, api_key=("bare",), metrics_key=("watcher",)) as server:
        for key, audio in (("sales-key", TWO_S), ("support-key", TWO_S * 2)):
            await exchange(server, [audio], headers=bearer(key))
        assert (await seen("watcher"))[1] == pytest.approx({"sales": 2, "support": 4})
        for key, own in (("sales-key", {"sales": 2}), ("bare", {})):
            text, counts = await seen(key)
            status = (await server.get("/v1/status", headers=bearer(key))).json()
            assert counts == pytest.approx(own)
            assert all(line.startswith(("#", "tutti_account_")) for line in text.splitlines())
            assert "support" not in text + str(status)
            assert (status["state"], status["jobs"]) == ("ready", {})
            assert not {"load", "sessions", "workers", "queue", "batches", "finals", "in_use"} & set(status)
        assert (await server.get("/v1/status", headers=bearer("watcher"))).json()["sessions"]["total"] == 2
        for method, path in (("GET", "/v1/jobs"), ("GET", "/v1/usage"), ("POST", "/v1/tokens")):
            assert (await server.request(method, path, headers=bearer("watcher"))).status_code == 403
