"""Show words while they are spoken. Usage: python -m tutti.samples.live_captions [URL]"""

import asyncio
import sys
from importlib.resources import files

import tutti


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    async for event in tutti.stream(str(files("tutti.samples") / "hello.wav"), url, speed=1):
        match event:
            case tutti.Partial(text=text):
                print(f"  ... {text}")
            case tutti.Final(text=text):
                print(text)
            case tutti.Error(message=message):
                print(message, file=sys.stderr)


asyncio.run(main(*sys.argv[1:]))
