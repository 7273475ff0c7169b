"""The options `replace` and `spoken_punctuation`."""

import pytest

from tutti.errors import OptionError
from tutti.events import Word
from tutti_server.batcher.records import ModelInfo
from tutti_server.recognition.records import join
from tutti_server.session.options import Options
from tutti_server.session.parsing import parse_options
from tutti_server.text.formatting import format_partial, format_words

ENTRIES = (
    "cube control:kubectl",
    "cube:Cube",
    "york:New York",
    "jon:John",
    "you know:",
    "dr. smyth:Dr. Smith",
    "gpt four:GPT Four",
    "the site:https://example.com",
    "北经:北京",
    "et cetera:etc.",
)


def said(text):
    return [Word(word, n, n + 1, 1 - n / 10) for n, word in enumerate(text.split())]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Run Cube Control, then cube-control.", "Run kubectl, then kubectl."),
        ('Say "cube, control" twice', 'Say "kubectl" twice'),
        ("A cube. Control the cubes.", "A Cube. Control the cubes."),
        ("York is not New York.", "New York is not New York."),
        ("Jon's friend Jonathan", "John's friend Jonathan"),
        ("It is you know fine.", "It is fine."),
        ("It is fine, you know. Eggs et cetera.", "It is fine. Eggs etc."),
        ("Ask Dr. Smyth about the site.", "Ask Dr. Smith about https://example.com."),
        ("Is GPT four worth four dollars?", "Is GPT Four worth $4?"),
        ("去 北 经", "去北京"),
    ],
)
def test_whole_words_and_phrases_are_replaced_whatever_their_case(text, expected):
    assert join(format_words(said(text), Options(language="en", numerals=True, replace=ENTRIES))) == expected


def test_a_replacement_has_the_times_of_what_was_heard():
    words = format_words(said("use cube control in york"), Options(replace=ENTRIES))
    assert [(w.word, w.start, w.end, w.confidence) for w in words[1:]] == [
        ("kubectl", 1, 3, 0.8),
        ("in", 3, 4, 0.7),
        ("New", 4, 4.5, 0.6),
        ("York", 4.5, 5, 0.6),
    ]


def test_a_replacement_keeps_its_case_after_a_spoken_full_stop():
    options = Options(language="en", replace=ENTRIES, spoken_punctuation=True)
    assert join(format_words(said("Done period cube control works"), options)) == "Done. kubectl works"


def test_the_start_of_a_phrase_is_not_stable():
    assert format_partial(said("now run cube con"), 3, Options(replace=ENTRIES)) == (
        "now run Cube con",
        "now run",
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hello comma how are you question mark", "hello, how are you?"),
        ("Hello, comma, how are you? Question mark.", "Hello, how are you?"),
        (
            "Dear Ann. Comma. New paragraph. Thanks, full stop. see you period",
            "Dear Ann,\n\nThanks. See you.",
        ),
        ("Buy these, colon, eggs, new line, milk. Period. Period.", "Buy these: eggs\nMilk."),
        ("Yes. Comma. And no. New line.", "Yes, and no.\n"),
        ("It is at 3 p.m., comma, I think", "It is at 3 p.m., I think"),
        ("New paragraph. Next.", "\n\nNext."),
        ("Comma, and so on.", ", and so on."),
        ("Take vitamin A comma thanks for your time period", "Take vitamin A, thanks for your time."),
        ("It is a time period that ends.", None),
        ("A period of rest, my last period, colon cancer, a new line of credit.", None),
    ],
)
def test_spoken_marks_take_the_place_of_the_models_own(text, expected):
    options = Options(language="en", spoken_punctuation=True)
    assert join(format_words(said(text), options)) == (expected or text)
    assert format_partial(said(text), 0, options)[0] == (expected or text)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ([("replace", "kubectl")], "replace 'kubectl'.*no colon"),
        ([("replace", " :x")], "replace.*no word"),
        ([("replace", "a:\x1b[0m")], "replace.*control character"),
        ([("replace", "a b:x"), ("replace", "A-B:y")], "replace 'A-B:y'.*same words"),
        ([("replace", "a:" + "x" * 99)], "replace.*100 characters"),
        ([("replace", f"a{n}:x") for n in range(201)], "replace.*limit of 200"),
        ([("spoken_punctuation", "true"), ("language", "fr")], "spoken_punctuation.*'fr'"),
        ([("redact", "identifiers,phi")], "redact 'phi'"),
        ([("redact", "")], "redact ''"),
        ([("redact", "names")], "redact=names.*--entity-model"),
        ([("redact", "identifiers"), ("languages", "fr")], "redact.*English only"),
    ],
)
def test_a_bad_value_is_refused_by_name(query, message):
    with pytest.raises(OptionError, match=message):
        parse_options(query, [ModelInfo("m", languages=frozenset({"en", "fr"}))])
