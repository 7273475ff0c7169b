"""`python -m tests.gateway.jobs.helpers FOLDER PORT` serves jobs over slow tones."""

import asyncio
import json
import random
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.fakes import ToneModel, engine_over, random_script, say, words_of
from tests.gateway.jobs.media import encode
from tests.servers import ROOT, Address
from tutti import Jobs
from tutti_server.gateway.server import runner
from tutti_server.gateway.settings import Limits, Settings

SHORT = encode(say([1, 2, 0.9, 3]), "wav")
_SCRIPT = random_script(random.Random(5), 40)
LONG, LONG_WORDS = encode(say(_SCRIPT), "wav"), words_of(_SCRIPT)


def client(server, api_key=""):
    return Jobs(server.http, api_key=api_key)


async def finish(server, audio=SHORT, **options):
    return await client(server).wait(await client(server).submit(audio, **options))


async def when(jobs, job, condition):
    async with asyncio.timeout(60):
        while not condition(job := await jobs.get(job)):
            await asyncio.sleep(0.02)
    return job


async def server_sent(server, job, **headers):
    """The id, the name and the data of each event."""
    response = await server.get(f"/v1/jobs/{job.id}/events", headers=headers)
    assert response.headers["content-type"].startswith("text/event-stream")
    blocks = [
        dict(line.split(": ", 1) for line in block.split("\n")) for block in response.text.split("\n\n")[:-1]
    ]
    return [(block.get("id"), block["event"], json.loads(block["data"])) for block in blocks]


@contextmanager
def held(model):
    """The model answers nothing inside the block."""
    model.gate.clear()
    try:
        yield
    finally:
        model.gate.set()


@contextmanager
def process_over(folder, port=0):
    command = [sys.executable, "-m", __name__, str(folder), str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            yield process, Address(process.stdout.readline().strip())
        finally:
            process.kill()


if __name__ == "__main__":
    settings = Settings(
        port=int(sys.argv[2]),
        vad="loudness",
        data_dir=Path(sys.argv[1]),
        drain_s=0,
        batch_rows=1,
        limits=Limits(jobs_at_once=1),
    )
    runner.serve(settings, lambda url: print(url, flush=True), engine_over(ToneModel(batch_s=0.05)))
