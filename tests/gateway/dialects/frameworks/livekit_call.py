"""LiveKit's Deepgram plugin, live and prerecorded. As a program: URL KEY TURN.pcm..., printing JSON."""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp
from livekit import rtc
from livekit.plugins import deepgram

from tests.gateway.dialects.frameworks.loopback import allow_only_loopback


def described(event):
    if not event.alternatives:
        return {"type": event.type.value}
    best = event.alternatives[0]
    heard = {"text": best.text, "confidence": best.confidence, "words": list(best.words or ())}
    return {"type": event.type.value, "request_id": event.request_id} | heard


async def main(url, key, *turns):
    allow_only_loopback()
    audio = [rtc.AudioFrame(pcm := Path(turn).read_bytes(), 16_000, 1, len(pcm) // 2) for turn in turns]
    async with aiohttp.ClientSession() as http:
        stt = deepgram.STT(api_key=key, base_url=f"{url}/v1/listen", http_session=http)
        assert stt._opts.endpoint_url.startswith("ws://127.0.0.1:"), stt._opts.endpoint_url
        stream = stt.stream()
        for frame in audio:
            stream.push_frame(frame)
            stream.flush()
        stream.end_input()
        live = [described(event) async for event in stream]
        print(json.dumps({"live": live, "prerecorded": described(await stt.recognize(audio[0]))}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
