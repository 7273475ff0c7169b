"""Loads one of torchaudio's speech recognition pipelines."""

import sys
from contextlib import redirect_stdout
from typing import Any

from torch import Tensor
from torch.nn import functional

from tutti_server.batcher.records import ModelError, ModelInfo
from tutti_server.models.common.linear import float_type
from tutti_server.models.wav2vec2.model import Wav2Vec2
from tutti_server.models.wav2vec2.network import Network, Parts


def load(name: str, device: str, threads: int) -> Wav2Vec2:
    """`name` is `torchaudio.pipelines:BUNDLE`."""
    bundles, wanted = _bundles(), name.partition(":")[2]
    if wanted not in bundles:
        raise ModelError(
            f"torchaudio has no recognition pipeline {wanted!r}; use one of {', '.join(bundles)}"
        )
    try:
        with redirect_stdout(sys.stderr):  # Torch announces a download where transcripts go.
            model = bundles[wanted].get_model().to(device, float_type(device))
    except Exception as error:  # The download and the reading of the file each have errors of their own.
        raise ModelError(
            f"cannot get the weights of {wanted} ({type(error).__name__}: {error}); check the network, "
            "or put the pipeline's file in $TORCH_HOME/hub/checkpoints"
        ) from error
    language = wanted[-2:].lower() if wanted.startswith("VOXPOPULI") else "en"
    info = ModelInfo(name, device, frozenset({language}), exact_times=True)
    labels = [label.replace("|", " ") for label in bundles[wanted].get_labels()]
    return Wav2Vec2(info, Network(take_apart(model), device, threads, int8=device == "cpu"), labels, blank=0)


def take_apart(model: Any) -> Parts:
    # A pipeline that normalises its audio wraps its model.
    normalise, inner = getattr(model, "normalize_waveform", False), getattr(model, "model", model)

    def front(audio: Tensor) -> Tensor:
        if normalise:
            audio = functional.layer_norm(audio, audio.shape)
        frames: Tensor = inner.encoder.feature_projection(inner.feature_extractor(audio, None)[0])
        return frames

    transformer = inner.encoder.transformer
    return Parts(front, transformer, inner.aux, transformer.layers[0].layer_norm_first)


def _bundles() -> dict[str, Any]:
    try:
        from torchaudio import pipelines
    except ModuleNotFoundError:
        raise
    except (ImportError, OSError, RuntimeError) as error:
        raise ModelError(
            f"torchaudio does not load beside this build of torch ({error}); install a matching pair, "
            "as in: pip install torch==2.11.0 torchaudio==2.11.0"
        ) from error
    named = vars(pipelines).items()
    # Not isinstance: the pipeline for forced alignment is a subclass, and marks no gaps between words.
    return {name: bundle for name, bundle in named if type(bundle) is pipelines.Wav2Vec2ASRBundle}
