"""Reads a Whisper checkpoint's sizes, and its weights as fp32 arrays, one layer at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tutti_server.batcher.records import Floats
from tutti_server.models.common.reader import Reader
from tutti_server.models.whisper.window import WINDOW_FRAMES

#: The same in every size of Whisper.
HEAD_WIDTH, POSITIONS = 64, 448

#: An array, or a linear layer's (outputs, inputs) matrix and its bias.
Named = Iterator[tuple[str, Floats | tuple[Floats, Floats]]]


@dataclass(frozen=True)
class Shape:
    mel_bins: int
    width: int
    encoder_layers: int
    decoder_layers: int
    vocabulary: int
    #: The (layer, head) pairs whose cross-attention follows the speech.
    alignment_heads: tuple[tuple[int, int], ...]

    @property
    def heads(self) -> int:
        return self.width // HEAD_WIDTH

    @classmethod
    def of(cls, config: dict[str, Any], read: Reader) -> "Shape":
        """`config` holds the keys of config.json and of generation_config.json."""
        width, layers = config["d_model"], config["decoder_layers"]
        if {width / config[f"{half}_attention_heads"] for half in ("encoder", "decoder")} != {HEAD_WIDTH}:
            raise ValueError(f"its attention heads are not {HEAD_WIDTH} wide")
        every = [(layer, head) for layer in range(layers) for head in range(width // HEAD_WIDTH)]
        # A fine-tuned or distilled checkpoint may name no heads, or those of layers that it has lost.
        named = [pair for pair in every if list(pair) in (config.get("alignment_heads") or ())]
        aligning = tuple(named or (pair for pair in every if pair[0] >= layers // 2))
        shape = cls(
            config["num_mel_bins"], width, config["encoder_layers"], layers, config["vocab_size"], aligning
        )
        shape._check(read)
        return shape

    def _check(self, read: Reader) -> None:
        """The kernels take their sizes from here, and would read past the end of other weights."""
        expected: dict[str, tuple[int, ...] | None] = {
            "encoder.conv1": (self.width, self.mel_bins, 3),
            "encoder.embed_positions": (WINDOW_FRAMES, self.width),
            "decoder.embed_positions": (POSITIONS, self.width),
            "decoder.embed_tokens": (self.vocabulary, self.width),
        }
        for half, layers in (("encoder", self.encoder_layers), ("decoder", self.decoder_layers)):
            expected |= {f"{half}.layers.{i}.fc1": (4 * self.width, self.width) for i in range(layers)}
            expected[f"{half}.layers.{layers}.fc1"] = None
        for name, size in expected.items():
            if (found := read.shape(f"model.{name}.weight")) != size:
                raise ValueError(f"{name} should be {size or 'absent'}, and is {found or 'absent'}")


def fold(read: Reader, shape: Shape) -> Named:
    """Convolutions become linear layers over three frames, and queries take on attention's scale."""
    for name in ("conv1", "conv2"):
        weight, bias = read.layer(f"model.encoder.{name}")
        yield name, (weight.reshape(len(weight), -1, 3).swapaxes(1, 2).reshape(weight.shape), bias)
    for half, layers in (("encoder", shape.encoder_layers), ("decoder", shape.decoder_layers)):
        yield f"{half}.positions", read(f"model.{half}.embed_positions.weight")
        yield f"{half}.norm", _norm(read, f"model.{half}.layer_norm")
        for index in range(layers):
            for name, part in _layer(read, f"model.{half}.layers.{index}", crosses=half == "decoder"):
                yield f"{half}.{index}.{name}", part
    embedding, no_bias = read.layer("model.decoder.embed_tokens")
    yield "embedding", embedding
    yield "output", (embedding, no_bias)


def _layer(read: Reader, source: str, crosses: bool) -> Named:
    yield "qkv_norm", _norm(read, f"{source}.self_attn_layer_norm")
    yield "qkv", _projections(read, f"{source}.self_attn", "qkv")
    yield "self_out", read.layer(f"{source}.self_attn.out_proj")
    if crosses:
        yield "query_norm", _norm(read, f"{source}.encoder_attn_layer_norm")
        yield "query", _projections(read, f"{source}.encoder_attn", "q")
        yield "cross_kv", _projections(read, f"{source}.encoder_attn", "kv")
        yield "cross_out", read.layer(f"{source}.encoder_attn.out_proj")
    yield "ff_norm", _norm(read, f"{source}.final_layer_norm")
    yield "ff", read.layer(f"{source}.fc1")
    yield "ff_out", read.layer(f"{source}.fc2")


def _norm(read: Reader, source: str) -> Floats:
    return np.stack([read(f"{source}.weight"), read(f"{source}.bias")])


def _projections(read: Reader, source: str, parts: str) -> tuple[Floats, Floats]:
    weights, biases = [], []
    for part in parts:
        weight, bias = read.layer(f"{source}.{part}_proj")
        scale = np.float32(HEAD_WIDTH**-0.5 if part == "q" else 1)
        weights.append(weight * scale)
        biases.append(bias * scale)
    return np.concatenate(weights), np.concatenate(biases)
