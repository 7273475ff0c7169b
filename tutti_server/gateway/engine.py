"""Loads the model in this process, and puts workers over it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tutti_server.batcher.models import default_threads, load_model
from tutti_server.batcher.records import ModelError, ModelInfo
from tutti_server.batcher.workers import DaemonThread, ThreadWorker, Worker
from tutti_server.gateway.settings import Settings, StartError


@dataclass(frozen=True)
class Engine:
    model: ModelInfo
    workers: Sequence[Worker]


StartEngine = Callable[[Settings], Awaitable[Engine]]


async def start_local_engine(settings: Settings) -> Engine:
    """One copy of the weights on each device, which that device's workers share."""
    devices = [device.strip() for device in settings.device.split(",")]
    threads = max(1, default_threads() // (settings.workers * len(devices)))
    loader = DaemonThread("tutti-loader")
    try:
        models = [
            await loader.call(partial(load_model, settings.model, device, threads)) for device in devices
        ]
    except ModelError as error:
        raise StartError(str(error)) from None
    finally:
        loader.close()
    return Engine(models[0].info, [ThreadWorker(model) for _ in range(settings.workers) for model in models])
