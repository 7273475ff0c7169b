"""Reads a Parakeet checkpoint as fp32 arrays, with every constant folded that can be.

A name that ends in `.matrix` is an (outputs, inputs) matrix, for a back end to quantise or cast; it
always has a `.bias`. Arrays come one at a time, so that the fp32 model is never whole in memory.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tutti_server.batcher.records import Floats
from tutti_server.models.common.reader import Reader
from tutti_server.models.parakeet.shape import MAX_FRAMES, Shape

Named = Iterator[tuple[str, Floats]]

BATCH_NORM_EPSILON = 1e-5


def fold(path: Path, shape: Shape) -> Named:
    """The encoder, its `output` projection (to the joint's width, or CTC's logits) and any transducer."""
    read = Reader(path)
    _check_sizes(read, shape)
    yield from _subsampling(read, shape)
    sinusoids = _sinusoids(shape.width)
    for index in range(shape.layers):
        for name, array in _block(read, f"encoder.layers.{index}", shape, sinusoids):
            yield f"{index}.{name}", array
    if "ctc_head.weight" in read.names:
        yield from _linear("output", *read.layer("ctc_head"))
    else:
        yield from _linear("output", *read.layer("encoder_projector"))
        yield from _transducer(read)


def _check_sizes(read: Reader, shape: Shape) -> None:
    """Kernels take their sizes from the config, and would read past the end of another model's weights."""
    last = f"encoder.layers.{shape.layers - 1}"
    expected = {
        "encoder.subsampling.layers.0.weight": (shape.channels, 1, 3, 3),
        "encoder.subsampling.linear.weight": (shape.width, shape.channels * -(-shape.mel_bins // 8)),
        f"{last}.feed_forward1.linear1.weight": (shape.inner_width, shape.width),
        f"{last}.self_attn.bias_u": (shape.heads, shape.width // shape.heads),
        f"{last}.conv.depthwise_conv.weight": (shape.width, 1, shape.taps),
        f"encoder.layers.{shape.layers}.self_attn.bias_u": None,
    }
    for name, size in expected.items():
        if (found := read(name).shape if name in read.names else None) != size:
            raise ValueError(
                f"its config.json wants {name} to be {size or 'absent'}, and in its weights it is "
                f"{found or 'absent'}; take both files from the same model"
            )


def _linear(name: str, weight: Floats, bias: Floats, gain: float = 1.0) -> Named:
    yield f"{name}.matrix", weight * gain
    yield f"{name}.bias", bias * gain


def _depthwise(name: str, weight: Floats, bias: Floats) -> Named:
    yield f"{name}.taps", np.ascontiguousarray(weight.T)
    yield f"{name}.bias", bias


def _subsampling(read: Reader, shape: Shape) -> Named:
    source = "encoder.subsampling"
    for stage, index in enumerate((0, 2, 5)):
        yield from _depthwise(f"halve{stage}", *read.layer(f"{source}.layers.{index}"))
        if stage:
            yield from _linear(f"mix{stage}", *read.layer(f"{source}.layers.{index + 1}"))
    weight, bias = read.layer(f"{source}.linear")
    channels_last = weight.reshape(len(weight), shape.channels, -1).swapaxes(1, 2).reshape(weight.shape)
    yield from _linear("input", channels_last, bias, shape.input_scale)


def _sinusoids(width: int) -> NDArray[np.float64]:
    """Line `MAX_FRAMES - 1 + key - query` encodes the distance from a query to a key."""
    distances = np.arange(MAX_FRAMES - 1, -MAX_FRAMES, -1, dtype=np.float32)
    periods = (10_000 ** (np.arange(0, width, 2) / width)).astype(np.float32)
    # The angles are fp32, as in training. What follows is fp64, so that it hardly matters whose BLAS sums it.
    angles = (distances[:, None] / periods).astype(np.float64)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(len(angles), -1)


def _block(read: Reader, source: str, shape: Shape, sinusoids: NDArray[np.float64]) -> Named:
    norms = {"ff1": "feed_forward1", "qkv": "self_att", "gate": "conv", "ff2": "feed_forward2", "end": "out"}
    for name, theirs in norms.items():
        yield f"{name}.norm", np.stack([read(f"{source}.norm_{theirs}.{p}") for p in ("weight", "bias")])
    for n in (1, 2):
        yield from _linear(f"ff{n}", *read.layer(f"{source}.feed_forward{n}.linear1"))
        yield from _linear(f"ff{n}_out", *read.layer(f"{source}.feed_forward{n}.linear2"), gain=0.5)

    attention = f"{source}.self_attn"
    weights, biases = zip(*(read.layer(f"{attention}.{part}_proj") for part in "qkv"), strict=True)
    yield from _linear("qkv", np.concatenate(weights), np.concatenate(biases))
    yield from _linear("attention_out", *read.layer(f"{attention}.o_proj"))
    # Added to a query before it meets the keys, and the positions: (2, heads, head width).
    yield "query_biases", np.stack([read(f"{attention}.bias_u"), read(f"{attention}.bias_v")])
    positions = (read(f"{attention}.relative_k_proj.weight") @ sinusoids.T).astype(np.float32)
    yield "positions", positions.reshape(shape.heads, -1, len(sinusoids))  # (heads, head width, distances)

    conv = f"{source}.conv"
    yield from _linear("gate", *read.layer(f"{conv}.pointwise_conv1"))
    weight, bias = read.layer(f"{conv}.depthwise_conv")
    gain = read(f"{conv}.norm.weight") / np.sqrt(read(f"{conv}.norm.running_var") + BATCH_NORM_EPSILON)
    bias = (bias - read(f"{conv}.norm.running_mean")) * gain + read(f"{conv}.norm.bias")
    yield from _depthwise("conv", weight * gain[:, None], bias)
    yield from _linear("conv_out", *read.layer(f"{conv}.pointwise_conv2"))


def _transducer(read: Reader) -> Named:
    yield "embedding", read("decoder.embedding.weight")
    for index in range(sum(name.startswith("decoder.lstm.weight_ih") for name in read.names)):
        for name, part in (("input", "ih"), ("state", "hh")):
            weight, bias = (read(f"decoder.lstm.{kind}_{part}_l{index}") for kind in ("weight", "bias"))
            yield from _linear(f"lstm{index}_{name}", weight, bias)
    yield from _linear("prediction", *read.layer("decoder.decoder_projector"))
    yield from _linear("joint", *read.layer("joint.head"))
