"""Jobs and usage through a deployment's gateways, with no Ray."""

import asyncio
import re
from functools import partial

import httpx
import pytest

import tutti
from tests.fakes import pcm, say
from tests.gateway.jobs.file_host import file_host, whole
from tests.gateway.jobs.helpers import LONG, LONG_WORDS, SHORT, client, held, server_sent, when
from tests.gateway.jobs.media import encode
from tests.gateway.jobs.receiver import receiver
from tests.scaling.in_process import deployment
from tests.servers import until
from tests.wire import exchange
from tutti_server.batcher.workers import WorkerLost
from tutti_server.gateway.cluster import relay
from tutti_server.gateway.settings import Account, Limits


@pytest.fixture
def deployed(tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "POLL_S", 0.1)
    return partial(deployment, data_dir=tmp_path / "data")


async def begin_upload(server, size, first=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % size + first)
    return reader, writer


async def test_every_job_route_is_answered_by_a_gateway_that_did_not_take_the_job(deployed):
    origin = {"Origin": "https://app.example"}
    async with deployed(allow_origin=(origin["Origin"],)) as cluster:
        x, y = cluster.gateways
        job, jobs = await client(x).submit(LONG, keep_audio=True), client(y)
        events = await server_sent(y, job)
        assert [word for _, kind, e in events if kind == "final" for word in e["text"].split()] == LONG_WORDS
        assert (await jobs.result(job)).split() == LONG_WORDS
        assert b"".join([each async for each in jobs.audio(job)]) == LONG and len(LONG) > 2 * 2**20
        part = await y.get(f"/v1/jobs/{job.id}/audio", headers={"Range": "bytes=5-9"} | origin)
        assert (part.status_code, part.content) == (206, LONG[5:10])
        assert part.headers.get_list("access-control-allow-origin") == [origin["Origin"]]
        assert (await jobs.correct(job, 0, text="Zoë")).text == "Zoë"
        assert (await jobs.edit(job, name="Visit")).name == "Visit"
        assert [each.id for each in await client(x).list(search="zoe")] == [job.id]
        assert await jobs.webhook_secret() == await client(x).webhook_secret()
        with held(cluster.model):
            second = await client(x).submit(SHORT)
            assert (await jobs.cancel(second)).state == "cancelled"
        await jobs.delete(job)
        with pytest.raises(tutti.JobError, match="no such job"):
            await client(x).get(job)
        await asyncio.sleep(1)
        status = await x.status()
        assert (status["replicas"], status["jobs"]["queued"]) == ({"gateway": 2, "model": 1, "jobs": 1}, 0)
        assert status["refusals"] == {"no_such_job": 1}
        assert "tutti_data_bytes" in (await y.get("/metrics")).text


async def test_a_url_and_deepgrams_callback_reach_the_jobs_replica(deployed):
    async with (
        file_host(whole(SHORT)) as host,
        receiver() as hook,
        deployed(url_host=(host.name,), webhook_host=(hook.host,)) as cluster,
    ):
        x, _ = cluster.gateways
        await x.request("POST", "/v1/listen", json={"url": host.url}, params={"callback": hook.url})
        assert "w1 w2 w3" in (await hook.next()).body.decode()
        cluster.calls.clear()
        assert "w1 w2 w3" in (await x.request("POST", "/v1/listen", json={"url": host.url})).text
        assert cluster.calls == []


async def test_a_caller_without_a_key_never_reaches_the_jobs_replica(deployed):
    async with deployed(api_key=("one",)) as cluster:
        assert (await cluster.gateways[0].request("POST", "/v1/jobs", content=SHORT)).status_code == 401
        assert cluster.calls == []


async def test_an_upload_that_is_too_large_stalls_or_breaks_off_leaves_nothing(deployed, tmp_path):
    async with deployed(limits=Limits(upload_bytes=2**20, upload_idle_s=1)) as cluster:
        x, _ = cluster.gateways
        for size, status in ((2**21, b"413"), (1000, b"408")):
            reader, writer = await begin_upload(x, size, SHORT[:100])
            assert status in await reader.readline()
            writer.close()
        _, writer = await begin_upload(x, len(SHORT), SHORT[:-100])
        await until(lambda: cluster.keeper.uploads)
        writer.close()
        await until(lambda: not (cluster.keeper.uploads or list((tmp_path / "data/audio").iterdir())))
        assert await client(x).list() == []


