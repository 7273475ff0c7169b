"""`tutti jobs`."""

import json
from pathlib import Path

import pytest

from tests.client.commands import run
from tests.client.tools import write_audio
from tests.fakes import say
from tests.gateway.jobs.helpers import SHORT, client, finish, held
from tests.gateway.jobs.receiver import receiver
from tests.servers import local_server


@pytest.fixture
async def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with local_server(data_dir=tmp_path / "data", webhook_host=("127.0.0.1",)) as server:
        server.jobs = lambda *arguments: run("jobs", *arguments, "--url", server.url)
        yield server


async def test_a_folder_is_submitted_listed_and_fetched_and_a_bad_file_stops_no_other(server):
    Path("calls").mkdir()
    Path("calls/a.mp3").write_text("not audio")
    Path("calls/b.wav").write_bytes(SHORT)
    write_audio("calls/c.wav", say([1.0]))
    async with receiver() as hook:
        status, out, err = await server.jobs("submit", "calls", "--language", "fr", "--webhook", hook.url)
        assert (await hook.next()).json()["data"]["options"]["language"] == "fr"
    spoken, silent = out.split()
    assert status == 1 and "calls/a.mp3" in err
    assert await server.jobs("fetch", spoken, silent, "--output", "out") == (
        0,
        "",
        "tutti: c.wav: no speech was found\n",
    )
    assert Path(f"out/b-{spoken}.txt").read_text() == "w1 w2\nw3\n"
    rows = (await server.jobs("list"))[1].splitlines()
    assert [row.split()[:2] for row in rows] == [[silent, "done"], [spoken, "done"]]
    assert "c.wav  (no speech was found" in rows[0]


async def test_a_cancelled_job_has_no_result_and_an_unknown_id_is_named(server):
    with held(server.model):
        job = await client(server).submit(SHORT)
        status, out, err = await server.jobs("cancel", "nothing", job.id)
    assert (status, out.split()[:2]) == (1, [job.id, "cancelled"]) and "nothing: " in err
    status, out, err = await server.jobs("fetch", job.id)
    assert (status, out) == (1, "") and "cancelled" in err
    assert await server.jobs("delete", job.id) == (0, "", "")
    assert await client(server).list() == []


async def test_a_jobs_name_stays_inside_the_folder_and_a_result_with_a_hole_is_marked(server):
    server.model.hook = lambda rows: 1 / all(row.draft or row.seconds - row.context_s > 0.95 for row in rows)
    write_audio("holed.wav", say([1, 0.9, 2, 3, 4, 5]))
    job = await finish(server, "holed.wav", name="../../\x1b[2Jx.wav", endpoint_ms=500)
    status, _, err = await server.jobs("fetch", job.id, "--format", "json", "--output", "out")
    [path] = Path("out").iterdir()
    assert (status, path.name, "\x1b" in err) == (1, f"_2Jx-{job.id}.json.partial", False)
    assert json.loads(path.read_text())["text"] == "w2 w3 w4 w5"


@pytest.mark.slow
async def test_a_job_is_found_corrected_named_restored_and_listened_to(server):
    write_audio("call.wav", say([1, 2, 2.1, 3]))
    id = (await server.jobs("submit", "call.wav", "--keep-audio"))[1].strip()
    await client(server).wait(id)
    assert await server.jobs("correct", id, "1", "--text", "Hello, Zoë.", "--speaker", "0") == (
        0,
        "Hello, Zoë.\n",
        "",
    )
    assert "Visit" in (await server.jobs("edit", id, "--name", "Visit", "--speaker-name", "0=Doctor"))[1]
    row, match = (await server.jobs("list", "--search", "zoe"))[1].splitlines()
    assert (row.split()[0], match.strip()) == (id, "0:02  segment 1: Hello, Zoë.")
    assert (
        "\n[Doctor] Hello,\nZoë.\n"
        in (await server.jobs("fetch", id, "--format", "srt", "--line-chars", "16"))[1]
    )
    status, _, err = await server.jobs("restore", id, "1", "--revision", "0")
    assert (status, "was changed" in err) == (1, True)
    assert await server.jobs("restore", id, "1") == (0, "w3\n", "")
    lines = (await server.jobs("fetch", id, "--format", "jsonl"))[1].splitlines()
    assert [json.loads(line)["text"] for line in lines] == ["w1 w2", "w3"]
    assert await server.jobs("audio", id, "copy.wav") == (0, "", "")
    assert (
        (await server.jobs("audio", id, "copy.wav"))[0]
        != 0
        != (await server.jobs("audio", "x", "none.wav"))[0]
    )
    assert (Path("copy.wav").read_bytes(), Path("none.wav").exists()) == (
        Path("call.wav").read_bytes(),
        False,
    )
