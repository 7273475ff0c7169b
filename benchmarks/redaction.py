"""What `redact=identifiers,names` hides of real speech, what it keeps, and what `names` costs.

python benchmarks/redaction.py FOLDER [--rows calls,digits,interviews,cost] [--cache FILE] [--show]

Each clip is a live session with language=en and turns, and but for the interviews, with partials. Its words
without redaction are aligned with the reference, so that a misheard name still counts as a name.
"""

import argparse
import re
import shelve
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import jiwer
from recordings import MODELS, Clip, Listener, read_set

from tutti.events import Error, Event, Final, Partial, TurnEnd, Word
from tutti_server.models.loading import DEFAULT_ENTITY_MODEL, default_threads, with_entities
from tutti_server.session.options import Options
from tutti_server.session.session import Session
from tutti_server.text.rules.lexicon import CARDINALS, DIGITS, words

KINDS = ("identifiers", "names")
#: Model-labelled, from the references of `calls`. Nothing is labelled in the interviews.
PEOPLE = words(
    "brown david elizabeth garcia james jennifer john johnson michael miller patricia robert williams"
)
PLACES = words("main street forest ranch california")
_DIGIT, _CARDINAL = "|".join(DIGITS), "|".join(CARDINALS)
_PATTERNS = {
    "identifier": rf"\b(({_DIGIT}) ){{2,}}({_DIGIT})\b|(?<= )([a-z] ){{3,}}",
    "amount": rf"\b(({_CARDINAL}) (and )?)+dollars\b",
}


def entity_listener(memory: Any, threads: int | None = None) -> Listener:
    listener = Listener(memory, threads, MODELS[:1])
    listener.models[0] = with_entities(listener.models[0], DEFAULT_ENTITY_MODEL, threads or default_threads())
    return listener


def live(listener: Listener, clip: Clip, **options: Any) -> list[Event]:
    """At the pace of speech, on a clock of its own."""
    settings = Options(sample_rate=clip.rate, language="en", turns=True, **options)
    session = Session("clip", settings, [model.info for model in listener.models], listener.vad)
    size, events = clip.rate // 5, []
    for count, start in enumerate(range(0, len(clip.pcm), size)):
        events += listener.answer(session, session.feed(clip.pcm[start : start + size], count / 10))
    return events + listener.answer(session, session.end())


def key_of(word: str) -> str:
    return re.sub(r"[^\w']", "", word.lower())


def words_in(events: Sequence[Event], kind: Any = Final) -> list[Word]:
    return [word for event in events if isinstance(event, kind) for word in event.words]


def labels_of(clip: Clip, heard: Sequence[Word]) -> list[str]:
    """For each word that was heard: "name", "place", "identifier", "amount" or "other"."""
    said = clip.text.split()
    wanted = ["name" if word in PEOPLE else "place" if word in PLACES else "other" for word in said]
    for label, pattern in _PATTERNS.items():
        for found in re.finditer(pattern, clip.text):
            first, count = clip.text[: found.start()].count(" "), len(found[0].split())
            wanted[first : first + count] = [label] * count
    labels = ["other"] * len(heard)
    [chunks] = jiwer.process_words(clip.text, " ".join(key_of(w.word) or "-" for w in heard)).alignments
    for chunk in chunks:
        if chunk.type in ("equal", "substitute"):
            labels[chunk.hyp_start_idx : chunk.hyp_end_idx] = wanted[chunk.ref_start_idx : chunk.ref_end_idx]
    return labels


