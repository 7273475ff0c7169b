"""Keeps prepared weights in a file that later starts map into memory instead of preparing them again.

The file is the arrays, aligned; a JSON index; and a footer with the index's offset and a checksum.
"""

import hashlib
import json
import logging
import mmap
import struct
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from tutti_server.models.common.folders import cache_folder

Arrays = dict[str, NDArray[Any]]
Prepare = Callable[[], Iterable[tuple[str, NDArray[Any]]]]

ALIGNMENT = 64
FOOTER = struct.Struct("<QI")

logger = logging.getLogger(__name__)


def cached(source: Path, kind: str, recipe: str, prepare: Prepare) -> Arrays:
    """The arrays that `prepare` makes from the file `source`. `recipe` names all else they depend on.

    One file is kept for each `source` and `kind`: a changed source or recipe replaces it.
    """
    status = source.stat()
    owner = f"{kind}-{_digest(source.resolve())}"
    path = cache_folder() / "weights" / f"{owner}-{_digest(status.st_size, status.st_mtime_ns, recipe)}.bin"
    with suppress(OSError, ValueError):
        return _read(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The system lifts this lock when its holder dies.
        with FileLock(path.with_name(f"{owner}.lock")):
            with suppress(OSError, ValueError):
                return _read(path)
            logger.info("Preparing the weights, once, in %s", path.parent)
            for outdated in path.parent.glob(f"{owner}-*"):
                outdated.unlink()
            _write(path, prepare())
            return _read(path)
    except (OSError, NotImplementedError) as error:  # The latter from a file system without locks.
        logger.warning(
            "Cannot keep the prepared weights in %s (%s), so every start prepares them again; "
            "set TUTTI_CACHE to a writable folder with 1 GB free",
            path.parent,
            error,
        )
    return {name: aligned_copy(array) for name, array in prepare()}


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def aligned_empty(size_bytes: int) -> NDArray[np.uint8]:
    """Starts on a cache line, as arrays in the file do."""
    room = np.empty(size_bytes + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:size_bytes]


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_empty(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _read(path: Path) -> Arrays:
    with path.open("rb") as file:
        # A private mapping shares its pages with other processes, and torch wants it writable.
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    if len(content) < FOOTER.size:
        raise ValueError("truncated")
    index_offset, checksum = FOOTER.unpack(content[-FOOTER.size :])
    if zlib.crc32(content[: -FOOTER.size]) != checksum:
        raise ValueError("wrong checksum")
    index = json.loads(bytes(content[index_offset : -FOOTER.size]))
    return {name: np.ndarray(shape, dtype, content, offset) for name, dtype, shape, offset in index}


def _write(path: Path, arrays: Iterable[tuple[str, NDArray[Any]]]) -> None:
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            _dump(file, arrays)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _dump(file: IO[bytes], arrays: Iterable[tuple[str, NDArray[Any]]]) -> None:
    index, checksum = [], 0
    for name, array in arrays:
        index.append((name, array.dtype.str, array.shape, file.tell()))
        content = array.tobytes() + bytes(-array.nbytes % ALIGNMENT)
        checksum = zlib.crc32(content, checksum)
        file.write(content)
    text = json.dumps(index).encode()
    file.write(text + FOOTER.pack(file.tell(), zlib.crc32(text, checksum)))
