"""Feeds a session from a file or from chunks, and yields what comes back."""

import asyncio
import os
import time
import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from typing import IO, Any

from tutti.client import Chunk, Session, chunk_bytes, connect
from tutti.connection import DEFAULT_URL
from tutti.errors import AudioError, OptionError, SessionError, TuttiError
from tutti.events import Done, Error, Event, Final, Relabel
from tutti.threads import DaemonThread

Audio = str | os.PathLike[str] | IO[bytes] | bytes | Iterable[Chunk] | AsyncIterable[Chunk]

_PACE_STEP_S = 0.05
_READ_BYTES = 32 << 10
_NO_MORE = object()


async def stream(
    audio: Audio, url: str = DEFAULT_URL, *, speed: float | None = None, **options: Any
) -> AsyncGenerator[Event]:
    """Every event of one session over `audio`. Raises TuttiError.

    A path or a binary file is decoded, unless `encoding` says what its bytes are. Anything else is raw audio:
    one chunk, or an iterator of them. `speed=1` sends at real pace; by default audio goes as fast as it comes
    and the server takes it. The other options are those of `connect`.
    """
    if speed is not None and not speed > 0:
        raise OptionError(f"speed {speed} is not above 0; use 1 for real pace, or None for full speed")
    async with AsyncExitStack() as stack:
        thread = stack.enter_context(DaemonThread("tutti-audio"))
        if isinstance(audio, str | os.PathLike) or hasattr(audio, "read"):
            audio, options = await _open(audio, options, thread, stack)
        elif _is_chunk(audio):
            audio = [audio]
        if not isinstance(audio, AsyncIterable):
            audio = _pulled(iter(audio), thread)
        session = await stack.enter_async_context(connect(url, **options))
        if speed and not session.bytes_per_second:
            raise OptionError(f"{session.ready.encoding} audio has no fixed rate to pace; leave speed out")
        feeder = asyncio.create_task(_feed(session, audio, speed))
        stack.push_async_callback(lambda: asyncio.gather(feeder, return_exceptions=True))
        stack.callback(feeder.cancel)
        async for event in session:
            if isinstance(event, Done):
                # Audio that broke off has had its finals by now, and its error takes the place of `done`.
                await feeder
            yield event


async def transcribe(audio: Audio, url: str = DEFAULT_URL, **options: Any) -> AsyncGenerator[Final]:
    """The finals of `stream` that have text. A failed segment raises SessionError, after the other finals.

    With `relabel` they come at the end, with the labels of the whole recording. That is the default for a
    path with `speakers`, unless `speed` paces it.
    """
    if options.get("speakers") and isinstance(audio, str | os.PathLike) and not options.get("speed"):
        options.setdefault("relabel", True)
    failed: list[Error] = []
    held: list[Final] = []
    try:
        async with aclosing(stream(audio, url, **{"partial_ms": 0, **options})) as events:
            async for event in events:
                match event:
                    case Final() if event.text and options.get("relabel"):
                        held.append(event)
                    case Final() if event.text:
                        yield event
                    case Relabel():
                        held = list(map(event.apply, held))
                    case Error(code="other_tracks"):
                        warnings.warn(event.message, stacklevel=1)
                    case Error():
                        failed.append(event)
    except TuttiError:
        for final in held:
            yield final
        raise
    for final in held:
        yield final
    if failed:
        more = f" (and {len(failed) - 1} more)" if failed[1:] else ""
        raise SessionError(failed[0].message + more, failed[0].code)


async def _open(
    file: Any, options: dict[str, Any], thread: DaemonThread, stack: AsyncExitStack
) -> tuple[Iterator[bytes], dict[str, Any]]:
    """A file's chunks, and the options with those that describe them."""
    if options.get("encoding") == "opus":
        raise OptionError("encoding opus takes one packet in each chunk; for a file, leave encoding out")
    if options.get("encoding"):
        return _undecoded(file), options
    if options.get("sample_rate") or options.get("channels"):
        raise OptionError("a file states its own sample_rate and channels; for raw audio, give encoding too")
    # FFmpeg and NumPy are slow to import, and a caller with raw audio needs neither.
    from tutti.audio import AudioFile

    split, track = bool(options.get("split_channels")), options.get("track")
    audio = await thread.call(partial(AudioFile, file, split_channels=split, track=track))
    # On the thread, so that it cannot cut into a read.
    stack.callback(thread.submit, audio.close)

    def chunks() -> Iterator[bytes]:
        if audio.notice:
            warnings.warn(audio.notice, stacklevel=1)
        yield from audio
        if audio.warning:
            warnings.warn(audio.warning, stacklevel=1)

    return chunks(), options | {"sample_rate": audio.sample_rate, "channels": audio.channels, "track": None}


def _undecoded(file: Any) -> Iterator[bytes]:
    if hasattr(file, "read"):
        read = getattr(file, "read1", file.read)
        while data := read(_READ_BYTES):
            yield data
        return
    try:
        with open(file, "rb") as opened:
            yield from _undecoded(opened)
    except OSError as error:
        raise AudioError(f"{file}: {error.strerror}; check the path") from None


def _is_chunk(audio: Any) -> bool:
    try:
        memoryview(audio)
    except TypeError:
        if not isinstance(audio, Iterable | AsyncIterable):
            raise AudioError(
                f"audio is a path, a binary file or chunks, not {type(audio).__name__}"
            ) from None
        return False
    return True


async def _pulled(chunks: Iterator[Chunk], thread: DaemonThread) -> AsyncGenerator[Chunk]:
    while (chunk := await thread.call(lambda: next(chunks, _NO_MORE))) is not _NO_MORE:
        yield chunk


async def _feed(session: Session, chunks: AsyncIterable[Chunk], speed: float | None) -> None:
    due = time.monotonic()
    step = round(session.bytes_per_second * _PACE_STEP_S)
    try:
        async for chunk in chunks:
            if not speed:
                await session.send(chunk)
                continue
            data = chunk_bytes(chunk, session.ready.encoding)
            for at in range(0, len(data), step):
                # As from a microphone, audio leaves when it has been spoken.
                due += min(step, len(data) - at) / session.bytes_per_second / speed
                await asyncio.sleep(due - time.monotonic())
                await session.send(data[at : at + step])
    finally:
        with suppress(TuttiError):
            await session.end()
