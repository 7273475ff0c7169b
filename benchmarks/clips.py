"""Clips for the benchmarks that call a model with no session."""

import sys
from collections.abc import Sequence
from pathlib import Path

import jiwer
import numpy as np

from tutti.bench.clips import Clip, load_clips
from tutti.bench.manifest import read_manifest
from tutti.bench.score import words_of
from tutti.errors import TuttiError
from tutti_server.batcher.records import Audio
from tutti_server.models.parakeet.shape import MAX_AUDIO_S


def sample(manifest: Path, audio_s: float) -> list[Clip]:
    """A seeded sample of about `audio_s` seconds."""
    try:
        clips = [c for c in load_clips(read_manifest(manifest, 0), 0) if c.text and c.seconds <= MAX_AUDIO_S]
    except TuttiError as error:
        sys.exit(str(error))
    if not clips:
        sys.exit(f"{manifest} has no clip with text that lasts at most {MAX_AUDIO_S:.0f} s")
    return clips[: int(np.searchsorted(np.cumsum([clip.seconds for clip in clips]), audio_s)) + 1]


def audio_of(clip: Clip) -> Audio:
    return np.frombuffer(clip.pcm, np.int16).astype(np.float32) / 32768


def wer(clips: Sequence[Clip], texts: Sequence[str]) -> float:
    said = [" ".join(words_of(clip.text, clip.language)) for clip in clips]
    heard = [" ".join(words_of(text, clip.language)) for clip, text in zip(clips, texts, strict=True)]
    return 100 * jiwer.wer(said, heard)
