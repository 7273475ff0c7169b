"""Prints a model's WER and its CPU time on one thread, over every eighth clip of an English manifest."""

import argparse
import json
import time
from pathlib import Path

import jiwer
from whisper_normalizer.english import EnglishTextNormalizer

from tutti.audio import read_audio
from tutti_server.batcher.records import Row
from tutti_server.models.loading import load_model

EVERY, BATCH_ROWS = 8, 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="as for `tutti serve --model`")
    parser.add_argument("manifest", type=Path, help="a NeMo-style manifest of speech with its text")
    arguments = parser.parse_args()
    clips = [json.loads(line) for line in arguments.manifest.read_text().splitlines()[::EVERY]]
    paths = [arguments.manifest.parent / clip["audio_filepath"] for clip in clips]
    rows = [Row(read_audio(path).astype("f4") / 32768) for path in paths]
    model, normalise = load_model(arguments.model, "cpu", threads=1), EnglishTextNormalizer()

    started = time.process_time()
    batches = (rows[at : at + BATCH_ROWS] for at in range(0, len(rows), BATCH_ROWS))
    texts = [each.text for batch in batches for each in model.transcribe(batch)]
    cost = (time.process_time() - started) / sum(row.seconds for row in rows)
    wer = jiwer.wer([normalise(clip["text"]) for clip in clips], [normalise(text) for text in texts])
    print(f"WER {100 * wer:.1f}%, {cost:.3f} CPU seconds per second of audio")


if __name__ == "__main__":
    main()
