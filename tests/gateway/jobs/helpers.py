"""`python -m tests.gateway.jobs.helpers FOLDER PORT` serves jobs over slow tones."""

import asyncio
import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from tests.fakes import ToneModel, engine_over, random_script, say, words_of
from tests.gateway.jobs.media import encode
from tests.servers import ROOT, Address
from tutti import Jobs
from tutti_server.batcher.records import Transcript
from tutti_server.gateway.server import runner
from tutti_server.gateway.settings import Limits, Settings

SHORT = encode(say([1, 2, 2.1, 3]), "wav")
# With pauses that end a file's segment.
_SCRIPT = [2.1 if repr(item) in ("0.6", "1.2") else item for item in random_script(random.Random(5), 40)]
LONG, LONG_WORDS = encode(say(_SCRIPT), "wav"), words_of(_SCRIPT)


class Voices(ToneModel):
    """One voice says the words below w40, and another the rest. Some of those are numbers."""

    NUMBERS: ClassVar = {"w70": "seven", "w71": "forty", "w72": "4111-1111"}
    info = replace(ToneModel.info, embeds_speakers=True)

    def _hear(self, audio):
        words = []
        for word in super()._hear(audio).words:
            voice = np.eye(64, dtype=np.float32)[int(word.word[1:]) // 40]
            words.append(replace(word, word=self.NUMBERS.get(word.word, word.word), embedding=voice))
        return Transcript(" ".join(word.word for word in words), tuple(words))


def change(folder, script):
    with closing(sqlite3.connect(folder / "jobs.sqlite")) as database:
        database.executescript(script)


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
        webhook_host=("127.0.0.1",),
        batch_rows=1,
        limits=Limits(jobs_at_once=1, webhook_timeout_s=1),
    )
    runner.serve(settings, lambda url: print(url, flush=True), engine_over(ToneModel(batch_s=0.05)))
