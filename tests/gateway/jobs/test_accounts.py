"""Accounts on a running server: changing keys, taking over what they stored, and jobs that none can reach."""

import asyncio
import hashlib
import json
import logging
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

import tutti
from tests.fakes import pcm, say
from tests.gateway.jobs.helpers import LONG, LONG_WORDS, SHORT, change, client, held, when
from tests.gateway.jobs.receiver import receiver
from tests.gateway.jobs.test_webhooks import is_genuine
from tests.servers import local_server, until
from tests.wire import END, dial, read_until, text_of
from tutti_server.cli import app
from tutti_server.gateway.access.keys import Caller, Keys
from tutti_server.gateway.jobs import deliveries
from tutti_server.gateway.server import reloading
from tutti_server.gateway.server.flags import read_flags
from tutti_server.gateway.settings import Account, Settings

#: What release 0.1.0 gave the keys "old-key" and "other-key" of the fixture.
OLD_SECRET = "whsec_YpnYiLXXlkDNAOhGOiIJI3db2KZxWz9TE7hAoy3CQM0="
OTHER_SECRET = "whsec_iA5MVRla36q4b/OrvRzXNmXFa0wdzdy57Dd0dSX7NR8="


def hashed(key):
    return "sha256:" + hashlib.sha256(key.encode()).hexdigest()


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class Operator:
    """Has a config file, and a data folder beside it."""

    def __init__(self, folder, caplog, capfd):
        self._stdout = capfd
        self.path, self.data, self._log = folder / "tutti.toml", folder / "data", caplog

    def write(self, text="", **accounts):
        tables = "".join(f"[accounts.{name}]\nkeys = {json.dumps(keys)}\n" for name, keys in accounts.items())
        self.path.write_text(f'data_dir = "data"\nwebhook_host = ["127.0.0.1"]\n{text}\n{tables}')

    def serving(self):
        command = typer.Typer()
        command.command()(read_flags)
        settings, _ = command(["--config", str(self.path)], standalone_mode=False)
        own = {"model": None, "port": 0, "vad": "loudness", "max_sessions": 50}
        return local_server(**vars(settings) | own)

    async def edit(self, text="", *, answer="keys reloaded", **accounts):
        self._log.clear()
        self.write(text, **accounts)
        return await self.told(answer)

    async def told(self, words):
        await until(lambda: words in self._log.text, 20)
        return next(record for record in self._log.records if words in record.message)

    async def admin(self, *arguments):
        """The output, or the error."""
        command = ["admin", *arguments, "--config", str(self.path)]
        result = await asyncio.to_thread(CliRunner().invoke, app, command)
        return str(result.exception) if result.exit_code else self._stdout.readouterr().out + result.output

    def restore_first_release(self, hook=None):
        """It is never made again. "old-key" has a done job with a pending webhook, and one cut off."""
        shutil.copytree(Path(__file__).with_name("version-2-with-keys"), self.data)
        change(self.data, f"UPDATE webhooks SET url = '{hook.url}'" if hook else "DELETE FROM webhooks")


