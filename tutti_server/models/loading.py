"""Loads a model by hub id, folder or class. Torch is imported only when a model needs it."""

import os
from importlib import import_module
from pathlib import Path

from tutti_server.batcher.records import Model, ModelError
from tutti_server.models.common.checkpoint import Checkpoint, is_downloaded
from tutti_server.models.common.hardware import (
    default_threads,
    disable_cudnn_attention,
    resolve_device,
)
from tutti_server.models.own import OwnModel

__all__ = ["DEFAULT_ENTITY_MODEL", "DEFAULT_MODEL", "default_threads", "load_model", "with_entities"]

DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
DEFAULT_ENTITY_MODEL = "dslim/bert-base-NER"

#: A config's `model_type`, and the module here whose `load(checkpoint, device, threads)` serves it.
FAMILIES = {
    "parakeet_tdt": "parakeet.tdt",
    "parakeet_ctc": "parakeet.ctc",
    "whisper": "whisper.model",
    "wav2vec2": "wav2vec2.hub",
}
#: A library that the `cpu` extra leaves out, and the extra that has it.
_EXTRAS = {"torch": "server", "transformers": "wav2vec2", "torchaudio": "torchaudio"}


def load_model(name: str, device: str = "auto", threads: int | None = None) -> Model:
    """Load `name`, a hub id, a folder or `module:Class`. Raises `ModelError`.

    Each thread that calls one of Tutti's own models computes on `threads` cores.
    """
    if threads is not None and threads < 1:
        raise ModelError(f"{threads} threads cannot run a model; ask for 1 or more")
    # Before torch is imported: OpenMP's default is to spin for milliseconds on cores that others need.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        return _load(name, resolve_device(device), threads or default_threads())
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        raise ModelError(
            f'{name} needs {error.name}; in the clone, run: pip install ".[{_EXTRAS[error.name]}]"'
        ) from None


def with_entities(model: Model, name: str, threads: int) -> Model:
    """`model`, able to find names with the entity model `name`. Raises `ModelError`.

    "none" is no model, and "auto" is the default one if it has been downloaded.
    """
    if name == "none" or (name == "auto" and not is_downloaded(DEFAULT_ENTITY_MODEL, "model.safetensors")):
        return model
    from tutti_server.models.entities.model import EntityModel, WithEntities

    checkpoint = Checkpoint(DEFAULT_ENTITY_MODEL if name == "auto" else name)
    return WithEntities(model, EntityModel(checkpoint, threads))


def _load(name: str, device: str, threads: int) -> Model:
    is_pipeline = name.startswith("torchaudio.pipelines:")
    if ":" in name and not is_pipeline and not Path(name).drive and not Path(name).expanduser().is_dir():
        return OwnModel(name, device)
    if device != "cpu":
        disable_cudnn_attention()
    if is_pipeline:
        from tutti_server.models.wav2vec2 import pipelines

        return pipelines.load(name, device, threads)
    checkpoint = Checkpoint(name)
    family = checkpoint.config.get("model_type")
    if not isinstance(family, str) or family not in FAMILIES:
        raise ModelError(
            f"{name} is a model of type {family!r}, which Tutti cannot run; "
            f"choose one of type {', '.join(FAMILIES)}, such as {DEFAULT_MODEL}, "
            "or serve it through a class of your own (docs/models.md)"
        )
    module = import_module(f"{__package__}.{FAMILIES[family]}")
    model: Model = module.load(checkpoint, device, threads)
    return model