def score(listener: Listener, clip: Clip, *, is_labelled: bool = True, show: bool = False) -> Counter[str]:
    """Counts each label's words, and as "LABEL hidden" those that no partial, final or turn shows."""
    heard = words_in(live(listener, clip, partial_ms=0))
    events = live(listener, clip, redact=KINDS, partial_ms=500 * is_labelled)
    marks: list[Any] = [word for word in words_in(events) if "[" in word.word]
    marks += [event for event in events if isinstance(event, Error)]
    shown = {key_of(word) for e in events if isinstance(e, Partial | TurnEnd) for word in e.text.split()}
    counts: Counter[str] = Counter()
    for word, label in zip(
        heard, labels_of(clip, heard) if is_labelled else ["other"] * len(heard), strict=True
    ):
        is_hidden = any(mark.start <= word.start and word.end <= mark.end for mark in marks)
        is_secret = label in ("name", "place", "identifier")
        is_hidden &= not (label in ("name", "place") and key_of(word.word) in shown)
        counts.update([label, f"{label} hidden"][: 1 + is_hidden])
        if show and is_hidden != is_secret:
            print(clip.name, word.start, repr(word.word), label, "hidden" if is_hidden else "shown")
    return counts


def words_left(listener: Listener, clip: Clip, kinds: Sequence[str] = KINDS[:1]) -> set[str]:
    """Of a clip that holds nothing but an identifier, any word in any event might give a digit away."""
    events = live(listener, clip, redact=tuple(kinds))
    texts = (event.text for event in events if isinstance(event, Partial | Final | TurnEnd))
    return {word for text in texts for word in text.split() if "[" not in word}


def extra_cost(listener: Listener, clips: Sequence[Clip], partial_ms: int) -> float:
    """The CPU time of sessions with `names` over that of sessions without, less one. It needs no cache."""
    spent = {(): 0.0, KINDS[1:]: 0.0}
    for clip in clips:
        for kinds in ((), KINDS[1:]):
            started = time.process_time()
            live(listener, clip, redact=kinds, partial_ms=partial_ms)
            spent[kinds] += time.process_time() - started
    return spent[KINDS[1:]] / spent[()] - 1


class Forgetful(dict[str, Any]):
    """A cache that keeps only its last entry."""

    def __setitem__(self, key: str, value: Any) -> None:
        self.clear()
        super().__setitem__(key, value)


def report_words(listener: Listener, folder: Path, name: str, show: bool) -> None:
    scores = [
        score(listener, clip, is_labelled=name == "calls", show=show) for clip in read_set(folder / name)
    ]
    total = sum(scores, Counter[str]())
    for label in ("name", "place", "identifier", "amount", "other"):
        if count := total[label]:
            hidden, worst = total[f"{label} hidden"], max(s["other hidden"] / s["other"] for s in scores)
            more = f" ({hidden / count:.2%}; {worst:.2%} in the worst)" * (label == "other")
            print(f"| `{name}`: {label} words hidden | {hidden} of {count}{more} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", default="calls,digits,interviews,cost")
    parser.add_argument("--cache", help="a file that keeps the models' results between runs")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--show", action="store_true", help="print each word that is judged wrongly")
    flags = parser.parse_args()
    rows = flags.rows.split(",")
    print("| Measure | Result |\n|---|---|")
    with shelve.open(flags.cache) if flags.cache else nullcontext({}) as memory:
        listener = entity_listener(memory, flags.threads)
        for name in [name for name in ("calls", "interviews") if name in rows]:
            report_words(listener, flags.folder, name, flags.show)
        for name in ("numbers", "dictation") if "digits" in rows else ():
            left = {clip.name: words_left(listener, clip) for clip in read_set(flags.folder / name)}
            if flags.show:
                print({clip: found for clip, found in left.items() if found})
            print(f"| `{name}`: clips with any word left | {sum(map(bool, left.values()))} of {len(left)} |")
    if "cost" in rows:
        listener, calls = entity_listener(Forgetful(), flags.threads), read_set(flags.folder / "calls")[:4]
        for partial_ms, name in ((500, "with"), (0, "without")):
            print(
                f"| CPU time of `names`, {name} partials | {extra_cost(listener, calls, partial_ms):+.1%} |"
            )


if __name__ == "__main__":
    main()
