"""Parakeet in plain torch, over rows packed end to end."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from tutti_server.batcher.records import Floats
from tutti_server.models.common import int8
from tutti_server.models.parakeet.network import KEEP_STATE, Choice
from tutti_server.models.parakeet.shape import MAX_FRAMES, Shape


class TorchNetwork:
    """Runs on the device and in the float type of `weights`, whose matrices may be int8.

    Matrix products and layer norms see the whole batch. Anything whose rounding depends on a tensor's
    shape sees one row at a time: even a sigmoid rounds its last few elements differently.
    """

    def __init__(self, weights: Mapping[str, Tensor], shape: Shape, threads: int) -> None:
        self.shape, self._threads = shape, threads
        self.tensors = {name: tensor for name, tensor in weights.items() if not name.endswith(".matrix")}
        self.device, self.dtype = weights["input.bias"].device, weights["input.bias"].dtype
        if "input.scale" not in weights:
            self.kernels = "torch-float"
        else:
            self.kernels = "torch-onednn" if int8.onednn_works() else "torch-portable"
        names = [name.removesuffix(".matrix") for name in weights if name.endswith(".matrix")]
        self.linear = {name: self._linear(weights, name) for name in names}

    def _linear(self, weights: Mapping[str, Tensor], name: str) -> Callable[[Tensor], Tensor]:
        matrix, bias = weights[f"{name}.matrix"], weights[f"{name}.bias"]
        if self.kernels == "torch-float":
            return partial(functional.linear, weight=matrix, bias=bias)
        prepare = int8.onednn_product if self.kernels == "torch-onednn" else int8.portable_product
        return int8.int8_linear(prepare(matrix), weights[f"{name}.scale"], bias)

    @torch.inference_mode()
    def encode(self, features: Sequence[Floats]) -> Floats:
        return self.linear["output"](self._run(features, self.shape.layers)).float().cpu().numpy()

    @torch.inference_mode()
    def hidden_states(self, features: Sequence[Floats], blocks: int) -> Floats:
        return self._run(features, blocks).float().cpu().numpy()

    def _run(self, features: Sequence[Floats], blocks: int) -> Tensor:
        torch.set_num_threads(self._threads)  # OpenMP keeps this per calling thread.
        rows = [self._subsample(torch.from_numpy(mel).to(self.device, self.dtype)) for mel in features]
        lengths = [len(row) for row in rows]
        x = self.linear["input"](torch.cat(rows))
        for index in range(blocks):
            x = self._block(x, lengths, str(index))
        return x

    def stepper(self, encoded: Floats, rows: int) -> "TorchStepper":
        return TorchStepper(self, torch.from_numpy(encoded).to(self.device, self.dtype), rows)

    def _subsample(self, mel: Tensor) -> Tensor:
        x = mel[:, :, None]  # (time, frequency, channels)
        for stage in range(3):
            taps, bias = self.tensors[f"halve{stage}.taps"], self.tensors[f"halve{stage}.bias"]
            image, kernel = x.permute(2, 0, 1)[None], taps.T.reshape(-1, 1, 3, 3)
            x = functional.conv2d(image, kernel, bias, 2, 1, groups=x.shape[2])[0].permute(1, 2, 0)
            if stage:
                x = self.linear[f"mix{stage}"](x.flatten(0, 1).contiguous()).view(x.shape)
            x = x.relu_()
        return x.flatten(1)

    def _block(self, x: Tensor, lengths: list[int], block: str) -> Tensor:
        def norm(name: str) -> Tensor:
            gain, bias = self.tensors[f"{block}.{name}.norm"]
            return functional.layer_norm(x, gain.shape, gain, bias)

        branches: list[tuple[str, Callable[[Tensor], Tensor], str]] = [
            ("ff1", functional.silu, "ff1_out"),
            ("qkv", partial(self._attend, block), "attention_out"),
            ("gate", partial(self._convolve, block), "conv_out"),
            ("ff2", functional.silu, "ff2_out"),
        ]
        for first, middle, last in branches:
            rows = self.linear[f"{block}.{first}"](norm(first)).split(lengths)
            x += self.linear[f"{block}.{last}"](torch.cat([middle(row) for row in rows]))
        return norm("end")

    def _attend(self, block: str, qkv: Tensor) -> Tensor:
        frames, heads = len(qkv), self.shape.heads
        query, key, value = qkv.view(frames, 3, heads, -1).permute(1, 2, 0, 3)
        for_keys, for_positions = (query + self.tensors[f"{block}.query_biases"][:, :, None]) * (
            query.shape[2] ** -0.5
        )
        positions = self.tensors[f"{block}.positions"][:, :, MAX_FRAMES - frames : MAX_FRAMES + frames - 1]
        by_distance = (for_positions @ positions).contiguous()
        # Each query's window on the distances starts one earlier than the last one's.
        strides = (frames * (2 * frames - 1), 2 * frames - 2, 1)
        by_key = by_distance.as_strided((heads, frames, frames), strides, frames - 1)
        scores = for_keys @ key.transpose(1, 2) + by_key
        attended: Tensor = scores.softmax(2) @ value
        return attended.transpose(0, 1).flatten(1)

    def _convolve(self, block: str, gated: Tensor) -> Tensor:
        taps = self.tensors[f"{block}.conv.taps"]
        padded = functional.pad(functional.glu(gated), (0, 0, len(taps) // 2, len(taps) // 2))
        result = self.tensors[f"{block}.conv.bias"].repeat(len(gated), 1)
        for offset, tap in enumerate(taps):
            result.addcmul_(padded[offset : offset + len(gated)], tap)
        return functional.silu(result)


class TorchStepper:
    def __init__(self, network: TorchNetwork, encoded: Tensor, rows: int) -> None:
        self._linear, self._embedding, self._encoded = network.linear, network.tensors["embedding"], encoded
        layers = sum(name.endswith("_state") for name in network.linear)
        self._hidden, self._cell = encoded.new_zeros(2, layers, rows, encoded.shape[1])
        self._prediction = encoded.new_zeros(rows, encoded.shape[1])

    @torch.inference_mode()
    def step(self, moves: Sequence[tuple[int, int, int]]) -> tuple[Floats, list[Choice]]:
        if fed := [(row, token) for row, _, token in moves if token != KEEP_STATE]:
            self._predict([row for row, _ in fed], [token for _, token in fed])
        joined = self._encoded[[move[1] for move in moves]] + self._prediction[[move[0] for move in moves]]
        logits = self._linear["joint"](joined.relu_()).float().cpu()
        vocabulary = len(self._embedding)
        probabilities, tokens = logits[:, :vocabulary].softmax(1).max(1)
        durations = logits[:, vocabulary:].argmax(1)
        return logits.numpy(), list(map(Choice, tokens.tolist(), probabilities.tolist(), durations.tolist()))

    def _predict(self, rows: list[int], tokens: list[int]) -> None:
        x = self._embedding[tokens]
        for index, (hidden, cell) in enumerate(zip(self._hidden, self._cell, strict=True)):
            gates = self._linear[f"lstm{index}_input"](x) + self._linear[f"lstm{index}_state"](hidden[rows])
            for row, own in zip(rows, gates, strict=True):
                admit, keep, new, show = own.chunk(4)
                cell[row] = keep.sigmoid() * cell[row] + admit.sigmoid() * new.tanh()
                hidden[row] = show.sigmoid() * cell[row].tanh()
            x = hidden[rows]
        self._prediction[rows] = self._linear["prediction"](x)
