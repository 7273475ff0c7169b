"""What a job's options and warnings do to its result."""

import json

import numpy as np
import pytest

import tutti
from tests.client.tools import stereo
from tests.fakes import say
from tests.gateway.jobs.helpers import SHORT, Voices, client, finish
from tests.gateway.jobs.media import encode, with_tracks
from tests.wire import wer


async def test_a_file_that_gives_no_text_says_so(serving):
    async with serving() as server:
        silent, spoken = await finish(server, encode(np.zeros(16_000), "wav")), await finish(server)
    assert (silent.warnings, spoken.warnings) == (["no speech was found"], [])


async def test_a_job_names_the_other_tracks_and_takes_the_one_asked_for(serving):
    video = with_tracks(say([1]), say([2]))
    async with serving() as server:
        usual, second = await finish(server, video), await finish(server, video, track=1)
        assert [await client(server).result(job) for job in (usual, second)] == ["w1\n", "w2\n"]
        with pytest.raises(tutti.AudioError, match="track"):
            await client(server).submit(video, track=2)
    assert "2 audio tracks" in usual.warnings[0] and second.warnings == []


async def test_the_named_sides_of_a_call_make_one_dialogue(serving):
    call = encode(stereo(say([1, 0.8, 2, 6.0, 4]), say([4.0, 3])), "wav")
    async with serving() as server:
        for how in ({}, {"split_channels": "auto"}):
            job = await finish(server, call, channel_name=["Agent", "Zoë"], **how)
            text = await client(server).result(job, "paragraphs")
            assert text == "[Agent] w1 w2\n\n[Zoë] w3\n\n[Agent] w4\n"
        for names, cause in ((["a" * 25], "shorten"), (["a"] * 9, "more than 8")):
            with pytest.raises(tutti.OptionError, match=cause):
                await client(server).submit(SHORT, channel_name=names)


async def test_no_redacted_number_reaches_the_data_folder(serving, tmp_path):
    audio = encode(say([1, 70, 71, 0.9, 72, 2]), "wav")

    def stored():
        return b"".join(path.read_bytes() for path in (tmp_path / "data").glob("jobs.sqlite*"))

    async with serving(Voices()) as server:
        job = await finish(server, audio, redact="numbers", language="en")
        assert "[number]" in json.loads(await client(server).result(job, "json"))["text"]
        assert not any(word.encode() in stored() for word in Voices.NUMBERS.values())
        await finish(server, audio)
        assert all(word.encode() in stored() for word in Voices.NUMBERS.values())


async def test_two_real_voices_get_a_paragraph_each(server, samples):
    clips = {clip.path.stem: clip for clip in samples}
    audio = np.concatenate([clips["garden"].audio, np.zeros(8000), clips["train"].audio])
    job = await finish(server, encode(audio, "wav"), speakers=True, language="en")
    first, second = (await client(server).result(job, "paragraphs")).split("\n\n")
    assert first.startswith("[speaker 0] ") and second.startswith("[speaker 1] ")
    assert wer(clips["train"].text, second.removeprefix("[speaker 1] ")) < 15


async def test_options_are_judged_together_when_some_are_in_the_query_and_some_in_the_form(serving):
    async with serving() as server:
        whole, lacking = [
            await server.request("POST", "/v1/jobs?redact=numbers", files={"file": SHORT}, data=form)
            for form in ({"language": "en"}, {"language": "fr"})
        ]
    assert (whole.status_code, whole.json()["options"]["redact"]) == (202, ["numbers"])
    assert (lacking.status_code, "language" in lacking.json()["message"]) == (400, True)
