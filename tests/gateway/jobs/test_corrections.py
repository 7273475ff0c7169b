"""Corrections: what they do to a final, and to a stored job."""

import json
from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest

import tutti
from tests.client.tools import stereo
from tests.fakes import say
from tests.gateway.jobs.helpers import SHORT, Voices, client, finish, held
from tests.gateway.jobs.media import encode
from tutti import Final, Word
from tutti.formats import render
from tutti_server.gateway.jobs.corrections import TEXT_CHARS, Correction, corrected
from tutti_server.gateway.settings import Limits

TWO_VOICES = encode(say([*range(1, 9), 0.9, *range(41, 49), 0.9, *range(11, 17)]), "wav")


def said(*words, gap=" "):
    """Word n runs from n + 1 to n + 1.5."""
    timed = tuple(Word(word, n + 1, n + 1.5, 0.5) for n, word in enumerate(words))
    return Final(segment=0, text=gap.join(words), start=0, end=len(words) + 1, words=timed, reason="end")


def change(final, **correction):
    return corrected(final, Correction(**correction), {})


def timed(final):
    return [(word.word, word.start, word.end) for word in final.words]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Call Ann, now!", [("Call", 1, 1.5), ("Ann,", 2, 2.5), ("now!", 3, 3.5)]),
        ("call Mary Jo now", [("call", 1, 1.5), ("Mary", 2, 2.25), ("Jo", 2.25, 2.5), ("now", 3, 3.5)]),
        ("call now", [("call", 1, 1.5), ("now", 3, 3.5)]),
        ("so call an now", [("so", 0.5, 1), ("call", 1, 1.5), ("an", 2, 2.5), ("now", 3, 3.5)]),
        ("call an up now", [("call", 1, 1.5), ("an", 2, 2.5), ("up", 2.5, 3), ("now", 3, 3.5)]),
        ("Colin now", [("Colin", 1, 2.5), ("now", 3, 3.5)]),
        ("", []),
    ],
)
def test_new_words_take_the_time_of_those_they_replace_or_of_a_pause(text, expected):
    final = change(said("call", "an", "now"), text=text)
    assert (final.text, timed(final)) == (text, expected)


@pytest.mark.parametrize("seed", range(20))
def test_untouched_words_keep_their_times_and_all_stay_in_order(seed):
    random = Random(seed)
    before, typed = said(*(f"w{n}" for n in range(30))), []
    for word in before.words:
        typed += random.choice([[word.word]] * 5 + [[], ["new"], ["new", word.word], ["new", "words"]])
    after = change(before, text=" ".join(typed))
    assert [word.word for word in after.words] == typed
    assert all(
        word in before.words if word.word[1].isdigit() else word.confidence == 1 for word in after.words
    )
    times = [after.start, *(time for _, *span in timed(after) for time in span), after.end]
    assert all(earlier <= later for earlier, later in pairwise(times))


def test_a_script_without_spaces_keeps_its_words_and_gains_no_space():
    final = change(said("今日", "は", "晴れ", "です。", gap=""), text="今日は雨です。")
    assert final.text == "今日は雨です。"
    assert timed(final) == [("今日", 1, 1.5), ("は", 2, 2.5), ("雨", 3, 3.5), ("です。", 4, 4.5)]


def test_some_of_a_segments_words_can_be_retyped_and_given_to_another_speaker():
    final = change(change(said("any", "pain", "yes"), speaker=0), words=[2, 3], text="Oh, yes.", speaker=1)
    assert "".join(render([final], "text")) == "[speaker 0] any pain\n[speaker 1] Oh, yes.\n"
    assert change(replace(said("a", "b"), words=()), text="a c").words == ()


async def test_every_format_the_events_and_the_search_follow_a_correction_and_its_undoing(serving):
    async with serving(Voices()) as server:
        jobs, job = client(server), await finish(server, TWO_VOICES, speakers=True, endpoint_ms=500)
        before = await jobs.result(job, "srt")
        assert len(await jobs.list(search="w41")) == 1
        final = await jobs.correct(job, 1, text="<i>Zoë</i>\x1b\n\n--> w42 w43")
        await jobs.correct(job, 2, speaker=1)
        await jobs.edit(job, name="Visit", speaker_names={0: "Doctor", 1: "x"})
        job = await jobs.edit(job, speaker_names={1: "<b>Ann"})
        assert (job.name, job.speaker_names, job.revision) == ("Visit", {"0": "Doctor", "1": "<b>Ann"}, 4)
        assert final in [event async for event in jobs.events(job)]
        assert final.original_text.startswith("w41 w42")
        lines = (await jobs.result(job)).splitlines()
        assert [line.split()[0] for line in lines] == ["[Doctor]", "[<b>Ann]", "[<b>Ann]"]
        for format in ("json", "jsonl", "paragraphs", "srt", "vtt"):
            text = await jobs.result(job, format)
            assert ("Zo" in text, "\x1b" in text) == (True, False)
            assert format not in ("srt", "vtt") or not ("<i" in text or "<b" in text or "--> w42" in text)
        assert [len(await jobs.list(search=phrase)) for phrase in ("zoe", "w41", "visit")] == [1, 0, 1]

        for segment in (1, 2):
            assert (await jobs.restore(job, segment)).original_text is None
        await jobs.edit(job, speaker_names={0: None, 1: ""})
        assert await jobs.result(job, "srt") == before
        assert [len(await jobs.list(search=phrase)) for phrase in ("zoe", "w41")] == [0, 1]