async def test_a_draining_gateway_waits_for_an_upload(deployed):
    async with deployed() as cluster:
        x, y = cluster.gateways
        reader, writer = await begin_upload(x, len(SHORT), SHORT[:100])
        await until(lambda: cluster.keeper.uploads)
        draining = asyncio.create_task(x.service.drain())
        await asyncio.sleep(0.3)
        assert not draining.done()
        writer.write(SHORT[100:])
        assert b"202" in await reader.readline()
        await draining
        writer.close()
        [job] = await client(y).list()
        assert await client(y).result(await client(y).wait(job)) == "w1 w2\nw3\n"


@pytest.mark.parametrize("lost", ["client", "gateway"])
async def test_a_reader_of_events_that_is_lost_gives_up_its_place(deployed, lost):
    async with deployed(limits=Limits(upload_idle_s=0.5 if lost == "gateway" else 60)) as cluster:
        x, followers = cluster.gateways[0], cluster.keeper.admission.followers
        with held(cluster.model):
            job = await client(x).submit(SHORT)
            following = asyncio.create_task(server_sent(x, job))
            await until(lambda: followers.total)
            if lost == "client":
                following.cancel()
            else:
                cluster.relayed = None
                # An answer that is cut short must not pass for a whole one.
                with pytest.raises(httpx.RemoteProtocolError):
                    await following
            await until(lambda: not followers.total, 20)


async def test_while_the_jobs_replica_is_away_callers_are_told_to_try_again(deployed):
    async with deployed() as cluster:
        cluster.relayed = None
        with pytest.raises(tutti.BusyError, match="keeps the jobs"):
            await client(cluster.gateways[0]).submit(SHORT)


async def test_a_client_that_does_not_read_holds_back_the_answer_and_one_that_leaves_ends_it(deployed):
    audio = encode(say([1, 1000.0]), "wav")
    async with deployed() as cluster:
        x, _ = cluster.gateways
        with held(cluster.model):
            job = await client(x).submit(audio, keep_audio=True)
            pieces = client(x).audio(job)
            first = await anext(pieces)
            await asyncio.sleep(0.5)
            [request] = cluster.relayed._requests.values()
            assert sum(len(each["body"]) for each in request._outgoing) < 2 * 2**20 < len(audio) / 10
            assert audio.startswith(first)
            cluster.calls.clear()
            await pieces.aclose()
            await until(lambda: not cluster.relayed._requests)
            assert len(cluster.calls) <= 3
            await client(x).cancel(job)


async def test_a_job_waits_out_the_loss_of_every_model_replica_and_loses_no_segment(deployed):
    async with deployed() as cluster:
        jobs, replicas, losses = client(cluster.gateways[0]), cluster.roster.replicas, []

        def lose(rows):
            losses.append(rows)
            raise WorkerLost

        with held(cluster.model):
            job = await when(jobs, await jobs.submit(SHORT), lambda job: job.state == "running")
            cluster.roster.replicas, cluster.model.hook = [], lose
            await until(lambda: cluster.keeper.state == "warming")
        await when(jobs, job, lambda job: job.state != "running")
        cluster.roster.replicas, cluster.model.hook = replicas, None
        assert losses and (await jobs.wait(job)).warnings == []
        assert await jobs.result(job) == "w1 w2\nw3\n"


@pytest.mark.parametrize("stored", [True, False])
async def test_usage_is_that_of_every_gateway_and_waits_out_the_replicas_absence(deployed, stored):
    async with deployed(**{} if stored else {"data_dir": None}) as cluster:
        x, y = cluster.gateways
        for gateway, seconds in ((x, 2.0), (y, 3.0)):
            await exchange(gateway, [pcm(say([seconds]))])
        relayed, cluster.relayed = cluster.relayed, None
        assert (await x.get("/v1/usage")).json()["code"] == "warming"
        cluster.relayed = relayed
        await x.get("/v1/usage")
        usage = (await y.get("/v1/usage")).json()
        assert (usage["audio_s"], usage["stored"]) == (5, stored)
        await x.status()
        assert re.search(r'account_audio_seconds_total{.*"stream".*} 5.0', (await y.get("/metrics")).text)
        assert (await x.get("/v1/jobs")).status_code == (200 if stored else 501)


async def test_a_new_jobs_replica_moves_no_job_by_the_keys_that_it_was_deployed_with(deployed, tmp_path):
    """The key `two` has since gone to an account of its own."""
    config = tmp_path / "tutti.toml"
    config.write_text('[accounts.sales]\nkeys = ["one"]\n[accounts.care]\nkeys = ["two"]\n')
    for _ in range(2):
        async with deployed(config=config, accounts=(Account("sales", ("one", "two")),)) as cluster:
            care, sales = (client(cluster.gateways[0], key) for key in ("two", "one"))
            await care.submit(SHORT)
            counts = len(await care.list()), len(await sales.list())
    assert counts == (2, 0)
