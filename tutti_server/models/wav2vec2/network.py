"""wav2vec2's transformer over rows packed end to end.

Padding would change a row's result, mask or no mask: the first convolution is normalised over all of time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tutti_server.batcher.records import Audio
from tutti_server.models.common.linear import Layer, attend_within, float_type, packed_linear


@dataclass(frozen=True)
class Parts:
    """A loaded model, taken apart. Both libraries name a transformer's insides alike."""

    #: From one row's (1, samples) to its (1, frames, width).
    front: Layer
    transformer: Any
    head: Any
    norm_first: bool


class Network:
    def __init__(self, parts: Parts, device: str, threads: int, *, int8: bool) -> None:
        """`parts` are on `device`, in its float type. Their float matrices are let go."""
        self._parts, self._device, self._threads = parts, device, threads
        self._blocks = [_Block(layer, parts.norm_first, device, int8) for layer in parts.transformer.layers]
        del parts.transformer.layers

    @torch.inference_mode()
    def logits(self, audios: Sequence[Audio]) -> list[Tensor]:
        """Each row's (frames, labels), on the CPU."""
        torch.set_num_threads(self._threads)
        parts, rows = self._parts, []
        for audio in audios:
            row = parts.front(torch.tensor(audio[None], device=self._device, dtype=float_type(self._device)))
            rows.append((row + parts.transformer.pos_conv_embed(row))[0])
        x, lengths = torch.cat(rows), [len(row) for row in rows]
        if not parts.norm_first:
            x = parts.transformer.layer_norm(x)
        for block in self._blocks:
            x = block(x, lengths)
        if parts.norm_first:
            x = parts.transformer.layer_norm(x)
        return [parts.head(row).float().cpu() for row in x.split(lengths)]


class _Block:
    def __init__(self, layer: Any, norm_first: bool, device: str, int8: bool) -> None:
        def linear(*modules: Any) -> Layer:
            weight, bias = torch.cat([m.weight for m in modules]), torch.cat([m.bias for m in modules])
            return packed_linear(weight, bias, device, int8=int8)

        attention, dense = layer.attention, layer.feed_forward
        self._norm_first = norm_first
        self._branches: list[tuple[Layer, Layer, Layer, Layer]] = [
            (
                layer.layer_norm,
                linear(attention.q_proj, attention.k_proj, attention.v_proj),
                partial(attend_within, heads=attention.num_heads),
                linear(attention.out_proj),
            ),
            (
                layer.final_layer_norm,
                linear(dense.intermediate_dense),
                functional.gelu,
                linear(dense.output_dense),
            ),
        ]

    def __call__(self, x: Tensor, lengths: list[int]) -> Tensor:
        for norm, first, middle, last in self._branches:
            rows = first(norm(x) if self._norm_first else x).split(lengths)
            x = x + last(torch.cat([middle(row) for row in rows]))
            if not self._norm_first:
                x = norm(x)
        return x
