"""How many dictated numbers and spelled words come out exactly right, without and with `expect`.

python benchmarks/dictation.py FOLDER [--sets numbers,digits-more] [--rate 16000] [--cache FILE]

Each clip is a session of its own, with language=en, turns=true and numerals=true. It is right if it gives
one turn, which holds what was said and nothing else. Only clips of digit words or single letters count.
"""

import argparse
import re
import shelve
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import soxr
from recordings import Clip, Listener, read_set

from tutti.events import TurnEnd
from tutti_server.models.parakeet.steering.lexicon import DIGITS

VALUES = {word: str(value) for value, word in enumerate(DIGITS)} | {"oh": "0", "o": "0"}


def symbols(text: str) -> list[str]:
    """A lone digit stays a word under `numerals`, so both forms count."""
    return [VALUES.get(word, word) for word in re.findall(r"[^\W\d]+|\d", text.lower())]


def is_right(listener: Listener, clip: Clip, expect: str | None) -> bool:
    events = listener.events(clip, language="en", turns=True, numerals=True, expect=expect)
    turns = ["".join(symbols(event.text)) for event in events if isinstance(event, TurnEnd)]
    return turns == ["".join(symbols(clip.text))]


def at_rate(clip: Clip, rate: int | None) -> Clip:
    pcm = soxr.resample(np.frombuffer(clip.pcm, "<i2"), clip.rate, rate).tobytes() if rate else clip.pcm
    return replace(clip, rate=rate or clip.rate, pcm=pcm)


def report(listener: Listener, name: str, clips: list[Clip]) -> None:
    clips = [clip for clip in clips if all(len(symbol) == 1 for symbol in symbols(clip.text))]
    is_spelled = any(symbol.isalpha() for symbol in symbols(clips[0].text))
    expects = (None, "letters" if is_spelled else "digits")
    counts = [sum(is_right(listener, clip, expect) for clip in clips) for expect in expects]
    print(
        f"| {name} | {len(clips)} | {' | '.join(f'{n} ({n / len(clips):.0%})' for n in counts)} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", default="numbers,digits-more")
    parser.add_argument("--rate", type=int, help="resample the clips to this first")
    parser.add_argument("--cache", help="a file that keeps the model's results between runs")
    flags = parser.parse_args()
    print("| Set | Clips | Right | Right with `expect` |\n|---|---|---|---|")
    with shelve.open(flags.cache) if flags.cache else nullcontext({}) as memory:
        listener = Listener(memory)
        for name in flags.sets.split(","):
            report(listener, name, [at_rate(clip, flags.rate) for clip in read_set(flags.folder / name)])


if __name__ == "__main__":
    main()
