"""The audio that a job keeps."""

import asyncio
import io

import av
import numpy as np
import pytest

import tutti
from tests.fakes import ToneModel, say
from tests.gateway.jobs.helpers import LONG, SHORT, client, finish, held
from tests.gateway.jobs.media import encode, with_tracks
from tutti.audio import AudioFile
from tutti_server.gateway.settings import Limits


def words_in(content):
    audio = np.frombuffer(b"".join(AudioFile(io.BytesIO(content))), "<i2") / 32768
    return [(word.word, pytest.approx(word.start, abs=0.03)) for word in ToneModel()._hear(audio).words]


async def test_kept_audio_comes_in_ranges_outlasts_a_cancel_and_a_restart_and_ends_with_the_job(
    serving, tmp_path
):
    audio = encode(say([1, 2]), "wav", seekable=True)
    async with serving() as server:
        job, bare = await finish(server, audio, keep_audio=True), await finish(server)
        with held(server.model):
            cancelled = await client(server).cancel(await client(server).submit(audio, keep_audio=True))
    async with serving() as server:
        jobs = client(server)
        await finish(server)
        for each in (job, cancelled):
            assert b"".join([data async for data in jobs.audio(each)]) == audio
        part = await server.get(f"/v1/jobs/{job.id}/audio", headers={"Range": "bytes=100-199"})
        assert (part.status_code, part.content, part.headers["content-type"]) == (
            206,
            audio[100:200],
            "audio/wav",
        )
        with pytest.raises(tutti.JobError, match="keep_audio=true"):
            await anext(jobs.audio(bare))
        assert (await server.get(f"/v1/jobs/{job.id}/audio?format=mp3")).headers[
            "content-type"
        ] == "audio/mpeg"
        for each in (job, cancelled):
            await jobs.delete(each)
    assert not list((tmp_path / "data/audio").iterdir())


async def test_what_a_browser_cannot_play_comes_as_mp3_of_the_transcribed_track_on_its_clock(serving):
    async with serving() as server:
        job = await finish(server, with_tracks(say([1]), say([0.7, 2, 3])), track=1, keep_audio=True)
        first, second = await asyncio.gather(*(server.get(f"/v1/jobs/{job.id}/audio") for _ in range(2)))
        final = await anext(client(server).events(job))
    assert (first.headers["content-type"], first.content) == ("audio/mpeg", second.content)
    assert av.open(io.BytesIO(first.content)).format.name == "mp3"
    assert words_in(first.content) == [(word.word, word.start) for word in final.words]


async def test_kept_audio_and_its_copy_count_against_the_data_limit(serving, tmp_path):
    async with serving(limits=Limits(data_bytes=len(LONG) + 250_000)) as server:
        job = await finish(server, LONG, keep_audio=True)
        for refused in (client(server).submit(LONG), anext(client(server).audio(job, format="mp3"))):
            with pytest.raises(tutti.JobError, match="data folder past"):
                await refused
        assert [path.name for path in (tmp_path / "data/audio").iterdir()] == [job.id]
        await client(server).delete(job)
        await client(server).submit(LONG)


async def test_audio_is_not_kept_beside_a_redacted_transcript(serving):
    async with serving() as server:
        with pytest.raises(tutti.OptionError, match="keep_audio would keep what redact hides"):
            await client(server).submit(SHORT, keep_audio=True, redact="numbers", language="en")
