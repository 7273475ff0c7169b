"""Plain instances behind the configs in deploy/, with only their ports and folders changed."""

import asyncio
import shutil
import subprocess
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from tests.fakes import say
from tests.gateway.jobs.helpers import SHORT, client
from tests.gateway.jobs.media import encode
from tests.gateway.jobs.receiver import receiver
from tests.scaling.crowd import talking
from tests.scaling.ports import free_port
from tests.servers import ROOT, Address, ServerProcess, local_server
from tests.wire import dial, read_until
from tutti_server.gateway.settings import Limits

pytestmark = pytest.mark.parametrize("program", ["nginx", "haproxy"])


@asynccontextmanager
async def proxy(program, folder, instances):
    if not (path := shutil.which(program) or shutil.which(program, path="/usr/sbin")):
        pytest.skip(f"{program} is not installed")
    port = free_port()
    config = folder / "config"
    text = (ROOT / "deploy" / {"nginx": "nginx.conf", "haproxy": "haproxy.cfg"}[program]).read_text()
    for shipped, own in enumerate([port, *(each.port for each in instances)], 8000):
        text = text.replace(f"127.0.0.1:{shipped}", f"127.0.0.1:{own}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config.write_text(
        text.replace("http {", "http {" + "".join(f"{k}_temp_path {folder / k};" for k in kinds))
    )
    flags = {"nginx": ["-e", "stderr", "-g", f"daemon off; pid {folder}/pid;", "-c"], "haproxy": ["-f"]}
    with (folder / "log").open("a") as log:
        process = subprocess.Popen([path, *flags[program], config], stdout=log, stderr=log)
    try:
        front = Address(f"http://127.0.0.1:{port}")
        await until_answer(front, 200)
        yield front
    finally:
        process.terminate()
        process.wait()


async def until_answer(server, status):
    async with asyncio.timeout(60):
        while True:
            with suppress(httpx.TransportError):
                if (await server.get("/readyz")).status_code == status:
                    return
            await asyncio.sleep(0.05)


async def admitted(stack, server, **options):
    client = await stack.enter_async_context(dial(server, **options))
    return (await read_until(client, "ready"))[-1]


async def test_a_rolling_restart_under_live_streams_loses_no_word(program, tmp_path):
    with ExitStack() as stack:

        async def start(port=0):
            return stack.enter_context(await asyncio.to_thread(ServerProcess, fake=True, port=port))

        instances = await asyncio.gather(start(), start())
        async with proxy(program, tmp_path, instances) as front, talking(front.url, 4) as speakers:
            for instance in instances:
                assert (await instance.status())["sessions"]["active"] >= 2
                instance.process.terminate()
                assert await asyncio.to_thread(instance.process.wait) == 0
                await start(instance.port)
    assert all(each.session.restarts for each in speakers)


async def test_newcomers_go_to_the_emptiest_instance_and_past_a_full_one(program, tmp_path):
    async with (
        local_server(max_sessions=2) as small,
        local_server(max_sessions=4) as large,
        proxy(program, tmp_path, [small, large]) as front,
        AsyncExitStack() as stack,
    ):
        counts = []
        for _ in range(6):
            await admitted(stack, front)
            counts.append([len(each.service.holding_slots()) for each in (small, large)])
        assert counts[1::2] == [[1, 1], [2, 2], [2, 4]]
        with pytest.raises(InvalidStatus) as refused:
            await admitted(stack, front)
        assert (refused.value.response.status_code, refused.value.response.headers["Retry-After"]) == (
            503,
            "2",
        )


async def test_a_draining_instance_gets_no_newcomers(program, tmp_path):
    async with (
        local_server() as leaving,
        local_server() as staying,
        proxy(program, tmp_path, [leaving, staying]) as front,
        AsyncExitStack() as stack,
    ):
        await leaving.service.drain()
        for _ in range(4):
            await admitted(stack, front)
        assert len(staying.service.holding_slots()) == 4


async def test_a_posted_file_under_2_mb_goes_on_past_an_instance_that_refuses_it(program, tmp_path):
    small, largest = (encode(say([1, 2, seconds]), "wav") for seconds in (0.1, 61.0))
    assert 1_950_000 < len(largest) < 1_999_000

    async def slowly(data):
        for at in range(0, len(data), 500_000):
            await asyncio.sleep(0.02)
            yield data[at : at + 500_000]

    async with (
        local_server(limits=Limits(uploads_at_once=0)) as refuses_early,
        local_server(limits=Limits(files_at_once=0)) as refuses_late,
        local_server() as free,
    ):
        for full in (refuses_early, refuses_late):
            async with proxy(program, tmp_path, [full, free]) as front:
                for audio in (small, largest):
                    refusals = full.service.stats.refusals.total()
                    size = {"Content-Length": str(len(audio))}
                    for _ in range(2):
                        answer = await front.request(
                            "POST", "/v1/listen", content=slowly(audio), headers=size
                        )
                        assert "w1 w2" in answer.text
                    for _ in range(2):
                        answer = await front.request(
                            "POST", "/v1/audio/transcriptions", files={"file": audio}
                        )
                        assert answer.json()["text"] == "w1 w2"
                    assert full.service.stats.refusals.total() >= refusals + 2


async def test_a_larger_file_arrives_whole_or_gets_the_instances_own_refusal(program, tmp_path):
    audio = encode(say([1, 100.0, 2]), "wav")
    async with (
        local_server(limits=Limits(files_at_once=0)) as full,
        local_server() as free,
        proxy(program, tmp_path, [full, free]) as front,
    ):
        answers = [
            await front.request("POST", "/v1/audio/transcriptions", files={"file": audio}) for _ in "ab"
        ]
    refused, taken = sorted(answers, key=lambda answer: answer.is_success)
    assert (refused.status_code, refused.headers["Retry-After"], taken.json()["text"]) == (503, "2", "w1 w2")


async def test_jobs_and_deepgrams_callbacks_go_to_the_instance_with_the_data_folder(program, tmp_path):
    async with (
        receiver() as hook,
        local_server(data_dir=tmp_path / "data", webhook_host=(hook.host,)) as keeper,
        local_server() as other,
        proxy(program, tmp_path, [keeper, other]) as front,
    ):
        for path in ("/v1/jobs", f"/v1/listen?callback={hook.url}"):
            for _ in range(2):
                assert (await front.request("POST", path, content=SHORT)).is_success
        assert len(await client(front).list()) == 4


async def test_no_query_reaches_the_log(program, tmp_path):
    async with AsyncExitStack() as outer:
        async with local_server() as one, local_server() as two, AsyncExitStack() as stack:
            front = await outer.enter_async_context(proxy(program, tmp_path, [one, two]))
            assert (await admitted(stack, front, hint="secret"))["type"] == "ready"
        # With every instance gone, it is the proxy's error path that runs.
        assert (await front.get("/v1/stream?resume=secret&seq=0")).status_code in (502, 503)
        await until_answer(front, 502 if program == "nginx" else 503)
    log = (tmp_path / "log").read_text()
    assert log.count("GET /v1/stream ") == 2
    assert "secret" not in log
