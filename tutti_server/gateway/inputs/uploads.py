"""Reads every request's body. Audio, raw or in a multipart form, goes to a file as it arrives."""

import asyncio
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect, Request

from tutti_server.gateway.access.admission import Admission
from tutti_server.gateway.access.refusal import Refusal

_WRITE_BYTES = 2**20

#: Told the file's size before bytes that have arrived make it that. Raises Refusal.
Claim = Callable[[int], Awaitable[None]]


@dataclass
class Upload:
    path: Path
    size: int = 0
    #: As the form gave it. It is the user's text, never a path.
    filename: str | None = None
    #: The form's other fields, in order.
    fields: list[tuple[str, str]] = field(default_factory=list)


#: Writes a request's audio to a path, as `receive_upload` does.
Source = Callable[[Request, Path, Claim | None], Awaitable[Upload]]


@asynccontextmanager
async def temporary_upload(
    request: Request, claim: Claim | None = None, *, source: Source | None = None
) -> AsyncIterator[Upload]:
    """The body, or the audio of `source`, in a file that lasts as long as the block. Raises Refusal."""
    uploaded, owner = request.app.state.admission.uploaded, request.state.caller.owner
    with temporary_path() as path:
        upload = await (source or receive_upload)(request, path, claim)
        uploaded.add(owner, upload.size)
        try:
            yield upload
        finally:
            uploaded.add(owner, -upload.size)


@contextmanager
def temporary_path() -> Iterator[Path]:
    """For audio. On Linux the file has no name, so not even SIGKILL leaves it behind. Raises Refusal."""
    with ExitStack() as stack:
        try:
            if sys.platform == "linux":
                file = stack.enter_context(tempfile.TemporaryFile(prefix="tutti-"))
                path = Path(f"/proc/self/fd/{file.fileno()}")
            else:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tutti-"))) / "audio"
        except OSError as error:
            raise storage_refusal(error) from None
        yield path


async def receive_upload(request: Request, path: Path, claim: Claim | None = None) -> Upload:
    """Write the body's audio to `path`, which the caller removes whatever happens. Raises Refusal."""
    upload = await receive_body(request, path, claim)
    if not upload.size:
        raise no_audio()
    return upload


async def receive_body(request: Request, path: Path, claim: Claim | None = None) -> Upload:
    """The same, for a request that may have no audio."""
    limits, upload = request.app.state.admission.limits, Upload(path)
    _, parameters = parse_options_header(request.headers.get("content-type"))
    form = _Form(parameters.get(b"boundary"), upload, limits.form_bytes) if is_form(request) else None
    stated_bytes = int(request.headers.get("content-length", 0)) - (limits.form_bytes if form else 0)
    async with saving(request, upload, claim) as save:
        await save(_audio_of(request, form, limits.upload_idle_s), max(0, stated_bytes))
    return upload


