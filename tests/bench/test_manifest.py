import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from tests.bench.made_up import write_manifest, write_tones
from tests.fakes import pcm, say
from tutti import TuttiError
from tutti.bench import clips, manifest
from tutti.bench.clips import Clip, find_speech, load_clips
from tutti.bench.manifest import read_manifest
from tutti.bench.schedule import Planner
from tutti.bench.settings import Load

ROW = {"audio_filepath": "anna-1.wav", "text": "café"}


@pytest.fixture
def folder(tmp_path):
    """Two words, from 0.5 s to 1.12 s of 2.26 s."""
    write_tones(tmp_path / "anna-1.wav", [0.5, 1, 2, 1.0])
    return tmp_path


def load(path):
    return load_clips(read_manifest(path, 0), 0)


@pytest.mark.parametrize(
    "form",
    ["{}", "\ufeff{}\n", "{}\r\n", "{}\r", "\n \n{}\n\n", "\xa0{}\t\n"],
    ids=["no newline", "BOM", "CRLF", "CR", "blank lines", "spaces"],
)
def test_a_manifest_reads_the_same_however_it_was_saved(folder, form):
    (folder / "m.json").write_bytes(form.format(json.dumps(ROW, ensure_ascii=False)).encode())
    (clip,) = load(folder / "m.json")
    assert (clip.text, clip.speaker, clip.language, clip.seconds) == ("café", "anna", "en", 2.26)
    assert clip.speech == (approx((0.5, 1.12)),)


def test_any_space_in_a_text_is_one_plain_space(folder):
    assert load(write_manifest(folder, ROW | {"text": " twenty\xa0one\n days"}))[0].text == "twenty one days"


def test_an_absolute_path_a_speaker_and_a_language_are_taken(folder):
    (folder / "lists").mkdir()
    row = ROW | {"audio_filepath": str(folder / "anna-1.wav"), "speaker": 0, "lang": "fr-CA"}
    (clip,) = load(write_manifest(folder / "lists", row))
    assert (clip.speaker, clip.language) == ("0", "fr")


@pytest.mark.parametrize("code", ["en", "EN", "en_US", "eng"])
def test_each_code_for_english_is_scored_as_english(folder, code):
    assert load(write_manifest(folder, ROW | {"language": code}))[0].language == "en"


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({"duration": None}, 2.26),
        ({"duration": 2}, 2.26),
        ({"duration": 2260}, 2.26),
        ({"duration": "1.2"}, 1.2),
        ({"offset": 0, "duration": 2}, 2),
        ({"offset": 0.26}, 2),
    ],
)
def test_duration_cuts_an_excerpt_but_not_a_file_whose_length_was_rounded(folder, fields, seconds):
    assert load(write_manifest(folder, ROW | fields))[0].seconds == seconds


def test_rows_may_share_a_file_in_any_order_and_overlap(folder):
    write_tones(folder / "anna-1.wav", script := list(range(30)))
    spans = [(8.0, 2.0), (0.25, 3.0), (1.0, 0.5)]
    rows = [ROW | {"offset": offset, "duration": duration} for offset, duration in spans]
    whole = pcm(say(script))
    expected = {whole[round(a * 32000) : round((a + b) * 32000)] for a, b in spans}
    assert {clip.pcm for clip in load(write_manifest(folder, *rows))} == expected


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"audio_filepath": "anna-1.wav",', "not JSON"),
        ("[" * 50_000, "not JSON"),
        ("x" * 200_000, "over 100000 characters"),
        ("[]", "not an object"),
        (ROW | {"language": "English"}, "\"language\" is 'English'; give a code"),
        ({"text": "hello"}, '"audio_filepath" is missing'),
        ({"audio_filepath": "anna-1.wav"}, '"text" is missing'),
        (ROW | {"audio_filepath": "gone\0.wav"}, "no file"),
        (ROW | {"audio_filepath": "manifest.jsonl"}, "not audio"),
        (ROW | {"duration": "1,5"}, '"duration" is'),
        (ROW | {"offset": -1}, '"offset" is'),
        (ROW | {"offset": float("nan")}, '"offset" is'),
        (ROW | {"offset": 500}, "no audio there"),
        (ROW | {"offset": 1.5}, "silent"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_row_is_named_by_its_line(folder, row, cause):
    with pytest.raises(TuttiError, match=f"manifest.jsonl, line 3: .*{cause}"):
        load(write_manifest(folder, ROW, "", row))


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "no row with text"), (json.dumps(ROW).encode("utf-16"), "not UTF-8")]
)
def test_a_file_that_is_no_manifest_says_why(folder, data, cause):
    (folder / "m.json").write_bytes(data)
    with pytest.raises(TuttiError, match=cause):
        load(folder / "m.json")


