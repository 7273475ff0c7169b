"""Loads the model in this process, and puts workers over it."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files

import numpy as np

from tutti.audio import read_audio
from tutti.threads import DaemonThread
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.records import ModelError, ModelInfo
from tutti_server.batcher.scheduler import Policy
from tutti_server.batcher.workers import ThreadWorker, Worker, warm_up
from tutti_server.gateway.settings import Settings, StartError
from tutti_server.models.loading import default_threads, load_model

_ROWS_ON_A_GPU = 32
#: One prepares or reads a batch while the GPU computes the other's.
_WORKERS_ON_A_GPU = 2
_LONG_ROW_ON_A_GPU_S = 8.0
_BUSY_PARTIAL_TEMPO = 1.5


@dataclass(frozen=True)
class Engine:
    model: ModelInfo
    workers: Sequence[Worker]
    #: Given where the workers have already been timed.
    cost: Cost | None = None


StartEngine = Callable[[Settings], Awaitable[Engine]]


async def start_local_engine(settings: Settings, cores: int | None = None) -> Engine:
    """One copy of the weights on each device, which that device's workers share."""
    devices = [device.strip() for device in settings.device.split(",")]
    threads = max(1, (cores or default_threads()) // ((settings.workers or 1) * len(devices)))
    loader = DaemonThread("tutti-loader")
    try:
        models = [
            await loader.call(partial(load_model, settings.model, device, threads)) for device in devices
        ]
    except ModelError as error:
        raise StartError(str(error)) from None
    finally:
        loader.close()
    workers = settings.workers or (1 if models[0].info.device == "cpu" else _WORKERS_ON_A_GPU)
    return Engine(models[0].info, [ThreadWorker(model) for _ in range(workers) for model in models])


async def time_engine(engine: Engine) -> Cost:
    """Warms the workers up on a sample. Raises StartError."""
    speech = read_audio(str(files("tutti.samples") / "hello.wav")).astype(np.float32) / np.float32(32768)
    try:
        return await warm_up(engine.workers, speech, 1 if engine.model.device == "cpu" else _ROWS_ON_A_GPU)
    except Exception as error:
        raise StartError(f"{engine.model.name} failed on a sample: {type(error).__name__}: {error}") from None


def policy_for(settings: Settings, model: ModelInfo) -> Policy:
    """Raises StartError."""
    if settings.tempo != 1 and not model.takes_tempo:
        raise StartError(
            f"--tempo works with Parakeet TDT on a CPU, not with {model.name} here; leave it out"
        )
    return Policy(
        budget_s=settings.batch_ms / 1000 if settings.batch_ms else None,
        max_rows=settings.batch_rows,
        window_s=settings.batch_window_ms / 1000,
        long_row_s=math.inf if model.device == "cpu" else _LONG_ROW_ON_A_GPU_S,
        tempo=settings.tempo,
        busy_partial_tempo=_BUSY_PARTIAL_TEMPO if model.takes_tempo else 1.0,
    )
