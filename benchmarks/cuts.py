"""Whether a pause, a stall, a finalize, a forced cut or a move changes the words of real speech.

python benchmarks/cuts.py FOLDER [--clips 20] [--seed 0] [--breaks pause,finalize] [--cache FILE] [--show]

FOLDER holds the sets of docs/accuracy.md. Each break is put at a seeded point of each clip, and the finals
are compared with those of an unbroken run. In a number, each digit counts as a word.
"""

import argparse
import re
import shelve
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from random import Random

import jiwer
import numpy as np
from recordings import Clip, Listener, read_set, text_of

from tutti.events import Done, Event, Final, TurnEnd, Word
from tutti_server.recognition.quiet import quietest

PAUSE_S, STALL_S = 0.8, 2.0
LONGEST_CLIP_S = 8
#: A break takes a clip, the words of its unbroken run, a source of chance, and the session's options.
Break = Callable[..., list[Event]]


def byte_at(clip: Clip, time_s: float) -> int:
    return 2 * round(time_s * clip.rate)


def inside_a_word(words: list[Word], random: Random) -> float:
    word = random.choices(words, [each.end - each.start for each in words])[0]
    return random.uniform(word.start, word.end)


def pause(
    listener: Listener, clip: Clip, words: list[Word], random: Random, **options: object
) -> list[Event]:
    """Faint hiss, at the quietest moment near the start of a word. It is one of the clip's quietest three."""
    samples = np.frombuffer(clip.pcm, "<i2")
    audio, reach, stretch = samples / np.float32(32768), clip.rate // 14, clip.rate // 25
    starts = [max(0, round(word.start * clip.rate) - reach // 2) for word in words[1:] or words]
    places = [start + quietest(audio[start : start + 2 * reach], stretch) for start in starts]
    at = random.choice(
        sorted(places, key=lambda at: audio[max(0, at - stretch // 2) : at + stretch // 2].var())[:3]
    )
    hiss = np.random.default_rng(0).normal(0, 4, round(PAUSE_S * clip.rate)).astype("<i2")
    return listener.events(replace(clip, pcm=np.insert(samples, at, hiss).tobytes()), **options)


def stall(
    listener: Listener, clip: Clip, words: list[Word], random: Random, **options: object
) -> list[Event]:
    session, at = listener.session(clip, **options), byte_at(clip, inside_a_word(words, random))
    outputs = session.feed(clip.pcm[: at - 2], 0.0) + session.feed(clip.pcm[at - 2 : at], 0.0)
    outputs += session.tick(STALL_S) + session.feed(clip.pcm[at:], STALL_S) + session.end()
    return listener.answer(session, outputs)


def finalize(
    listener: Listener, clip: Clip, words: list[Word], random: Random, **options: object
) -> list[Event]:
    session, at = listener.session(clip, **options), byte_at(clip, inside_a_word(words, random))
    outputs = session.feed(clip.pcm[:at], 0.0) + session.finalize() + session.feed(clip.pcm[at:], 0.0)
    return listener.answer(session, outputs + session.end())


def forced_cut(
    listener: Listener, clip: Clip, _: list[Word], random: Random, **options: object
) -> list[Event]:
    return listener.events(clip, max_segment_s=round(random.uniform(2, 4), 1), **options)


def move(listener: Listener, clip: Clip, words: list[Word], random: Random, **options: object) -> list[Event]:
    """As a client does: a new session gets the open turn, and the audio from the end of the last final."""
    first, at = listener.session(clip, **options), byte_at(clip, inside_a_word(words, random))
    events = listener.answer(first, first.feed(clip.pcm[:at], 0.0) + first.hand_over(Done()))
    finals = [event for event in events if isinstance(event, Final)]
    origin_s = finals[-1].end if finals else 0.0
    ended_s = max((event.end for event in events if isinstance(event, TurnEnd)), default=-1.0)
    second, outputs = listener.session(clip, **options), []
    if options.get("turns") and (turn := [final for final in finals if final.text and final.end > ended_s]):
        said = [
            vars(w) | {"start": w.start - origin_s, "end": w.end - origin_s} for f in turn for w in f.words
        ]
        span = {"start": turn[0].start - origin_s, "end": turn[-1].end - origin_s}
        outputs = second.configure({"open_turn": span | {"words": said}})
    outputs += second.feed(clip.pcm[byte_at(clip, origin_s) :], 0.0) + second.end()
    return events + listener.answer(second, outputs)


BREAKS: dict[str, Break] = {each.__name__: each for each in (pause, stall, finalize, forced_cut, move)}


def units(clip: Clip, text: str) -> list[str]:
    if "digits" not in clip.row:
        return clip.words(text)
    # Each word apart, since the normaliser would read "five hundred" into "five oh oh".
    return [unit for word in re.sub(r"\boh?\b", "zero", text.lower()).split() for unit in clip.words(word)]


def differences(clip: Clip, unbroken: str, broken: str) -> Counter[str]:
    wanted, got = units(clip, unbroken), units(clip, broken)
    if not got:
        return Counter(clips=1, words=len(wanted), lost=len(wanted))
    found = jiwer.process_words(" ".join(wanted), " ".join(got))
    doubled = sum(a == b for a, b in pairwise(got)) - sum(a == b for a, b in pairwise(wanted))
    doubled = min(max(doubled, 0), found.insertions)
    counts = {"lost": found.deletions, "doubled": doubled, "added": found.insertions - doubled}
    return Counter(clips=1, words=len(wanted), same=wanted == got, changed=found.substitutions, **counts)


def groups(folder: Path) -> Iterator[tuple[str, list[Clip]]]:
    def short(*names: str) -> list[Clip]:
        clips = [clip for name in names for clip in read_set(folder / name)]
        return [clip for clip in clips if len(clip.pcm) <= byte_at(clip, LONGEST_CLIP_S)]

    yield "read speech", short("read-clean", "read-hard")
    yield "other languages", [clip for clip in short("languages") if clip.language != "en"]
    digits = [clip for clip in short("dictation") if clip.row["kind"] in ("postcode", "phone")]
    yield "fluent digits", [replace(clip, row={"digits": True}) for clip in digits]
    yield "digits in groups", short("numbers")


def sweep(listener: Listener, clips: list[Clip], name: str, seed: int, show: bool = False) -> Counter[str]:
    total: Counter[str] = Counter()
    for clip in clips:
        unbroken = listener.events(clip)
        if words := [word for event in unbroken if isinstance(event, Final) for word in event.words]:
            events = BREAKS[name](listener, clip, words, Random(f"{seed} {clip.name}"))
            total.update(found := differences(clip, text_of(unbroken), text_of(events)))
            if show and not found["same"]:
                print(
                    clip.name, text_of(unbroken), [e.text for e in events if isinstance(e, Final)], sep="\n  "
                )
    return total


def has_all_after_pause(clip: Clip, events: list[Event]) -> bool:
    """Whether the finals after a clip's first hold a number, and as many other words as were said there."""
    said = clip.words(clip.row["after_pause"])
    got = clip.words(text_of([event for event in events if isinstance(event, Final)][1:]))
    return len(got) >= len(said) and any(map(str.isdigit, got))


def digits_of_turns(events: list[Event]) -> list[str]:
    """Each turn's digits, with a space where they are not of one number."""
    turns = [event.text for event in events if isinstance(event, TurnEnd)]
    return [
        " ".join(re.sub(r"\D", "", word) for word in text.split() if re.search(r"\d", word)) for text in turns
    ]


def numbers(listener: Listener, folder: Path, seed: int) -> None:
    """Breaks inside numbers, against what was said."""

    def report(what: str, results: list[bool]) -> None:
        print(f"| {what} | {sum(results)} of {len(results)} |", flush=True)

    print("\n| Case | Right |\n|---|---|")
    paused, whole = read_set(folder / "paused"), {"turns": True, "numerals": True}
    report("`paused`: finals with every word", [has_all_after_pause(c, listener.events(c)) for c in paused])
    results = [digits_of_turns(listener.events(c, **whole)) == [c.row["digits"]] for c in paused]
    report("`paused`: one turn with the number", results)
    codes = [
        replace(c, row={"digits": True})
        for c in read_set(folder / "dictation")
        if c.row["kind"] == "postcode"
    ]
    for name in ("unbroken", "stall", "finalize"):
        results = []
        for clip, draw in product(codes, range(3)):
            events = listener.events(clip, turns=True)
            words = [word for event in events if isinstance(event, Final) for word in event.words]
            if name in BREAKS:
                events = BREAKS[name](listener, clip, words, Random(f"{seed} {draw} {clip.name}"), turns=True)
            is_one = name == "finalize" or sum(isinstance(event, TurnEnd) for event in events) == 1
            results.append(is_one and units(clip, text_of(events)) == units(clip, clip.text))
        report(f"postal codes, {name}", results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clips", type=int, default=20, help="of each kind of speech")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--breaks", default=",".join(BREAKS))
    parser.add_argument("--cache", help="a file that keeps the model's results between runs")
    parser.add_argument("--show", action="store_true", help="print the finals that differ")
    flags = parser.parse_args()
    columns = ("clips", "same", "words", "lost", "doubled", "added", "changed")
    print(f"| Break | Speech | {' | '.join(map(str.title, columns))} |\n|---|---|{'---|' * len(columns)}")
    with shelve.open(flags.cache) if flags.cache else nullcontext({}) as memory:
        listener = Listener(memory)
        for name in flags.breaks.split(","):
            for speech, clips in groups(flags.folder):
                some = Random(flags.seed).sample(clips, min(flags.clips, len(clips)))
                total = sweep(listener, some, name, flags.seed, flags.show)
                print(f"| {name} | {speech} | {' | '.join(str(total[c]) for c in columns)} |", flush=True)
        numbers(listener, flags.folder, flags.seed)


if __name__ == "__main__":
    main()
