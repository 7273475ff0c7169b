"""Word errors with each rule that edits the model's words switched off in turn.

python benchmarks/rules.py FOLDER [--sets calls,digits] [--rules context,skips] [--cache FILE]

FOLDER holds the sets of docs/accuracy.md. A cell is the change in a set's word errors without the rule, so
a rule pays where it is positive; in brackets is the number of clips whose words the rule changes.
"""

import argparse
import re
import shelve
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from recordings import Clip, Listener, read_set, text_of

from tutti_server.models.parakeet.steering import steering
from tutti_server.recognition import context, finals, repairs, seams
from tutti_server.recognition.repairs import framing
from tutti_server.session.vad import segmenter

SETS = "read-clean,read-hard,calls,prompts,digits,noise,accented,languages,digits-more,numbers,calls-mixed"
SETS += ",unbroken,counting,dictation"
#: These are sent with language=en.
SHORT_ANSWERS = ("digits", "digits-more", "numbers", "counting", "dictation")


@contextmanager
def without_repair(name: str) -> Iterator[None]:
    with patch.object(repairs, "REPAIRS", [each for each in repairs.REPAIRS if each.__name__ != name]):
        yield


RULES: dict[str, AbstractContextManager[object]] = {
    "sentence": patch.object(context, "SENTENCE_ROW", 0),
    "context": patch.object(context, "SHORT_SEGMENT", 0),
    "overlap": patch.object(segmenter, "OVERLAP", 0),
    "mend_seam": patch.object(seams, "is_clean", lambda *_: True),
    "with_images": patch.object(framing, "with_images", lambda audio: audio),
    "run_up": patch.object(framing, "RUN_UP", np.zeros(0, np.float32)),
    **{repair.__name__: without_repair(repair.__name__) for repair in repairs.REPAIRS},
    "noise": patch.object(finals.FinalPlan, "is_noise", lambda *_: False),
    "digit_search": patch.object(steering, "unexpected_odds", lambda *_: None),
}


def load(folder: Path, name: str) -> list[Clip]:
    """Two sets are made here, since no clip has a forced cut or a run of one-word answers."""
    if name == "unbroken":
        clips = read_set(folder / "read-hard")
        return [joined(clips[first::5], without_pauses) for first in range(5)]
    if name == "counting":
        clips = sorted(read_set(folder / "digits-more"), key=lambda clip: (clip.name[2:], clip.name))
        runs = [
            joined(clips[at : at + 10], lambda pcm: pcm + bytes(32_000)) for at in range(0, len(clips), 20)
        ]
        return [replace(run, row={"digits": True}) for run in runs]
    clips = read_set(folder / name)
    if name == "dictation":
        return [
            replace(clip, text=re.sub(r"\boh\b", "zero", clip.text), row={"digits": True})
            for clip in clips
            if clip.row["kind"] in ("postcode", "phone")
        ]
    return clips


def joined(clips: list[Clip], edit: Callable[[bytes], bytes]) -> Clip:
    text, pcm = " ".join(clip.text for clip in clips), b"".join(edit(clip.pcm) for clip in clips)
    return replace(clips[0], text=text, pcm=pcm)


def without_pauses(pcm: bytes) -> bytes:
    frames = np.frombuffer(pcm[: len(pcm) // 640 * 640], "<i2").reshape(-1, 320)
    loud = frames.var(axis=1) > frames.var(axis=1).max() / 1500
    return frames[np.convolve(loud, np.ones(5), "same") > 0].tobytes()


def heard(listener: Listener, name: str, clips: list[Clip]) -> list[str]:
    language = "en" if name in SHORT_ANSWERS else None
    texts = [text_of(listener.events(clip, language=language)) for clip in clips]
    return [re.sub(r"\b[Oo]h?\b", "zero", text) for text in texts] if name == "dictation" else texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", default=SETS)
    parser.add_argument("--rules", default=",".join(RULES))
    parser.add_argument("--cache", help="a file that keeps the model's results between runs")
    flags = parser.parse_args()
    with shelve.open(flags.cache) if flags.cache else nullcontext({}) as memory:
        report(
            Listener(memory),
            {name: load(flags.folder, name) for name in flags.sets.split(",")},
            flags.rules.split(","),
        )


def report(listener: Listener, sets: dict[str, list[Clip]], rules: list[str]) -> None:
    print(f"| Without | {' | '.join(sets)} |\n|---|{'---|' * len(sets)}")
    usual = {name: heard(listener, name, clips) for name, clips in sets.items()}
    totals = [f"{sum(map(Clip.errors, clips, usual[name]))}" for name, clips in sets.items()]
    print(f"| (errors with every rule) | {' | '.join(totals)} |", flush=True)
    for rule in rules:
        cells = []
        # This one is inside the model, so what was remembered of the model does not hold.
        with RULES[rule], patch.object(listener, "_memory", {}) if rule == "digit_search" else nullcontext():
            for name, clips in sets.items():
                pairs = list(zip(clips, usual[name], heard(listener, name, clips), strict=True))
                change = sum(clip.errors(off) - clip.errors(on) for clip, on, off in pairs)
                changed = sum(clip.words(on) != clip.words(off) for clip, on, off in pairs)
                cells.append(f"{change:+d} ({changed})" if changed else "")
        print(f"| `{rule}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
