"""End each turn yourself, as a talk button does. Usage: python -m tutti.samples.push_to_talk [URL]"""

import asyncio
import sys
from importlib.resources import files

import tutti
from tutti.audio import read_audio


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    async with tutti.connect(url, endpoint_ms=10_000, partial_ms=0) as session:
        for turn in ("weather.flac", "garden.flac"):
            await session.send(read_audio(str(files("tutti.samples") / turn)))
            await session.finalize()
            async for event in session:
                if isinstance(event, tutti.Final):
                    print(event.text)
                elif isinstance(event, tutti.Finalized):
                    break


asyncio.run(main(*sys.argv[1:]))
