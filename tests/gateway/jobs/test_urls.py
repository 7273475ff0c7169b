"""Audio by `url`, for jobs and Deepgram's route. Every URL here names a server that the test has started."""

import asyncio
import base64
import gzip
import itertools
import logging

import pytest

import tutti
from tests.client.commands import run
from tests.gateway.dialects.tools import deepgram_client
from tests.gateway.jobs.file_host import file_host, head, whole
from tests.gateway.jobs.helpers import SHORT, client
from tests.gateway.jobs.receiver import receiver
from tests.servers import until
from tutti_server.gateway.settings import Limits


async def refusals(server, url):
    """Of a job, and of Deepgram's route: each one's status, code and message."""
    job = await server.request("POST", "/v1/jobs", params={"url": url})
    listen = await server.request("POST", "/v1/listen", json={"url": url})
    assert await client(server).list() == []
    assert list((server.service.settings.data_dir / "audio").iterdir()) == []
    assert server.service.admission.uploads.total == server.service.admission.uploaded.total == 0
    assert "hush" not in job.text + listen.text
    return [
        (job.status_code, job.json()["code"], job.json()["message"]),
        (listen.status_code, listen.json()["err_code"].lower(), listen.json()["err_msg"]),
    ]


async def test_a_job_is_fetched_and_its_url_is_neither_shown_nor_stored_nor_logged(serving, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "tutti_server")
    async with file_host(whole(SHORT)) as host, serving(url_host=(host.name,)) as server:
        jobs = client(server)
        job = await jobs.wait(await jobs.submit(url=host.url.replace("//", "//me:hush@"), keep_audio=True))
        assert (job.name, await jobs.result(job)) == ("visit 1.wav", "w1 w2\nw3\n")
        assert b"".join([each async for each in jobs.audio(job)]) == SHORT
        stored = b"".join(each.read_bytes() for each in (tmp_path / "data").glob("jobs.sqlite*"))
    [request] = host.requests
    assert request.startswith("GET /calls/visit%201.wav?signature=hush HTTP/1.1")
    assert f"Basic {base64.b64encode(b'me:hush').decode()}" in request
    assert "hush" not in f"{job}{caplog.text}{stored}"


async def test_the_query_a_form_the_blocking_client_and_the_command_take_a_url(serving, tmp_path):
    (tmp_path / "own.wav").write_bytes(SHORT)
    async with file_host([head(), SHORT]) as host, serving(url_host=("127.0.0.1",)) as server:
        await server.request("POST", "/v1/jobs", params={"url": f" {host.url}\n", "name": "query"})
        form = {"url": (None, host.url), "name": (None, "form"), "split_channels": (None, "auto")}
        await server.request("POST", "/v1/jobs", files=form)
        await asyncio.to_thread(
            tutti.sync.Jobs(server.http, api_key="").submit, url=host.url, name="blocking"
        )
        status, _, _ = await run("jobs", "submit", host.url, str(tmp_path / "own.wav"), "--url", server.url)
        jobs = [await client(server).wait(job) for job in await client(server).list()]
        assert {await client(server).result(job) for job in jobs} == {"w1 w2\nw3\n"}
    assert (status, [job.name for job in jobs]) == (
        0,
        ["own.wav", "visit 1.wav", "blocking", "form", "query"],
    )


async def test_deepgrams_sdk_transcribes_a_url_at_once_or_with_a_callback(serving):
    async with (
        file_host(whole(SHORT)) as host,
        receiver() as hook,
        serving(url_host=(host.name,), webhook_host=(hook.host,)) as server,
    ):
        media = deepgram_client(server).listen.v1.media
        answer = await media.transcribe_url(url=host.url)
        await media.transcribe_url(url=host.url, callback=hook.url)
        called = (await hook.next()).json()
    assert answer.results.channels[0].alternatives[0].transcript == "w1 w2 w3"
    assert called["results"]["channels"][0]["alternatives"][0]["transcript"] == "w1 w2 w3"
    assert "authorization" not in "".join(host.requests).lower(), "the caller's key stays here"


async def test_a_host_that_is_not_listed_gets_no_connection(serving):
    async with file_host(whole(SHORT)) as listed, file_host(whole(SHORT)) as other:
        async with serving(webhook_host=(other.name,)) as server:
            assert all("--url-host" in message for *_, message in await refusals(server, other.url))
        async with serving(url_host=(listed.name,)) as server:
            for url, cause in [
                (other.url, "--url-host"),
                (f"http://{listed.name}@{other.name}/a.wav", "--url-host"),
                (f"http://{other.name}/#@{listed.name}", "--url-host"),
                (f"http://localhost:{listed.port}/a.wav", "--url-host"),
                (f"ftp://{listed.name}/a.wav", "not a valid URL"),
                (f"{listed.name}/a.wav", "not a valid URL"),
                (f"http://{listed.name}/{'a' * 2048}", "2048 characters"),
                ("", "not a valid URL"),
            ]:
                for status, code, message in await refusals(server, url):
                    assert (status, code, cause in message) == (400, "bad_option", True), url
    assert listed.connections == other.connections == 0


