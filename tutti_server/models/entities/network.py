"""BERT for token classification, in NumPy. Its large products run on the int8 kernels where those work."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_server.batcher.records import Floats
from tutti_server.models.common.cache import cached
from tutti_server.models.common.reader import Reader
from tutti_server.models.kernels import bindings

#: Raise it when `_prepared` would give other arrays.
_RECIPE = 1


class Bert:
    def __init__(self, weights: Path, config: dict[str, Any], threads: int) -> None:
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon, self._threads, self._local = config["layer_norm_eps"], threads, threading.local()
        if config["hidden_act"] != "gelu":
            raise ValueError(f"its activation is {config['hidden_act']}, and not gelu")
        self._variant = _variant((config["hidden_size"], config["intermediate_size"]))
        recipe = f"{_RECIPE} {bindings.INTERFACE} {self._layers}"
        kind = "native" if self._variant else "fp32"
        self._arrays = cached(weights, kind, recipe, lambda: self._prepared(Reader(weights)))

    def probabilities(self, texts: Sequence[Sequence[int]]) -> list[Floats]:
        """For each text's tokens, those of each label. No text can affect another."""
        arrays, spans = self._arrays, list(pairwise(accumulate(map(len, texts), initial=0)))
        x = np.concatenate([arrays["tokens"][list(ids)] + arrays["positions"][: len(ids)] for ids in texts])
        x = self._normalized("norm", x)
        for layer in range(self._layers):
            qkv = self._linear(f"{layer}.qkv", x)
            attended = np.concatenate([_attended(qkv[start:end], self._heads) for start, end in spans])
            x = self._normalized(f"{layer}.attention_norm", x + self._linear(f"{layer}.attention", attended))
            wide = self._linear(f"{layer}.ff", x, bindings.GELU)
            x = self._normalized(f"{layer}.ff_norm", x + self._linear(f"{layer}.ff_out", wide))
        return [_softmax(x[start:end] @ arrays["labels"].T + arrays["labels.bias"]) for start, end in spans]

    def _linear(self, name: str, x: Floats, finish: int = bindings.STORE) -> Floats:
        if not self._variant:
            y: Floats = x @ self._arrays[name].T + self._arrays[f"{name}.bias"]
            return y * (1 + np.tanh(0.7978846 * (y + 0.044715 * y * y * y))) / 2 if finish else y
        if not hasattr(self._local, "team"):
            self._local.team = bindings.Team(bindings.library(self._variant), self._threads)
        team: bindings.Team = self._local.team
        return team.multiply(bindings.bind(self._arrays, name), x, finish)

    def _normalized(self, name: str, x: Floats) -> Floats:
        gain, bias = self._arrays[name]
        x = x - x.mean(1, keepdims=True)
        result: Floats = x / np.sqrt((x * x).mean(1, keepdims=True) + self._epsilon) * gain + bias
        return result

    def _prepared(self, read: Reader) -> Iterator[tuple[str, NDArray[Any]]]:
        tokens, positions, kinds = (
            read(f"bert.embeddings.{name}_embeddings.weight") for name in ("word", "position", "token_type")
        )
        yield from (("tokens", tokens.astype(np.float16)), ("positions", positions + kinds[0]))
        yield "norm", _norm(read, "bert.embeddings")
        yield from zip(("labels", "labels.bias"), read.layer("classifier"), strict=True)
        for layer in range(self._layers):
            source = f"bert.encoder.layer.{layer}"
            yield f"{layer}.attention_norm", _norm(read, f"{source}.attention.output")
            yield f"{layer}.ff_norm", _norm(read, f"{source}.output")
            for name, parts in {
                f"{layer}.qkv": [f"attention.self.{each}" for each in ("query", "key", "value")],
                f"{layer}.attention": ["attention.output.dense"],
                f"{layer}.ff": ["intermediate.dense"],
                f"{layer}.ff_out": ["output.dense"],
            }.items():
                layers = [read.layer(f"{source}.{part}") for part in parts]
                matrix, bias = map(np.concatenate, zip(*layers, strict=True))
                if self._variant:
                    yield from bindings.pack(bindings.library(self._variant), name, matrix, bias).items()
                else:
                    yield from ((name, matrix), (f"{name}.bias", bias))


def _variant(widths: Sequence[int]) -> str | None:
    """The fastest kernels that take layers of these widths."""
    if all(width % bindings.GROUP == 0 and width <= bindings.MAX_WIDTH for width in widths):
        with suppress(OSError):
            return bindings.working_variants()[0]
    return None


def _norm(read: Reader, source: str) -> Floats:
    return np.stack([read(f"{source}.LayerNorm.weight"), read(f"{source}.LayerNorm.bias")])


def _attended(qkv: Floats, heads: int) -> Floats:
    query, key, value = qkv.reshape(len(qkv), 3, heads, -1).transpose(1, 2, 0, 3)
    weights = _softmax(query @ key.swapaxes(1, 2) * query.shape[2] ** -0.5)
    result: Floats = (weights @ value).swapaxes(0, 1).reshape(len(qkv), -1)
    return result


def _softmax(scores: Floats) -> Floats:
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    result: Floats = powers / powers.sum(-1, keepdims=True)
    return result
