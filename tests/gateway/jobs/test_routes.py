"""What a caller sees of jobs, over HTTP and through the Python client."""

import asyncio
import io
import json
from dataclasses import replace

import numpy as np
import pytest

import tutti
from tests.fakes import ToneModel, say
from tests.gateway.jobs.helpers import LONG, LONG_WORDS, SHORT, client, finish, held, server_sent, when
from tests.gateway.jobs.media import encode
from tests.servers import local_server, until
from tests.wire import exchange, of_type, wer
from tutti_server.batcher.records import Transcript
from tutti_server.gateway.settings import Limits
from tutti_server.session.options import FILE_ENDPOINT_MS


def test_real_speech_goes_through_the_blocking_client(server, hello, tmp_path):
    path = tmp_path / "Grüße & more.m4a"
    path.write_bytes(encode(hello.audio, "m4a"))
    jobs = tutti.sync.Jobs(server.http, api_key="")
    job = jobs.submit(path, keep_audio=True)
    finals = [event.text for event in jobs.events(job) if isinstance(event, tutti.Final)]
    assert wer(hello.text, " ".join(finals)) < 10
    assert jobs.result(jobs.wait(job)).splitlines() == [text for text in finals if text]
    assert jobs.cancel(job).state == "done"
    assert jobs.get(job.id).name == path.name
    assert jobs.correct(job, 0, text="Aardvark.").text == "Aardvark."
    assert [each.id for each in jobs.list(search="aardvark")] == [jobs.edit(job, name="Talk").id]
    assert "Aardvark" in jobs.result(job, "srt", line_chars=20)
    assert jobs.restore(job, 0).text == finals[0]
    assert b"".join(jobs.audio(job)) == path.read_bytes()
    jobs.delete(job)
    assert job.id not in [each.id for each in jobs.list()]


async def test_a_job_gives_the_finals_of_a_stream_and_keeps_no_audio(serving, tmp_path):
    async with serving() as server:
        response = await server.request("POST", "/v1/jobs", content=LONG)
        assert response.status_code == 202
        assert response.url.join(response.headers["location"]).path == f"/v1/jobs/{response.json()['id']}"
        job = await client(server).wait(response.json()["id"])
        result = (await server.get(f"/v1/jobs/{job.id}/result")).json()
        streamed = await exchange(server, [LONG], encoding="container", endpoint_ms=FILE_ENDPOINT_MS)
    assert result["segments"] == of_type(streamed, "final")
    assert result["text"].split() == LONG_WORDS
    assert (job.progress, job.duration_s) == (1, pytest.approx(len(LONG) / 32_000, abs=0.01))
    assert not list((tmp_path / "data/audio").iterdir())


async def test_a_form_carries_the_file_its_name_and_its_options(serving):
    async with serving() as server:
        response = await server.request(
            "POST",
            "/v1/jobs?endpoint_ms=4000",
            files={"file": ("../été; <b>.wav", SHORT)},
            data={"language": "fr", "hint": ["Tutti", "Zoë"]},
        )
        job = await client(server).wait(response.json()["id"])
        assert await client(server).result(job) == "w1 w2 w3\n"
    assert (job.name, job.options["language"], job.options["hint"]) == (
        "../été; <b>.wav",
        "fr",
        ["Tutti", "Zoë"],
    )


async def test_results_of_many_pages_are_whole_and_channels_come_in_the_order_of_time(serving):
    stereo = np.stack([say([1, 0.38] * 60), say([0.38, 2] * 60)], axis=1)
    async with serving() as server:
        job = await finish(server, encode(stereo, "wav"), split_channels=True, endpoint_ms=200)
        text, whole = await client(server).result(job), json.loads(await client(server).result(job, "json"))
        events = await server_sent(server, job)
    assert text.splitlines() == ["[channel 0] w1", "[channel 1] w2"] * 60
    assert whole["text"].split() == [segment["text"] for segment in whole["segments"]] == ["w1", "w2"] * 60
    assert [id for id, *_ in events] == [str(number) for number in range(1, 122)]


