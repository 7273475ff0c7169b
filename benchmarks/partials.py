"""Partial error and the encoder's work for each partial, with the cache and with whole windows.

python benchmarks/partials.py FOLDER [--sets calls,accented] [--seconds 150]

A full server sends a partial about every 700 ms, at a faster tempo. Speculative finals are left out.
"""

import argparse
import random
from collections import deque
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from recordings import MODELS, Clip, Listener, read_set

from tutti.bench.drive import Text
from tutti.bench.score import partial_errors
from tutti.events import Final, Partial
from tutti_server.batcher.queue import work_seconds
from tutti_server.batcher.records import Kind, Request, Result
from tutti_server.gateway.engine import BUSY_CACHED_TEMPO, BUSY_PARTIAL_TEMPO
from tutti_server.session.options import Options
from tutti_server.session.session import Session

#: Each has its interval, its tempo, and whether it has a cache.
WAYS = {
    "idle, windows": (500, 1.0, False),
    "full, windows": (700, BUSY_PARTIAL_TEMPO, False),
    "full, cache": (700, BUSY_CACHED_TEMPO, True),
}


def play(
    listener: Listener, clip: Clip, partial_ms: int, tempo: float, cached: bool
) -> tuple[list[Text], list[float]]:
    """The clip's partials and finals, and the seconds of audio that each row of a partial cost."""
    [model] = listener.models
    options = Options(sample_rate=clip.rate, partial_ms=partial_ms, language=clip.language)
    session = Session("clip", options, [replace(model.info, takes_cache=cached)], listener.vad)
    texts, costs_s, size = [], [], clip.rate // 5
    for at in range(0, len(clip.pcm) + size, size):
        chunk = clip.pcm[at : at + size]
        waiting = deque(session.feed(chunk, at / size / 10) if chunk else session.end())
        while waiting:
            match output := waiting.popleft():
                case Request(kind=Kind.PARTIAL, row=row):
                    costs_s.append(work_seconds(row, tempo, cached=cached))
                    waiting += session.take(Result(output, model.transcribe([replace(row, tempo=tempo)])[0]))
                case Request(kind=Kind.FINAL, row=row):
                    waiting += session.take(Result(output, listener.decode(row)))
                case Partial():
                    texts.append(Text(0, output.segment, output.text, output.start, output.end, False))
                case Final():
                    texts.append(
                        Text(0, output.segment, output.text, output.start, output.end, True, output.words)
                    )
    return texts, costs_s


def some_of(folder: Path, seconds: float) -> list[Clip]:
    clips = random.Random(1).sample(read_set(folder), len(read_set(folder)))
    starts_s = accumulate((len(clip.pcm) / 2 / clip.rate for clip in clips), initial=0.0)
    return [clip for clip, start_s in zip(clips, starts_s, strict=False) if start_s < seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", default="read-clean,read-hard,calls,accented,languages")
    parser.add_argument("--seconds", type=float, default=150, help="of each set")
    parser.add_argument("--threads", type=int)
    flags = parser.parse_args()
    listener = Listener({}, flags.threads, MODELS[:1])
    print(f"| Error %, and seconds encoded | {' | '.join(WAYS)} |\n|---|---|---|---|")
    for name in flags.sets.split(","):
        cells, clips = [], some_of(flags.folder / name, flags.seconds)
        for way in WAYS.values():
            played = [play(listener, clip, *way) for clip in clips]
            words, errors = map(sum, zip(*(partial_errors(texts) for texts, _ in played), strict=True))
            costs_s = [cost_s for _, own in played for cost_s in own]
            cells.append(f"{100 * errors / words:.1f}, {sum(costs_s) / len(costs_s):.2f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
