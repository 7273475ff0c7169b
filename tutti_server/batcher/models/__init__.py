"""Loads a model by hub id or folder. Torch is imported only when a model needs it."""

from importlib import import_module

from tutti_server.batcher.models.checkpoint import Checkpoint
from tutti_server.batcher.models.hardware import default_threads, resolve_device
from tutti_server.batcher.records import Model, ModelError

__all__ = ["DEFAULT_MODEL", "default_threads", "load_model"]

DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"

#: A config's `model_type`, and the module here whose `load(checkpoint, device, threads)` serves it.
FAMILIES = {
    "parakeet_tdt": "parakeet.tdt",
}


def load_model(name: str, device: str = "auto", threads: int | None = None) -> Model:
    """Load `name`, a hub id or a folder. Each thread that calls the model computes on `threads` cores.

    Raises `ModelError`.
    """
    if threads is not None and threads < 1:
        raise ModelError(f"{threads} threads cannot run a model; ask for 1 or more")
    device = resolve_device(device)
    checkpoint = Checkpoint(name)
    family = checkpoint.config.get("model_type")
    if not isinstance(family, str) or family not in FAMILIES:
        raise ModelError(
            f"{name} is a model of type {family!r}, which Tutti cannot run; "
            f"choose one of type {', '.join(FAMILIES)}, such as {DEFAULT_MODEL}"
        )
    module = import_module(f"{__name__}.{FAMILIES[family]}")
    model: Model = module.load(checkpoint, device, threads or default_threads())
    return model
