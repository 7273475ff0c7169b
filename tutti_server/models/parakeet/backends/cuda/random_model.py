"""Random weights under the names and in the sizes that `weights.fold` gives, for a GPU with no model."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tutti_server.models.parakeet.greedy import Decoding
from tutti_server.models.parakeet.shape import MAX_FRAMES, Shape


class Design(NamedTuple):
    shape: Shape
    decoding: Decoding
    joint_width: int


#: nvidia/parakeet-tdt-0.6b-v3.
REAL = Design(Shape(128, 256, 1024, 4096, 8, 24, 9, 1.0), Decoding(8192, (0, 1, 2, 3, 4), 10), 640)
SMALL = Design(Shape(32, 8, 32, 64, 2, 2, 9, 1.0), Decoding(40, (0, 1, 2, 3, 4), 10), 16)


def random_weights(design: Design) -> Iterator[tuple[str, Tensor]]:
    generator = torch.Generator().manual_seed(0)
    for name, size in _sizes(design):
        tensor = torch.randn(size, generator=generator)
        if name.endswith(".matrix"):
            # Weak branches, or a deep random network would give every frame the same output.
            tensor *= size[1] ** -0.5 * (0.25 if "_out" in name else 1)
        elif name.endswith(".taps"):
            tensor *= size[0] ** -0.5
        elif name.endswith((".norm", "bias", "biases")):
            tensor *= 0.05
        if name.endswith(".norm"):
            tensor[0] += 1
        if name == "joint.bias":
            # Most steps then take two frames, so that the loop runs about as long as on speech.
            tensor[design.decoding.blank + 1 + design.decoding.durations.index(2)] += 4
        yield name, tensor


def _sizes(design: Design) -> Iterator[tuple[str, tuple[int, ...]]]:
    shape, decoding, joint = design
    width, inner, head = shape.width, shape.inner_width, shape.width // shape.heads
    taps = {f"halve{stage}": (9, shape.channels) for stage in range(3)}
    matrices = {
        **{f"mix{stage}": (shape.channels, shape.channels) for stage in (1, 2)},
        "input": (width, shape.channels * shape.mel_bins // 8),
        "output": (joint, width),
        **{f"lstm{layer}_{part}": (4 * joint, joint) for layer in (0, 1) for part in ("input", "state")},
        "prediction": (joint, joint),
        "joint": (decoding.blank + 1 + len(decoding.durations), joint),
    }
    yield "embedding", (decoding.blank + 1, joint)
    for block in range(shape.layers):
        yield from ((f"{block}.{name}.norm", (2, width)) for name in ("ff1", "qkv", "gate", "ff2", "end"))
        yield f"{block}.query_biases", (2, shape.heads, head)
        yield f"{block}.positions", (shape.heads, head, 2 * MAX_FRAMES - 1)
        taps[f"{block}.conv"] = (shape.taps, width)
        for name, outputs in (("ff1", inner), ("ff2", inner), ("qkv", 3 * width), ("gate", 2 * width)):
            matrices[f"{block}.{name}"] = (outputs, width)
        for name, inputs in (("ff1", inner), ("ff2", inner), ("attention", width), ("conv", width)):
            matrices[f"{block}.{name}_out"] = (width, inputs)
    for name, size in taps.items():
        yield from ((f"{name}.taps", size), (f"{name}.bias", size[1:]))
    for name, size in matrices.items():
        yield from ((f"{name}.matrix", size), (f"{name}.bias", size[:1]))
