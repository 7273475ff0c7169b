"""Every way to transcribe a file gives the labels of the whole recording, not those sent on the way."""

import asyncio
import json

import numpy as np
import pytest

import tutti
from tests.client.commands import replay
from tests.fakes import pcm, say
from tests.gateway.jobs.helpers import Voices, client, finish, server_sent
from tests.gateway.jobs.media import encode
from tests.gateway.jobs.test_restarts import change, segments_of
from tests.servers import local_server
from tutti.ledger import Ledger
from tutti_server.gateway.settings import Limits
from tutti_server.text.speakers.labels import Speakers

#: The second voice first says too little to get a label of its own.
AUDIO = say([*range(1, 9), 2.1, 41, 2.1, *range(11, 19), 2.1, *range(51, 59), 2.1])
WAV = encode(AUDIO, "wav")
PROVISIONAL, LAST = [0, 0, 0, 1], [0, 1, 0, 1]


@pytest.fixture
async def voices(tmp_path):
    async with local_server(Voices(), data_dir=tmp_path / "data") as server:
        yield server


@pytest.fixture
def path(tmp_path):
    (tmp_path / "talk.wav").write_bytes(WAV)
    return tmp_path / "talk.wav"


def labels(segments):
    """Each one's speaker, which its words share."""
    found = [{word["speaker"] for word in each["words"]} for each in segments]
    assert all(own == {each.get("speaker", *own)} for own, each in zip(found, segments, strict=True))
    return [own.pop() for own in found]


async def streamed(server, audio=AUDIO, **options):
    return [event async for event in tutti.stream(pcm(audio), server.url, speakers=True, **options)]


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


async def test_a_stream_keeps_its_labels_and_only_one_that_asks_gets_others_before_done(voices):
    plain, asked = await streamed(voices), await streamed(voices, relabel=True)
    finals = of_kind(asked, tutti.Final)
    assert of_kind(plain, tutti.Final) == finals and not of_kind(plain, tutti.Relabel)
    assert [final.speaker for final in finals] == PROVISIONAL
    assert [asked[-2].apply(final).speaker for final in finals] == LAST


async def test_a_jobs_results_and_its_replayed_events_have_the_last_labels(voices):
    job = await finish(voices, WAV, speakers=True)
    assert labels(await segments_of(voices, job)) == LAST
    assert labels([data for _, name, data in await server_sent(voices, job) if name == "final"]) == LAST
    assert "[speaker 1] w41\n" in await client(voices).result(job)


@pytest.mark.parametrize("stored", [2, 4], ids=["halfway", "before the last pass"])
async def test_a_job_that_starts_again_corrects_the_labels_that_it_had_stored(tmp_path, stored):
    data = tmp_path / "data"
    async with local_server(Voices(), data_dir=data) as server:
        job = await finish(server, WAV, speakers=True)
        unbroken = await segments_of(server, job)
    (data / "audio" / job.id).write_bytes(WAV)
    change(
        data,
        f"""UPDATE jobs SET state = 'running'; DELETE FROM segments WHERE number > {stored};
        UPDATE segments SET event = replace(event, '"speaker":1', '"speaker":0') WHERE number = 2""",
    )
    async with local_server(Voices(), data_dir=data) as server:
        assert await segments_of(server, job) == unbroken


async def test_each_channel_is_labelled_by_itself_and_a_silent_one_not_at_all(voices):
    other = np.resize(np.append(say([*range(41, 65)]), np.zeros(len(AUDIO))), len(AUDIO))
    job = await finish(
        voices, encode(np.stack([other, AUDIO], axis=1), "wav"), speakers=True, split_channels=True
    )
    segments = await segments_of(voices, job)
    assert [labels([each for each in segments if each["channel"] == n]) for n in (0, 1)] == [[0], LAST]
    events = await streamed(
        voices, np.stack([0 * AUDIO, AUDIO], axis=1), relabel=True, channels=2, split_channels=True
    )
    assert [event.channel for event in of_kind(events, tutti.Relabel)] == [1]


async def test_deepgrams_and_openais_answers_have_the_last_labels(voices):
    answer = await voices.request("POST", "/v1/listen?diarize=true&utterances=true", content=WAV)
    assert labels(answer.json()["results"]["utterances"]) == LAST
    form = {"response_format": "diarized_json"}
    answer = await voices.request("POST", "/v1/audio/transcriptions", files={"file": WAV}, data=form)
    assert [each["speaker"] for each in answer.json()["segments"]] == list("ABAB")


async def test_the_client_waits_for_the_last_labels_of_a_path_unless_told_not_to(voices, path):
    for options, expected in (({}, LAST), ({"relabel": False}, PROVISIONAL)):
        finals = tutti.transcribe(path, voices.url, speakers=True, **options)
        assert [final.speaker async for final in finals] == expected


async def test_the_client_gives_the_finals_that_it_held_before_it_raises(voices, path, monkeypatch):
    monkeypatch.setattr(Speakers, "relabel", lambda _: 1 / 0)
    got = []
    with pytest.raises(tutti.SessionError, match="a fault in the server"):
        async for final in tutti.transcribe(path, voices.url, speakers=True, reconnect_s=0):
            got.append(final.speaker)
    assert got == PROVISIONAL


async def test_the_commands_write_the_last_labels_in_segments_turns_and_subtitles(voices, path):
    _, out, _ = await replay(voices, str(path), "--speakers", "--turns", "--format", "json")
    assert labels(json.loads(out)["segments"]) == labels(json.loads(out)["turns"]) == LAST
    _, out, _ = await replay(voices, str(path), "--speakers", "--format", "vtt")
    assert out.startswith("WEBVTT") and "<v speaker 1>w41\n" in out


async def test_a_piped_file_gets_the_last_labels_and_a_live_pipe_does_not_wait(voices):
    for flags, label in (((), 1), (("--endpoint-ms", "500"), 0)):
        _, out, _ = await replay(voices, "-", "--speakers", *flags, stdin=WAV)
        assert f"[speaker {label}] w41\n" in out


async def test_relabel_needs_speakers_and_takes_no_more_audio_than_a_file():
    async def endless():
        while True:
            yield pcm(AUDIO[:16_000])
            await asyncio.sleep(0.01)

    async with local_server(Voices(), limits=Limits(file_s=3)) as server:
        with pytest.raises(tutti.OptionError, match="relabel needs speakers=true"):
            await anext(tutti.stream(b"", server.url, relabel=True))
        with pytest.raises(tutti.SessionError, match="relabel takes at most"):
            async for _ in tutti.stream(endless(), server.url, speakers=True, relabel=True, reconnect_s=0):
                pass


def test_after_a_move_only_the_new_sessions_words_are_labelled_again():
    def final(speaker):
        word = tutti.Word("so", 0.2, 0.8, 1.0, speaker)
        return tutti.Final(
            segment=0, text="so", start=0, end=1, words=(word,), reason="pause", speaker=speaker
        )

    options = {
        "encoding": "mulaw",
        "sample_rate": 8000,
        "channels": 1,
        "split_channels": False,
        "turns": False,
    }
    ledger = Ledger(tutti.Ready(session="", model="", window_bytes=0, **options))
    ledger.add_audio(bytes(16_000))
    before = ledger.take(final(0))
    ledger.restart()
    after, relabel = ledger.take(final(1)), ledger.take(tutti.Relabel(changes=((0, 0),)))
    assert [(each.speaker, relabel.apply(each).speaker) for each in (before, after)] == [(0, 0), (2, 1)]