def test_a_huge_manifest_is_sampled_from_end_to_end_in_bounded_memory(folder, monkeypatch):
    monkeypatch.setattr(manifest, "MOST_ROWS", 50)
    monkeypatch.setattr(clips, "MOST_AUDIO_S", 20)
    path = write_manifest(folder, *(ROW | {"text": f"{index} {'x' * 1000}"} for index in range(3000)))
    tracemalloc.start()
    rows = read_manifest(path, 0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    numbers = [int(row.text.split()[0]) for row in rows]
    assert len(rows) == 50 and min(numbers) < 500 and max(numbers) > 2500
    assert peak_bytes < path.stat().st_size / 2
    assert len(load_clips(rows, 0)) == 9


@pytest.mark.parametrize("gain", [1, 0.02])
def test_hiss_and_a_click_do_not_move_the_end_of_speech(gain):
    audio = say([1.0, 1, 2, 0.6, 3, 1.0])
    audio += np.random.default_rng(0).normal(0, 0.02, len(audio))
    audio[-4000:-3900] = 0.9
    assert find_speech(pcm(gain * audio)) == (approx((1, 1.62)), approx((2.36, 2.6)))


def voices(speakers, languages=("en",)):
    return [
        Clip(
            bytes([speaker + 1]) * 32000 * seconds,
            f"{speaker} {seconds}",
            str(speaker),
            language,
            ((0, seconds),),
        )
        for speaker in range(speakers)
        for language in [languages[speaker % len(languages)]]
        for seconds in (1, 2, 4)
    ]


def test_streams_get_their_own_speakers_and_staggered_starts():
    scripts = Planner(voices(8), Load(duration_s=20)).scripts(4)
    heard = [{utterance.text.split()[0] for utterance in script.utterances} for script in scripts]
    assert [len(each) for each in heard] == [2] * 4 and len(set().union(*heard)) == 8
    assert [script.start_s // 1.25 for script in scripts] == [0, 1, 2, 3]


def test_with_few_clips_streams_neither_loop_over_one_nor_share_an_order():
    clips = [replace(clip, speaker=clip.text) for clip in voices(2)]
    orders = [
        tuple(each.text for each in script.utterances[:6])
        for script in Planner(clips, Load(duration_s=30)).scripts(12)
    ]
    assert len(set(orders)) == 12 and {len(set(order)) for order in orders} == {6}


def test_a_stream_keeps_to_one_language():
    for script in Planner(voices(6, ("en", "fr")), Load(duration_s=60)).scripts(2):
        assert {("en", "fr")[int(each.text[0]) % 2] for each in script.utterances} == {script.language}


@pytest.mark.parametrize("frame_ms", [20, 100, 330])
def test_a_script_says_exactly_where_its_audio_has_speech(frame_ms):
    for script in Planner(voices(2), Load(duration_s=20, frame_ms=frame_ms)).scripts(3):
        audio = np.frombuffer(b"".join(script.frames), np.int16)
        edges = np.flatnonzero(np.diff(audio != 0, prepend=False, append=False)) / 16000
        assert edges == approx([at for each in script.utterances for at in (each.start_s, each.end_s)])
        assert len(audio) / 16000 == approx(20, abs=0.2)
        assert 1 <= script.seconds - edges[-1] < 3.5


def test_the_seed_alone_decides_the_scripts():
    first, again, other = (Planner(voices(4), Load(seed=seed)).scripts(2) for seed in (1, 1, 2))
    assert first == again != other


def test_a_run_too_short_for_any_clip_names_the_duration_needed():
    with pytest.raises(TuttiError, match="--duration-s to 2 or more"):
        Planner(voices(1), Load(duration_s=1.5))