async def test_a_request_that_is_wrong_in_another_way_fetches_nothing(serving):
    async with file_host(whole(SHORT)) as host, serving(url_host=(host.name,)) as server:
        url = {"url": (None, host.url)}
        for path, request, cause in [
            ("/v1/jobs", {"params": {"url": host.url}, "content": SHORT}, "only one"),
            ("/v1/jobs", {"files": url | {"file": SHORT}}, "only one"),
            ("/v1/jobs", {"files": url | {"language": (None, "xx")}}, "language"),
            ("/v1/jobs", {"files": url, "params": {"url": host.url + "2"}}, "twice"),
            ("/v1/listen", {"json": {"uri": host.url}}, "no `url`"),
            ("/v1/listen", {"json": {"url": host.url, "redact": "numbers"}}, "redact"),
            ("/v1/listen", {"json": {"url": host.url}, "params": {"callback": host.url}}, "--webhook-host"),
        ]:
            answer = await server.request("POST", path, **request)
            assert (answer.status_code, cause in answer.text) == (400, True), answer.text
        for both in ({"file": SHORT, "url": host.url}, {}):
            with pytest.raises(tutti.OptionError, match="either a file or a url"):
                await client(server).submit(**both)
    assert host.connections == 0


async def test_a_redirect_is_not_followed_even_to_a_listed_host(serving):
    async with (
        file_host(whole(SHORT)) as other,
        file_host([head(302, Location=other.url, Content_Length=0)]) as host,
        serving(url_host=(host.name, other.name)) as server,
    ):
        with pytest.raises(tutti.AudioError, match="HTTP 302; redirects are not followed"):
            await client(server).submit(url=host.url)
        assert {code for _, code, _ in await refusals(server, host.url)} == {"fetch_failed"}
    assert other.connections == 0


@pytest.mark.parametrize(
    ("parts", "status", "code", "cause"),
    [
        ([head(404, Content_Length=0)], 400, "fetch_failed", "HTTP 404"),
        ([head(206), SHORT], 400, "fetch_failed", "HTTP 206"),
        ([head(Content_Length=len(SHORT) + 1), SHORT], 400, "fetch_failed", "before the file's end"),
        ([head(Content_Encoding="gzip"), gzip.compress(SHORT)], 400, "fetch_failed", "Content-Encoding"),
        ([None], 400, "fetch_failed", "nothing arrived for 0.5 s"),
        ([head(), SHORT, None], 400, "fetch_failed", "nothing arrived for 0.5 s"),
        ([b"hush\r\n\r\n"], 400, "fetch_failed", "no answer"),
        (whole(b""), 400, "bad_audio", "empty"),
        (whole(b"<html>Sign in</html>"), 400, "bad_audio", ""),
        ([head(Content_Length=2**21), None], 413, "too_large", "over 1 MiB"),
        ([head(), *[bytes(2**20)] * 3, None], 413, "too_large", "over 1 MiB"),
    ],
)
async def test_a_fetch_that_fails_or_passes_a_limit_says_why_and_leaves_nothing(
    serving, parts, status, code, cause
):
    limits = Limits(upload_bytes=2**20, upload_idle_s=0.5 if cause.startswith("nothing") else 60)
    async with file_host(parts) as host, serving(url_host=(host.name,), limits=limits) as server:
        for refusal in await refusals(server, host.url):
            assert refusal[:2] == (status, code) and cause in refusal[2]


async def test_a_fetch_holds_an_uploads_place_and_ends_when_its_caller_leaves(serving):
    endless = itertools.chain([head()], itertools.repeat(bytes(100)))
    async with (
        file_host(endless) as host,
        serving(url_host=(host.name,), limits=Limits(uploads_at_once=1)) as server,
    ):
        submitting = asyncio.create_task(client(server).submit(url=host.url))
        await until(lambda: host.requests)
        with pytest.raises(tutti.BusyError):
            await client(server).submit(url=host.url)
        submitting.cancel()
        await until(lambda: host.hung_up.is_set() and not server.service.uploads)
        assert (host.connections, await client(server).list()) == (1, [])
