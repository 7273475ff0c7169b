"""Deployments on one real Ray cluster of two nodes, one after another."""

import asyncio
import ipaddress
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from random import Random

import httpx
import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from ray import serve
from websockets.exceptions import InvalidStatus

import tutti
from tests.fakes import pcm, say, words_of
from tests.gateway.jobs.helpers import client as jobs_at
from tests.gateway.jobs.media import encode
from tests.scaling.crowd import assert_whole, talking
from tests.scaling.nodes import processes, replicas, two_nodes
from tests.scaling.ports import free_port
from tests.scaling.tones import DEADLY, FAULTY, RUINOUS, Speaker, Tones, Vad, phrases, two_models
from tests.servers import ROOT, Address, ServerProcess, until
from tests.wire import END, dial, exchange, of_type, read_until, text_of
from tutti_server.gateway.cluster.launch import deployed
from tutti_server.gateway.server.plan import Bounds, Plan
from tutti_server.gateway.settings import Settings

KEYS = "first-secret-key", "second-secret-key"
PATIENCE_S = 240


@pytest.fixture(scope="module")
def cluster():
    with two_nodes(cpus_each=3) as nodes:
        yield nodes


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def status_when(server, condition, **more):
    async with asyncio.timeout(PATIENCE_S):
        while True:
            with suppress(httpx.TransportError):
                answer = await server.get("/v1/status", **more)
                if answer.is_success and condition(answer.json()):
                    return answer.json()
            await asyncio.sleep(0.2)


async def at_size(server, gateway, model):
    def is_settled(status):
        counts = {"jobs": 1} | status["replicas"]
        return counts == {"gateway": gateway, "model": model, "jobs": 1} and status["state"] == "ready"

    return await status_when(server, is_settled)


async def try_session(stack, server, key):
    """The `ready` event, or the refusal's code."""
    try:
        client = await stack.enter_async_context(dial(server, bearer(key), resumable=True))
    except InvalidStatus as refused:
        return yaml.safe_load(bytes(refused.response.body))["code"]
    return (await read_until(client, "ready"))[-1]


def clients_of(gateway, server):
    connections = gateway.net_connections()
    return sum(
        each.laddr.port == server.port and each.status == psutil.CONN_ESTABLISHED for each in connections
    )


def listens(gateway):
    """On its own port, beside the two that Ray opens."""
    return sum(each.status == psutil.CONN_LISTEN for each in gateway.net_connections()) >= 3


def write_account(path, *keys):
    path.write_text(f"[accounts.support]\nkeys = {list(keys)}\nmax_sessions = 6\n")
    return path


def logs_of(cluster):
    files = Path(cluster.head_node.get_logs_dir_path()).rglob("*")
    return "".join(each.read_text(errors="replace") for each in files if each.is_file())


