"""Audio that is held up on its way, in the protocols that have no word for it."""

import asyncio

import pytest

from tests.gateway.dialects.tools import CLOSE, COMPLETED, RAW, append, dial, send, tones, transcripts
from tests.wire import chunks, of_type, read_until

pytestmark = pytest.mark.slow

#: In the middle of the second word.
CUT_S = 0.5


def ends_of(messages):
    return [
        (each["transcript"], each["trigger"]) for each in of_type(messages, "TurnInfo") if "trigger" in each
    ]


async def stalled(server, path, rate, wrap=bytes, until=None, **query):
    audio, cut = tones(1, 2, 3, 1.0, rate=rate), 2 * round(CUT_S * rate)
    async with dial(server, path, **query) as socket:
        await send(socket, *map(wrap, chunks(audio[:cut], 640)))
        await asyncio.sleep(2)
        await send(socket, *map(wrap, chunks(audio[cut:], 640)), *([] if until else [CLOSE]))
        return await read_until(socket, until)


async def test_a_stall_of_two_seconds_inside_a_word_changes_nothing(fake):
    live, flux, realtime = await asyncio.gather(
        stalled(fake, "/v1/listen", 16_000, **RAW),
        stalled(fake, "/v2/listen", 16_000, **RAW),
        stalled(fake, "/v1/realtime", 24_000, append, COMPLETED),
    )
    assert transcripts(live) == [text for text, _ in ends_of(flux)] == ["w1 w2 w3"]
    assert realtime[-1]["transcript"] == "w1 w2 w3"


async def test_flux_says_that_a_long_stall_ended_the_turn_by_timeout(fake):
    async with dial(fake, "/v2/listen", **RAW) as socket:
        await send(socket, *chunks(tones(1, 2), 640))
        while not (ends := ends_of(await read_until(socket, "TurnInfo"))):
            pass
    assert ends == [("w1 w2", "timeout")]
