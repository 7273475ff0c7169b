"""Loads a wav2vec2 checkpoint with transformers."""

import re
from typing import Any

from torch import Tensor
from torch.nn import functional
from transformers import Wav2Vec2ForCTC
from transformers.utils import logging

from tutti_server.batcher.records import SAMPLE_RATE, ModelError, ModelInfo
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.common.linear import float_type
from tutti_server.models.common.model_card import sole_language
from tutti_server.models.wav2vec2.model import Wav2Vec2
from tutti_server.models.wav2vec2.network import Network, Parts

#: Settings that this code would run wrongly at any other value.
_FIXED = {
    "hidden_act": "gelu",
    "conv_stride": [5, 2, 2, 2, 2, 2, 2],
    "add_adapter": False,
    "adapter_attn_dim": None,
    "sampling_rate": SAMPLE_RATE,
}
_CONTROL = re.compile(r"<.+>|\[.+\]")


def load(checkpoint: Checkpoint, device: str, threads: int) -> Wav2Vec2:
    if "Wav2Vec2ForCTC" not in checkpoint.config.get("architectures", ()):
        raise ModelError(
            f"{checkpoint.name} has no CTC head, so it cannot write text; "
            "choose a model tuned for recognition, such as facebook/wav2vec2-base-960h"
        )
    settings = checkpoint.config | checkpoint.json("preprocessor_config.json")
    for key, value in _FIXED.items():
        if settings.get(key, value) != value:
            raise ModelError(
                f"{checkpoint.name} has {key} {settings[key]!r}, and Tutti runs only {value!r}; "
                "serve it through a class of your own (docs/models.md)"
            )
    written = {index: label for label, index in checkpoint.json("vocab.json").items()}
    model = _read(checkpoint).to(device, float_type(device))
    labels = [_CONTROL.sub("", written.get(i, "")).replace("|", " ") for i in range(model.config.vocab_size)]
    parts = take_apart(model, normalise=settings.get("do_normalize", True))
    info = ModelInfo(checkpoint.name, device, sole_language(checkpoint), exact_times=True)
    network = Network(parts, device, threads, int8=device == "cpu")
    return Wav2Vec2(info, network, labels, model.config.pad_token_id)


def take_apart(model: Any, *, normalise: bool) -> Parts:
    inner = model.wav2vec2

    def front(audio: Tensor) -> Tensor:
        if normalise:
            audio = functional.layer_norm(audio, audio.shape, eps=1e-7)
        frames: Tensor = inner.feature_projection(inner.feature_extractor(audio).transpose(1, 2))[0]
        return frames

    return Parts(front, inner.encoder, model.lm_head, model.config.do_stable_layer_norm)


def _weights_file(checkpoint: Checkpoint) -> str:
    """Many tuned models were published before safetensors."""
    errors = []
    for filename in ("model.safetensors", "pytorch_model.bin"):
        try:
            return checkpoint.file(filename).name
        except ModelError as error:
            errors.append(error)
    raise errors[0]


def _read(checkpoint: Checkpoint) -> Any:
    weights = _weights_file(checkpoint)
    folder = checkpoint.file(weights).parent
    # Its progress bars and its report of a missing training mask would land in the server's log.
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    try:
        loaded: Any = Wav2Vec2ForCTC.from_pretrained(folder, output_loading_info=True)
    except Exception as error:  # Each reader that transformers calls has errors of its own.
        raise checkpoint.damaged(weights, error) from error
    model, report = loaded
    if missing := sorted(set(report["missing_keys"]) - {"wav2vec2.masked_spec_embed"}):
        raise checkpoint.damaged(weights, f"it lacks {missing[0]}")
    return model
