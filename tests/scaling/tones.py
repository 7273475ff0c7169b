"""The tone model and the loudness VAD, in a form that Ray can send to a replica."""

import asyncio
import os
import signal
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import tutti
from tests.fakes import WORD_S, LaterModel, ToneModel, engine_over, pcm, say

#: The first replica to hear this word dies, and one that hears the next fails its batch.
DEADLY, FAULTY = 79, 78
#: The first replica to hear this one fails every batch from then on.
RUINOUS = 77


class Vad(StrEnum):
    """Unpickling it imports this module, and so registers the VAD in a gateway's process."""

    LOUDNESS = "loudness"


@dataclass
class Tones:
    """Starts an engine. `grave` is a file that the dying replica leaves, so that only one dies."""

    batch_s: float = 0.0
    audio_s: float = 0.0
    grave: Path | None = None

    async def __call__(self, settings):
        model = ToneModel(self.batch_s, self.audio_s)
        model.hook = self._misbehave if self.grave else None
        return await engine_over(model)(settings)

    def _misbehave(self, rows):
        # The speech of the warm-up has brief sounds of the same pitch.
        words = (word for each in ToneModel().transcribe(rows) for word in each.words)
        heard = {word.word for word in words if word.end - word.start > WORD_S / 2}
        ruin = self.grave.with_name("ruin")
        if f"w{RUINOUS}" in heard and not ruin.exists():
            ruin.write_text(str(os.getpid()))
        if ruin.exists() and ruin.read_text() == str(os.getpid()):
            raise RuntimeError("the GPU has fallen off the bus")
        if f"w{FAULTY}" in heard:
            raise ValueError(f"cannot favour {[row.hints for row in rows]}")
        if f"w{DEADLY}" in heard and not self.grave.exists():
            self.grave.write_text(str(os.getpid()))
            # Long enough for a speculation to become its final, and for later finals to finish elsewhere.
            time.sleep(2)
            os.kill(os.getpid(), signal.SIGKILL)


async def two_models(settings):
    """Starts an engine whose later model takes three seconds over Traditional Chinese."""
    later = LaterModel()
    later.hook = lambda rows: time.sleep(3 * (rows[0].language == "zh-Hant"))
    return await engine_over(ToneModel(), later)(settings)


class Mute:
    """A model that `--model` can name."""

    def __init__(self, device):
        pass

    def transcribe(self, rows):
        return [""] * len(rows)


def phrases(random, count):
    """A script of about 1.7 s a phrase, without the words that misbehave."""
    return [item for _ in range(count) for item in (*random.choices(range(RUINOUS), k=3), 0.6)]


class Speaker:
    """Speaks at real pace through the Python client, and keeps the finals."""

    def __init__(self, session):
        self.session, self.script, self.finals, self.errors = session, [], [], []

    @property
    def words(self):
        return [word for final in self.finals for word in final.text.split()]

    async def talk(self, scripts):
        listening = asyncio.create_task(self._listen())
        due = time.monotonic()
        for script in scripts:
            self.script += script
            data = pcm(say(script))
            for at in range(0, len(data), 3200):
                due += len(data[at : at + 3200]) / 32000
                await asyncio.sleep(due - time.monotonic())
                await self.session.send(data[at : at + 3200])
        await self.session.end()
        await listening

    async def _listen(self):
        async for event in self.session:
            if isinstance(event, tutti.Final):
                self.finals.append(event)
            elif isinstance(event, tutti.Error):
                self.errors.append(event)
