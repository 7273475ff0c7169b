"""Fits the projection that turns Parakeet's early blocks into speaker embeddings.

python scripts/fit_voices.py FOLDER [--model NAME] [--out FILE]

FOLDER is laid out as Common Voice is: LANGUAGE/validated.tsv, whose columns `client_id` and `path` give the
speaker of each file in LANGUAGE/clips. docs/speakers.md names the clips behind the shipped projection.
Run fit_channels.py afterwards.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from tutti.audio import read_audio
from tutti_server.batcher.records import SAMPLE_RATE, Audio, Floats
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.loading import DEFAULT_MODEL, default_threads
from tutti_server.models.parakeet import voices
from tutti_server.models.parakeet.backends.loading import WEIGHTS_FILE, load_network, read_shape
from tutti_server.models.parakeet.network import Network
from tutti_server.recognition.repairs.framing import STEP_SAMPLES, step_power

CLIPS_PER_SPEAKER, LONGEST_CLIP_S = 4, 7
#: A speaker played at another speed counts as another speaker.
SPEEDS = (1.0, 0.9, 1.1)
WORD_FRAMES = 4
DIMENSIONS, SHRINKAGE, LANGUAGE_WEIGHT = 64, 0.3, 5
#: Puts embeddings in the units of the thresholds in text/speakers/.
SCALE = 0.1


class Voice(NamedTuple):
    """One speaker, through one channel."""

    language: str
    telephone: bool
    #: For each crop, `voices.describe` of its word-sized spans.
    crops: list[Floats]


def read_speakers(folder: Path) -> Iterator[tuple[str, list[Audio]]]:
    paths = defaultdict(list)
    for table in sorted(folder.glob("*/validated.tsv")):
        with table.open(encoding="utf-8") as file:
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                paths[row["client_id"]].append(table.parent / "clips" / row["path"])
    for own in paths.values():
        clips = [speech_of(read_audio(path) / np.float32(32768)) for path in sorted(own)[:CLIPS_PER_SPEAKER]]
        if clips := [clip for clip in clips if len(clip)]:
            yield own[0].parents[1].name, clips


def speech_of(audio: Audio) -> Audio:
    """Without the silence at its ends; nothing if it holds under a second of sound."""
    power = step_power(audio)
    quiet, loud = np.percentile(power, [10, 95])
    steps = np.flatnonzero(np.convolve(power > max(loud / 60, quiet * 4), np.ones(7), "same") >= 5)
    if len(steps) * STEP_SAMPLES < SAMPLE_RATE:
        return audio[:0]
    speech = audio[max(0, steps[0] - 3) * STEP_SAMPLES : (steps[-1] + 4) * STEP_SAMPLES]
    return speech[: LONGEST_CLIP_S * SAMPLE_RATE]


def record(
    network: Network, language: str, clips: list[Audio], speed: float, rng: np.random.Generator
) -> Voice:
    """The room and the line stay the same for a voice. Its level and the noise change from crop to crop."""
    telephone, reverberant, noisy = rng.random(3) < (0.4, 0.3, 0.4)
    echo = room_response(rng) if reverberant else np.ones(1)
    crops = []
    for clip in clips:
        audio = filtered(soxr.resample(clip, SAMPLE_RATE * speed, SAMPLE_RATE), echo)
        shares = rng.uniform(0.3, 1.7, max(2, round(len(audio) / SAMPLE_RATE / rng.uniform(0.9, 2.2))))
        for crop in np.split(audio, (shares.cumsum() / shares.sum() * len(audio)).astype(int)[:-1]):
            if (frames := len(crop) // voices.FRAME_SAMPLES) < voices.SHORTEST_FRAMES:
                continue
            if noisy:
                crop = crop + noise(len(crop), rng) * audio.std() * 10 ** (-rng.uniform(10, 35) / 20)
            crop = crop[: frames * voices.FRAME_SAMPLES] * 10 ** (rng.normal(0, 4) / 20)
            edges = np.linspace(0, frames, round(frames / WORD_FRAMES) + 1).round().astype(int)
            crop = through_telephone(crop, rng) if telephone else crop
            crops.append((crop.astype(np.float32), list(pairwise(edges))))
    ends = np.cumsum([len(spans) for _, spans in crops])
    return Voice(language, bool(telephone), np.split(voices.describe(network, crops), ends[:-1]))


def room_response(rng: np.random.Generator) -> Audio:
    """The direct sound, then noise that dies away by 60 dB."""
    tail = rng.normal(size=int(rng.uniform(0.2, 0.7) * SAMPLE_RATE))
    tail *= np.logspace(0, -3, len(tail))
    return np.concatenate([[1], tail / np.linalg.norm(tail) * rng.uniform(0.2, 1)])


def filtered(audio: Audio, response: Audio) -> Audio:
    size = 1 << (len(audio) + len(response)).bit_length()
    return np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(response, size))[: len(audio)]


def noise(samples: int, rng: np.random.Generator) -> Audio:
    """Between white and brown, at unit power."""
    slope = np.maximum(np.fft.rfftfreq(2**16, 1 / SAMPLE_RATE), 50) ** -rng.random()
    coloured = np.resize(np.fft.irfft(np.fft.rfft(rng.normal(size=2**16)) * slope), samples)
    return coloured / coloured.std()


def through_telephone(audio: Audio, rng: np.random.Generator) -> Audio:
    """Some calls reach the server at 16 kHz, with rounding noise in the empty band."""
    raised = soxr.resample(np.round(soxr.resample(audio, SAMPLE_RATE, 8000) * 32768), 8000, SAMPLE_RATE)
    return (np.round(raised) if rng.random() < 0.3 else raised) / 32768


def fit(recorded: list[Voice]) -> tuple[Floats, Floats]:
    """Linear discriminant analysis: the mean, and the directions that best part the voices."""
    means, counts, within = [], [], np.zeros((recorded[0].crops[0].shape[1],) * 2, np.float32)
    for group in np.array_split(np.arange(len(recorded)), 1 + len(recorded) // 200):
        seconds = [by_second(recorded[index]) for index in group]
        means += [each.mean(axis=0) for each in seconds]
        counts += map(len, seconds)
        deviations = np.concatenate([each - each.mean(axis=0) for each in seconds])
        within += deviations.T @ deviations
    within /= sum(counts) - len(counts)
    mean = np.mean(means, axis=0)
    between = np.array(means) - mean

    # Neither the telephone's band nor the language tells apart the people in one conversation.
    telephone = np.array([voice.telephone for voice in recorded])
    band = between[telephone].mean(axis=0) - between[~telephone].mean(axis=0)
    between -= np.outer(telephone - telephone.mean(), band)
    languages, accents = np.array([voice.language for voice in recorded]), np.zeros_like(between)
    for own in (languages == language for language in set(languages)):
        accents[own] = between[own].sum(axis=0) / (own.sum() + 10)  # Shrunk where speakers are few.
    within += LANGUAGE_WEIGHT * accents.T @ accents / len(accents)
    between = (between - accents) * np.sqrt(np.minimum(counts, 10), dtype=np.float32)[:, None]

    whiten = np.linalg.inv(np.linalg.cholesky(within + SHRINKAGE * np.diag(within.diagonal()))).T
    directions = np.linalg.eigh(whiten.T @ (between.T @ between) @ whiten).eigenvectors
    matrix = whiten @ directions[:, : -DIMENSIONS - 1 : -1] * SCALE
    band = band @ matrix / np.linalg.norm(band @ matrix)
    return mean, (matrix - np.outer(matrix @ band, band)).astype(np.float32)


def by_second(voice: Voice) -> Floats:
    """Means of three words each."""
    return np.array([crop[at : at + 3].mean(axis=0) for crop in voice.crops for at in range(0, len(crop), 3)])


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--out", default=str(voices.PROJECTION))
    return parser


def main() -> None:
    parser = make_parser(__doc__)
    flags = parser.parse_args()
    if not any(flags.folder.glob("*/validated.tsv")):
        parser.error(f"{flags.folder} holds no LANGUAGE/validated.tsv")
    checkpoint = Checkpoint(flags.model)
    if not (fingerprint := voices.fingerprint(checkpoint.file(WEIGHTS_FILE))):
        parser.error(f"{flags.model} is not a Parakeet with fp32 weights")
    network = load_network(checkpoint, read_shape(checkpoint), "cpu", default_threads())
    rng = np.random.default_rng(0)
    recorded = [
        record(network, *each, speed, rng) for each in read_speakers(flags.folder) for speed in SPEEDS
    ]
    mean, matrix = fit(recorded)
    np.savez(flags.out, mean=mean, matrix=matrix, fingerprint=fingerprint)
    print(f"Fitted on {len(recorded) // len(SPEEDS)} speakers, and wrote {flags.out}")


if __name__ == "__main__":
    main()
