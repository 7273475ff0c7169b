"""Whisper's encoder, and steps of its decoder over rows packed end to end.

As in Parakeet, only matrix products and layer norms see the whole batch. Rows may so have prompts of any
length with no padding, and leave the batch as they finish.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tutti_server.batcher.records import SAMPLE_RATE, Audio, Floats
from tutti_server.models.common.linear import (
    Layer,
    attend_within,
    float_type,
    join_heads,
    packed_linear,
    split_heads,
)
from tutti_server.models.common.mel import mel_filters
from tutti_server.models.common.reader import Reader

WINDOW_S = 30
FRAME_SAMPLES = 320
_FFT_SAMPLES, _HOP_SAMPLES = 400, 160


@dataclass(frozen=True)
class Memory:
    """One row's keys and values, for each layer of the decoder."""

    audio: list[tuple[Tensor, Tensor]]
    text: Tensor
    #: The encoder's frames that hold audio; the rest of the window is padding.
    frames: int


class Feed(NamedTuple):
    """Tokens for a row: one more, or at position 0 any number, which replace all that it had."""

    tokens: Sequence[int]
    position: int = 0


class Scores(NamedTuple):
    logits: Floats
    #: Where the heads that follow the speech looked while they chose: (heads, frames).
    attention: Floats


def log_mel(audio: Audio, bins: int) -> Tensor:
    """(bins, 3000), for the audio padded to the window."""
    window = functional.pad(torch.tensor(audio), (0, WINDOW_S * SAMPLE_RATE - len(audio)))
    taper = torch.hann_window(_FFT_SAMPLES)
    spectrum = torch.stft(window, _FFT_SAMPLES, _HOP_SAMPLES, window=taper, return_complex=True)[:, :-1]
    power = spectrum.real.square() + spectrum.imag.square()
    mel = (torch.from_numpy(mel_filters(bins, _FFT_SAMPLES)) @ power).clamp_(min=1e-10).log10_()
    return (mel.clamp_(min=mel.max() - 8) + 4) / 4


class _Weights:
    def __init__(self, read: Reader, device: str, int8: bool) -> None:
        self._read, self._device, self._int8 = read, device, int8

    def tensor(self, name: str) -> Tensor:
        return torch.from_numpy(self._read(f"model.{name}")).to(self._device, float_type(self._device))

    def linear(self, *names: str) -> Layer:
        weights, biases = zip(*(self._read.layer(f"model.{name}") for name in names), strict=True)
        weight, bias = (torch.from_numpy(np.concatenate(parts)) for parts in (weights, biases))
        return packed_linear(weight, bias, self._device, int8=self._int8)

    def norm(self, name: str) -> Layer:
        gain, bias = self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")
        return partial(functional.layer_norm, normalized_shape=gain.shape, weight=gain, bias=bias)

    def convolution(self, name: str, stride: int) -> Layer:
        weight, bias = self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")
        return partial(functional.conv1d, weight=weight, bias=bias, stride=stride, padding=1)


class _Block:
    """What a layer of the encoder and one of the decoder have in common."""

    def __init__(self, weights: _Weights, name: str) -> None:
        self.self_norm = weights.norm(f"{name}.self_attn_layer_norm")
        self.self_qkv = weights.linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv"))
        self.self_out = weights.linear(f"{name}.self_attn.out_proj")
        self._norm = weights.norm(f"{name}.final_layer_norm")
        self._widen, self._narrow = weights.linear(f"{name}.fc1"), weights.linear(f"{name}.fc2")

    def feed_forward(self, x: Tensor, lengths: list[int]) -> Tensor:
        rows = self._widen(self._norm(x)).split(lengths)
        return self._narrow(torch.cat([functional.gelu(row) for row in rows]))


class _DecoderBlock(_Block):
    def __init__(self, weights: _Weights, name: str) -> None:
        super().__init__(weights, name)
        self.cross_norm = weights.norm(f"{name}.encoder_attn_layer_norm")
        self.cross_query = weights.linear(f"{name}.encoder_attn.q_proj")
        self.cross_kv = weights.linear(f"{name}.encoder_attn.k_proj", f"{name}.encoder_attn.v_proj")
        self.cross_out = weights.linear(f"{name}.encoder_attn.out_proj")


