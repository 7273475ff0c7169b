"""`tutti mic`."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import aclosing
from types import ModuleType
from typing import Annotated, Any

import typer

import tutti
from tutti_server.cli.flags import Chosen, FormatFlag, OutputFormat, ServerFlags, with_groups
from tutti_server.cli.screen import Screen
from tutti_server.cli.targets import Target
from tutti_server.cli.transcript import Transcript
from tutti_server.session.options import Scope

_BLOCK_S = 0.04
#: Held here, beyond the session's own buffer.
_MOST_WAITING_S = 60
_SILENT_DEVICE_S = 5


@with_groups
def mic(
    server: ServerFlags,
    options: Annotated[Chosen, Scope.SPEECH | Scope.LIVE],
    format: FormatFlag = OutputFormat.TEXT,
    input: Annotated[
        str | None, typer.Option(metavar="DEVICE", help="A number or a name from `python -m sounddevice`.")
    ] = None,
) -> None:
    """Transcribe the microphone until Ctrl-C."""
    screen = Screen()
    microphone = _Microphone(int(input) if input and input.isdecimal() else input, screen)
    options.update(sample_rate=microphone.sample_rate, api_key=server.api_key)
    target = Target("microphone", format)

    async def listen() -> None:
        async with aclosing(tutti.stream(microphone.blocks(), server.url, **options)) as events:
            await anext(events)
            with Transcript(
                target, screen, 2 * microphone.sample_rate, turns="turns" in options
            ) as transcript:
                async for event in events:
                    transcript.take(event)

    screen.run(listen())


class _Microphone:
    """An input device, at its own rate, since not every driver converts. Raises AudioError."""

    def __init__(self, device: int | str | None, screen: Screen) -> None:
        self._device, self._screen = device, screen
        self._library = _sounddevice()
        try:
            self.sample_rate = round(self._library.query_devices(device, "input")["default_samplerate"])
        except (self._library.PortAudioError, ValueError) as error:
            raise _no_device("no microphone was found", error) from None

    async def blocks(self) -> AsyncIterator[bytes]:
        """Audio until Ctrl-C. A second Ctrl-C gives up the last words."""
        loop = asyncio.get_running_loop()
        waiting: asyncio.Queue[bytes] = asyncio.Queue()

        def keep(block: bytes, overflowed: bool) -> None:
            if overflowed:
                self._screen.note("the sound device dropped some audio; this machine is too busy")
            if waiting.qsize() * _BLOCK_S <= _MOST_WAITING_S:
                waiting.put_nowait(block)

        def on_block(block: Any, frames: int, time: object, status: Any) -> None:
            loop.call_soon_threadsafe(keep, bytes(block), status.input_overflow)

        def on_interrupt(*_: object) -> None:
            signal.signal(signal.SIGINT, earlier_handler)
            loop.call_soon_threadsafe(waiting.put_nowait, b"")

        earlier_handler = signal.signal(signal.SIGINT, on_interrupt)
        try:
            with self._library.RawInputStream(
                samplerate=self.sample_rate,
                blocksize=round(self.sample_rate * _BLOCK_S),
                device=self._device,
                channels=1,
                dtype="int16",
                callback=on_block,
            ):
                self._screen.note("listening; Ctrl-C stops")
                while block := await asyncio.wait_for(waiting.get(), _SILENT_DEVICE_S):
                    if waiting.qsize() * _BLOCK_S >= _MOST_WAITING_S:
                        raise tutti.SessionError("the server has fallen minutes behind; use a less busy one")
                    yield block
        except self._library.PortAudioError as error:
            raise _no_device("the microphone cannot be opened", error) from None
        except TimeoutError:
            raise tutti.AudioError("the microphone has stopped sending audio; check its connection") from None
        finally:
            signal.signal(signal.SIGINT, earlier_handler)


def _sounddevice() -> ModuleType:
    try:
        import sounddevice
    except ModuleNotFoundError:
        raise tutti.AudioError(
            'sounddevice is not installed; run `pip install ".[mic]"` in the clone'
        ) from None
    except OSError:
        raise tutti.AudioError(
            "PortAudio is not installed; on Debian, run `apt install libportaudio2`"
        ) from None
    library: ModuleType = sounddevice
    return library


def _no_device(cause: str, error: Exception) -> tutti.AudioError:
    detail = " ".join(str(error).split())
    return tutti.AudioError(f"{cause} ({detail}); pick one from `python -m sounddevice` with --input")
