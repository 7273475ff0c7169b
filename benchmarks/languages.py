"""Which language a session with default options reports, and the errors of its text.

python benchmarks/languages.py FOLDER [--sets fleurs,accented] [--alone] [--cache FILE] [--show]

FOLDER holds the sets of docs/accuracy.md. A clip is right if most of its speech has its language, and no
final has another model's. `--alone` serves Parakeet alone, and counts the clips that it refuses.
"""

import argparse
import shelve
import unicodedata
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path

import jiwer
from recordings import MODELS, Clip, Listener, read_set, text_of, wer

from tutti.events import Error, Event, Final

SETS = "fleurs,languages-more,languages,accented,calls"


def is_right(clip: Clip, events: list[Event], own: frozenset[str]) -> bool:
    seconds: Counter[str] = Counter()
    for final in (event for event in events if isinstance(event, Final) and event.language):
        seconds[final.language] += final.end - final.start
    strays = clip.language in own and not own.issuperset(seconds)
    return not strays and max(seconds, key=seconds.__getitem__, default=None) == clip.language


def character_errors(clips: list[Clip], texts: list[str]) -> float:
    def letters(text: str) -> str:
        folded = unicodedata.normalize("NFKC", text).casefold()
        return "".join(each for each in folded if unicodedata.category(each)[0] in "LMN")

    return 100 * jiwer.cer([letters(clip.text) for clip in clips], list(map(letters, texts)))


def report(listener: Listener, name: str, clips: list[Clip], show: bool) -> None:
    own = listener.models[0].info.languages
    listener.decoded_s.clear()
    runs = [listener.events(clip) for clip in clips]
    asked = dict(listener.decoded_s)
    if len(listener.models) == 1:
        refused = sum(any(isinstance(event, Error) for event in events) for events in runs)
        print(f"| {name} | {refused} of {len(clips)} refused |", flush=True)
        return
    right, texts = [is_right(*pair, own) for pair in zip(clips, runs, strict=True)], list(map(text_of, runs))
    if clips[0].language in own:
        share = sum(seconds for (model, _), seconds in asked.items() if model) / asked[0, "transcribe"]
        cyrillic = sum(
            c.language == "en" and not text.isascii() for c, text in zip(clips, texts, strict=True)
        )
        errors = (
            f"WER {wer(clips, texts):.2f}; Whisper got {share:.1%} of the audio; {cyrillic} in another script"
        )
    else:
        told = [text_of(listener.events(clip, language=clip.language)) for clip in clips]
        errors = f"CER {character_errors(clips, texts):.1f}, or {character_errors(clips, told):.1f} when told"
    print(f"| {name} | {sum(right)} of {len(clips)} | {errors} |", flush=True)
    for clip, events, was_right in zip(clips, runs, right, strict=True):
        if show and not was_right:
            print("   ", clip.name, [(e.language, e.text) for e in events if isinstance(e, Final)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", default=SETS)
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--cache", help="a file that keeps the models' results between runs")
    parser.add_argument("--show", action="store_true", help="print the clips that are wrong")
    flags = parser.parse_args()
    with shelve.open(flags.cache) if flags.cache else nullcontext({}) as memory:
        run(
            Listener(memory, names=MODELS[:1] if flags.alone else MODELS),
            flags.folder,
            flags.sets,
            flags.show,
        )


def run(listener: Listener, folder: Path, sets: str, show: bool) -> None:
    groups = defaultdict(list)
    for name in sets.split(","):
        for clip in read_set(folder / name):
            is_own = clip.language in listener.models[0].info.languages
            groups[f"`{name}`" if is_own else clip.language].append(clip)
    for name, clips in sorted(groups.items()):
        report(listener, name, clips, show)


if __name__ == "__main__":
    main()
