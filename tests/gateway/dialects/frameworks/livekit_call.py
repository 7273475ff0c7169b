"""LiveKit's Deepgram plugins. As a program: URL KEY TURN.pcm..., printing JSON."""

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


async def through_listen(stt, audio):
    stream = stt.stream()
    for frame in audio:
        stream.push_frame(frame)
        stream.flush()
    stream.end_input()
    return [described(event) async for event in stream]


async def through_turns(stt, audio, between):
    """Nothing but silence ends a turn here."""
    stream, events = stt.stream(), []
    for frame in audio:
        stream.push_frame(frame)
        stream.push_frame(rtc.AudioFrame(bytes(80_000), 16_000, 1, 40_000))
        async for event in stream:
            events.append(described(event))
            if events[-1]["type"] == "final_transcript":
                break
        between()
    await stream.aclose()
    return events


async def main(url, key, *turns):
    allow_only_loopback()
    assert url.startswith("ws://127.0.0.1:"), url
    audio = [rtc.AudioFrame(pcm := Path(turn).read_bytes(), 16_000, 1, len(pcm) // 2) for turn in turns]
    async with aiohttp.ClientSession() as http:
        stt = deepgram.STT(api_key=key, base_url=f"{url}/v1/listen", http_session=http)
        flux = deepgram.STTv2(
            api_key=key, base_url=f"{url}/v2/listen", http_session=http, eager_eot_threshold=0.5
        )
        heard = {
            "live": await through_listen(stt, audio),
            "prerecorded": described(await stt.recognize(audio[0])),
            "flux": await through_turns(flux, audio, lambda: flux.update_options(keyterm=["Tutti"])),
        }
    print(json.dumps(heard))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
