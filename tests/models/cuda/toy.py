"""The small random model, and what the packed path makes of it."""

import numpy as np
import torch

from tutti_server.models.parakeet.backends.cuda.layout import Bucket, Sizes, frames_of
from tutti_server.models.parakeet.backends.cuda.packed import PackedNetwork, place
from tutti_server.models.parakeet.backends.cuda.random_model import SMALL, random_weights
from tutti_server.models.parakeet.backends.cuda.runner import Frames
from tutti_server.models.parakeet.backends.cuda.verify import packed_frames, probe
from tutti_server.models.parakeet.greedy import decode

SIZES = Sizes((Bucket(1, 32), Bucket(3, 32), Bucket(1, 64)), (2, 8), steps_per_replay=4)
CPU, BUZZ = torch.device("cpu"), probe(32_000, 0)


def toy_network(device="cpu", dtype=torch.float32):
    """Its durations vary, and it often says nothing."""
    weights = dict(random_weights(SMALL))
    [frames] = packed_frames(
        PackedNetwork(place(weights.items(), CPU, torch.float32), SMALL.shape, 1), [BUZZ]
    )
    # Without what all frames have in common, its choices follow the audio.
    weights["output.bias"] -= torch.from_numpy(frames.mean(0))
    weights["joint.matrix"] -= weights["joint.matrix"].mean(1, keepdim=True)
    weights["joint.bias"][SMALL.decoding.blank :] = torch.tensor([0.7, 0, 0, 0, 0, 0])
    return PackedNetwork(place(weights.items(), torch.device(device), dtype), SMALL.shape, 1)


def through_lanes(runner, audios):
    frames = Frames([frames_of(len(audio)) for audio in audios])
    tokens = runner.greedy(audios, frames)
    return np.split(frames.packed().cpu().numpy(), np.cumsum(frames.lengths)[:-1]), tokens


def through_packed(network, audios, decoding=SMALL.decoding):
    frames = packed_frames(network, audios)
    stepper = network.stepper(np.concatenate(frames), len(audios))
    return frames, decode(stepper, list(map(len, frames)), decoding)


def assert_same(ours, theirs):
    for frames, tokens, their_frames, their_tokens in zip(*ours, *theirs, strict=True):
        np.testing.assert_allclose(frames, their_frames, atol=2e-3)
        np.testing.assert_allclose(tokens, their_tokens, atol=2e-3)
