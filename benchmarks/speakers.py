"""How well live sessions with `speakers=true` tell voices apart, and what that costs the model.

python benchmarks/speakers.py FOLDER [--threads 2]

FOLDER holds calls-mixed and meetings, whose manifests give `turns`, and LibriSpeech's read-clean.
These chose the embedding and the thresholds. Its `prompts`, with a `language` each, only check them.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tutti.audio import AudioFile, read_audio
from tutti.events import Final, Word
from tutti_server.batcher.records import SAMPLE_RATE, Model, Request, Result, Row
from tutti_server.models.loading import DEFAULT_MODEL, load_model
from tutti_server.session.options import Options
from tutti_server.session.session import Session
from tutti_server.session.source import Output
from tutti_server.session.vad.detectors import VADS

Samples = NDArray[np.int16]

VOICES_IN_CONVERSATIONS = (2, 2, 3, 3, 4, 4)
TURNS_PER_VOICE = 3
#: Between turns. Under the endpoint, the voice changes inside a segment.
GAPS_S = (0.0, 0.1, 0.3, 0.8)
MONOLOGUE_S = 600


class Turn(NamedTuple):
    speaker: str
    start: float
    end: float


class Recording(NamedTuple):
    pcm: bytes
    rate: int
    turns: list[Turn]


def manifest(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder / "manifest.jsonl").read_text("utf-8").splitlines()]


def recorded(folder: Path) -> Iterator[Recording]:
    for row in manifest(folder):
        file = AudioFile(folder / row["audio_filepath"])
        turns = [Turn(turn["speaker"], turn["start"], turn["end"]) for turn in row["turns"]]
        yield Recording(b"".join(file), file.sample_rate, turns)


def readers(folder: Path) -> list[list[tuple[str, Samples]]]:
    """Each speaker's utterances, without the silence at their ends."""
    utterances = defaultdict(list)
    for row in manifest(folder):
        audio, name = read_audio(folder / row["audio_filepath"]), row["audio_filepath"].split("-")[0]
        power = audio[: len(audio) // 320 * 320].reshape(-1, 320).var(axis=1)
        sound = np.flatnonzero(power > np.percentile(power, 95) / 1000)
        utterances[name].append((name, audio[max(0, sound[0] - 3) * 320 : (sound[-1] + 4) * 320]))
    return list(utterances.values())


def prompts(folder: Path, language: str) -> list[tuple[str, Samples]]:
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


def conversations(people: list[list[tuple[str, Samples]]]) -> Iterator[Recording]:
    random = Random(0)
    for voices in VOICES_IN_CONVERSATIONS:
        turns = [
            each for own in random.sample(people, voices) for each in random.sample(own, TURNS_PER_VOICE)
        ]
        yield spliced(random.sample(turns, len(turns)), random)


def monologue(own: list[tuple[str, Samples]]) -> Recording:
    """The speaker's utterances, over and over in changing order."""
    random = Random(0)
    rounds = -(-MONOLOGUE_S * SAMPLE_RATE // sum(len(audio) for _, audio in own))
    return spliced([each for _ in range(rounds) for each in random.sample(own, len(own))], random)


def hear(model: Model, recording: Recording) -> tuple[list[Word], list[Row]]:
    """The words of a session's finals, and the rows that the model took for them."""
    options = Options(sample_rate=recording.rate, partial_ms=0, speakers=True)
    session = Session("benchmark", options, model.info, VADS["silero"], bulk=True)
    words: list[Word] = []
    rows: list[Row] = []

    def answer(outputs: list[Output]) -> None:
        for request in (output for output in outputs if isinstance(output, Request)):
            rows.append(request.row)
            events = session.take(Result(request, model.transcribe([request.row])[0]))
            words.extend(word for event in events if isinstance(event, Final) for word in event.words)

    for start in range(0, len(recording.pcm), recording.rate):
        answer(session.feed(recording.pcm[start : start + recording.rate], 0.0))
    answer(session.end())
    return words, rows


def speaker_of(word: Word, turns: list[Turn]) -> str | None:
    """None unless just one person speaks at the word's middle."""
    names = {turn.speaker for turn in turns if turn.start <= (word.start + word.end) / 2 <= turn.end}
    return names.pop() if len(names) == 1 else None


def score(words: list[Word], turns: list[Turn]) -> Counter[str]:
    """Labels are matched to people one to one, in the way that makes most words right."""
    pairs = Counter((name, word.speaker) for word in words if (name := speaker_of(word, turns)))
    people = Counter(name for name, _ in pairs.elements())
    labels = {word.speaker for word in words}
    matches = permutations([*labels, *[None] * (len(people) - len(labels))], len(people))
    return Counter(
        words=pairs.total(),
        right=max(sum(pairs[pair] for pair in zip(people, match, strict=True)) for match in matches),
        commonest=max(people.values(), default=0),
        people=len(people),
        labels=len(labels),
    )


def report(model: Model, name: str, recordings: Sequence[Recording]) -> None:
    total = sum((score(hear(model, each)[0], each.turns) for each in recordings), Counter[str]())
    right, commonest = (100 * total[key] / total["words"] for key in ("right", "commonest"))
    cells = name, len(recordings), total["words"], f"{right:.1f}", f"{commonest:.1f}"
    print("|", " | ".join(map(str, cells)), f"| {total['labels']} / {total['people']} |", flush=True)


def report_cost(model: Model, name: str, recording: Recording) -> None:
    spent = {False: 0.0, True: 0.0}
    for row in hear(model, recording)[1]:
        for speakers in spent:
            began = time.process_time()
            model.transcribe([replace(row, speakers=speakers)])
            spent[speakers] += time.process_time() - began
    print(f"Labels add {spent[True] / spent[False] - 1:.0%} to the CPU time of the finals of {name}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int)
    flags = parser.parse_args()
    model = load_model(DEFAULT_MODEL, "cpu", flags.threads)
    calls, meetings = (list(recorded(flags.folder / name)) for name in ("calls-mixed", "meetings"))
    people = readers(flags.folder / "read-clean")

    print("| Set | Recordings | Words | Right % | With one label % | Labels / people |\n" + "|---" * 6 + "|")
    report(model, "calls-mixed", calls)
    report(model, "meetings", meetings)
    report(model, "conversations", [*conversations(people[:10]), *conversations(people[10:])])
    report(model, "each reader alone", [spliced(own, Random(0)) for own in people])
    for own in people[-2:]:
        report(model, f"reader {own[0][0]} for ten minutes", [monologue(own)])
    english, french = (prompts(flags.folder / "prompts", language) for language in ("en", "fr"))
    report(model, "prompts, one voice", [spliced(own, Random(0)) for own in (english, french)])
    report(model, "prompts, two voices", [spliced(Random(0).sample(english + french, 12), Random(0))])
    report_cost(model, "a call", calls[0])
    report_cost(model, "read speech", next(conversations(people)))


if __name__ == "__main__":
    main()
