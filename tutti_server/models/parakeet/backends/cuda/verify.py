"""Checks every program of every slot against the packed network, which runs eagerly."""

from collections.abc import Sequence

import numpy as np
import torch

from tutti_server.batcher.records import SAMPLE_RATE, Audio, Floats
from tutti_server.models.parakeet.backends.cuda.layout import (
    FRAME_SAMPLES,
    GAP_FRAMES,
    Bucket,
    Pass,
    frames_of,
    plan,
)
from tutti_server.models.parakeet.backends.cuda.packed import PackedNetwork
from tutti_server.models.parakeet.backends.cuda.runner import Runner
from tutti_server.models.parakeet.backends.cuda.slot import Slot
from tutti_server.models.parakeet.features import log_mel
from tutti_server.models.parakeet.greedy import Decoding, decode
from tutti_server.models.parakeet.words import Token

#: How far a row's frames may lie from the reference, as a share of their length. With the default model's
#: weights, bf16 moves a probe by under 0.01, and a mask that lets rows hear each other by 0.2 or more.
TOLERANCE = 0.05
_NOISE_FRAMES = 12
_ROWS_COMPARED = 8


class Mismatch(Exception):
    """The lanes computed something other than the packed network."""


def probe(samples: int, seed: int) -> Audio:
    """A buzz that glides and pulses over hiss: like speech, it differs from frame to frame."""
    random, time_s = np.random.default_rng(seed), np.arange(samples) / SAMPLE_RATE
    cycles = random.uniform(90, 250) * time_s + 8 * np.sin(random.uniform(3, 6) * time_s)
    buzz = (cycles % 1 - 0.5) * np.sin(random.uniform(8, 14) * time_s) ** 2
    return np.asarray(0.3 * buzz + random.normal(0, 0.01, samples), np.float32)


def noise_frames(frames: int, width: int) -> Floats:
    """A trained decoder hears no words in a probe. These make it talk, as few units pass its ReLU."""
    return np.random.default_rng(frames).normal(-5, 3, (frames, width)).astype(np.float32)


def packed_frames(network: PackedNetwork, audios: Sequence[Audio]) -> list[Floats]:
    encoded = network.encode([log_mel(audio, network.shape.mel_bins) for audio in audios])
    return np.split(encoded, np.cumsum([frames_of(len(audio)) for audio in audios])[:-1])


def distance(ours: Floats, theirs: Floats) -> float:
    """As a share of the length of `theirs`; infinite in place of NaN."""
    share = np.sqrt(np.square(ours - theirs).sum() / np.square(theirs).sum())
    return float(np.nan_to_num(share, nan=np.inf, posinf=np.inf))


def verify(runner: Runner, network: PackedNetwork, decoding: Decoding) -> float:
    """The worst row's distance from the reference. Raises `Mismatch`. No one else may use the runner."""
    worst = 0.0
    for width in {bucket.width for bucket in runner.sizes.buckets}:
        # Two rows that fill a lane, and end part of the way through a frame.
        spans = (width - width // 3, width // 3)
        audios = [probe((span - GAP_FRAMES) * FRAME_SAMPLES - 500, span) for span in spans]
        expected = packed_frames(network, audios)
        for bucket in (bucket for bucket in runner.sizes.buckets if bucket.width == width):
            found = _encoder_distance(runner, bucket, audios, expected)
            if found > TOLERANCE:
                raise Mismatch(f"{bucket.lanes} lanes of {width} frames are off by {found:.0%}")
            worst = max(worst, found)
    for slot in runner.slots:
        for rows in runner.sizes.decoder_rows:
            _verify_decoder(runner, slot, rows, network, decoding)
    return worst


def _encoder_distance(runner: Runner, bucket: Bucket, audios: list[Audio], expected: list[Floats]) -> float:
    """The slots run at once and on different inputs, which shows up any memory that they share."""
    started = []
    for index, slot in enumerate(runner.slots):
        layout = Pass(bucket, [], [])
        for lane in range(min(bucket.lanes, runner.sizes.max_rows // 2)):
            first = (lane + index) % 2
            layout.rows.extend([first, 1 - first])
            layout.starts.extend(lane * bucket.width + at for at in (0, len(expected[first]) + GAP_FRAMES))
        with slot.stream.current():
            # Or a graph that wrote nothing would pass on what the last one left.
            slot.encoded.fill_(torch.nan)
        slot.encode(layout, audios)
        started.append((slot, layout))
    worst = 0.0
    for slot, layout in started:
        slot.stream.wait()
        encoded = slot.encoded[: bucket.frames].cpu().numpy()
        for row, start in zip(layout.rows, layout.starts, strict=True):
            worst = max(worst, distance(encoded[start : start + len(expected[row])], expected[row]))
    return worst


def _verify_decoder(
    runner: Runner, slot: Slot, rows: int, network: PackedNetwork, decoding: Decoding
) -> None:
    layout = next(plan([_NOISE_FRAMES] * rows, runner.sizes))
    noise = noise_frames(layout.bucket.frames, slot.encoded.shape[1])
    slot.encode(layout, [probe(_NOISE_FRAMES * FRAME_SAMPLES, 0)] * rows)
    with slot.stream.current():
        slot.stream.copy(slot.encoded[: len(noise)], torch.from_numpy(noise).to(network.device))
    slot.decode()
    tokens = slot.collect()
    compared = np.unique(np.linspace(0, len(tokens) - 1, _ROWS_COMPARED, dtype=int)).tolist()
    frames = np.concatenate([noise[layout.starts[row] :][:_NOISE_FRAMES] for row in compared])
    expected = decode(network.stepper(frames, len(compared)), [_NOISE_FRAMES] * len(compared), decoding)
    wrong = sum(not _same(tokens[row], theirs) for row, theirs in zip(compared, expected, strict=True))
    # Rounding may turn one near tie.
    if wrong > 1:
        raise Mismatch(f"the decoding loop for {rows} rows is wrong in {wrong} of the {len(compared)} tried")


def _same(ours: list[Token], theirs: list[Token]) -> bool:
    return len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=0, atol=0.05)
