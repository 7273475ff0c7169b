"""A server over tones under a cap on memory and files. `python -m tests.gateway.capped PORT` runs it."""

import os
import resource
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.fakes import ToneModel, engine_over
from tests.servers import ServerProcess
from tutti_server.gateway.server import logs, runner
from tutti_server.gateway.settings import Limits, Settings

MIB = 2**20
KEYS = "abcdef"
SESSIONS = 20
#: One key's part of each limit in bytes, but for the data folder's, is more than the server has memory for.
LIMITS = Limits(
    audio_waiting_total_bytes=256 * MIB,
    upload_bytes=128 * MIB,
    # Or the rate of configures would be refused before their size.
    control_burst=10_000,
    data_bytes=MIB,
    jobs_queued=12,
    job_followers=2,
    file_s=60,
    no_audio_when_full_s=0.2,
)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class CappedServer(ServerProcess):
    """With the 1,024 files that many systems allow, and 100 MiB to grow by."""

    def __init__(self, folder):
        super().__init__(fake="tests.gateway.capped", env=os.environ | {"TMPDIR": str(folder)})
        self._hold = folder / "hold"
        self.usage = psutil.Process(self.process.pid)
        self.cap_memory()
        self.usage.rlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    def cap_memory(self):
        """From now. The allocator keeps some of what earlier tests have freed, and the cap counts that."""
        most = self.usage.rlimit(resource.RLIMIT_DATA)[1]
        self.usage.rlimit(resource.RLIMIT_DATA, (self.usage.memory_info().data + 100 * MIB, most))

    async def status(self):
        return (await self.get("/v1/status", headers=bearer("a"))).json()

    @contextmanager
    def held(self):
        """The model answers nothing inside the block."""
        self._hold.touch()
        try:
            yield
        finally:
            self._hold.unlink()


def main():
    folder, model = Path(os.environ["TMPDIR"]), ToneModel()

    def wait(rows):
        while (folder / "hold").exists():
            time.sleep(0.01)

    model.hook = wait
    # The cap counts a thread's whole stack, used or not.
    threading.stack_size(MIB)
    logs.configure_logs()
    settings = Settings(
        port=int(sys.argv[1]),
        vad="loudness",
        api_key=tuple(KEYS),
        max_sessions=SESSIONS,
        max_sessions_per_key=SESSIONS,
        data_dir=folder / "data",
        limits=LIMITS,
    )
    runner.serve(settings, lambda url: print(f"Tutti is ready at {url}", flush=True), engine_over(model))


if __name__ == "__main__":
    main()
