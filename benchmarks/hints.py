"""What `hint` and `language` gain and cost: each clip of a manifest is decoded whole, in several ways.

    python benchmarks/hints.py MANIFEST [--model ID] [--threads N]

A word is rare if `wordfreq` finds it less than once in a million words. The irrelevant hints are 100 rare
words, drawn with a fixed seed, that no reference holds. A manifest's row without "language" is English.
"""

import argparse
import random
import re
import time
from collections import Counter
from functools import cache
from pathlib import Path

import jiwer
import numpy as np
import wordfreq

from tutti.bench.clips import Clip, load_clips
from tutti.bench.manifest import read_manifest
from tutti.bench.score import words_of
from tutti.errors import TuttiError
from tutti_server.batcher.records import ModelError, Row
from tutti_server.models.loading import DEFAULT_MODEL, load_model

RARE_ZIPF = 3.0
IRRELEVANT_HINTS = 100
BATCH_ROWS = 8


def plain_words(text: str) -> list[str]:
    return re.findall(r"[^\W\d]+", text.lower())


def is_rare(word: str, language: str) -> bool:
    return len(word) > 3 and wordfreq.zipf_frequency(word, language) < RARE_ZIPF


def rare_words(clip: Clip) -> Counter[str]:
    return Counter(word for word in plain_words(clip.text) if is_rare(word, clip.language))


@cache
def irrelevant_hints(language: str, said: frozenset[str]) -> tuple[str, ...]:
    words = wordfreq.top_n_list(language, 100_000)
    unsaid = [word for word in words if word.isalpha() and word not in said and is_rare(word, language)]
    return tuple(random.Random(0).sample(unsaid, min(IRRELEVANT_HINTS, len(unsaid))))


def ways(clip: Clip, said: frozenset[str]) -> dict[str, Row]:
    audio = np.frombuffer(clip.pcm, np.int16).astype(np.float32) / 32768
    own, irrelevant = tuple(rare_words(clip)), irrelevant_hints(clip.language, said)
    return {
        "Nothing": Row(audio),
        "Its language": Row(audio, clip.language),
        "Its rare words as hints": Row(audio, hints=own),
        "Irrelevant hints": Row(audio, hints=irrelevant),
        "Rare words and irrelevant hints": Row(audio, hints=own + irrelevant),
    }


def scores(clips: list[Clip], texts: list[str]) -> str:
    pairs = list(zip(clips, texts, strict=True))
    said = [" ".join(words_of(clip.text, clip.language)) for clip in clips]
    heard = [" ".join(words_of(text, clip.language)) for clip, text in pairs]
    exact = sum(map(str.__eq__, said, heard))
    rare = sum(rare_words(clip).total() for clip in clips)
    found = sum((rare_words(clip) & Counter(plain_words(text))).total() for clip, text in pairs)
    return f"{100 * jiwer.wer(said, heard):.2f} | {exact} of {len(clips)} | {found} of {rare}"


def measure(manifest: Path, model_name: str, threads: int) -> None:
    clips = [clip for clip in load_clips(read_manifest(manifest, seed=0), seed=0) if clip.text.strip()]
    model = load_model(model_name, "cpu", threads)
    clips = [clip for clip in clips if clip.seconds <= model.info.max_audio_s]
    if not clips:
        raise SystemExit(f"{manifest} has no clip of at most {model.info.max_audio_s:g} s; give shorter ones")
    said = frozenset(word for clip in clips for word in plain_words(clip.text))
    texts: dict[str, list[str]] = {}
    cpu_s: dict[str, float] = {}
    for first in range(0, len(clips), BATCH_ROWS):
        batch = [ways(clip, said) for clip in clips[first : first + BATCH_ROWS]]
        # The ways take turns, so that a change in the machine's load falls on all of them.
        for way in batch[0]:
            started = time.process_time()
            results = model.transcribe([rows[way] for rows in batch])
            cpu_s[way] = cpu_s.get(way, 0.0) + time.process_time() - started
            texts.setdefault(way, []).extend(result.text for result in results)
    print("| Given | WER % | Clips exactly right | Rare words found | CPU time |\n|---|---|---|---|---|")
    for way, heard in texts.items():
        print(f"| {way} | {scores(clips, heard)} | {cpu_s[way] / cpu_s['Nothing']:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    try:
        measure(arguments.manifest, arguments.model, arguments.threads)
    except (TuttiError, ModelError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
