"""Our own parsers take anything: they answer with a value or with their own error, briefly."""

import tracemalloc
from random import Random

import pytest

from tests.fakes import ToneModel
from tutti.errors import OptionError
from tutti_server.gateway.access.keys import Keys
from tutti_server.gateway.dialects.native import parse_control
from tutti_server.gateway.settings import Limits, Settings
from tutti_server.gateway.streams.inbox import Control
from tutti_server.session.options import Options
from tutti_server.session.parsing import parse_options
from tutti_server.session.session import Session
from tutti_server.session.vad.detectors import VADS

PIECES = [
    *'{}[]",:\\.-_ \t\n\0é٣²\ud800\U0001f600',
    *("0", "1", "-1", "8000", "1e999", "nan", "inf", "9" * 5000, "1_0", "0x10", "true", "null"),
    *('"type"', '"end"', '"finalize"', "en", "mulaw", "tutti.", "[" * 2000, '{"a":' * 700),
]


def mutate(random, text):
    for _ in range(random.randint(0, 3)):
        start = random.randint(0, len(text))
        text = text[:start] + random.choice(PIECES) + text[start + random.choice([0, 1, 99]) :]
    return text


def test_any_query_gives_options_that_a_session_can_run_or_a_short_error():
    random, accepted = Random(1), 0
    valid = vars(Options()) | {"language": "en", "hint": "word"}
    for _ in range(5000):
        pairs = random.choices(list(valid.items()), k=random.randint(1, 3))
        query = [
            (mutate(random, n) if random.random() < 0.1 else n, mutate(random, str(v))) for n, v in pairs
        ]
        try:
            options = parse_options(query, [ToneModel.info])
        except OptionError as error:
            assert len(str(error).encode()) < 600
        else:
            accepted += 1
            session = Session("s", options, [ToneModel.info], VADS["loudness"])
            silence = {"mulaw": b"\xff", "alaw": b"\xd5"}.get(options.encoding, b"\0")
            assert (session.feed(silence * 999, 0) + session.end())[-1].type == "done"
    assert 200 < accepted < 4000


def test_any_text_message_gives_a_control_or_a_short_error():
    random, outcomes = Random(2), set()
    for _ in range(20_000):
        try:
            outcomes.add(
                parse_control(mutate(random, random.choice(['{"type":"end"}', '{"type":[]}'])), 4096)
            )
        except ValueError as error:
            assert len(str(error).encode()) < 600 and "as binary" in str(error)
    assert Control.END in outcomes


@pytest.mark.parametrize("text", ["[" * 4096, '{"a":' * 800, "[" * 2**24, '"' + "a" * 2**24], ids=len)
def test_oversize_and_deeply_nested_messages_are_refused_in_little_memory(text):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"longer than|not JSON"):
            parse_control(text, Limits().control_chars)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_no_changed_token_or_key_is_accepted():
    random, keys = Random(3), Keys(Settings(api_key=("the-key",)))
    secrets = ["the-key", keys.identify("the-key", 0).token(1000)]
    for _ in range(10_000):
        secret = mutate(random, random.choice(secrets))
        assert (keys.identify(secret, 0) is not None) == (secret in secrets)