class TestTheCommandWithTheRealModel:
    @pytest.fixture(scope="class")
    @classmethod
    def config(cls, tmp_path_factory):
        return write_account(tmp_path_factory.mktemp("config") / "tutti.toml", KEYS[0], "leaving-key")

    @pytest.fixture(scope="class")
    @classmethod
    def tutti_on_ray(cls, cluster, config):
        flags = "--gateways 2 --replicas 2 --replica-cpus 1 --max-sessions 10"
        flags += " --drain-s 1 --batch-rows 1"
        flags += f" --device cpu --config {config}"
        env = os.environ | {"TUTTI_API_KEY": KEYS[1], "TUTTI_MAX_SESSIONS_PER_KEY": "8"}
        env["TUTTI_METRICS_KEY"] = "watcher"
        with ServerProcess("--ray", cluster.address, *flags.split(), env=env) as process:
            yield process
        serve.delete("tutti")

    async def test_speech_through_two_replicas_gives_the_finals_of_one_process(
        self, tutti_on_ray, cluster, server, samples
    ):
        async def finals(where):
            runs = [
                exchange(where, [clip.pcm], headers=bearer(KEYS[0]), partial_ms=0) for clip in samples[:4]
            ]
            return [of_type(events, "final") for events in await asyncio.gather(*runs)]

        await status_when(tutti_on_ray, lambda each: each["workers"]["count"] == 2, headers=bearer("watcher"))
        alone = await finals(server)
        assert all(map(text_of, alone))
        assert await finals(tutti_on_ray) == alone
        status = await status_when(
            tutti_on_ray,
            lambda each: each["finals"]["total"] == sum(map(len, alone)),
            headers=bearer("watcher"),
        )
        assert {batch["worker"] for batch in status["batches"]["recent"]} == {0, 1}
        assert len({each.ppid() for each in replicas(cluster, "model")}) == 2, "one on each node"

    async def test_a_job_gives_the_result_of_one_process_and_only_to_its_own_key(
        self, tutti_on_ray, server, hello
    ):
        async def result(jobs):
            return await jobs.result(await jobs.wait(await jobs.submit(hello.path)), "srt")

        alone = await result(jobs_at(server))
        assert "Hello" in alone
        assert await result(jobs_at(tutti_on_ray, KEYS[0])) == alone
        assert await jobs_at(tutti_on_ray, KEYS[1]).list() == []

    async def test_limits_tokens_and_figures_are_those_of_the_whole_deployment(self, tutti_on_ray, cluster):
        server, auth = tutti_on_ray, {"headers": bearer("watcher")}
        before = await status_when(server, lambda each: each["load"] == 0, **auth)
        token = (await server.request("POST", "/v1/tokens?ttl_s=600", headers=bearer(KEYS[0]))).json()[
            "token"
        ]
        async with AsyncExitStack() as stack:
            first = await asyncio.gather(*(try_session(stack, server, token) for _ in range(20)))
            second = await asyncio.gather(*(try_session(stack, server, KEYS[1]) for _ in range(20)))
            assert (first.count("key_limit"), second.count("overloaded")) == (14, 16)
            await status_when(server, lambda each: sum(each["refusals"].values()) == 30, **auth)
            await asyncio.sleep(1)
            # Each request is a new connection, so both gateways answer some.
            for _ in range(8):
                status = (await server.get("/v1/status", **auth)).json()
                total = before["sessions"]["total"] + 10
                assert status["sessions"] == {
                    "active": 10,
                    "detached": 0,
                    "slots": 10,
                    "limit": 10,
                    "total": total,
                }
                assert status["replicas"] == {"gateway": 2, "model": 2, "jobs": 1}
                assert (await server.get("/readyz")).json() == {"state": "ready", "full": True}
                families = text_string_to_metric_families((await server.get("/metrics", **auth)).text)
                metrics = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
                assert metrics["tutti_sessions", "active"] == 10
                assert metrics["tutti_refusals_total", "key_limit"] == 14
                assert metrics["tutti_batch_rows_count",] == status["batches"]["total"]
            secrets = [*KEYS, token, *(each["resume_token"] for each in first if isinstance(each, dict))]
            async with dial(server, resume=secrets[-1], seq=0) as resumed:
                await resumed.recv()
        logs = logs_of(cluster) + server.log()
        assert "session opened" in logs
        assert [secret for secret in secrets if secret in logs] == []
        assert (await server.get("/metrics")).status_code == 401

    async def test_a_key_changed_in_the_config_file_has_its_accounts_jobs_and_usage_at_every_gateway(
        self, tutti_on_ray, config
    ):
        async def answers(key, path, wanted):
            """Each request is a new connection, so both gateways answer some."""
            async with asyncio.timeout(PATIENCE_S):
                while True:
                    asks = [tutti_on_ray.get(path, headers=bearer(key)) for _ in range(12)]
                    if all(map(wanted, await asyncio.gather(*asks))):
                        return
                    await asyncio.sleep(0.5)

        job = await jobs_at(tutti_on_ray, "leaving-key").submit(encode(say([2.0]), "wav"))
        write_account(config, KEYS[0], "coming-key")
        await answers("leaving-key", "/v1/status", lambda answer: answer.status_code == 401)
        await answers("coming-key", f"/v1/jobs/{job.id}", lambda answer: answer.json().get("state") == "done")
        for _ in range(4):
            await exchange(tutti_on_ray, [pcm(say([1.5]))], headers=bearer(KEYS[1]))
        await answers(KEYS[1], "/v1/usage", lambda answer: answer.json()["audio_s"] == 6)
        usage = (await tutti_on_ray.get("/v1/usage", headers=bearer("coming-key"))).json()
        assert (usage["account"], usage["stored"]) == ("support", True)
        assert "support" not in (await tutti_on_ray.get("/metrics", headers=bearer(KEYS[1]))).text
        assert "support" in (await tutti_on_ray.get("/metrics", headers=bearer(KEYS[0]))).text

    def test_nothing_listens_beyond_loopback(self, tutti_on_ray, cluster):
        addresses = set()
        for process in [*processes(cluster), psutil.Process(tutti_on_ray.process.pid)]:
            with suppress(psutil.NoSuchProcess):
                addresses |= {e.laddr.ip for e in process.net_connections() if e.status == psutil.CONN_LISTEN}
        assert addresses
        assert all(ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback for each in addresses)

    async def test_sigterm_gives_accepted_audio_its_finals_and_removes_the_application(
        self, tutti_on_ray, hello
    ):
        await status_when(tutti_on_ray, lambda each: each["load"] == 0, headers=bearer("watcher"))
        async with AsyncExitStack() as stack:
            client, *speakers = [
                await stack.enter_async_context(dial(tutti_on_ray, bearer(KEYS[0]), partial_ms=0))
                for _ in range(6)
            ]
            await client.send(hello.pcm)
            await client.send(END)
            events = await read_until(client, "speech_start")
            # These are in mid-sentence when the time runs out, so a gateway sends several batches at once.
            for step in (lambda each: each.send(hello.pcm[:64_000]), lambda each: read_until(each, "ack")):
                await asyncio.gather(*map(step, speakers))
            tutti_on_ray.process.terminate()
            async with asyncio.timeout(60):
                events += await read_until(client)
                assert all([text_of(await read_until(each)).startswith("Hello") for each in speakers])
        assert text_of(events).endswith("at the same time.")
        assert await asyncio.to_thread(tutti_on_ray.process.wait) == 0
        assert serve.status().applications == {}


