"""The native protocol with no client in between, and scoring."""

import asyncio
import json
from urllib.parse import urlencode

import jiwer
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed
from whisper_normalizer.english import EnglishTextNormalizer

FINALIZE, END = '{"type":"finalize"}', '{"type":"end"}'

normalize = EnglishTextNormalizer()


def dial(server, headers=None, socket_options=None, **options):
    url = f"{server.url}/v1/stream?{urlencode(options, doseq=True)}"
    patient = {"proxy": None, "open_timeout": 60, "max_queue": None}
    return connect(url, additional_headers=headers, **patient | (socket_options or {}))


async def read_until(socket, kind=None):
    """The events up to the first of this type, or else to the close."""
    events = []
    try:
        while not events or events[-1]["type"] != kind:
            events.append(json.loads(await socket.recv()))
    except ConnectionClosed:
        assert kind is None, f"closed before {kind}: {events[-3:]}"
    return events


async def exchange(server, messages, *, gap_s=0.0, headers=None, **options):
    """Send the messages and `end`, and return every event."""
    async with dial(server, headers, **options) as socket:
        reading = asyncio.create_task(read_until(socket))
        started = asyncio.get_running_loop().time()
        for index, message in enumerate([*messages, END]):
            await asyncio.sleep(started + index * gap_s - asyncio.get_running_loop().time())
            await socket.send(message)
        return await reading


def chunks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def text_of(events):
    return " ".join(event["text"] for event in of_type(events, "final") if event["text"])


def wer(references, hypotheses):
    """In percent, over one text or a list of them."""
    if isinstance(references, str):
        references, hypotheses = [references], [hypotheses]
    return 100 * jiwer.wer([normalize(text) for text in references], [normalize(text) for text in hypotheses])
