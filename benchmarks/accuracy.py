"""Word errors of live finals, of turns and of files, beside the bare model on the uncut clips.

python benchmarks/accuracy.py FOLDER [--sets calls,noise] [--endpoint-ms 800] [--vad webrtc] [--tempo 1.25]

FOLDER holds the sets of docs/accuracy.md, each with a manifest.jsonl.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from recordings import Clip, Listener, read_set, text_of, wer

from tutti.events import Final, TurnEnd
from tutti_server.models.parakeet.shape import MAX_AUDIO_S
from tutti_server.session.options import FILE_ENDPOINT_MS
from tutti_server.session.vad.detectors import VADS

SETS = "read-clean,read-hard,calls,calls-mixed,prompts,accented,languages,digits,noise"
PAUSE_S = 1
#: These noises come from a throat.
VOICED = ("baby_cry", "person_sneeze")


def sentences(listener: Listener, name: str, clips: list[Clip], endpoint_ms: int) -> None:
    fits = all(len(clip.pcm) / 2 / clip.rate <= MAX_AUDIO_S for clip in clips)
    columns = [
        [text_of(listener.events(clip, endpoint_ms=endpoint_ms)) for clip in clips],
        [text_of(listener.events(clip, turns=True, endpoint_ms=endpoint_ms), TurnEnd) for clip in clips],
        [text_of(listener.events(clip, endpoint_ms=FILE_ENDPOINT_MS)) for clip in clips],
        *([list(map(listener.uncut, clips))] if fits else []),
    ]
    words = sum(len(clip.words(clip.text)) for clip in clips)
    print(f"| {name}, {words} words | {' | '.join(f'{wer(clips, texts):.2f}' for texts in columns)} |")


def digits(listener: Listener, clips: list[Clip]) -> None:
    def report(how: str, clips: list[Clip], texts: list[str]) -> None:
        right = sum(not clip.errors(text) for clip, text in zip(clips, texts, strict=True))
        foreign = sum(not text.isascii() for text in texts)
        print(f"| digits, {how} | {right} of {len(clips)} right, {foreign} not in ASCII |")

    report("each alone", clips, [text_of(listener.events(clip, language="en")) for clip in clips])
    speakers = defaultdict(list)
    for clip in clips:
        speakers[clip.name.split("_")[1]].append(clip)
    texts = [text for some in speakers.values() for text in in_a_row(listener, some)]
    report("ten in a session", [clip for some in speakers.values() for clip in some], texts)


def in_a_row(listener: Listener, clips: list[Clip]) -> list[str]:
    rate = clips[0].rate
    answers = [clip.pcm + bytes(2 * rate * PAUSE_S) for clip in clips]
    ends_s = np.cumsum([len(answer) / 2 / rate for answer in answers]) - PAUSE_S / 2
    texts = [""] * len(clips)
    for event in listener.events(replace(clips[0], pcm=b"".join(answers)), language="en"):
        if isinstance(event, Final):
            texts[ends_s[:-1].searchsorted(event.start)] += " " + event.text
    return texts


def noise(listener: Listener, clips: list[Clip]) -> None:
    for kind, voiced in (("no voice", False), ("cries and sneezes", True)):
        some = [clip for clip in clips if clip.name.startswith(VOICED) == voiced]
        counts = [
            sum(bool(text_of(listener.events(c, language=code))) for c in some) for code in (None, "en")
        ]
        print(f"| noise, {kind} | text on {counts[0]} of {len(some)}; {counts[1]} with language=en |")


def report(listener: Listener, folder: Path, sets: str, endpoint_ms: int) -> None:
    print("| Set | Live finals | Turns | A file | Uncut |\n|---|---|---|---|---|")
    for name in sets.split(","):
        if special := {"digits": digits, "noise": noise}.get(name):
            special(listener, read_set(folder / name))
        else:
            sentences(listener, name, read_set(folder / name), endpoint_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", default=SETS)
    parser.add_argument("--endpoint-ms", type=int, default=500)
    parser.add_argument("--vad", choices=VADS, default="silero")
    parser.add_argument("--tempo", type=float, default=1.0)
    flags = parser.parse_args()
    listener = Listener({})
    listener.vad, listener.tempo = VADS[flags.vad], flags.tempo
    report(listener, flags.folder, flags.sets, flags.endpoint_ms)


if __name__ == "__main__":
    main()