async def test_subtitles_have_readable_cues_and_inert_text(serving):
    class Markup(ToneModel):
        def _hear(self, audio):
            words = [replace(word, word=f"<i>{word.word}&") for word in super()._hear(audio).words]
            return Transcript(" ".join(word.word for word in words), tuple(words))

    async with serving(Markup()) as server:
        job = await finish(server, encode(say(list(range(30))), "wav"))
        srt, vtt = [await client(server).result(job, format) for format in ("srt", "vtt")]
    cues = [cue.splitlines() for cue in srt.strip().split("\n\n")]
    assert len(cues) > 2
    assert all(len(cue) <= 4 and max(map(len, cue)) <= 42 for cue in cues)
    assert "<" not in srt + vtt
    assert vtt.startswith("WEBVTT\n\n00:00:00.000 --> ")
    assert "&lt;i&gt;w29&amp;" in vtt


async def test_events_go_on_after_the_last_id_seen(serving):
    async with serving() as server:
        job = await finish(server)
        events = await server_sent(server, job)
        assert [event[:2] for event in events] == [("1", "final"), ("2", "final"), ("3", "done")]
        assert await server_sent(server, job, **{"Last-Event-ID": "1"}) == events[1:]
        for id, status in (("3", 204), ("soon", 400), ("9" * 30, 400)):
            response = await server.get(f"/v1/jobs/{job.id}/events", headers={"Last-Event-ID": id})
            assert response.status_code == status


async def test_jobs_wait_in_order_and_can_be_cancelled_or_deleted_anywhere(serving, tmp_path):
    async with serving(limits=Limits(jobs_at_once=1)) as server:
        jobs = client(server)
        with held(server.model):
            first, second, third, fourth = [await jobs.submit(io.BytesIO(SHORT)) for _ in range(4)]
            await when(jobs, first, lambda job: job.state == "running")
            assert [job.position for job in await jobs.list()] == [3, 2, 1, None]
            await until(lambda: server.service.jobs.summary["queued"] == 3)
            assert 'tutti_jobs{state="running"} 1.0' in (await server.get("/metrics")).text
            with pytest.raises(tutti.JobError, match="the job is running"):
                await jobs.result(first)
            following = asyncio.create_task(jobs.wait(second))
            await until(lambda: server.service.admission.followers.total)
            await jobs.delete(second)
            with pytest.raises(tutti.JobError, match="no such job"):
                await following
            assert (await jobs.get(fourth)).position == 2
            assert (await jobs.cancel(first)).state == "cancelled"
            await when(jobs, third, lambda job: job.state == "running")
        assert await jobs.result(await jobs.wait(fourth)) == "w1 w2\nw3\n"
        with pytest.raises(tutti.JobError, match="cancelled"):
            await jobs.wait(first)
        page = (await server.get("/v1/jobs?state=done&limit=1")).json()
        rest = (await server.get(f"/v1/jobs?state=done&after={page['next']}")).json()
    assert [job["id"] for job in page["jobs"] + rest["jobs"]] == [fourth.id, third.id]
    assert rest["next"] is None
    assert not list((tmp_path / "data/audio").iterdir())


async def test_a_deleted_job_leaves_no_text_in_the_folder(serving, tmp_path):
    def is_on_disk():
        return any(b"w1 w2" in path.read_bytes() for path in (tmp_path / "data").glob("jobs.sqlite*"))

    async with serving() as server:
        job = await finish(server)
        assert is_on_disk()
        await client(server).delete(job)
        assert not is_on_disk()


async def test_a_job_belongs_to_its_key(serving):
    async with serving(api_key=("mine", "theirs")) as server:
        job = await client(server, "mine").submit(SHORT, keep_audio=True)
        theirs = client(server, "theirs")
        assert await theirs.list() == []
        edits = (
            lambda job: theirs.edit(job, name="theirs"),
            lambda job: theirs.correct(job, 0, text="theirs"),
            lambda job: theirs.restore(job, 0),
            lambda job: anext(theirs.audio(job)),
        )
        await client(server, "mine").wait(job)
        assert await theirs.list(search="w1") == [] != await client(server, "mine").list(search="w1")
        for call in (theirs.get, theirs.wait, theirs.result, theirs.cancel, theirs.delete, *edits):
            with pytest.raises(tutti.JobError, match="no such job"):
                await call(job)
        with pytest.raises(tutti.AuthError):
            await client(server).get(job)
        assert (await client(server, "mine").wait(job)).state == "done"


