"""Jobs that call back, to a receiver on loopback."""

import asyncio
import base64
import logging
import re
from pathlib import Path

import pytest

import tutti
from tests.client.tools import closed_port
from tests.gateway.jobs.helpers import SHORT, client, finish, held, process_over, when
from tests.gateway.jobs.receiver import receiver
from tests.servers import ROOT
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.jobs import deliveries
from tutti_server.gateway.jobs.webhooks import allowed_webhook
from tutti_server.gateway.settings import Limits

LOOPBACK = {"webhook_host": ("127.0.0.1",)}


def is_genuine(secret, post):
    """By the example in the docs."""
    examples = re.findall(r"```python\n(.*?)```", Path(ROOT, "docs/jobs.md").read_text(), re.DOTALL)
    exec(next(each for each in examples if "def is_genuine" in each), names := {})
    return names["is_genuine"](secret, post.headers, post.body)


async def settled(jobs, job):
    return (await when(jobs, job, lambda job: job.webhook["state"] in ("delivered", "failed"))).webhook


async def test_a_finished_job_is_posted_and_signed_with_its_keys_own_secret(serving):
    async with receiver() as hook, serving(api_key=("mine", "theirs"), **LOOPBACK) as server:
        jobs = client(server, "mine")
        job = await jobs.submit(SHORT, webhook=hook.url, name="Zoë")
        post, secret = await hook.next(), await jobs.webhook_secret()
        assert job.webhook["state"] == "waiting"
        assert (post.method, post.json()["type"], post.json()["data"]["name"]) == ("POST", "job.done", "Zoë")
        assert await jobs.result(post.json()["data"]["id"]) == "w1 w2\nw3\n"
        delivered = {"host": hook.host, "state": "delivered", "attempts": 1, "next_at": None, "error": None}
        assert await settled(jobs, job) == delivered
        assert is_genuine(secret, post)
        assert not is_genuine(await client(server, "theirs").webhook_secret(), post)
        post.body += b" "
        assert not is_genuine(secret, post)
        made = await server.request("POST", "/v1/tokens", headers={"Authorization": "Bearer mine"})
        with pytest.raises(tutti.AuthError, match="use the key"):
            await client(server, made.json()["token"]).webhook_secret()


async def test_a_job_that_fails_or_is_cancelled_is_posted_too(serving):
    async with receiver() as hook, serving(**LOOPBACK) as server:
        with held(server.model):
            await client(server).cancel(await client(server).submit(SHORT, webhook=hook.url))
            assert (await hook.next()).json()["type"] == "job.cancelled"
        server.model.hook = lambda rows: 1 / rows[0].draft
        await client(server).submit(SHORT, webhook=hook.url)
        body = (await hook.next()).json()
    assert (body["type"], body["data"]["error"]["code"]) == ("job.failed", "model_error")


async def test_a_delivery_is_tried_again_after_an_error_a_redirect_or_silence(serving, monkeypatch):
    monkeypatch.setattr(deliveries, "RETRY_S", (0,) * 8)
    limits = Limits(webhook_timeout_s=1)
    async with receiver(500, 307, None) as hook, serving(limits=limits, **LOOPBACK) as server:
        job = await client(server).submit(SHORT, webhook=hook.url)
        posts = [await hook.next() for _ in range(4)]
        assert (await settled(client(server), job))["state"] == "delivered"
    assert {(post.target, post.headers["webhook-id"], post.body) for post in posts} == {
        ("/hook", job.id, posts[0].body)
    }


async def test_attempts_end_at_their_limit_or_at_410_and_the_job_says_why(serving, monkeypatch):
    monkeypatch.setattr(deliveries, "RETRY_S", (0, 0))
    async with receiver(410, 302, 302, 302) as hook, serving(**LOOPBACK) as server:
        with closed_port() as nobody:
            unheard = f"http://127.0.0.1:{nobody.getsockname()[1]}"
            for url, attempts, cause in (
                (hook.url, 1, "410"),
                (hook.url, 3, "redirects"),
                (unheard, 3, "port"),
            ):
                state = await settled(client(server), await finish(server, webhook=url))
                assert (state["state"], state["attempts"], cause in state["error"]) == (
                    "failed",
                    attempts,
                    True,
                )


