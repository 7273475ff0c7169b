"""How well speakers are told apart in each recording, live and as a file, and what that costs.

python benchmarks/speakers.py FOLDER [SET ...]

FOLDER holds interviews, calls-mixed and meetings, whose manifests give `turns`; LibriSpeech's read-clean;
and `prompts`, with a `language` each. The number of people is never given.
"""

import argparse
import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple
from unittest.mock import patch

import jiwer
import numpy as np
from numpy.typing import NDArray

import tutti
from tutti.audio import AudioFile, read_audio
from tutti.events import Final, Relabel, Word
from tutti_server.batcher.records import SAMPLE_RATE
from tutti_server.gateway.server.runner import embedded
from tutti_server.gateway.settings import Settings
from tutti_server.models.loading import DEFAULT_MODEL
from tutti_server.session.options import FILE_DEFAULTS
from tutti_server.text.speakers.labels import Speakers

Samples = NDArray[np.int16]
Utterances = list[tuple[str, Samples]]

VOICES_IN_CONVERSATIONS = (2, 3, 4)
TURNS_PER_VOICE = 3
#: The readers whose mean embeddings lie closest together.
LIKE_READERS = (("1089", "8230"), ("1320", "2300"), ("1320", "7127"))
#: Between turns. Under the endpoint, the voice changes inside a segment.
GAPS_S = (0.0, 0.1, 0.3, 0.8)
MONOLOGUE_S = 600
REVERBERATION_S = 0.5


class Turn(NamedTuple):
    speaker: str
    #: Where a reference has no times, its text tells whose a word is.
    start: float | None
    end: float | None
    text: str = ""


class Recording(NamedTuple):
    pcm: bytes
    rate: int
    turns: list[Turn]


def manifest(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder / "manifest.jsonl").read_text("utf-8").splitlines()]


def recorded(folder: Path) -> Iterator[tuple[str, Recording]]:
    for row in manifest(folder):
        path = folder / row["audio_filepath"]
        with AudioFile(path) as file:
            yield (
                path.stem,
                Recording(b"".join(file), file.sample_rate, [Turn(**turn) for turn in row["turns"]]),
            )


