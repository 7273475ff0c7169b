"""Audio for a browser to play: the file itself where every browser can, and otherwise an MP3 copy of it."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import av
import numpy as np

from tutti.audio import AudioFile
from tutti.errors import AudioError
from tutti.jobs import Job
from tutti_server.gateway.access.refusal import Refusal
from tutti_server.gateway.access.shares import Quota
from tutti_server.gateway.inputs.uploads import storage_refusal
from tutti_server.gateway.jobs.store import Store
from tutti_server.gateway.jobs.store_thread import StoreThread
from tutti_server.gateway.settings import Limits

MP3 = "audio/mpeg"
#: By FFmpeg's first name for the container, and its name for the codec.
_PLAYABLE = {
    ("wav", "pcm_s16le"): "audio/wav",
    ("flac", "flac"): "audio/flac",
    ("mp3", "mp3"): MP3,
    ("mov", "aac"): "audio/mp4",
}
#: The bit rate is constant, because browsers seek exactly only in such an MP3.
_RATE, _BITS_PER_S = 24_000, 48_000
_STEP_S = 60
#: All conversions take turns on one thread, so that together they take one core at most.
_THREAD = ThreadPoolExecutor(1, "tutti-convert")


class Playback:
    def __init__(self, thread: StoreThread, store: Store, limits: Limits, conversions: Quota) -> None:
        self._thread, self._store, self._limits, self._conversions = thread, store, limits, conversions
        self._copying: dict[str, asyncio.Task[None]] = {}

    async def file_of(self, job: Job, owner: str, *, as_mp3: bool) -> tuple[Path, str]:
        """The path and its media type. Raises Refusal."""
        path, copy = self._store.audio_of(job.id), self._store.copy_of(job.id)
        if not job.options.get("keep_audio"):
            raise Refusal(404, "no_audio", "this job keeps no audio; submit the file with keep_audio=true")
        if not path.exists():
            raise Refusal(410, "audio_lost", "the job's audio is gone from the data folder; upload it again")
        # A browser would stop at a file's damage, or lose the transcript's clock there.
        if not (as_mp3 or job.warnings) and (media_type := await asyncio.to_thread(_playable_type, path)):
            return path, media_type
        if not copy.exists():
            if job.id not in self._copying:
                task = self._copying[job.id] = asyncio.create_task(self._copy(job, owner))
                task.add_done_callback(lambda _: self._copying.pop(job.id))
            # A caller that cannot wait finds the copy made when it comes back.
            await asyncio.shield(self._copying[job.id])
        return copy, MP3

    async def stop(self) -> None:
        for task in self._copying.values():
            task.cancel()
        await asyncio.gather(*self._copying.values(), return_exceptions=True)

    async def _copy(self, job: Job, owner: str) -> None:
        store = self._store
        path, unfinished = store.audio_of(job.id), store.copy_of(job.id, unfinished=True)

        async def claim() -> None:
            size = path.stat().st_size + unfinished.stat().st_size
            await self._thread.call(store.claim_space, job.id, size, "a copy that browsers can play")

        try:
            with self._conversions.hold(owner):
                await convert(path, unfinished, job.options.get("track"), self._limits, claim)
            # On the store's thread, so that it cannot cross with the job's deletion.
            await self._thread.call(unfinished.rename, store.copy_of(job.id))
        except Refusal:
            await self._thread.call(store.get, job.id, owner)
            raise
        finally:
            unfinished.unlink(missing_ok=True)


async def convert(
    source: Path,
    target: Path,
    track: int | None,
    limits: Limits,
    on_growth: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Write the audio as the model got it, on the transcript's clock, as MP3. Raises Refusal."""
    steps = _encode(source, target, track)
    try:
        while (done_s := await asyncio.wrap_future(_THREAD.submit(next, steps, None))) is not None:
            if done_s > limits.file_s:
                raise Refusal(413, "too_long", f"the audio is longer than {limits.file_s / 3600:g} hours")
            if on_growth:
                await on_growth()
    except AudioError as error:
        raise Refusal(400, "bad_audio", str(error)) from None
    except OSError as error:
        raise storage_refusal(error) from None
    finally:
        # After a cancel, a step may still be running there.
        _THREAD.submit(steps.close)


def _encode(source: Path, target: Path, track: int | None) -> Generator[float]:
    """Yields the seconds written, now and then and at the end."""
    samples = 0
    target.touch(0o600)
    with (
        closing(AudioFile(source, sample_rate=_RATE, track=track, name="the file")) as audio,
        av.open(str(target), "w", format="mp3") as container,
    ):
        stream = container.add_stream("libmp3lame", _RATE, {"compression_level": "7"}, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = _BITS_PER_S
        for pcm in audio:
            frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16p", "mono")
            frame.sample_rate, frame.pts = _RATE, samples
            container.mux(stream.encode(frame))
            samples += frame.samples
            if samples % (_STEP_S * _RATE) < frame.samples:
                yield samples / _RATE
        container.mux(stream.encode(None))
    yield samples / _RATE


def _playable_type(path: Path) -> str | None:
    # As a file object, and with no protocol allowed, so that FFmpeg follows no playlist in it.
    with (
        suppress(av.FFmpegError, OSError),
        open(path, "rb") as file,
        av.open(file, "r", options={"protocol_whitelist": "none"}) as container,
    ):
        if len(container.streams) == len(container.streams.audio) == 1:
            audio = container.streams.audio[0].codec_context
            if audio and audio.layout.nb_channels <= 2:
                return _PLAYABLE.get((container.format.name.split(",")[0], audio.codec.canonical_name))
    return None
