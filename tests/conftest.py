import json
import os
import re
import signal
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from tests.servers import ServerProcess
from tutti.audio import read_audio
from tutti_server.models.loading import DEFAULT_MODEL, load_model

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

#: Real weights, a real server, a browser, Ray, or a package that is built and installed.
SLOW_FIXTURES = {
    "model",
    "whisper",
    "wav2vec2",
    "real",
    "server",
    "multilingual",
    "browser",
    "cluster",
    "environment",
    "project",
}
#: Most tests in these start a process, load torch, or wait for a clock.
SLOW_FILES = re.compile(
    r"/(cuda|arm)/|test_(soak|proxies|flags|commands|jobs_command|serve_command|restarts|webhooks|load|refusals"
    r"|accounts|config|usage|dashboard|urls|relay"
    r"|connections|relabel|own|parakeet_networks|silero_files|runs|small_install)\.py"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A slow fixture is shared between tests, unlike a quick one or a parameter of the same name."""
    for item in items:
        used = item._fixtureinfo.name2fixturedefs
        has_slow_fixture = any(used[name][-1].scope != "function" for name in SLOW_FIXTURES & used.keys())
        if has_slow_fixture or SLOW_FILES.search(item.nodeid):
            item.add_marker(pytest.mark.slow)


@dataclass
class Clip:
    path: Path
    text: str
    #: The whole row of the manifest.
    row: dict

    @property
    def pcm(self):
        return read_audio(self.path).tobytes()

    @property
    def audio(self):
        return read_audio(self.path).astype(np.float32) / 32768


def read_clips(folder):
    rows = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    return [Clip(folder / row["audio_filepath"], row.get("text", ""), row) for row in rows]


@pytest.fixture(scope="session")
def samples():
    """The project's own clips."""
    return read_clips(Path(str(files("tutti.samples"))))


@pytest.fixture(scope="session")
def hello(samples):
    return next(clip for clip in samples if clip.path.name == "hello.wav")


@pytest.fixture(scope="session")
def speech():
    """`speech("read-clean")` lists the clips of that set of real recordings."""
    if not (folder := os.environ.get("TUTTI_TEST_SPEECH")):
        pytest.skip("set TUTTI_TEST_SPEECH to a folder of real recordings")
    return lambda name: read_clips(Path(folder).absolute() / name)


@pytest.fixture(scope="session")
def model():
    """The default model, with its real weights."""
    return load_model(DEFAULT_MODEL, "cpu")


@pytest.fixture(scope="session")
def server():
    """One real `tutti serve` for the whole run, with batches so long that finals share them on any CPU."""
    with ServerProcess("--max-sessions", "64", "--batch-ms", "2000") as process:
        yield process


@pytest.fixture(scope="session")
def multilingual():
    """A real `tutti serve` with both default models."""
    with ServerProcess("--max-sessions", "64", all_models=True) as process:
        yield process