class TestFaultsAndScaling:
    @pytest.fixture(scope="class")
    @classmethod
    def grave(cls, tmp_path_factory):
        return tmp_path_factory.mktemp("ray") / "grave"

    @pytest.fixture(scope="class")
    @classmethod
    def tones(cls, cluster, grave):
        folder = grave.with_name("data")
        settings = Settings(port=0, device="cpu", vad=Vad.LOUDNESS, max_sessions=100, data_dir=folder)
        plan = Plan(cluster.address, Bounds(2, 2), Bounds(2, 3), replica_cpus=1, scale_down_s=1)
        with deployed(settings, plan, Tones(audio_s=0.03, grave=grave)) as gateways:
            yield Address(gateways.url.remote().result())

    async def test_a_model_replica_killed_mid_batch_loses_doubles_and_reorders_nothing(self, tones, grave):
        await at_size(tones, 2, 2)
        async with (
            talking(tones.url, 3, partial_ms=0) as others,
            tutti.connect(tones.url, partial_ms=0) as own,
        ):
            speaker = Speaker(own)
            await speaker.talk([[1, DEADLY, 0.6, 2, 0.6, 3, 0.6]])
        assert_whole(speaker)
        assert not psutil.pid_exists(int(grave.read_text()))
        assert [each.session.restarts + each.session.resumes for each in (speaker, *others)] == [0] * 4

    async def test_a_silent_model_replica_is_passed_over_until_it_answers_again(self, tones, cluster):
        await at_size(tones, 2, 2)
        silent = replicas(cluster, "model")[0]
        silent.suspend()
        try:
            await at_size(tones, 2, 1)
            await asyncio.sleep(1)
            assert text_of(await exchange(tones, [pcm(say([1, 1.0, 2, 1.0]))])) == "w1 w2"
        finally:
            silent.resume()
        await at_size(tones, 2, 2)

    async def test_a_models_fault_costs_one_segment_and_its_text_stays_out_of_the_logs(self, tones, cluster):
        events = await exchange(tones, [pcm(say([1, 1.0, FAULTY, 1.0]))], hint="Bartholomew", partial_ms=0)
        (error,) = of_type(events, "error")
        assert (text_of(events), error["segment"], error["code"]) == ("w1", 1, "model_error")
        assert "Bartholomew" in error["message"]
        assert "Bartholomew" not in logs_of(cluster)

    async def test_a_replica_that_fails_on_any_audio_is_replaced_and_costs_no_word(self, tones, grave):
        await at_size(tones, 2, 2)
        events = await exchange(tones, [pcm(say([1, RUINOUS, 1.0, 2, 1.0]))], partial_ms=0)
        assert text_of(events) == f"w1 w{RUINOUS} w2"
        await until(lambda: not psutil.pid_exists(int(grave.with_name("ruin").read_text())), PATIENCE_S)

    async def test_clients_of_a_killed_gateway_carry_on_at_another(self, tones, cluster):
        await at_size(tones, 2, 2)
        async with talking(tones.url, 6) as speakers:
            before = await status_when(tones, lambda each: each["sessions"]["active"] == 6)
            victim = max(replicas(cluster, "gateway"), key=lambda each: clients_of(each, tones))
            held = clients_of(victim, tones)
            victim.kill()
            await until(lambda: sum(each.session.restarts for each in speakers) >= held >= 3)
        after = await status_when(tones, lambda each: each["load"] == 0)
        assert after["sessions"]["total"] >= before["sessions"]["total"] + held, (
            "a dead gateway's counts stay"
        )

    async def test_open_sessions_outlive_the_roster_and_a_new_one_counts_them(self, tones, cluster):
        await at_size(tones, 2, 2)
        async with talking(tones.url, 3) as speakers:
            (roster,) = replicas(cluster, "roster")
            killed_at = time.monotonic()
            roster.kill()
            status = await status_when(
                tones,
                lambda each: each["uptime_s"] < time.monotonic() - killed_at and each["state"] == "ready",
            )
            assert status["sessions"]["active"] == 3
        assert not any(each.session.restarts for each in speakers)

    async def test_jobs_use_every_model_replica_and_outlive_one_of_those_and_their_own(self, tones, cluster):
        await at_size(tones, 2, 2)
        scripts = [[item for _ in range(120) for item in (first, first + 1, 2.1)] for first in (1, 3, 5)]
        jobs, heard = jobs_at(tones), []

        async def follow(job):
            async for event in jobs.events(job):
                heard.extend(event.text.split() if isinstance(event, tutti.Final) else ())

        submitted = [await jobs.submit(encode(say(script), "wav"), keep_audio=True) for script in scripts]
        following = asyncio.create_task(follow(submitted[0]))
        await until(lambda: len(heard) >= 8)
        await status_when(tones, lambda each: each["workers"]["busy"] >= 2 and each["jobs"]["running"])
        (keeper,) = replicas(cluster, "jobs")
        node = keeper.ppid()
        replicas(cluster, "model")[0].kill()
        count = len(heard)
        await until(lambda: len(heard) > count)
        keeper.kill()
        assert len(heard) < len(words_of(scripts[0]))
        await asyncio.wait_for(following, PATIENCE_S)
        assert heard == words_of(scripts[0])
        for job, script in zip(submitted, scripts, strict=True):
            assert (await jobs.wait(job)).warnings == []
            assert (await jobs.result(job)).split() == words_of(script)
        assert b"".join([each async for each in jobs.audio(submitted[2])]) == encode(say(scripts[2]), "wav")
        assert [each.ppid() for each in replicas(cluster, "jobs")] == [node]

    async def test_queued_audio_adds_a_replica_which_leaves_again_under_live_streams(self, tones, cluster):
        async def send_files(grown):
            while not grown.done():
                script = phrases(Random(0), 40)
                events = await exchange(tones, [pcm(say(script))], partial_ms=0)
                assert text_of(events).split() == words_of(script)

        await at_size(tones, 2, 2)
        async with talking(tones.url, 2):
            grown = asyncio.ensure_future(at_size(tones, 2, 3))
            await asyncio.gather(grown, *(send_files(grown) for _ in range(3)))
            await at_size(tones, 2, 2)
            await until(lambda: len(replicas(cluster, "model")) == 2, PATIENCE_S)


