"""A Pipecat pipeline around its own Deepgram service. As a program: URL KEY TURN.pcm..., printing JSON."""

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
        """The turn's text, and when the transcript that Pipecat marks as finalized came."""
        await self.worker.queue_frame(frames.VADUserStoppedSpeakingFrame())
        texts = []
        while True:
            frame, came_at = await asyncio.wait_for(self._transcripts.get(), 120)
            texts.append(frame.text)
            if frame.finalized:
                return " ".join(texts), came_at


@asynccontextmanager
async def pipecat_call(url, key):
    allow_only_loopback()
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    stt, call, started = DeepgramSTTService(api_key=key, base_url=url), Call(), asyncio.Event()
    target = stt._client._client_wrapper.get_environment().production
    assert target == url and url.startswith("ws://127.0.0.1:"), f"Pipecat would connect to {target}"
    call.worker = PipelineWorker(
        Pipeline([stt, call]),
        params=PipelineParams(audio_in_sample_rate=RATE),
        cancel_on_idle_timeout=False,
        enable_rtvi=False,
    )
    call.worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(call.worker)
    running = asyncio.create_task(runner.run())
    try:
        await asyncio.wait_for(started.wait(), 120)
        yield call
    finally:
        await call.worker.queue_frame(frames.EndFrame())
        await running


async def main(url, key, *turns):
    texts = []
    async with pipecat_call(url, key) as call:
        for pcm in (Path(turn).read_bytes() for turn in turns):
            await call.begin()
            for start in range(0, len(pcm), FRAME_BYTES):
                await call.send(pcm[start : start + FRAME_BYTES])
            texts.append((await call.finalize())[0])
    print(json.dumps(texts))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
