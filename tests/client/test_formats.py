import json
import re
from dataclasses import replace
from itertools import pairwise
from random import Random

import av
import pytest

from tutti import Final, Word
from tutti.formats import LINE_CHARS, LONGEST_CUE_S, Formatter, render
from tutti.scripts import width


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


def spoken_by(speakers, said):
    return replace(
        said, words=tuple(replace(w, speaker=s) for w, s in zip(said.words, speakers, strict=True))
    )


def cues_of(srt):
    """Each cue's start, end and lines."""
    for block in srt.strip().split("\n\n"):
        _, times, *lines = block.split("\n")
        start, end = (
            int(time[3:5]) * 60 + float(time[6:].replace(",", ".")) for time in times.split(" --> ")
        )
        yield start, end, lines


def test_both_sides_of_a_call_make_one_dialogue_with_whole_sentences():
    finals = [
        final("Mm-hm.", 1.0, channel=1),
        final("Hello. How can I", 0, channel=0),
        final("I lost my card.", 4, channel=1),
        final("help you?", 2.2, channel=0),
        final("It is blue.", 6.2, channel=1),
        final("I see.", 8, channel=0),
    ]
    assert "".join(render(finals, "paragraphs", ["Agent"])) == (
        "[Agent] Hello. How can I help you?\n\n"
        "[channel 1] Mm-hm.\n\n"
        "[channel 1] I lost my card. It is blue.\n\n"
        "[Agent] I see.\n"
    )


def test_a_paragraph_ends_at_a_long_pause_or_at_a_sentence_once_it_is_long():
    finals = final("We met and"), final("talked.", 4), final("Then we ate.", 5), final("Next day.", 9)
    assert document("paragraphs", *finals) == "We met and talked. Then we ate.\n\nNext day.\n"
    paragraphs = document("paragraphs", final(" ".join(["It goes on."] * 300))).split("\n\n")
    assert len(paragraphs) == 4 and all(each.strip().endswith("on.") for each in paragraphs)


def test_a_speaker_who_takes_over_inside_a_final_gets_a_label():
    said = spoken_by([0, 0, 1, 1], final("Any questions? Yes, one."))
    assert document("text", said) == "[speaker 0] Any questions?\n[speaker 1] Yes, one.\n"
    assert document("paragraphs", said) == "[speaker 0] Any questions?\n\n[speaker 1] Yes, one.\n"
    assert "\n[speaker 1] Yes, one.\n" in document("srt", said)
    assert "\n<v channel 1, speaker 1>Yes, one.\n" in document("vtt", replace(said, channel=1))
    assert document("text", replace(final("Hi."), words=(), speaker=2)) == "[speaker 2] Hi.\n"


def test_a_channel_name_stays_text_and_a_long_one_is_refused():
    said, names = [final("Hi.", channel=0)], ["<b>\n\n-->{&\x1b"]
    assert "<v &lt;b&gt; --&gt;{&amp;>Hi." in "".join(render(said, "vtt", names))
    assert "".join(render(said, "srt", names)).endswith("\n[\u2039b\u203a --\u203a(&] Hi.\n\n")
    with pytest.raises(ValueError, match="over 24 characters"):
        Formatter("srt", ["x" * 25])


def test_a_sentence_that_was_cut_is_one_cue_and_a_cue_stays_up_into_a_pause():
    finals = final("I think you all", step_s=0.2), final("know.", 1.4), final("Yes.", 9), final("No.", 20)
    assert list(cues_of(document("srt", *finals))) == [
        (0, 1.8, ["I think you all know."]),
        (9, 10, ["Yes."]),
        (20, 21, ["No."]),
    ]


@pytest.mark.parametrize("format", ["text", "jsonl", "srt", "vtt"])
@pytest.mark.parametrize("channel", [None, 1])
def test_by_default_no_final_waits_for_the_next(format, channel):
    formatter = Formatter(format)
    for each in conversation(Random(2), 20, [channel]):
        written = formatter.add(each) + ("" if channel is None else formatter.flush(each.end))
        assert written.count("x") >= each.text.count("x") and formatter.flush() == ""


def test_a_cue_that_is_written_at_once_ends_with_its_final():
    formatter = Formatter("srt")
    assert formatter.add(final("I think")) == "1\n00:00:00,000 --> 00:00:00,800\nI think\n\n"
    assert formatter.add(final("so.", 0.8)) == "2\n00:00:00,800 --> 00:00:01,200\nso.\n\n"


def test_a_line_has_the_text_of_its_final_whatever_the_words_are():
    assert Formatter("text").add(replace(final("Good day."), text="Guten Tag.")) == "Guten Tag.\n"


def test_cues_and_their_lines_part_at_phrases():
    text = (
        "When the train finally arrived at the station, the people on the platform picked up their bags "
        "and walked to the doors of the nearest carriage."
    )
    assert [lines for *_, lines in cues_of(document("srt", final(text, step_s=0.3)))] == [
        ["When the train finally arrived", "at the station,"],
        ["the people on the platform", "picked up their bags"],
        ["and walked to the doors", "of the nearest carriage."],
    ]


def conversation(random, count, channels=(None,)):
    time = 0.0
    for _ in range(count):
        words = ["x" * random.randint(1, 11) + random.choice("     ,.") for _ in range(random.randint(7, 30))]
        said = final(" ".join(map(str.strip, words)), time, 0.3, random.choice(channels))
        yield spoken_by([random.choice([0, 0, 15])] * len(words), said)
        time = said.end + random.choice([0, 0.3, 0.6, 3])