@cache
def readers(folder: Path) -> dict[str, Utterances]:
    """Each speaker's utterances, without the silence at their ends."""
    utterances = defaultdict(list)
    for row in manifest(folder):
        audio, name = read_audio(folder / row["audio_filepath"]), row["audio_filepath"].split("-")[0]
        power = audio[: len(audio) // 320 * 320].reshape(-1, 320).var(axis=1)
        sound = np.flatnonzero(power > np.percentile(power, 95) / 1000)
        utterances[name].append((name, audio[max(0, sound[0] - 3) * 320 : (sound[-1] + 4) * 320]))
    return dict(utterances)


def prompts(folder: Path, language: str) -> Utterances:
    """One speaker reads all of a language's."""
    rows = [row for row in manifest(folder) if row["language"] == language]
    return [(language, read_audio(folder / row["audio_filepath"])) for row in rows[:10]]


def spliced(utterances: Sequence[tuple[str, Samples]], random: Random) -> Recording:
    pcm, turns = bytearray(), []
    for name, audio in utterances:
        start = len(pcm) / 2 / SAMPLE_RATE
        turns.append(Turn(name, start, start + len(audio) / SAMPLE_RATE))
        pcm += audio.tobytes() + bytes(2 * round(random.choice(GAPS_S) * SAMPLE_RATE))
    return Recording(bytes(pcm), SAMPLE_RATE, turns)


def conversations(folder: Path) -> Iterator[tuple[str, Recording]]:
    random, people = Random(0), readers(folder / "read-clean")
    for names in (
        *(random.sample(sorted(people), count) for count in VOICES_IN_CONVERSATIONS),
        *LIKE_READERS,
    ):
        turns = [each for name in names for each in random.sample(people[name], TURNS_PER_VOICE)]
        yield ", ".join(names), spliced(random.sample(turns, len(turns)), random)
    english, french = (prompts(folder / "prompts", language) for language in ("en", "fr"))
    yield "prompts", spliced(Random(0).sample(english + french, 12), Random(0))


def eight_in_turn(folder: Path) -> Iterator[tuple[str, Recording]]:
    people = list(readers(folder / "read-clean").values())
    for name, eight, rounds in (
        ("twice", people[:8], 2),
        ("twice", people[-8:], 2),
        ("once", people[-8:], 1),
    ):
        turns = [own[at] for at in range(rounds) for own in eight]
        yield f"from {turns[0][0]}, {name}", spliced(turns, Random(0))


def alone(folder: Path) -> Iterator[tuple[str, Recording]]:
    for name, own in readers(folder / "read-clean").items():
        yield name, spliced(own, Random(0))


def monologues(folder: Path) -> Iterator[tuple[str, Recording]]:
    """A reader's utterances, over and over in changing order."""
    for name, own in list(readers(folder / "read-clean").items())[-2:]:
        random = Random(0)
        rounds = -(-MONOLOGUE_S * SAMPLE_RATE // sum(len(audio) for _, audio in own))
        yield name, spliced([each for _ in range(rounds) for each in random.sample(own, len(own))], random)


def rooms(folder: Path) -> Iterator[tuple[str, Recording]]:
    """Halfway through, a reader moves to a room whose echo is half as strong as the direct sound."""
    echo = np.random.default_rng(0).normal(size=round(REVERBERATION_S * SAMPLE_RATE))
    echo *= np.logspace(0, -3, len(echo))
    response = np.append(1, echo / np.linalg.norm(echo) / 2)
    for name, own in list(readers(folder / "read-clean").items())[1::5]:
        moved = [(name, (np.convolve(audio, response) / 2).astype(np.int16)) for _, audio in own[4:]]
        yield name, spliced(own[:4] + moved, Random(0))


RECORDED = ("interviews", "calls-mixed", "meetings")
SPLICED = {each.__name__: each for each in (conversations, eight_in_turn, alone, monologues, rooms)}


def play(url: str, recording: Recording, **options: Any) -> tuple[list[Word], list[Word]]:
    """A session's words as they were sent, and as they are labelled at the end."""
    options = {"speakers": True, "relabel": True, "partial_ms": 0, "api_key": ""} | options
    events = list(tutti.sync.stream(recording.pcm, url, sample_rate=recording.rate, **options))
    sent = last = [event for event in events if isinstance(event, Final)]
    for relabel in (event for event in events if isinstance(event, Relabel)):
        last = list(map(relabel.apply, sent))
    return [word for final in sent for word in final.words], [word for final in last for word in final.words]


def speakers_by_time(words: list[Word], turns: list[Turn]) -> Iterator[str | None]:
    """None unless just one person speaks at the word's middle."""
    for word in words:
        middle = (word.start + word.end) / 2
        names = {turn.speaker for turn in turns if (turn.start or 0) <= middle <= (turn.end or 0)}
        yield names.pop() if len(names) == 1 else None


def speakers_by_text(words: list[Word], turns: list[Turn]) -> list[str | None]:
    """None unless the word aligns with the same one in the reference."""

    def spelled(texts: Sequence[str]) -> str:
        return " ".join(re.sub(r"\W", "", text.lower()).replace("okay", "ok") or "-" for text in texts)

    texts, people = zip(*((text, turn.speaker) for turn in turns for text in turn.text.split()), strict=True)
    names: list[str | None] = [None] * len(words)
    for chunk in jiwer.process_words(spelled(texts), spelled([word.word for word in words])).alignments[0]:
        if chunk.type == "equal":
            names[chunk.hyp_start_idx : chunk.hyp_end_idx] = people[chunk.ref_start_idx : chunk.ref_end_idx]
    return names


def score(words: list[Word], turns: list[Turn]) -> Counter[str]:
    """Labels are matched to people one to one, those that share most words first."""
    names = (speakers_by_text if turns[0].start is None else speakers_by_time)(words, turns)
    pairs = Counter((name, word.speaker) for name, word in zip(names, words, strict=True) if name)
    matched: dict[str, int | None] = {}
    for (name, label), _ in pairs.most_common():
        if label not in matched.values():
            matched.setdefault(name, label)
    return Counter(
        words=pairs.total(),
        right=sum(pairs[pair] for pair in matched.items()),
        people=len({name for name, _ in pairs}),
        labels=len({word.speaker for word in words}),
    )


def print_row(name: str, live: Counter[str], file: Counter[str]) -> None:
    cells = [
        f"{100 * each['right'] / each['words']:.1f} | {each['labels']}" if each["words"] else "|"
        for each in (file, live)
    ]
    print(f"| {name} | {file['words']} | {file['people']} | {' | '.join(cells)} |", flush=True)


def report(url: str, folder: Path, name: str) -> None:
    """A spliced recording is played once, since it has no pause that would end a file's segment."""
    totals = Counter[str](), Counter[str]()
    for title, recording in recorded(folder / name) if name in RECORDED else SPLICED[name](folder):
        live, file = play(url, recording)
        if name in RECORDED:
            file = play(url, recording, **FILE_DEFAULTS)[1]
        scores = score(live, recording.turns), score(file, recording.turns)
        print_row(f"{name}: {title}", *scores)
        for total, more in zip(totals, scores, strict=True):
            total.update(more)
    print_row(f"{name}: all", *totals)


def report_cost(url: str, folder: Path) -> None:
    """In CPU time, on the first two minutes of the first interview."""
    _, recording = next(recorded(folder / "interviews"))
    recording = recording._replace(pcm=recording.pcm[: 120 * 2 * recording.rate])
    spent: dict[str, float] = defaultdict(float)

    def timed(name: str, function: Callable[..., Any], clock: Callable[[], float]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            began, result = clock(), function(*arguments, **options)
            spent[name] += clock() - began
            return result

        return call

    timed("plain", play, time.process_time)(url, recording, speakers=False, relabel=False)
    methods = {name: timed(name, getattr(Speakers, name), time.thread_time) for name in ("label", "relabel")}
    with patch.multiple(Speakers, **methods):  # type: ignore[call-overload]
        timed("all", play, time.process_time)(url, recording)
    live, last = (spent[name] / spent["all"] for name in methods)
    print(f"Labels add {spent['all'] / spent['plain'] - 1:.0%} to a session without partials.")
    print(f"Of such a session, live clustering takes {live:.2%}, and the last pass {last:.2%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", help=f"some of {', '.join([*RECORDED, *SPLICED])} and cost")
    flags = parser.parse_args()
    print(
        "| Recording | Words | People | File, right % | Labels | Live, right % | Labels |\n"
        + "|---" * 7
        + "|"
    )
    with embedded(Settings(model=DEFAULT_MODEL, device="cpu")) as url:
        for name in flags.sets or (*RECORDED, *SPLICED, "cost"):
            if name == "cost":
                report_cost(url, flags.folder)
            else:
                report(url, flags.folder, name)


if __name__ == "__main__":
    main()
