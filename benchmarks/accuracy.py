"""Accuracy through a running server, beside the same model on the uncut clips.

python benchmarks/accuracy.py FOLDER [--url ws://127.0.0.1:8000] [--sets calls,noise] [--endpoint-ms 800]

FOLDER holds read-clean, read-hard, calls, prompts, digits and noise, each with a manifest.jsonl.
"""

import argparse
import asyncio
import json
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import soxr

import tutti
from tutti.audio import AudioFile
from tutti.bench.score import words_of
from tutti_server.batcher.models import DEFAULT_MODEL, load_model
from tutti_server.batcher.records import SAMPLE_RATE, Row

AT_ONCE = 6
PAUSE_S = 1
#: These noises come from a throat.
VOICED = ("baby_cry", "person_sneeze")


@dataclass
class Clip:
    name: str
    text: str
    language: str
    rate: int
    pcm: bytes

    def words(self, text: str) -> str:
        # The French and Spanish references are typed with few accents.
        plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        return " ".join(words_of(plain, self.language))


def read_set(folder: Path) -> list[Clip]:
    clips = []
    for row in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()):
        file = AudioFile(folder / (name := row["audio_filepath"]))
        clips.append(Clip(name, row["text"], row.get("language", "en"), file.sample_rate, b"".join(file)))
    return clips


def wer(clips: Sequence[Clip], texts: Sequence[str]) -> str:
    references = [clip.words(clip.text) for clip in clips]
    rate = jiwer.wer(references, [clip.words(text) for clip, text in zip(clips, texts, strict=True)])
    return f"{100 * rate:.2f}"


@cache
def model() -> Any:
    return load_model(DEFAULT_MODEL, "cpu")


def uncut(clip: Clip) -> str:
    audio = soxr.resample(np.frombuffer(clip.pcm, "<i2") / np.float32(32768), clip.rate, SAMPLE_RATE)
    return str(model().transcribe([Row(audio)])[0].text)


class Bench:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options, self._places = url, options, asyncio.Semaphore(AT_ONCE)

    async def finals(self, pcm: bytes, rate: int, **options: Any) -> list[tutti.Final]:
        async with self._places:
            events = tutti.stream([pcm], url=self._url, sample_rate=rate, **self._options | options)
            return [event async for event in events if isinstance(event, tutti.Final) and event.text]

    async def texts(self, clips: Sequence[Clip], **options: Any) -> list[str]:
        heard = await asyncio.gather(*(self.finals(clip.pcm, clip.rate, **options) for clip in clips))
        return [" ".join(final.text for final in finals) for finals in heard]

    async def sentences(self, name: str, clips: list[Clip], with_uncut: bool) -> None:
        for language in sorted({clip.language for clip in clips}):
            some = [clip for clip in clips if clip.language == language]
            words = sum(len(clip.words(clip.text).split()) for clip in some)
            served = wer(some, await self.texts(some))
            whole = wer(some, [uncut(clip) for clip in some]) if with_uncut else ""
            print(f"| {name}, {language}, {words} words | WER {served} | {whole} |", flush=True)

    async def digits(self, clips: list[Clip]) -> None:
        def report(how: str, clips: list[Clip], texts: list[str]) -> None:
            right = sum(
                clip.words(text) == clip.words(clip.text) for clip, text in zip(clips, texts, strict=True)
            )
            foreign = sum(not text.isascii() for text in texts)
            print(f"| digits, {how} | {right} of {len(clips)} right, {foreign} not in ASCII | |", flush=True)

        report("each alone", clips, await self.texts(clips, language="en"))
        speakers = defaultdict(list)
        for clip in clips:
            speakers[clip.name.split("_")[1]].append(clip)
        texts = [text for some in speakers.values() for text in await self.in_a_row(some)]
        report("ten in a session", [clip for some in speakers.values() for clip in some], texts)

    async def in_a_row(self, clips: list[Clip]) -> list[str]:
        rate = clips[0].rate
        turns = [clip.pcm + bytes(2 * rate * PAUSE_S) for clip in clips]
        ends_s = np.cumsum([len(turn) / 2 / rate for turn in turns]) - PAUSE_S / 2
        texts = [""] * len(clips)
        for final in await self.finals(b"".join(turns), rate, language="en"):
            texts[ends_s[:-1].searchsorted(final.start)] += " " + final.text
        return texts

    async def noise(self, clips: list[Clip]) -> None:
        heard = {clip.name: text for clip, text in zip(clips, await self.texts(clips), strict=True)}
        for kind, voiced in (("no voice", False), ("cries and sneezes", True)):
            texts = [text for name, text in heard.items() if name.startswith(VOICED) == voiced]
            print(f"| noise, {kind} | text on {sum(map(bool, texts))} of {len(texts)} | |", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", default="ws://127.0.0.1:8000")
    parser.add_argument("--sets", default="read-clean,read-hard,calls,prompts,digits,noise")
    parser.add_argument("--endpoint-ms", type=int, default=500)
    parser.add_argument("--no-uncut", action="store_true")
    flags = parser.parse_args()
    bench = Bench(flags.url, {"partial_ms": 0, "endpoint_ms": flags.endpoint_ms})
    print("| Set | Through the server | Uncut |\n|---|---|---|")
    for name in flags.sets.split(","):
        clips = read_set(flags.folder / name)
        if name in ("digits", "noise"):
            await getattr(bench, name)(clips)
        else:
            # A call is longer than the model takes at once.
            await bench.sentences(name, clips, with_uncut=name != "calls" and not flags.no_uncut)


if __name__ == "__main__":
    asyncio.run(main())