@pytest.fixture
def operator(tmp_path, caplog, capfd, monkeypatch):
    for name in ("TUTTI_DATA_DIR", "TUTTI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(reloading, "_POLL_S", 0.02)
    caplog.set_level(logging.INFO, "tutti_server")
    return Operator(tmp_path, caplog, capfd)


async def names(server, key):
    return [job.name for job in await client(server, key).list()]


async def status_for(server, key):
    return (await server.get("/v1/status", headers=bearer(key) if key else {})).status_code


async def token_of(server, key):
    return (await server.request("POST", "/v1/tokens", headers=bearer(key))).json()["token"]


@pytest.mark.parametrize("given", [str, hashed], ids=["whole", "hashed"])
async def test_the_first_releases_key_is_changed_under_live_streams_and_running_jobs(
    operator, given, monkeypatch
):
    monkeypatch.setattr(deliveries, "RETRY_S", (3600,) * 8)
    async with receiver(500) as hook, AsyncExitStack() as stack:
        operator.restore_first_release(hook)
        change(operator.data, "UPDATE jobs SET state = 'running' WHERE name = 'cut off'")
        operator.write(team=[given("old-key")], others=["other-key"])
        server = await stack.enter_async_context(operator.serving())
        # Before the loop runs again, and so before the job that was cut off goes on.
        server.model.gate.clear()
        stack.callback(server.model.gate.set)
        old, new = client(server, "old-key"), client(server, "new-key")
        refused, token = await hook.next(), await token_of(server, "old-key")
        cut_off, done = await old.list()
        running = await when(old, await old.submit(LONG), lambda job: job.state == "running")
        following = asyncio.create_task(old.wait(running))
        live, dropped = [
            await stack.enter_async_context(dial(server, bearer(secret), resumable=True))
            for secret in ("old-key", token)
        ]
        resume_token = (await read_until(dropped, "ready"))[-1]["resume_token"]
        for socket in (live, dropped):
            await socket.send(pcm(say([11, 12, 1.0])))
        await read_until(dropped, "speech_end")
        await dropped.close(4000)

        await operator.edit(team=[given("old-key"), given("new-key")], others=["other-key"])
        assert await names(server, "new-key") == await names(server, token) == [None, "cut off", "done"]
        await operator.edit(team=[given("new-key")], others=["other-key"])
        assert [await status_for(server, each) for each in ("old-key", token)] == [401, 401]
        assert [(await new.get(job)).state for job in (cut_off, running)] == ["running", "running"]
        server.model.gate.set()

        url = f"{server.url}/v1/stream?resume={resume_token}&seq=0"
        for socket in (live, await stack.enter_async_context(connect(url, proxy=None))):
            await socket.send(pcm(say([13])))
            await socket.send(END)
            assert text_of(await read_until(socket)) == "w11 w12 w13"
        assert (await new.result(await following)).split() == LONG_WORDS
        assert await new.result(await new.wait(cut_off)) == "w4 w5\nw6\nw7\nw8\n"
        assert await new.result(done) == "w1 w2\nw3\n"
        change(operator.data, "UPDATE webhooks SET next_at = 0 WHERE error IS NOT NULL")
        posts = [await hook.next(), await hook.next()]
        assert {post.headers["webhook-id"] for post in posts} == {done.id, cut_off.id}
        assert all(is_genuine(OLD_SECRET, post) for post in (refused, *posts))
        assert await new.webhook_secret() == OLD_SECRET
        assert await names(server, "other-key") == ["other's"]
        assert "no stranded jobs" in await operator.admin("stranded")
        days = (await tutti.usage(server.http, api_key="new-key")).days
        jobs_s = sum([(await new.get(job)).duration_s for job in (cut_off, running)])
        assert [(day.kind, day.audio_s) for day in days] == [
            ("job", pytest.approx(jobs_s)),
            ("stream", pytest.approx(2 * (3 * 0.38 + 1))),
        ]


async def test_keys_that_join_one_account_bring_their_jobs_and_pending_webhooks_keep_their_secret(operator):
    async with receiver() as hook:
        operator.restore_first_release(hook)
        operator.write(team=["other-key", "old-key"])
        async with operator.serving() as server:
            assert all([is_genuine(OLD_SECRET, await hook.next()) for _ in range(2)])
            assert await names(server, "old-key") == ["cut off", "done", "other's"]
            await operator.told("new jobs are signed with the account's webhook secret")
            await client(server, "old-key").submit(SHORT, webhook=hook.url)
            assert is_genuine(OTHER_SECRET, await hook.next())


async def test_a_bare_key_becomes_an_accounts_under_its_upload_its_follower_and_its_stream(operator):
    operator.write('api_key = "key"')
    async with operator.serving() as server, dial(server, bearer("key")) as socket:
        jobs, go_on = client(server, "key"), asyncio.Event()

        async def slowly():
            yield SHORT[:1000]
            await go_on.wait()
            yield SHORT[1000:]

        with held(server.model):
            following = asyncio.create_task(jobs.wait(await jobs.submit(SHORT)))
            upload = asyncio.create_task(
                server.request("POST", "/v1/jobs", content=slowly(), headers=bearer("key"))
            )
            await until(lambda: server.service.uploads and server.service.admission.followers.total)
            await operator.edit('[accounts.team]\nkeys = ["next", "key"]\nmax_sessions = 1')
            await operator.edit('[accounts.team]\nkeys = ["next"]\nmax_sessions = 1')
        go_on.set()
        assert ((await following).state, (await upload).status_code) == ("done", 202)
        assert len(await names(server, "next")) == 2
        with pytest.raises(InvalidStatus, match="503"):
            await dial(server, bearer("next"))
        assert (await read_until(socket, "ready"))[-1]["session"]


async def test_jobs_follow_a_renamed_account_and_stay_with_one_that_gives_a_key_away(operator):
    operator.write(first=[hashed("a"), "b"], other=["c"])
    async with operator.serving() as server:
        await client(server, "a").wait(await client(server, "a").submit(SHORT, name="mine"))
        await operator.edit(first=[hashed("a")], other=["c", "b"])
        assert (await names(server, "a"), await names(server, "b")) == (["mine"], [])
    operator.write(second=[hashed("a")], other=["c", "b"])
    async with operator.serving() as server:
        assert (await names(server, "a"), await names(server, "b")) == (["mine"], [])
        usage = await tutti.usage(server.http, api_key="a")
        assert (usage.account, usage.audio_s) == ("second", 3.24)
        await operator.edit(second=[], other=["a"])
        assert ((await operator.told("no key can reach")).jobs, await names(server, "a")) == (1, [])


async def test_an_account_takes_over_what_the_instance_that_it_replaces_stored_last(operator):
    operator.write(team=["key"])
    async with operator.serving() as server:
        async with local_server(data_dir=operator.data, api_key=("key",)) as replaced:
            await client(replaced, "key").wait(await client(replaced, "key").submit(SHORT, name="late"))
        await operator.told("jobs taken over")
        assert await names(server, "key") == ["late"]


@pytest.mark.parametrize("reloads", [True, False], ids=["both reload", "one is replaced"])
async def test_jobs_follow_an_account_that_is_renamed_while_two_servers_share_the_folder(operator, reloads):
    operator.write(first=["key"])
    own = {"data_dir": operator.data, "accounts": (Account("first", ("key",)),)}
    async with operator.serving() as server:
        async with operator.serving() if reloads else local_server(**own) as neighbour:
            await client(neighbour, "key").wait(await client(neighbour, "key").submit(SHORT, name="mine"))
            await operator.edit(second=["key"])
            # The request is answered after the server has recorded the new name.
            await names(server, "key")
            if reloads:
                await operator.told("jobs taken over")
        await operator.told("jobs taken over")
        assert await names(server, "key") == ["mine"]
        assert (await tutti.usage(server.http, api_key="key")).audio_s == 3.24


async def test_a_bad_file_leaves_the_old_keys_in_force_and_says_so(operator):
    async def valid():
        return "tutti_config_valid 1.0" in (await server.get("/metrics", headers=bearer("old"))).text

    operator.write(team=["old"])
    async with operator.serving() as server:
        for text, accounts, cause in (
            ("port = ", {"team": ["new"]}, "not valid TOML"),
            ("workers = 0", {"team": ["new"]}, "workers is not valid"),
            ('allow_origin = "example.com"', {"team": ["new"]}, "is not an origin"),
            ('url_host = "https://example.com"', {"team": ["new"]}, "is not a host"),
            ("", {"team": ["new"], "other": ["new"]}, "share a key"),
            ("", {}, "would open the server"),
        ):
            assert cause in (await operator.edit(text, answer="old keys stay in force", **accounts)).cause
            assert [await status_for(server, key) for key in ("old", "new", "")] == [200, 401, 401]
            assert not await valid()
        assert (await operator.edit("workers = 2", answer="need a restart", team=["old"])).flags == [
            "workers"
        ]
        assert await valid()
        await operator.edit(team=[])
        assert [await status_for(server, key) for key in ("old", "")] == [401, 401]


async def test_a_variables_key_stays_across_reloads_unless_an_account_has_had_it(operator, monkeypatch):
    monkeypatch.setenv("TUTTI_API_KEY", "bare,old")
    operator.write('api_key = "overridden"', team=["old"])
    async with operator.serving() as server:
        await operator.edit('api_key = "overridden"', team=["new"])
        statuses = [await status_for(server, key) for key in ("bare", "new", "old", "overridden")]
        assert statuses == [200, 200, 401, 401]


async def test_an_accounts_keys_share_its_own_limit_of_sessions(operator):
    text = 'max_sessions_per_key = 1\n[accounts.big]\nkeys = ["a", "b"]\nmax_sessions = {}'
    operator.write(text.format(2), small=["c", "d"])
    async with operator.serving() as server, AsyncExitStack() as stack:

        async def admits(key):
            try:
                return bool(await stack.enter_async_context(dial(server, bearer(key))))
            except InvalidStatus as refused:
                return json.loads(refused.response.body)["code"]

        assert [await admits(key) for key in "abacd"] == [True, True, "key_limit", True, "key_limit"]
        await operator.edit(text.format(3), small=["c", "d"])
        assert [await admits(key) for key in "ab"] == [True, "key_limit"]


def test_a_hashed_keys_token_works_on_any_server_and_the_hash_alone_opens_nothing():
    def keys(key):
        return Keys(Settings(accounts=(Account("team", (key,)),)))

    token = keys(hashed("the-key")).identify("the-key", 0).token(1000, streams_only=True)
    for given in (hashed("the-key"), hashed("the-key").upper(), "the-key"):
        caller = keys(given).identify(token, 999)
        assert (caller.owner, caller.by_token, caller.streams_only) == ("team", True, True)
    assert b"the-key".hex() not in token
    signed, _, sealed = token.rpartition(".")
    wrong = [hashed("the-key"), hashed("the-key")[7:], signed, token.replace("stream.", "")]
    wrong += [token.replace("1000", "2000"), f"{signed}.{sealed[::-1]}", ""]
    wrong += [Caller("", key=each, hashed=kind).token(1000) for each in wrong[:2] for kind in (True, False)]
    wrong.append(Caller("").token(1000))
    assert [each for each in wrong if keys(hashed("the-key")).identify(each, 0)] == []
    assert keys(hashed("the-key")).identify(token, 1000) is keys("another").identify(token, 0) is None


async def test_stranded_jobs_are_reported_listed_and_handed_over_or_deleted(operator):
    operator.restore_first_release()
    operator.write(team=["new-key"])
    async with operator.serving() as server:
        assert (await operator.told("no key can reach")).jobs == 3
        rows = list(map(json.loads, (await operator.admin("stranded", "--json")).splitlines()))
        owners = {row["name"]: row["owner"] for row in rows}
        assert owners == {"done": "key-9f31724e", "cut off": "key-9f31724e", "other's": "key-507bb4f5"}
        assert f"key-9f31724e  {rows[-1]['id']}" in await operator.admin("stranded")
        assert "choose from team" in await operator.admin("move", "key-9f31724e", "taem")
        assert "moved 2" in await operator.admin("move", "key-9f31724e", "team")
        assert await names(server, "new-key") == ["cut off", "done"]
        assert await client(server, "new-key").webhook_secret() == OLD_SECRET
        assert "has no stranded jobs" in await operator.admin("delete", "team")
        assert "deleted 1" in await operator.admin("delete", "key-507bb4f5")
        assert "no stranded jobs" in await operator.admin("stranded")
    assert b"other's" not in (operator.data / "jobs.sqlite").read_bytes()


async def test_a_removed_key_in_the_operators_shell_does_not_hide_its_jobs(operator, monkeypatch):
    monkeypatch.setenv("TUTTI_API_KEY", "old")
    operator.write(former=["old"])
    async with operator.serving() as server:
        job = await client(server, "old").submit(SHORT)
        await operator.edit(answer="no key can reach", team=["new"])
        assert job.id in await operator.admin("stranded")
    # A server that started in this shell would take them over.
    assert "has no stranded jobs" in await operator.admin("delete", "former")


async def test_the_commands_spare_what_a_server_would_take_over_and_make_no_folder(operator):
    operator.write(team=["old-key"])
    assert "has no jobs.sqlite" in await operator.admin("stranded")
    assert not operator.data.exists()
    operator.restore_first_release()
    assert "has no stranded jobs" in await operator.admin("delete", "key-9f31724e")
    operator.write()
    assert "does not yet know its keys" in await operator.admin("delete", "key-9f31724e")
