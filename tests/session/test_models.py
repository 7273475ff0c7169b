"""Options against several models, and the models that they leave."""

from string import ascii_letters
from urllib.parse import parse_qsl

import pytest

from tutti.errors import OptionError
from tutti_server.batcher.records import ModelInfo
from tutti_server.recognition.candidates import candidates
from tutti_server.session.parsing import parse_options, reconfigured

FIRST = ModelInfo(
    "first",
    languages=frozenset({"en", "es", "mt"}),
    takes_hints=True,
    hint_alphabet=frozenset(ascii_letters),
    expect_languages=frozenset({"en"}),
    embeds_speakers=True,
)
SECOND = ModelInfo(
    "second", languages=frozenset({"en", "es", "ar", "zh", "zh-Hant"}), takes_hints=True, translates=True
)
BOTH = [FIRST, SECOND]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", [0, 1]),
        ("language=es", [0]),
        ("language=zh-TW&hint=台北", [1]),
        ("languages=en,es", [0]),
        ("languages=ar, zh&speakers=true", [1]),
        ("languages=zh&languages=EN-us", [0, 1]),
        ("languages=zh,en&language=zh", [1]),
        ("model=second&language=en&redact=numbers", [1]),
        ("model=first", [0]),
        ("language=es&translate=en", [0]),
    ],
)
def test_options_leave_the_models_that_may_write(query, expected):
    assert candidates(BOTH, parse_options(parse_qsl(query), BOTH)) == expected


@pytest.mark.parametrize(
    ("query", "option"),
    [
        ("model=third", "model"),
        ("model=first&language=zh", "language"),
        ("languages=en,xx", "languages"),
        ("languages=en,es&language=ar", "language"),
        ("translate=fr", "translate"),
        ("translate=en&model=first", "translate"),
        ("translate=en&language=mt", "translate"),
        ("hint=台北", "hint"),
        ("language=ar&expect=digits", "expect"),
        ("model=second&language=en&expect=digits", "expect"),
        ("language=zh&numerals=true", "numerals"),
    ],
)
def test_an_option_that_no_model_can_honour_is_refused_by_name(query, option):
    with pytest.raises(OptionError, match=option) as refusal:
        parse_options(parse_qsl(query), BOTH)
    assert refusal.value.option == option


def test_redaction_needs_english_among_the_languages_that_may_be_spoken():
    for query in ("redact=numbers", "redact=numbers&languages=zh,en"):
        assert parse_options(parse_qsl(query), BOTH).redact == ("numbers",)
    with pytest.raises(OptionError, match="language=en"):
        parse_options(parse_qsl("redact=numbers&language=zh"), BOTH)


def test_chinese_keeps_its_script_only_if_traditional():
    typed = ["zh-TW", "zh_HK", "zh-Hant-CN", "zh-Hant", "zh-CN", "ZH", "zh-Hans-HK"]
    codes = [parse_options([("language", code)], BOTH).language for code in typed]
    assert codes == ["zh-Hant"] * 4 + ["zh"] * 3


def test_configure_changes_the_languages():
    options = reconfigured(parse_options([], BOTH), {"languages": ["zh-TW", "en"]}, BOTH)
    assert options.languages == ("zh-Hant", "en")
    assert reconfigured(options, {"languages": None}, BOTH).languages == ()
