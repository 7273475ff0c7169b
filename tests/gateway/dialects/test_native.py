import json

import pytest

from tests.gateway.dialects.tools import record_rows, tones
from tests.wire import FINALIZE, exchange, of_type, text_of
from tutti_server.session.options import MAX_HINT_CHARS, MAX_HINTS


def configure(**changes):
    return json.dumps({"type": "configure"} | changes)


async def test_configure_takes_effect_in_order_with_the_audio_and_carries_the_most_hints(fake):
    rows, hints = (
        record_rows(fake),
        [f"{number}".rjust(MAX_HINT_CHARS, "\u044f") for number in range(MAX_HINTS)],
    )
    messages = [tones(1), FINALIZE, configure(language="fr", hint=hints), tones(2)]
    events = await exchange(fake, messages, partial_ms=0)
    [answer] = of_type(events, "configured")
    assert (answer["language"], answer["hint"], text_of(events)) == ("fr", hints, "w1 w2")
    assert [(row.language, list(row.hints)) for row in (rows[0], rows[-1])] == [(None, []), ("fr", hints)]


@pytest.mark.parametrize(
    ("changes", "named"), [({"sample_rate": 8000}, "sample_rate"), ({"endpoint_ms": "\ud800"}, "endpoint_ms")]
)
async def test_a_bad_configure_is_named_and_leaves_the_session_as_it_was(fake, changes, named):
    rows = record_rows(fake)
    events = await exchange(fake, [configure(language="fr", **changes), tones(1)])
    [error] = of_type(events, "error")
    assert (error["code"], error["fatal"]) == ("bad_option", False) and named in error["message"]
    assert (text_of(events), {row.language for row in rows}) == ("w1", {None})
