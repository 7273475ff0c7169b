"""How often `turns=true` cuts a speaker off, beside a fixed silence with the same mean wait.

python benchmarks/turns.py FOLDER/calls

Each call has the files NAME-agent.wav and NAME-caller.wav. A pause between two finals lies inside a turn if
it is under 2 s and the other side does not start to speak in it; any other pause is a turn's end.
"""

import sys
from pathlib import Path
from statistics import fmean

from recordings import Clip, Listener, read_set

from tutti.events import Event, Final, SpeechEnd, SpeechStart, TurnEnd

INSIDE_S = 2.0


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


if __name__ == "__main__":
    report(Listener({}), read_set(Path(sys.argv[1])))
