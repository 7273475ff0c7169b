"""Sentence ends and capitals in long files, which are joined from a set of one-sentence clips.

python benchmarks/sentences.py FOLDER/languages [--endpoint-ms 500] [--languages de,en]

Each language's clips make one file, in which they follow one another with the silence that they came with.
Only words that were recognised count. The last word of each clip is taken to end a sentence.
"""

import argparse
from collections import Counter
from pathlib import Path

import jiwer
import numpy as np
import soxr
from recordings import Clip, Listener, read_set, text_of

from tutti_server.batcher.records import SAMPLE_RATE
from tutti_server.session.options import FILE_ENDPOINT_MS


def joined(clips: list[Clip]) -> Clip:
    audios = [soxr.resample(np.frombuffer(clip.pcm, "<i2"), clip.rate, SAMPLE_RATE) for clip in clips]
    text = " ".join(clip.text if ends_sentence(clip.text) else f"{clip.text}." for clip in clips)
    return Clip("joined", text, clips[0].language, SAMPLE_RATE, np.concatenate(audios).tobytes(), {})


def ends_sentence(word: str) -> bool:
    return word.rstrip("\"'»”“)").endswith((".", "?", "!", "…"))


def letters(word: str) -> str:
    return "".join(filter(str.isalnum, word))


def count(clip: Clip, text: str) -> Counter[str]:
    wanted, heard = ([word for word in each.split() if letters(word)] for each in (clip.text, text))
    plain = (" ".join(letters(word).casefold() for word in words) for words in (wanted, heard))
    counts = Counter(errors=clip.errors(text), words=len(clip.words(clip.text)))
    for chunk in jiwer.process_words(*plain).alignments[0]:
        if chunk.type == "equal":
            for ours, theirs in zip(
                heard[chunk.hyp_start_idx : chunk.hyp_end_idx], wanted[chunk.ref_start_idx :], strict=False
            ):
                counts["ends"] += ends_sentence(theirs)
                counts["found"] += ends_sentence(theirs) and ends_sentence(ours)
                counts["false"] += ends_sentence(ours) and not ends_sentence(theirs)
                counts["capitals"] += letters(ours)[0].isupper() != letters(theirs)[0].isupper()
    return counts


def report(listener: Listener, clips: list[Clip], languages: list[str], endpoint_ms: int) -> None:
    total: Counter[str] = Counter()
    for language in languages:
        clip = joined([each for each in clips if each.language == language])
        total += count(clip, text_of(listener.events(clip, endpoint_ms=endpoint_ms)))
    print(
        f"endpoint_ms={endpoint_ms}: {total['found']} of {total['ends']} sentence ends found, "
        f"{total['false']} false; {total['capitals']} wrong capitals; "
        f"{total['errors']} errors in {total['words']} words"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--endpoint-ms", type=int, default=FILE_ENDPOINT_MS)
    parser.add_argument("--languages")
    flags = parser.parse_args()
    clips = read_set(flags.folder)
    languages = flags.languages.split(",") if flags.languages else sorted({clip.language for clip in clips})
    report(Listener({}), clips, languages, flags.endpoint_ms)


if __name__ == "__main__":
    main()