class Network:
    def __init__(self, read: Reader, config: dict[str, Any], device: str, *, int8: bool) -> None:
        """`config` holds the keys of config.json and of generation_config.json."""
        weights = _Weights(read, device, int8)
        self._bins, self._heads = config["num_mel_bins"], config["decoder_attention_heads"]
        self._front = [weights.convolution(f"encoder.conv{stride}", stride) for stride in (1, 2)]
        self._audio_positions = weights.tensor("encoder.embed_positions.weight")
        self._encoder = [_Block(weights, f"encoder.layers.{i}") for i in range(config["encoder_layers"])]
        self._encoder_norm = weights.norm("encoder.layer_norm")
        self._embedding = weights.tensor("decoder.embed_tokens.weight")
        self._text_positions = weights.tensor("decoder.embed_positions.weight")
        layers = range(config["decoder_layers"])
        self._decoder = [_DecoderBlock(weights, f"decoder.layers.{i}") for i in layers]
        self._decoder_norm = weights.norm("decoder.layer_norm")
        self._output = weights.linear("decoder.embed_tokens")
        # A fine-tuned or distilled checkpoint may name no heads, or those of layers that it has lost.
        named = [(layer, head) for layer, head in config.get("alignment_heads") or () if layer in layers]
        aligning = named or [(i, head) for i in layers[len(layers) // 2 :] for head in range(self._heads)]
        self._aligning = [[head for layer, head in aligning if layer == i] for i in layers]

    def listen(self, audio: Audio) -> Memory:
        """One row at a time: the window's 1,500 frames fill a matrix product by themselves."""
        x = log_mel(audio, self._bins).to(self._embedding)
        for convolve in self._front:
            x = functional.gelu(convolve(x))
        x = x.T.contiguous() + self._audio_positions
        for block in self._encoder:
            x += block.self_out(attend_within(block.self_qkv(block.self_norm(x)), self._heads))
            x += block.feed_forward(x, [len(x)])
        x = self._encoder_norm(x)
        heard = []
        for layer in self._decoder:
            keys, values = (split_heads(part, self._heads) for part in layer.cross_kv(x).chunk(2, dim=1))
            heard.append((keys.contiguous(), values.contiguous()))
        text = x.new_empty(len(self._decoder), len(self._text_positions), 2 * x.shape[1])
        return Memory(heard, text, -(-len(audio) // FRAME_SAMPLES))

    def step(self, memories: Sequence[Memory], feeds: Sequence[Feed]) -> list[Scores]:
        """The scores of each row's next token."""
        lengths = [len(feed.tokens) for feed in feeds]
        positions = [feed.position + offset for feed in feeds for offset in range(len(feed.tokens))]
        x = (
            self._embedding[[token for feed in feeds for token in feed.tokens]]
            + self._text_positions[positions]
        )
        looks: list[list[Tensor]] = [[] for _ in feeds]
        for index, block in enumerate(self._decoder):
            rows = zip(block.self_qkv(block.self_norm(x)).split(lengths), memories, feeds, strict=True)
            read = [self._attend_text(qkv, memory.text[index], feed.position) for qkv, memory, feed in rows]
            x += block.self_out(torch.cat(read))
            queries = zip(block.cross_query(block.cross_norm(x)).split(lengths), memories, looks, strict=True)
            x += block.cross_out(torch.cat([self._attend_audio(index, *row) for row in queries]))
            x += block.feed_forward(x, lengths)
        last = torch.stack([row[-1] for row in x.split(lengths)])
        logits = self._output(self._decoder_norm(last)).float().cpu().numpy()
        return list(map(Scores, logits, (torch.stack(own).float().cpu().numpy() for own in looks)))

    def _attend_text(self, qkv: Tensor, kept: Tensor, position: int) -> Tensor:
        width, end = qkv.shape[1] // 3, position + len(qkv)
        kept[position:end] = qkv[:, width:]
        query, key, value = (
            split_heads(x, self._heads) for x in (qkv[:, :width], *kept[:end].chunk(2, dim=1))
        )
        return join_heads(functional.scaled_dot_product_attention(query, key, value, is_causal=position == 0))

    def _attend_audio(self, layer: int, query: Tensor, memory: Memory, looks: list[Tensor]) -> Tensor:
        keys, values = memory.audio[layer]
        query = split_heads(query, self._heads)
        scores = query * query.shape[3] ** -0.5 @ keys.transpose(2, 3)
        looks += [scores[0, head, -1, : memory.frames].softmax(0) for head in self._aligning[layer]]
        return join_heads(scores.softmax(3) @ values)
