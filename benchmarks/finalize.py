"""One stream's wait from `finalize` to its final, for utterances of about 3 s.

python benchmarks/finalize.py MANIFEST [--url ws://127.0.0.1:8000]

Each turn is sent at real pace and finalized as its speech ends, so no pause lets the server start early.
"""

import argparse
import asyncio
import time
from pathlib import Path

import numpy as np

import tutti
from tutti.bench.clips import BYTES_PER_S, load_clips
from tutti.bench.manifest import read_manifest

FRAME_BYTES = BYTES_PER_S // 50
SHORTEST_S, LONGEST_S = 2.5, 3.5


async def take_turn(session: tutti.Session, pcm: bytes) -> float:
    began = time.monotonic()
    for start in range(0, len(pcm), FRAME_BYTES):
        await asyncio.sleep(began + (start + FRAME_BYTES) / BYTES_PER_S - time.monotonic())
        await session.send(pcm[start : start + FRAME_BYTES])
    asked = time.monotonic()
    await session.finalize()
    async for event in session:
        if isinstance(event, tutti.Finalized):
            break
    return time.monotonic() - asked


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--url", default="ws://127.0.0.1:8000")
    flags = parser.parse_args()
    turns = [
        clip.pcm[: round(clip.speech[-1][1] * BYTES_PER_S / 2) * 2]
        for clip in load_clips(read_manifest(flags.manifest, 0), 0)
        if clip.speech and SHORTEST_S <= clip.speech[-1][1] - clip.speech[0][0] <= LONGEST_S
    ]
    if not turns:
        raise SystemExit(f"{flags.manifest} has no utterance of {SHORTEST_S}-{LONGEST_S} s")
    async with tutti.connect(flags.url) as session:
        waits = [await take_turn(session, pcm) for pcm in turns]
    median, worst = 1000 * np.percentile(waits, [50, 100])
    print(f"{len(turns)} turns: median {median:.0f} ms, worst {worst:.0f} ms")


if __name__ == "__main__":
    asyncio.run(main())