@pytest.mark.parametrize("seed", range(5))
def test_labelled_cues_fit_their_lines_leave_no_scraps_and_can_be_read(seed):
    finals = list(conversation(Random(seed), 40, [0, 1]))
    cues = list(cues_of("".join(render(finals, "srt", ["Agent"]))))
    texts = [" ".join(lines).split("] ")[-1] for *_, lines in cues]
    assert " ".join(texts) == " ".join(each.text for each in finals)
    assert all(len(lines) <= 2 and max(map(len, lines)) <= LINE_CHARS for *_, lines in cues)
    assert all(" " in text for text in texts)
    for ((start, end, _), (following, *_)), text in zip(pairwise(cues), texts, strict=False):
        assert min(start + max(len(text) / 15, 1), following) - 0.002 <= end <= following


@pytest.mark.parametrize("format", ["text", "paragraphs", "srt"])
@pytest.mark.parametrize("channels", [[None], [0, 1]])
def test_a_document_streams_and_is_the_same_whenever_it_is_flushed(format, channels):
    finals = list(conversation(Random(1), 150, channels))
    formatter, whole, written, added = Formatter(format, join=True), document(format, *finals), "", 0
    for each in finals:
        written += formatter.flush(each.start) + formatter.add(each)
        added += each.text.count("x")
        assert added - written.count("x") < 1500
    assert written + formatter.flush() == whole


@pytest.mark.parametrize("format", ["paragraphs", "srt"])
def test_speech_with_no_stop_or_pause_is_not_held_without_end(format):
    formatter = Formatter(format, join=True)
    written = "".join(formatter.add(final(" ".join(["word"] * 25), 10 * n)) for n in range(80))
    assert written.count("word") > 1300


@pytest.mark.parametrize("line_chars", [28, 60])
@pytest.mark.parametrize("channels", [[None], [0, 1]])
def test_lines_have_the_length_asked_for_and_a_label_shows_only_where_the_voice_changes(line_chars, channels):
    finals = list(conversation(Random(3), 40, channels))
    names = {f"{side}{n}": f"Voice {side}{n}" for side in ("", "0:", "1:") for n in (0, 15)}
    srt, vtt = (
        "".join(render(finals, f, speaker_names=names, line_chars=line_chars)) for f in ("srt", "vtt")
    )
    cues, voices = [lines for *_, lines in cues_of(srt)], re.findall("<v (.*?)>", vtt)
    assert line_chars - 4 < max(len(line) for lines in cues for line in lines) <= line_chars
    for lines, voice, last in zip(cues, voices, [None, *voices], strict=False):
        assert lines[0].startswith(f"[{voice}]") if voice != last else "[" not in lines[0]
    assert len(cues) == len(voices) > srt.count("[")
    with pytest.raises(ValueError, match="outside 16-120"):
        Formatter("srt", line_chars=5)


def unspaced(words, start=0.0, *, timed=True):
    said = replace(final(" ".join(words), start, 0.1), text="".join(words))
    return said if timed else replace(said, words=())


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "今天早上雨停了，街道已经干了。她说：「我们去市场买一点新鲜的蔬菜和水果吧。」然后大家一起出门了。",  # noqa: RUF001
        "今朝は雨が早くやんで、古い町の通りはもうすっかり乾いています。「コーヒーをちょっと飲みましょう」と彼女は言った。",
        "เมื่อเช้านี้ฝนหยุดตกแล้วและถนนในเมืองเก่าก็แห้งเรียบร้อยแล้วเราจึงเดินไปตลาดเพื่อซื้อผักและผลไม้สดด้วยกัน",
    ],
    ids=["zh", "ja", "th"],
)
def test_a_script_without_spaces_fills_its_lines_by_width_and_breaks_where_it_may(text, timed):
    said = unspaced(list(text), timed=timed)
    lines = [line for *_, lines in cues_of("".join(render([said], "srt", line_chars=24))) for line in lines]
    assert "".join(lines) == text and 16 < max(map(width, lines)) <= 24
    assert not any(
        re.search("^[\uff0c。、」ーっょาะ\u0e31\u0e34-\u0e3a\u0e47-\u0e4c]|[「เแไใโ]$", line)
        for line in lines
    )
    assert document("paragraphs", said) == text + "\n"


def test_finals_are_joined_with_a_space_only_where_their_script_has_one():
    texts = [["好"], ["我用", "iPhone ", "15", "了。"], ["对。"], ["Yes."], ["「はい」"], ["ครับ"], ["ค่ะ"]]
    finals = [unspaced(words, at) for at, words in enumerate(texts)]
    assert document("paragraphs", *finals) == "好我用iPhone 15了。对。 Yes. 「はい」 ครับ ค่ะ\n"


def test_right_to_left_text_parts_at_its_own_stops_and_keeps_its_direction_behind_a_label():
    question, answer = "هل وصلت إلى المحطة القديمة هذا الصباح؟", "نعم وصلت قبل ساعة كاملة من موعد القطار."
    said = replace(final(f"{question} {answer}", step_s=0.3), speaker=0)
    first, second = (" ".join(lines) for *_, lines in cues_of(document("srt", said)))
    assert (first, second) == (f"\u200f[speaker 0] {question}\u200f", f"{answer}\u200f")
    assert document("paragraphs", said).startswith("\u200f[speaker 0] ")
    assert "\u200f" not in document("vtt", said) + document("text", said)
