"""A Pipecat pipeline around its Deepgram services. As a program: URL KEY TURN.pcm..., printing JSON."""

import asyncio
import json
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

from loguru import logger
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.deepgram.flux.stt import DeepgramFluxSTTService
from pipecat.services.deepgram.stt import DeepgramSTTService
from pipecat.workers.runner import WorkerRunner

from tests.gateway.dialects.frameworks.loopback import allow_only_loopback

RATE = 16_000
FRAME_BYTES = 640


class Call(FrameProcessor):
    """The end of the pipeline, and the caller who speaks into its start."""

    def __init__(self):
        super().__init__()
        self.worker = None
        self.errors = []
        self._transcripts = asyncio.Queue()

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.TranscriptionFrame):
            self._transcripts.put_nowait((frame, time.perf_counter()))
        await self.push_frame(frame, direction)

    async def begin(self):
        await self.worker.queue_frame(frames.VADUserStartedSpeakingFrame())

    async def send(self, pcm):
        await self.worker.queue_frame(frames.InputAudioRawFrame(pcm, RATE, 1))

    async def finalize(self):
        await self.worker.queue_frame(frames.VADUserStoppedSpeakingFrame())
        return await self.turn()

    async def turn(self):
        """The turn's text, and when the transcript that Pipecat marks as finalized came."""
        texts = []
        while True:
            frame, came_at = await asyncio.wait_for(self._transcripts.get(), 120)
            texts.append(frame.text)
            if frame.finalized:
                return " ".join(texts), came_at


def pipecat_call(url, key):
    stt = DeepgramSTTService(api_key=key, base_url=url)
    target = stt._client._client_wrapper.get_environment().production
    assert target == url and url.startswith("ws://127.0.0.1:"), f"Pipecat would connect to {target}"
    return call_through(stt)


@asynccontextmanager
async def call_through(stt):
    allow_only_loopback()
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    call, started = Call(), asyncio.Event()
    call.worker = PipelineWorker(
        Pipeline([stt, call]),
        params=PipelineParams(audio_in_sample_rate=RATE),
        cancel_on_idle_timeout=False,
        enable_rtvi=False,
    )
    call.worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    call.worker.add_event_handler("on_pipeline_error", lambda _, frame: call.errors.append(frame.error))
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(call.worker)
    running = asyncio.create_task(runner.run())
    try:
        await asyncio.wait_for(started.wait(), 120)
        yield call
    finally:
        await call.worker.queue_frame(frames.EndFrame())
        await running


async def speak(call, pcm):
    for start in range(0, len(pcm), FRAME_BYTES):
        await call.send(pcm[start : start + FRAME_BYTES])


async def through_listen(url, key, turns):
    texts = []
    async with pipecat_call(url, key) as call:
        for pcm in turns:
            await call.begin()
            await speak(call, pcm)
            texts.append((await call.finalize())[0])
    return {"texts": texts, "errors": call.errors}


async def through_flux(url, key, turns):
    """Nothing but silence ends a turn here, and the settings change after each."""
    stt = DeepgramFluxSTTService(api_key=key, url=f"{url}/v2/listen", watchdog_min_timeout=120)
    texts, starts = [], []
    stt.add_event_handler("on_start_of_turn", lambda _, text: starts.append(text))
    async with call_through(stt) as call:
        for pcm in turns:
            await speak(call, pcm + bytes(5 * RATE))
            texts.append((await call.turn())[0])
            await stt._update_settings(stt.Settings(keyterm=["Tutti"], eot_timeout_ms=2200, numerals=True))
        answered = not stt._configure_in_flight
    return {"texts": texts, "starts": starts, "configured": answered, "errors": call.errors}


async def main(url, key, *paths):
    turns = [Path(path).read_bytes() for path in paths]
    heard = {"listen": await through_listen(url, key, turns), "flux": await through_flux(url, key, turns)}
    print(json.dumps(heard))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
