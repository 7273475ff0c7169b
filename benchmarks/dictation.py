"""How many dictated numbers and spelled words come out exactly right, without and with `expect`.

python benchmarks/dictation.py FOLDER [--sets numbers,digits-more] [--threads N]

Each clip is a session of its own, with language=en, turns=true and numerals=true. It is right if it gives
one turn, which holds what was said and nothing else. A set's references are digit words, or single letters.
"""

import argparse
import re
import time
from pathlib import Path

from recordings import Clip, Listener, read_set

from tutti.events import TurnEnd
from tutti_server.models.parakeet.steering.lexicon import DIGITS

VALUES = {word: str(value) for value, word in enumerate(DIGITS)} | {"oh": "0"}


def symbols(text: str) -> list[str]:
    """A lone digit stays a word under `numerals`, so both forms count."""
    return [VALUES.get(word, word) for word in re.findall(r"[^\W\d]+|\d", text.lower())]


def is_right(listener: Listener, clip: Clip, expect: str | None) -> bool:
    events = listener.events(clip, language="en", turns=True, numerals=True, expect=expect)
    turns = ["".join(symbols(event.text)) for event in events if isinstance(event, TurnEnd)]
    return turns == ["".join(symbols(clip.text))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", default="numbers,digits-more")
    parser.add_argument("--threads", type=int, default=1)
    flags = parser.parse_args()
    listener = Listener({}, flags.threads)
    print("| Set | Clips | Right | CPU s | Right with `expect` | CPU s |\n|---|---|---|---|---|---|")
    for name in flags.sets.split(","):
        clips, cells = read_set(flags.folder / name), []
        is_spelled = any(symbol.isalpha() for symbol in symbols(clips[0].text))
        for expect in (None, "letters" if is_spelled else "digits"):
            started = time.process_time()
            right = sum(is_right(listener, clip, expect) for clip in clips)
            cells += [f"{right} ({right / len(clips):.0%})", f"{time.process_time() - started:.0f}"]
        print(f"| {name} | {len(clips)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
