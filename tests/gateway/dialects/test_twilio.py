"""The sample bridge, called with the messages that Twilio documents for Media Streams."""

import asyncio
import base64
import json
import sys

import pytest
from websockets.asyncio.client import connect

from tests.gateway.dialects.tools import g711, send
from tests.wire import chunks, wer

STREAM, CALL, ACCOUNT = (prefix + "0" * 32 for prefix in ("MZ", "CA", "AC"))
FRAME_BYTES, SILENCE = 160, b"\xff"


@pytest.fixture
async def bridge(server):
    command = sys.executable, "-m", "tutti.samples.twilio_bridge", server.url, "0"
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    yield process
    process.kill()
    await process.wait()


def media(audio, track):
    for index, frame in enumerate(chunks(audio, FRAME_BYTES)):
        payload = base64.b64encode(frame).decode()
        yield (
            "media",
            {"track": track, "chunk": str(index + 1), "timestamp": str(20 * index), "payload": payload},
        )


async def test_the_bridge_prints_the_callers_turns_and_clears_the_agents_audio(bridge, samples):
    caller, agent, farewell = sorted(samples, key=lambda clip: clip.row["duration"])[:3]
    call = {"accountSid": ACCOUNT, "callSid": CALL}
    media_format = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
    start = {"streamSid": STREAM, "tracks": ["inbound", "outbound"], "mediaFormat": media_format}
    events = [
        ("start", call | start | {"customParameters": {}}),
        *media(g711(agent, "mulaw"), "outbound"),
        ("mark", {"name": "greeting"}),
        *media(g711(caller, "mulaw"), "inbound"),
        ("dtmf", {"track": "inbound_track", "digit": "#"}),
        *media(SILENCE * 800 + g711(farewell, "mulaw"), "inbound"),
        ("stop", call),
    ]
    messages = [
        {"event": kind, "sequenceNumber": str(number), "streamSid": STREAM, kind: body}
        for number, (kind, body) in enumerate(events, 1)
    ]
    async with asyncio.timeout(120):
        port = int((await bridge.stdout.readline()).split()[-1])
        async with connect(f"ws://127.0.0.1:{port}", proxy=None) as twilio:
            await send(twilio, {"event": "connected", "protocol": "Call", "version": "1.0.0"}, *messages)
            assert json.loads(await twilio.recv()) == {"event": "clear", "streamSid": STREAM}
        for clip in (caller, farewell):
            sid, _, text = (await bridge.stdout.readline()).decode().partition(" ")
            assert sid == CALL and wer(clip.text, text) < 20
