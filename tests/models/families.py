"""What every family of models must do."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from unittest.mock import patch

import numpy as np

from tests.servers import local_server
from tests.wire import exchange, of_type
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.records import SAMPLE_RATE, Row
from tutti_server.gateway import service


def mixed_rows(samples):
    """Long and short, loud and quiet, and next to nothing."""
    first, second = samples[1].audio, samples[4].audio
    audios = [first, second[: SAMPLE_RATE // 2], second / 30, np.zeros(SAMPLE_RATE, np.float32), first[:7]]
    return [Row(audio) for audio in audios]


def alone_and_together(model, rows):
    """The rows' transcripts one at a time, and from a batch that runs at once on another thread."""
    with ThreadPoolExecutor(1) as pool:
        together = pool.submit(model.transcribe, rows)
        return [model.transcribe([row])[0] for row in rows], together.result()


async def two_sessions(model, clips, options=({}, {})):
    """Each session's finals, having checked that the two shared a batch."""
    # The window outlasts any delay between the two, and the second row closes it.
    settings = {"batch_rows": 2, "batch_ms": 600_000, "batch_window_ms": 3000}
    async with AsyncExitStack() as stack:
        # Warming up would take longer than the test, for timings that these settings override.
        stack.enter_context(patch.object(service, "time_engine", return_value=[Cost(0.1, 0.1, 0.1)]))
        server = await stack.enter_async_context(local_server(model, vad="silero", **settings))
        sessions = [
            exchange(server, [clip.pcm], partial_ms=0, endpoint_ms=2000, **own)
            for clip, own in zip(clips, options, strict=True)
        ]
        events = await asyncio.gather(*sessions)
        assert (await server.status())["batches"]["multi_session"] >= 1
    assert not [error for own in events for error in of_type(own, "error")]
    return [of_type(own, "final") for own in events]


def assert_timed(final):
    """The words are the text, in order, inside the segment."""
    words = final["words"]
    assert " ".join(word["word"] for word in words) == final["text"]
    times = [final["start"], *(word[edge] for word in words for edge in ("start", "end")), final["end"]]
    assert times == sorted(times)
    assert all(0 < word["confidence"] <= 1 for word in words)