async def test_a_live_caller_has_a_slot_and_goes_before_a_job(serving):
    async with serving(ToneModel(batch_s=0.02), max_sessions=1, batch_rows=1) as server:
        with held(server.model):
            await client(server).submit(LONG)
            queues = server.service.batcher.scheduler.queues
            await until(lambda: len(list(queues["bulk"])) >= 10)
            live = asyncio.create_task(exchange(server, [SHORT], encoding="container", partial_ms=0))
            await until(lambda: len(list(queues["final"])) == 2)
        assert len(of_type(await live, "final")) == 2
        ranks = [batch["rows"][0]["rank"] for batch in (await server.status())["batches"]["recent"]]
    assert ranks[:5].count("final") == 2


async def test_a_failed_segment_or_a_cut_file_is_told_and_the_rest_is_kept(serving):
    def fail_on_the_first(rows):
        if any(row.seconds < 1.2 and not row.draft for row in rows):
            raise ValueError("out of tune")

    async with serving() as server:
        server.model.hook = fail_on_the_first
        cut = encode(say([1, 0.9, 2, 3, 4, 5, 1.0]), "wav", seekable=True)[:-9000]
        job = await finish(server, cut, endpoint_ms=500)
        assert await client(server).result(job) == "w2 w3 w4 w5\n"
        assert "out of tune" in (await server_sent(server, job))[0][2]["message"]
        with pytest.raises(tutti.JobError, match="every segment"):
            await finish(server, encode(say([1]), "wav"))
    assert ["cut short" in job.warnings[0], "not be transcribed: 1" in job.warnings[1]] == [True, True]


FORM = {"content-type": "multipart/form-data; boundary=x"}


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"content": b""}, "no audio"),
        ({"content": b"minutes of the meeting\n" * 50}, "not audio"),
        ({"content": SHORT, "params": {"language": "xx"}}, "language 'xx'"),
        ({"content": SHORT, "params": {"sample_rate": 8000}}, "unknown option 'sample_rate'"),
        ({"files": {"file": SHORT}, "data": {"endpoint_ms": "1"}}, "outside"),
        ({"files": {"file": SHORT, "other": SHORT}}, "two files"),
        ({"files": {"file": SHORT}, "data": {"hint": "a" * 300_000}}, "other fields"),
        ({"content": SHORT, "headers": {"content-type": "multipart/form-data"}}, "no boundary"),
        ({"content": SHORT, "headers": FORM}, "form cannot be used"),
        (
            {
                "content": b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + SHORT,
                "headers": FORM,
            },
            "stops",
        ),
    ],
)
async def test_a_bad_upload_is_refused_by_name_and_leaves_nothing(serving, tmp_path, sent, cause):
    async with serving(limits=Limits(jobs_queued=1)) as server:
        response = await server.request("POST", "/v1/jobs", **sent)
        assert (response.status_code, cause in response.json()["message"]) == (400, True), response.text
        assert not list((tmp_path / "data/audio").iterdir())
        assert (await server.request("POST", "/v1/jobs", content=SHORT)).status_code == 202


async def test_without_a_data_folder_every_route_says_that_jobs_are_off():
    async with local_server() as server:
        assert (await server.status())["jobs"] is None
        for call in (client(server).list(), client(server).submit(SHORT), client(server).wait("a")):
            with pytest.raises(tutti.JobError, match="keeps no jobs"):
                await call


async def test_openapi_describes_the_routes_as_they_answer(serving):
    async with serving() as server:
        description = (await server.get("/openapi.json")).json()
        job = (await server.request("POST", "/v1/jobs", content=SHORT)).json()
    routes = [way for path, ways in description["paths"].items() if "/jobs" in path for way in ways.values()]
    assert len(routes) == 11
    assert all(route["description"] and "default" in route["responses"] for route in routes)
    assert set(description["components"]["schemas"]["Job"]["properties"]) == set(job)
    assert "multipart/form-data" in description["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]
