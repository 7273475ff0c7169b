"""The FastConformer encoder over lanes of rows. No shape and no branch depends on the data."""

import torch
from torch import Tensor
from torch.nn import functional

from tutti_server.models.parakeet.backends.cuda.frontend import Lanes
from tutti_server.models.parakeet.backends.cuda.layout import GAP_FRAMES, MELS_PER_FRAME
from tutti_server.models.parakeet.backends.cuda.packed import Weights, linear
from tutti_server.models.parakeet.shape import MAX_FRAMES, Shape

#: The score between two rows. Its weight is exactly 0, but unlike -inf it is safe in a fused kernel
#: that meets a whole tile of them.
APART = -30_000.0
#: The first convolution's nine taps and its bias, padded to what tensor cores take.
_PATCH = 16


class Encoder:
    """Products run in the weights' narrow type; the residual stream and its norms run in fp32."""

    def __init__(self, weights: Weights, shape: Shape) -> None:
        if shape.taps // 2 > GAP_FRAMES:
            raise ValueError(f"a convolution of {shape.taps} taps would reach from one row into the next")
        self._weights, self._shape = weights, shape
        self._dtype = weights["input.bias"].dtype
        first = torch.cat([weights["halve0.taps"], weights["halve0.bias"][None]])
        self._first = functional.pad(first, (0, 0, 0, _PATCH - len(first)))
        self._kernels = {
            name.removesuffix(".taps"): taps.T.contiguous()
            for name, taps in weights.items()
            if name.endswith(".taps")
        }

    def __call__(self, lanes: Lanes) -> Tensor:
        """(lanes, frames, the joint's width). Frames outside the rows are finite and mean nothing."""
        weights = self._weights
        x = linear(weights, "input", self._subsample(lanes.mel.to(self._dtype), lanes.filled)).float()
        empty = ~lanes.filled[:, ::MELS_PER_FRAME, None]
        mask = (~lanes.together[:, None]).to(self._dtype) * APART
        for block in range(self._shape.layers):
            x += self._feed_forward(f"{block}.ff1", x)
            x += self._attend(block, self._enter(f"{block}.qkv", x), mask)
            gated = functional.glu(self._enter(f"{block}.gate", x)).masked_fill_(empty, 0)
            mixed = self._depthwise(f"{block}.conv", gated[:, None], (1, self._shape.taps), 1)[:, 0]
            x += linear(weights, f"{block}.conv_out", functional.silu(mixed))
            x += self._feed_forward(f"{block}.ff2", x)
            x = self._norm(f"{block}.end", x)
        return linear(weights, "output", x)

    def _subsample(self, mel: Tensor, filled: Tensor) -> Tensor:
        # The largest tensor of all comes next, so its bias and mask ride in the product that makes it.
        patches = functional.pad(mel, (1, 1, 1, 1)).unfold(1, 3, 2).unfold(2, 3, 2).flatten(3)
        patches = functional.pad(patches, (0, _PATCH - 9), value=1) * filled[:, ::2, None, None]
        x = (patches @ self._first).relu_()
        for stage in (1, 2):
            x = linear(self._weights, f"mix{stage}", self._depthwise(f"halve{stage}", x, (3, 3), 2))
            x = x.relu_().mul_(filled[:, :: 2 << stage, None, None])
        return x.flatten(2)

    def _depthwise(self, name: str, x: Tensor, size: tuple[int, int], stride: int) -> Tensor:
        """Channels come last in `x` and in the result, which cuDNN takes without a transposition."""
        kernel, bias = self._kernels[name].view(-1, 1, *size), self._weights[f"{name}.bias"]
        padding = (size[0] // 2, size[1] // 2)
        result = functional.conv2d(x.permute(0, 3, 1, 2), kernel, bias, stride, padding, groups=len(bias))
        return result.permute(0, 2, 3, 1).contiguous()

    def _norm(self, name: str, x: Tensor) -> Tensor:
        gain, bias = self._weights[f"{name}.norm"].unbind()
        return functional.layer_norm(x, gain.shape, gain, bias)

    def _enter(self, name: str, x: Tensor) -> Tensor:
        return linear(self._weights, name, self._norm(name, x).to(self._dtype))

    def _feed_forward(self, name: str, x: Tensor) -> Tensor:
        return linear(self._weights, f"{name}_out", functional.silu(self._enter(name, x), inplace=True))

    def _attend(self, block: int, qkv: Tensor, mask: Tensor) -> Tensor:
        (lanes, width, _), heads = qkv.shape, self._shape.heads
        query, key, value = qkv.view(lanes, width, 3, heads, -1).unbind(2)
        for_keys, for_positions = (query + bias for bias in self._weights[f"{block}.query_biases"].unbind())
        # Only distances matter, so a row scores the same wherever it lies in its lane.
        positions = self._weights[f"{block}.positions"][:, :, MAX_FRAMES - width : MAX_FRAMES + width]
        by_distance = torch.bmm(for_positions.flatten(0, 1).transpose(0, 1), positions).contiguous()
        # Each query's window on the distances starts one earlier than the last one's.
        strides = (2 * width * width, 2 * width * width * lanes, 2 * width - 1, 1)
        by_key = by_distance.as_strided((lanes, heads, width, width), strides, width - 1)
        scores = torch.add(mask, by_key, alpha=query.shape[3] ** -0.5, out=qkv.new_empty(by_key.shape))
        attended = functional.scaled_dot_product_attention(
            for_keys.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), scores
        )
        return linear(self._weights, f"{block}.attention_out", attended.transpose(1, 2).flatten(2))