async def test_a_replica_runs_the_first_model_beside_a_later_ones_batch(cluster):
    settings = Settings(port=0, device="cpu", vad=Vad.LOUDNESS, max_sessions=100)
    plan = Plan(cluster.address, Bounds(1, 1), Bounds(1, 1), replica_cpus=1)
    with deployed(settings, plan, two_models) as gateways:
        server = Address(await gateways.url.remote())
        await at_size(server, 1, 1)
        slow = asyncio.create_task(exchange(server, [pcm(say([1]))], language="zh-TW", partial_ms=0))
        await status_when(server, lambda each: each["workers"]["busy"])
        assert text_of(await exchange(server, [pcm(say([2]))], language="en", partial_ms=0)) == "w2"
        assert not slow.done()
        assert [(each["text"], each["language"]) for each in of_type(await slow, "final")] == [("w1", "zh")]
        status = await status_when(server, lambda each: len(each["batches"]["model_compute_s"]) == 2)
        assert [model["name"] for model in status["models"]] == ["tones", "later"]
        assert (status["jobs"], (await server.get("/v1/jobs")).json()["code"]) == (None, "jobs_off")


async def test_the_config_file_runs_the_same_application_and_its_gateways_follow_the_sessions(
    cluster, tmp_path
):
    config = yaml.safe_load((ROOT / "deploy/ray-serve.yaml").read_text())
    server = Address(f"http://127.0.0.1:{free_port()}")
    config["applications"][0]["args"] |= {
        "port": server.port,
        "model": "tests.scaling.tones:Mute",
        "vad": "webrtc",
        "replicas": 1,
        "data_dir": str(tmp_path / "data"),
        "max_sessions": 400,
        "scale_down_s": 1,
    }
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    command = [Path(sys.executable).with_name("serve"), "run", "--non-blocking", "--address", cluster.address]
    subprocess.run([*command, tmp_path / "config.yaml"], check=True)
    await at_size(server, 1, 1)
    async with AsyncExitStack() as crowd, AsyncExitStack() as few:
        for _ in range(36):
            await asyncio.gather(*(crowd.enter_async_context(dial(server)) for _ in range(10)))
        await at_size(server, 2, 1)
        await until(lambda: all(listens(each) for each in replicas(cluster, "gateway")), PATIENCE_S)
        sessions = [await few.enter_async_context(tutti.connect(server.url)) for _ in range(24)]
        await crowd.aclose()
        await at_size(server, 1, 1)
        assert any(each.restarts for each in sessions)
        assert (await server.status())["errors"].keys() == {"draining"}
        assert (await server.status())["sessions"]["active"] == 24