async def test_the_result_has_each_speakers_talk_time_and_can_be_rendered_again(serving):
    async with serving(Voices()) as server:
        jobs, job = client(server), await finish(server, TWO_VOICES, speakers=True, endpoint_ms=500)
        await jobs.edit(job, speaker_names={"1": "Ann"})
        result = json.loads(await jobs.result(job, "json"))
        layout = {"line_chars": 20, "speaker_names": {"0": "Bo", "1": "Ann"}}
        srt = await jobs.result(job, "srt", **layout)
    assert srt == "".join(render(result["segments"], "srt", **layout))
    assert max(len(line) for line in srt.splitlines() if "-->" not in line) <= 20
    assert result["speakers"] == [
        {"speaker": 0, "channel": None, "name": None, "talk_s": pytest.approx(14 * 0.38 - 0.28, abs=0.05)},
        {"speaker": 1, "channel": None, "name": "Ann", "talk_s": pytest.approx(8 * 0.38 - 0.14, abs=0.05)},
    ]


async def test_a_change_that_has_not_seen_the_last_one_is_refused(serving):
    async with serving() as server:
        jobs, job = client(server), await finish(server)
        mine = await jobs.correct(job, 0, text="mine", revision=job.revision)
        await jobs.edit(job, name="mine", revision=job.revision)
        for late in (
            jobs.correct(job, 0, text="theirs", revision=job.revision),
            jobs.restore(job, 0, revision=job.revision),
            jobs.edit(job, speaker_names={0: "theirs"}, revision=job.revision),
        ):
            with pytest.raises(tutti.JobError, match="was changed") as error:
                await late
            assert error.value.code == "conflict"
        await jobs.correct(job, 1, text="another segment", revision=job.revision)
        await jobs.correct(job, 0, text="mine again", revision=mine.revision)
        assert await jobs.result(job) == "mine again\nanother segment\n"


async def test_the_sides_of_a_call_are_corrected_and_named_apart(serving):
    call = encode(stereo(say([1, 3.0]), say([1.0, 2])), "wav")
    async with serving() as server:
        jobs, job = client(server), await finish(server, call, split_channels=True)
        with pytest.raises(tutti.OptionError, match="give its channel"):
            await jobs.correct(job, 0, text="which?")
        await jobs.correct(job, 0, channel=1, text="Hello.")
        await jobs.edit(job, speaker_names={1: "Caller"})
        assert await jobs.result(job) == "[channel 0] w1\n[Caller] Hello.\n"
        assert await jobs.list(search="w1 hello") == []


async def test_a_redacted_job_stays_redacted_through_corrections(serving, tmp_path):
    async with serving(Voices()) as server:
        jobs = client(server)
        job = await finish(server, encode(say([72]), "wav"), redact="numbers", language="en")
        final = await jobs.correct(job, 0, text="Card 4111-1111 ends in seven.")
        assert (final.text, final.original_text) == ("Card [number] ends in [number].", "[number]")
        assert await jobs.list(search="4111") == [] != await jobs.list(search="card")
        assert (await jobs.restore(job, 0)).text == "[number]"
        stored = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("jobs.sqlite*"))
        assert b"4111-" not in stored and b"seven" not in stored


async def test_a_bad_change_is_refused_by_name_and_changes_nothing(serving):
    refusals = [
        ("/segments/0", {"text": "a" * (TEXT_CHARS + 1)}, 413, "5000 characters"),
        ("/segments/0", {"text": "a" * 300_000}, 413, "bytes"),
        ("/segments/0", {"text": "a " * (TEXT_CHARS // 2)}, 507, "the correction would take"),
        ("/segments/0", {"txet": "a"}, 400, "unknown field 'txet'"),
        ("/segments/0", {"text": 1}, 400, "text is not valid"),
        ("/segments/0", {"speaker": -1}, 400, "speaker is not valid"),
        ("/segments/0", {"speaker": True}, 400, "speaker is not valid"),
        ("/segments/0", {"text": "a", "words": [1, 3]}, 400, "2 words"),
        ("/segments/0", {"text": "a", "restore": True}, 400, "alone"),
        ("/segments/0", {}, 400, "give text or speaker"),
        ("/segments/0", [], 400, "not a JSON object"),
        ("/segments/2", {"text": "a"}, 404, "no segment 2"),
        ("", {"speaker_names": {"doctor": "Ann"}}, 400, "is no speaker"),
        ("", {"speaker_names": {"0": "a" * 25}}, 400, "over 24"),
        ("", {"speaker_names": dict.fromkeys(map(str, range(300)), "a")}, 400, "remove some"),
        ("", {"name": "a" * 256}, 400, "name is not valid"),
    ]
    async with serving(limits=Limits(data_bytes=220_000)) as server:
        jobs, job = client(server), await finish(server)
        for path, body, status, cause in refusals:
            answer = await server.request("PATCH", f"/v1/jobs/{job.id}{path}", json=body)
            assert (answer.status_code, cause in answer.text) == (status, True), answer.text
        assert (await jobs.get(job), await jobs.result(job)) == (job, "w1 w2\nw3\n")
    async with serving() as server:
        with held(server.model), pytest.raises(tutti.JobError, match="once it has finished"):
            await client(server).correct(await client(server).submit(SHORT), 0, text="early")
