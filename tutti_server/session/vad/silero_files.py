"""Finds Silero's weights, which its makers publish in a package that requires torch.

Where that package is not installed, pip downloads it alone, once, and two data files are kept from it.
"""

import hashlib
import logging
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from tutti_server.batcher.records import ModelError
from tutti_server.models.common.folders import cache_folder

REQUIREMENT = "silero-vad==6.3"
SHA256 = {
    "silero_vad_16k.safetensors": "64cf7fecff23d5f1c4053940a94290b21959efae78b32b6e535f69758591797d",
    "silero_vad_16k_sequence.onnx": "b8918bcf4e9e13870dd43a6eda22ab4faaa0afcb22b9c7cd6bc85900d30cffca",
}

logger = logging.getLogger(__name__)


def data_file(name: str) -> str:
    """Raises `ModelError`."""
    try:
        # By path, because importing silero_vad imports torch and sets its thread count.
        return str(distribution("silero-vad").locate_file(f"silero_vad/data/{name}"))
    except PackageNotFoundError:
        path = cache_folder() / "silero" / name
    try:
        if not _is_sound(path):
            _download(path.parent)
    except OSError as error:
        raise ModelError(
            f"cannot get the VAD's weights into {path.parent} ({error}); "
            f"check the network and TUTTI_CACHE, or run: pip install --no-deps {REQUIREMENT}"
        ) from None
    return str(path)


def _is_sound(path: Path) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == SHA256[path.name]


def _download(folder: Path) -> None:
    logger.info("Downloading the VAD's weights, once, to %s", folder)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as room:
        # pip knows the user's mirror, proxy and certificates. A wheel, so that none of its code runs.
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--retries=1"]
        if subprocess.run([*pip, "--dest", room, REQUIREMENT], capture_output=True).returncode:
            raise OSError(f"pip could not download {REQUIREMENT}")
        with ZipFile(next(Path(room).glob("*.whl"))) as wheel:
            for name in SHA256:
                path = Path(wheel.extract(f"silero_vad/data/{name}", room))
                if not _is_sound(path):
                    raise OSError(f"{name} has the wrong checksum")
                path.replace(folder / name)
