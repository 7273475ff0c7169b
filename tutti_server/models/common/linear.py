"""A linear layer for rows packed end to end, whose result for one row cannot depend on the others."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from tutti_server.models.common.int8 import (
    int8_linear,
    onednn_product,
    onednn_works,
    portable_product,
    quantise,
)

Layer = Callable[[Tensor], Tensor]


def float_type(device: str) -> torch.dtype:
    return torch.float32 if device == "cpu" else torch.float16


def packed_linear(weight: Tensor, bias: Tensor, device: str, *, int8: bool) -> Layer:
    """Float products round differently for each size of batch; int8 products are exact."""
    if not int8:
        weight, bias = (tensor.detach().to(device, float_type(device)) for tensor in (weight, bias))
        return partial(functional.linear, weight=weight, bias=bias)
    quantised = dict(quantise([(".matrix", weight.detach().float())]))
    prepare = onednn_product if onednn_works() else portable_product
    return int8_linear(prepare(quantised[".matrix"]), quantised[".scale"], bias.detach().float())


def split_heads(x: Tensor, heads: int) -> Tensor:
    """One row's (positions, width) as the (1, heads, positions, head width) that attention takes."""
    return torch.unflatten(x, 1, (heads, -1)).transpose(0, 1)[None]


def join_heads(x: Tensor) -> Tensor:
    return x[0].transpose(0, 1).flatten(1)


def attend_within(qkv: Tensor, heads: int) -> Tensor:
    """Self-attention over one whole row."""
    query, key, value = (split_heads(part, heads) for part in qkv.chunk(3, dim=1))
    return join_heads(functional.scaled_dot_product_attention(query, key, value))