@asynccontextmanager
async def saving(
    request: Request, upload: Upload, claim: Claim | None
) -> AsyncIterator[Callable[[AsyncIterator[bytes], int], Awaitable[None]]]:
    """Holds a place for an upload. Gives a function that takes its parts and stated size. Raises Refusal."""
    admission: Admission = request.app.state.admission
    owner = request.state.caller.owner

    async def save(parts: AsyncIterator[bytes], stated_bytes: int) -> None:
        with open(upload.path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            # A stated size can refuse an upload early. It reserves nothing, since it costs nothing to state.
            _check_room(upload, stated_bytes, admission, owner)
            async for data in _gathered(parts):
                _check_room(upload, len(data), admission, owner)
                if claim:
                    await claim(upload.size + len(data))
                upload.size += len(data)
                admission.uploaded.add(owner, len(data))
                await asyncio.to_thread(file.write, data)

    try:
        with admission.uploads.hold(owner):
            yield save
    except OSError as error:
        raise storage_refusal(error) from None
    finally:
        admission.uploaded.add(owner, -upload.size)


def no_audio() -> Refusal:
    return Refusal(400, "bad_audio", "there is no audio; send a file as the body, or as a form's `file`")


async def read_body(request: Request, most_bytes: int) -> bytes:
    """A small body, which counts as an upload. Reading stops once past `most_bytes`. Raises Refusal."""
    admission: Admission = request.app.state.admission
    body = bytearray()
    with admission.uploads.hold(request.state.caller.owner):
        async for data in _parts_of(request, admission.limits.upload_idle_s):
            body += data
            if len(body) > most_bytes:
                break
    return bytes(body)


def is_form(request: Request) -> bool:
    return parse_options_header(request.headers.get("content-type"))[0].lower() == b"multipart/form-data"


def storage_refusal(error: OSError) -> Refusal:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Refusal(507, "disk_full", "the server's disk is full; free some space there, and try again")
    return Refusal(
        507, "storage", f"the server cannot write to its disk ({error.strerror}); check its folders"
    )


def _check_room(upload: Upload, growth: int, admission: Admission, owner: str) -> None:
    limits = admission.limits
    if upload.size + growth > limits.upload_bytes:
        way_out = "compress it (FLAC, Opus, MP3), cut it in parts, or raise --max-upload-mb"
        raise Refusal(413, "too_large", f"the file is over {limits.upload_bytes / 2**20:g} MiB; {way_out}")
    # Accepted work still needs room for its results.
    if shutil.disk_usage(upload.path).free - growth < admission.spare_disk_bytes(owner):
        raise OSError(errno.ENOSPC, "No space left")


async def _parts_of(request: Request, idle_s: float) -> AsyncIterator[bytes]:
    body = request.stream()
    while True:
        try:
            async with asyncio.timeout(idle_s):
                data = await anext(body, None)
        except TimeoutError:
            raise Refusal(
                408, "idle", f"nothing of the upload arrived for {idle_s:g} s; send it again"
            ) from None
        except ClientDisconnect:
            raise Refusal(400, "bad_request", "the connection closed before the upload's end") from None
        if data is None:
            return
        yield data


async def _audio_of(request: Request, form: "_Form | None", idle_s: float) -> AsyncIterator[bytes]:
    async for data in _parts_of(request, idle_s):
        yield bytes(form.audio_in(data)) if form else data
    if form and not form.ended:
        raise _bad_form("it stops before its last boundary")


async def _gathered(parts: AsyncIterator[bytes]) -> AsyncIterator[bytearray]:
    held = bytearray()
    async for data in parts:
        held += data
        if len(held) >= _WRITE_BYTES:
            yield held
            held = bytearray()
    yield held


def _bad_form(cause: str) -> Refusal:
    return Refusal(400, "bad_request", f"the form cannot be used: {cause}; send one `file`, as curl -F does")


class _Form:
    """Starlette's own parser would keep the file in a second, nameless copy."""

    def __init__(self, boundary: bytes | None, upload: Upload, most_other_bytes: int) -> None:
        if not boundary:
            raise _bad_form("its Content-Type has no boundary")
        self.ended = False
        self._upload = upload
        self._audio, self._text = bytearray(), bytearray()
        self._name: str | None = None
        self._disposition = b""
        self._has_file = False
        self._other_bytes, self._most_other_bytes = 0, most_other_bytes
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": self._on_text,
                    "on_header_value": self._on_text,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_headers,
                    "on_part_data": self._on_data,
                    "on_part_end": self._on_part_end,
                    "on_end": lambda: setattr(self, "ended", True),
                },
            )
        except FormParserError:
            raise _bad_form("its boundary is too long") from None

    def audio_in(self, data: bytes) -> bytearray:
        try:
            self._parser.write(data)
        except FormParserError:
            raise _bad_form("it is not multipart/form-data") from None
        audio, self._audio = self._audio, bytearray()
        self._other_bytes += len(data) - len(audio)
        if self._other_bytes > self._most_other_bytes:
            raise _bad_form(f"its other fields are over {self._most_other_bytes // 1024} KiB")
        return audio

    def _on_text(self, data: bytes, start: int, end: int) -> None:
        self._text += data[start:end]

    def _on_header_end(self) -> None:
        if self._text.lower().startswith(name := b"content-disposition"):
            self._disposition = bytes(self._text[len(name) :])
        self._text.clear()

    def _on_headers(self) -> None:
        _, parameters = parse_options_header(self._disposition)
        self._name, self._disposition = parameters.get(b"name", b"").decode(errors="replace"), b""
        if self._name == "file" or b"filename" in parameters:
            if self._has_file:
                raise _bad_form("it has two files")
            self._has_file, self._name = True, None
            self._upload.filename = parameters.get(b"filename", b"").decode(errors="replace") or None

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        (self._audio if self._name is None else self._text).extend(data[start:end])

    def _on_part_end(self) -> None:
        if self._name is not None:
            self._upload.fields.append((self._name, self._text.decode(errors="replace")))
        self._text.clear()
