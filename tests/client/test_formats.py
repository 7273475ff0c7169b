import json
import re
from itertools import pairwise
from random import Random

import av
import pytest

from tutti import Final, Word
from tutti.formats import LINE_CHARS, LONGEST_CUE_S, render


def final(text, start=0.0, step_s=0.4, channel=None):
    words = [
        Word(word, start + n * step_s, start + (n + 1) * step_s, 1) for n, word in enumerate(text.split(" "))
    ]
    return Final(
        segment=0,
        text=text,
        start=start,
        end=words[-1].end,
        words=tuple(words),
        reason="end",
        channel=channel,
    )


def document(format, *finals):
    return "".join(render(finals, format))


def test_each_format_has_its_standard_shape_and_only_json_keeps_an_empty_final():
    finals = final(""), final("Good morning, all.", 3599.9996)
    assert document("text", *finals) == "Good morning, all.\n"
    assert document("srt", *finals) == "1\n01:00:00,000 --> 01:00:01,200\nGood morning, all.\n\n"
    assert document("vtt", *finals) == "WEBVTT\n\n01:00:00.000 --> 01:00:01.200\nGood morning, all.\n\n"
    assert [json.loads(line)["text"] for line in document("jsonl", *finals).splitlines()] == [
        "",
        finals[1].text,
    ]


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize("seed", range(10))
def test_cues_are_short_in_order_and_hold_every_word(tmp_path, format, seed):
    random = Random(seed)
    text = " ".join("x" * random.randint(1, 12) + random.choice(["", "", "", ",", "."]) for _ in range(60))
    path = tmp_path / f"a.{format}"
    path.write_text(document(format, final(text, step_s=random.uniform(0.1, 1.5))))
    with av.open(str(path)) as container:
        cues = [(each.pts, each.duration, bytes(each).decode()) for each in container.demux() if each.size]
    assert " ".join(body for *_, body in cues).split() == text.split()
    assert all(a[0] + a[1] <= b[0] for a, b in pairwise(cues))
    for _, duration_ms, body in cues:
        assert 0 < duration_ms <= LONGEST_CUE_S * 1000
        assert len(body.splitlines()) <= 2 and max(map(len, body.splitlines())) <= LINE_CHARS


def test_a_long_final_is_parted_at_the_end_of_a_sentence():
    first, second = (
        "The rain stopped early this morning.",
        "The streets of the old town are dry again, and the market is open.",
    )
    assert f"\n{first}\n\n2\n" in document("srt", final(f"{first} {second}", step_s=0.3))


def test_overlapping_channels_come_out_in_the_order_of_time():
    text = document("vtt", final("yes", 2, channel=1), final(" ".join(["word"] * 40), channel=0))
    starts = re.findall(r"^(\S+) -->", text, re.MULTILINE)
    assert len(starts) > 2 and starts == sorted(starts)
    assert "<v channel 1>yes" in text


def test_text_stays_text():
    hostile = final("<i>a</i> & {\\an8} --> \x1b[2J\n\n\x9b\u2028\x7f b")
    assert "&lt;i&gt;a&lt;/i&gt; &amp;" in document("vtt", hostile)
    assert not re.search(r"[<{]", document("srt", hostile))
    for format in ("text", "jsonl", "srt", "vtt"):
        text = document(format, hostile)
        assert not re.search("[\x1b\x9b\u2028\x7f]", text)
        assert format == "jsonl" or text.count("-->") == 1
    assert json.loads(document("jsonl", hostile))["text"] == hostile.text


def test_a_script_without_spaces_gains_none_and_a_model_without_word_times_gets_cues():
    words = tuple(Word(word, n, n + 1, 1) for n, word in enumerate(["今日", "は", "晴れ"]))
    span = {"segment": 0, "start": 0, "end": 3, "reason": "end"}
    assert "\n今日は晴れ\n" in document("srt", Final(text="今日は晴れ", words=words, **span))
    assert "00:00:03,000\nno times\n" in document("srt", Final(text="no times", words=(), **span))
