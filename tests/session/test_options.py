import pytest

from tests.fakes import ToneModel
from tutti.errors import OptionError
from tutti_server.batcher.records import ModelInfo
from tutti_server.session.options import MAX_HINT_CHARS, MAX_HINTS, Options
from tutti_server.session.parsing import parse_options

TONES = ToneModel.info


def test_no_options_are_the_defaults():
    assert parse_options([], [TONES]) == Options()


def test_options_as_people_write_them_are_understood():
    query = [("language", "EN_us"), ("hint", " New \t York "), ("hint", ""), ("hint", "New York")]
    options = parse_options(
        [*query, ("split_channels", "True"), ("channels", "2"), ("channels", "2")], [TONES]
    )
    assert options == Options(language="en", hint=("New York",), split_channels=True, channels=2)


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ([("samplerate", "8000")], "unknown option 'samplerate'.*sample_rate"),
        ([("sample_rate", "7")], "sample_rate 7 is outside 8000-192000"),
        ([("sample_rate", "16k")], "sample_rate '16k' is not valid"),
        ([("encoding", "speex")], "encoding 'speex' is not valid.*pcm_s16le"),
        ([("encoding", "opus"), ("channels", "3")], "an Opus packet has 1 or 2 channels"),
        ([("max_segment_s", "nan")], "max_segment_s nan is outside"),
        ([("partial_ms", "-1")], "partial_ms -1 is outside"),
        ([("channels", "1"), ("channels", "2")], "channels is given twice"),
        ([("language", "ja")], "cannot be held to language 'ja'; use one of en, fr"),
        ([("hint", "x" * (MAX_HINT_CHARS + 1))], f"longer than {MAX_HINT_CHARS}"),
        ([("hint", str(number)) for number in range(MAX_HINTS + 1)], f"limit of {MAX_HINTS}"),
    ],
)
def test_a_bad_option_is_named_with_the_way_out(query, words):
    with pytest.raises(OptionError, match=words):
        parse_options(query, [TONES])


@pytest.mark.parametrize("option", [("language", "en"), ("hint", "Tutti"), ("max_segment_s", "25")])
def test_b8_an_option_that_the_model_cannot_honour_is_refused(option):
    with pytest.raises(OptionError, match="plain"):
        parse_options([option], [ModelInfo("plain", max_audio_s=20)])
