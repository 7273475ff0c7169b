"""Loads the models in this process, and puts workers over them."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files

import numpy as np

from tutti.audio import read_audio
from tutti.threads import DaemonThread
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.records import Model, ModelError, ModelInfo
from tutti_server.batcher.scheduler import Policy
from tutti_server.batcher.workers import ThreadWorker, Worker, warm_up
from tutti_server.gateway.fitting import FittedModel
from tutti_server.gateway.settings import Settings, StartError
from tutti_server.models.loading import default_threads, load_model, with_entities

_ROWS_ON_A_GPU = 32
#: One prepares or reads a batch while the GPU computes the other's.
_WORKERS_ON_A_GPU = 2
_LONG_ROW_ON_A_GPU_S = 8.0
BUSY_PARTIAL_TEMPO, BUSY_CACHED_TEMPO = 1.5, 1.3


@dataclass(frozen=True)
class Engine:
    #: In order of preference.
    models: Sequence[ModelInfo]
    workers: Sequence[Worker]
    #: Given where the workers have already been timed.
    costs: Sequence[Cost] | None = None


StartEngine = Callable[[Settings], Awaitable[Engine]]


async def start_local_engine(settings: Settings, cores: int | None = None) -> Engine:
    """One copy of the weights on each device, which that device's workers share."""
    devices = [device.strip() for device in settings.device.split(",")]
    threads = max(1, (cores or default_threads()) // ((settings.workers or 1) * len(devices)))
    loader = DaemonThread("tutti-loader")
    try:
        copies = [
            [await loader.call(partial(load_model, name, device, threads)) for name in settings.model_names]
            for device in devices
        ]
        for models in copies:
            models[0] = await loader.call(partial(with_entities, models[0], settings.entity_model, threads))
    except ModelError as error:
        raise StartError(str(error)) from None
    finally:
        loader.close()
    return engine_of(
        copies, settings.workers or (1 if copies[0][0].info.device == "cpu" else _WORKERS_ON_A_GPU)
    )


def engine_of(copies: Sequence[Sequence[Model]], workers: int) -> Engine:
    """`copies` has the models of each device, and each device gets this many workers."""
    infos = [model.info for model in copies[0]]
    return Engine(infos, [ThreadWorker(*map(FittedModel, each)) for _ in range(workers) for each in copies])


async def time_engine(engine: Engine) -> list[Cost]:
    """Warms the workers up on a sample, and gives each model's cost. Raises StartError."""
    speech = read_audio(str(files("tutti.samples") / "hello.wav")).astype(np.float32) / np.float32(32768)
    costs = []
    for index, model in enumerate(engine.models):
        try:
            rows = 1 if model.device == "cpu" else _ROWS_ON_A_GPU
            costs.append(await warm_up(engine.workers, speech, rows, index))
        except Exception as error:
            raise StartError(f"{model.name} failed on a sample: {type(error).__name__}: {error}") from None
    return costs


def policy_for(settings: Settings, models: Sequence[ModelInfo]) -> Policy:
    """Raises StartError."""
    fixed_tempo = frozenset(index for index, model in enumerate(models) if not model.takes_tempo)
    if settings.tempo != 1 and len(fixed_tempo) == len(models):
        names = " or ".join(model.name for model in models)
        raise StartError(f"--tempo works with Parakeet TDT on a CPU, not with {names} here; leave it out")
    return Policy(
        budget_s=settings.batch_ms / 1000 if settings.batch_ms else None,
        max_rows=settings.batch_rows,
        window_s=settings.batch_window_ms / 1000,
        long_row_s=math.inf if models[0].device == "cpu" else _LONG_ROW_ON_A_GPU_S,
        tempo=settings.tempo,
        busy_partial_tempo=BUSY_PARTIAL_TEMPO,
        cached_tempo=BUSY_CACHED_TEMPO,
        fixed_tempo=fixed_tempo,
    )