async def test_a_job_outlasts_its_time_while_its_webhook_waits_for_the_next_attempt(serving, monkeypatch):
    monkeypatch.setattr(deliveries, "RETRY_S", (3600,))
    async with receiver(503) as hook, serving(limits=Limits(job_keep_s=0), **LOOPBACK) as server:
        jobs, queue = client(server), server.service.jobs
        job = await when(jobs, await jobs.submit(SHORT, webhook=hook.url), lambda job: job.webhook["error"])
        await queue.thread.call(queue.store.expire)
        state = (await jobs.get(job)).webhook
    assert (state["state"], state["attempts"], state["error"]) == ("pending", 1, "HTTP 503")
    assert state["next_at"] >= job.finished_at + 3600


async def test_a_delivery_that_a_kill_cut_off_is_made_by_the_next_server(serving, tmp_path):
    async with receiver(None) as hook:
        with process_over(tmp_path / "data") as (_, first):
            secret = await client(first).webhook_secret()
            job = await client(first).submit(SHORT, webhook=hook.url)
            lost = await hook.next()
        async with serving(**LOOPBACK) as second:
            again = await hook.next()
            assert (await settled(client(second), job))["attempts"] == 2
    assert again.body == lost.body and is_genuine(secret, again)


async def test_a_host_that_is_no_longer_listed_is_not_called(serving):
    async with receiver(None) as hook:
        async with serving(**LOOPBACK) as server:
            job = await client(server).submit(SHORT, webhook=hook.url)
            await hook.next()
        async with serving() as server:
            await when(client(server), job, lambda job: "--webhook-host" in (job.webhook["error"] or ""))
        assert hook.posts.empty()


async def test_a_receiver_that_hangs_holds_up_no_other(serving):
    async with receiver(*[None] * 20) as slow, receiver() as quick, serving(**LOOPBACK) as server:
        jobs = await asyncio.gather(*(finish(server, webhook=slow.url) for _ in range(6)))
        await finish(server, webhook=quick.url)
        await quick.next()
        assert sum([(await client(server).get(job)).webhook["attempts"] for job in jobs]) == 4


async def test_the_url_reaches_only_its_receiver_and_never_a_proxy(serving, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    async with receiver() as hook, receiver() as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://{proxy.host}")
        monkeypatch.setenv("no_proxy", "")
        async with serving(**LOOPBACK) as server:
            form = {"webhook": f"http://user:hidden%40word@{hook.host}/hook?token=hidden"}
            answer = await server.request("POST", "/v1/jobs", files={"file": SHORT}, data=form)
            post = await hook.next()
            await settled(client(server), answer.json()["id"])
            shown = answer.text + (await server.get("/v1/jobs")).text
        assert proxy.posts.empty()
    assert post.target == "/hook?token=hidden"
    assert post.headers["authorization"] == "Basic " + base64.b64encode(b"user:hidden@word").decode()
    assert "hidden" not in shown + post.body.decode() + str([vars(record) for record in caplog.records])


async def test_by_default_no_host_may_be_called(serving):
    async with receiver() as hook, serving() as server:
        with pytest.raises(tutti.OptionError, match="--webhook-host"):
            await client(server).submit(SHORT, webhook=hook.url)
        assert await client(server).list() == []


HOSTS = ("hooks.example", "ports.example:443", "[::1]", "bücher.example")


@pytest.mark.parametrize(
    ("url", "host"),
    [
        (" HTTP://Hooks.Example:81/a b ", "hooks.example:81"),
        ("https://ports.example", "ports.example:443"),
        ("http://[::1]:9/", "[::1]:9"),
        ("https://bücher.example/", "xn--bcher-kva.example:443"),
    ],
)
def test_a_listed_host_is_known_however_it_is_written(url, host):
    assert allowed_webhook(url, HOSTS).host == host


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://ports.example", "may not call"),
        ("http://hooks.example.other.example", "may not call"),
        ("http://sub.hooks.example", "may not call"),
        ("http://hooks.example@other.example", "may not call"),
        ("http://other.example#@hooks.example", "may not call"),
        ("hooks.example/path", "not a valid URL"),
        ("ftp://hooks.example:21", "not a valid URL"),
        ("http://hooks.example:99999", "not a valid URL"),
        ("http://hooks.example/\r\nHost: other", "not a valid URL"),
        ("http://hooks.example/" + "a" * 2048, "2048 characters"),
        ("", "not a valid URL"),
    ],
    ids=lambda value: value[:40],
)
def test_any_other_url_is_refused(url, cause):
    with pytest.raises(Refusal, match=cause):
        allowed_webhook(url, HOSTS)
