"""Whisper in torch, for a GPU and for a CPU without the C kernels.

Only matrix products and layer norms see the whole batch. Rows may so have prompts of any length with no
padding, and leave the batch as they finish.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tutti_server.batcher.records import Floats
from tutti_server.models.common.linear import Layer, float_type, join_heads, packed_linear, split_heads
from tutti_server.models.whisper.network import Feed, Scores, flatten
from tutti_server.models.whisper.weights import POSITIONS, Named, Shape
from tutti_server.models.whisper.window import Window


class Memory(NamedTuple):
    audio: list[tuple[Tensor, Tensor]]
    text: Tensor
    log_counts: Tensor
    audio_frames: int


class TorchNetwork:
    def __init__(self, folded: Named, shape: Shape, device: str, threads: int, *, int8: bool) -> None:
        self._shape, self._device, self._threads = shape, device, threads
        self._linears: dict[str, Layer] = {}
        self._tensors: dict[str, Tensor] = {}
        for name, part in folded:
            if isinstance(part, tuple):
                weight, bias = map(torch.from_numpy, part)
                self._linears[name] = packed_linear(weight, bias, device, int8=int8)
            else:
                self._tensors[name] = self._tensor(part)

    @torch.inference_mode()
    def encode(self, window: Window) -> Memory:
        torch.set_num_threads(self._threads)
        x = functional.gelu(self._linears["conv1"](self._tensor(window.mel)))
        x = functional.pad(x, (0, 0, 0, 1))[torch.from_numpy(window.taps)].flatten(1)
        x = functional.gelu(self._linears["conv2"](x))
        x += self._tensors["encoder.positions"][torch.from_numpy(window.positions)]
        log_counts = self._tensor(window.log_counts)
        for index in range(self._shape.encoder_layers):
            qkv = self._normed(f"encoder.{index}.qkv", x).chunk(3, dim=1)
            x += self._linears[f"encoder.{index}.self_out"](self._attend(*qkv, mask=log_counts[None]))
            x += self._feed_forward(f"encoder.{index}", x, [len(x)])
        x, audio = self._norm("encoder.norm", x), []
        for index in range(self._shape.decoder_layers):
            both = split_heads(self._linears[f"decoder.{index}.cross_kv"](x), 2 * self._shape.heads)
            keys, values = both.contiguous().chunk(2, dim=1)
            audio.append((keys, values))
        text = x.new_empty(self._shape.decoder_layers, POSITIONS, 2 * self._shape.width)
        return Memory(audio, text, log_counts, window.audio_frames)

    @torch.inference_mode()
    def step(self, memories: Sequence[Memory], feeds: Sequence[Feed]) -> list[Scores]:
        lengths = [len(feed.tokens) for feed in feeds]
        tokens, positions = flatten(feeds)
        x = self._tensors["embedding"][tokens] + self._tensors["decoder.positions"][positions]
        alignments: list[list[Tensor]] = [[] for _ in feeds]
        for index in range(self._shape.decoder_layers):
            layer = f"decoder.{index}"
            rows = zip(self._normed(f"{layer}.qkv", x).split(lengths), memories, feeds, strict=True)
            read = [self._attend_text(qkv, memory.text[index], feed.position) for qkv, memory, feed in rows]
            x += self._linears[f"{layer}.self_out"](torch.cat(read))
            queries = zip(self._normed(f"{layer}.query", x).split(lengths), memories, alignments, strict=True)
            read = [self._attend_audio(index, *row) for row in queries]
            x += self._linears[f"{layer}.cross_out"](torch.cat(read))
            x += self._feed_forward(layer, x, lengths)
        last = torch.stack([row[-1] for row in x.split(lengths)])
        logits = self._linears["output"](self._norm("decoder.norm", last)).float().cpu().numpy()
        return list(map(Scores, logits, (torch.stack(own).float().cpu().numpy() for own in alignments)))

    def _tensor(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self._device, float_type(self._device))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        gain, bias = self._tensors[name]
        return functional.layer_norm(x, gain.shape, gain, bias)

    def _normed(self, name: str, x: Tensor) -> Tensor:
        return self._linears[name](self._norm(f"{name}_norm", x))

    def _feed_forward(self, layer: str, x: Tensor, lengths: list[int]) -> Tensor:
        rows = self._normed(f"{layer}.ff", x).split(lengths)
        return self._linears[f"{layer}.ff_out"](torch.cat([functional.gelu(row) for row in rows]))

    def _attend(self, *qkv: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (split_heads(part, self._shape.heads) for part in qkv)
        return join_heads(functional.scaled_dot_product_attention(query, key, value, mask, scale=1))

    def _attend_text(self, qkv: Tensor, kept: Tensor, position: int) -> Tensor:
        width, end = self._shape.width, position + len(qkv)
        kept[position:end] = qkv[:, width:]
        earlier = qkv.new_ones(len(qkv), end, dtype=torch.bool).tril(position)
        return self._attend(qkv[:, :width], *kept[:end].chunk(2, dim=1), mask=earlier)

    def _attend_audio(self, layer: int, query: Tensor, memory: Memory, alignment: list[Tensor]) -> Tensor:
        keys, values = memory.audio[layer]
        scores = split_heads(query, self._shape.heads) @ keys.transpose(2, 3)
        heads = (head for own, head in self._shape.alignment_heads if own == layer)
        alignment += [scores[0, head, -1, : memory.audio_frames] for head in heads]
        return join_heads((scores + memory.log_counts).softmax(3) @ values)
