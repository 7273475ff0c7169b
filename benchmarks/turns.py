"""How often `turns=true` cuts a speaker off, beside a fixed silence with the same mean wait.

python benchmarks/turns.py FOLDER/calls
python benchmarks/turns.py FOLDER/languages --splice

Each call has the files NAME-agent.wav and NAME-caller.wav. A pause between two finals lies inside a turn if
it is under 2 s and the other side does not start to speak in it; any other pause is a turn's end.

With --splice, each clip is one turn, and gets a second of faint noise before one of its words. The model's
word times are rough, so the table also counts apart the pauses that left the word before them as it was.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np
from recordings import Clip, Listener, read_set

from tutti.events import Event, Final, SpeechEnd, SpeechStart, TurnEnd
from tutti_server.recognition.quiet import quietest
from tutti_server.recognition.splice import spelling

INSIDE_S = 2.0
SPLICED_S = 1.0
#: The pause goes at the quietest point this near before a word's start.
REACH_S = 0.16


def spans(events: list[Event]) -> list[tuple[float, float]]:
    """The speech of each final that has text."""
    starts, ends = ({e.segment: e.time for e in events if isinstance(e, k)} for k in (SpeechStart, SpeechEnd))
    return [(starts[e.segment], ends[e.segment]) for e in events if isinstance(e, Final) and e.text]


def report(listener: Listener, clips: list[Clip]) -> None:
    # Silence follows, so that the last turn ends by itself.
    for clip in clips:
        clip.pcm += bytes(6 * clip.rate)
    sides = {clip.name: listener.events(clip, turns=True, language="en") for clip in clips}
    inside, cut_off, waits = [], 0, []
    for name, events in sides.items():
        call, _, side = name.rpartition("-")
        other = spans(sides[f"{call}-{'agent' if side.startswith('caller') else 'caller'}.wav"])
        ours, decided = spans(events), [event.time for event in events if isinstance(event, TurnEnd)]
        for (_, end), (start, _) in zip(ours, [*ours[1:], (float("inf"), 0)], strict=True):
            time = next(time for time in decided if time >= end)
            if start - end < INSIDE_S and not any(end <= theirs < start for theirs, _ in other):
                inside.append(start - end)
                cut_off += time <= start
            else:
                waits.append(min(time, start) - end)
    wait_s = fmean(waits)
    fixed = sum(pause >= wait_s for pause in inside)
    print(f"{len(inside)} pauses inside turns, and {len(waits)} ends with a mean wait of {wait_s:.2f} s")
    print(f"Cut off: {cut_off} with turns=true, and {fixed} with a fixed silence of {wait_s:.2f} s")


class Spliced(NamedTuple):
    is_split: bool
    is_between_words: bool
    #: At the real end of the clip, with no pause put in.
    wait_s: float


def splice(listener: Listener, clip: Clip) -> Spliced | None:
    """None for a clip with no two words in one sentence."""

    def turns(samples: np.ndarray) -> tuple[list[Event], list[TurnEnd]]:
        pcm = np.concatenate([samples, noise, noise, noise]).tobytes()
        events = listener.events(replace(clip, pcm=pcm), turns=True, language=clip.language)
        return events, [event for event in events if isinstance(event, TurnEnd)]

    noise = np.random.default_rng(0).normal(0, 10, round(SPLICED_S * clip.rate)).astype("<i2")
    samples = np.frombuffer(clip.pcm, "<i2")
    events, whole = turns(samples)
    words = [word for turn in whole for word in turn.words]
    places = [at for at in range(1, len(words)) if words[at - 1].word[-1] not in ".?!"]
    if not places:
        return None
    wait_s = whole[-1].time - spans(events)[-1][1]
    at = Random(f"pause in {clip.name}").choice(places)
    first, last = (round(max(words[at].start - early_s, 0) * clip.rate) for early_s in (REACH_S, 0))
    cut = first + quietest(samples[first:last] / np.float32(32768), clip.rate // 50)
    events, parts = turns(np.concatenate([samples[:cut], noise, samples[cut:]]))
    middle_s = cut / clip.rate + SPLICED_S / 2
    before = [word for e in events if isinstance(e, Final) and e.start < middle_s for word in e.words]
    is_split = any(turn.start < middle_s for turn in parts) and any(
        middle_s < turn.start < middle_s + SPLICED_S for turn in parts
    )
    return Spliced(is_split, bool(before) and spelling(before[-1]) == spelling(words[at - 1]), wait_s)


def report_spliced(listener: Listener, clips: list[Clip]) -> None:
    results = defaultdict(list)
    for clip in clips:
        if result := splice(listener, clip):
            results[clip.language].append(result)
    print("| Language | Split | Split, between whole words | Mean wait at the end |\n|---|---|---|---|")
    for language, rows in sorted(results.items()):
        subsets = (rows, [row for row in rows if row.is_between_words])
        split = " | ".join(f"{sum(row.is_split for row in each)} of {len(each)}" for each in subsets)
        print(f"| {language} | {split} | {fmean(row.wait_s for row in rows):.2f} s |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splice", action="store_true")
    flags = parser.parse_args()
    (report_spliced if flags.splice else report)(Listener({}), read_set(flags.folder))
