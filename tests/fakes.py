"""A model and a VAD for scheduling and fault tests. Their words are tones: w0 to w79.

`python -m tests.fakes PORT` serves them from a process of its own.
"""

import sys
import threading
import time
from dataclasses import replace

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, ModelInfo, TimedWord, Transcript
from tutti_server.gateway.engine import engine_of
from tutti_server.gateway.server import logs, runner
from tutti_server.gateway.settings import Settings
from tutti_server.session.vad.detectors import VADS, Verdict

VOCABULARY = 80
WORD_S, GAP_S = 0.24, 0.14
_LOWEST_HZ, _STEP_HZ = 400, 40
_FRAME = 160
_LOUD = 0.02


def say(script, rate=SAMPLE_RATE):
    """Float audio for a script, in which an int is a word and a float is that many seconds of silence."""
    time_s = np.arange(round(WORD_S * rate)) / rate
    parts = [np.zeros(0)]
    for item in script:
        if not isinstance(item, float):
            parts.append(0.3 * np.sin(2 * np.pi * (_LOWEST_HZ + _STEP_HZ * item) * time_s))
        parts.append(np.zeros(round((item if isinstance(item, float) else GAP_S) * rate)))
    return np.concatenate(parts).astype(np.float32)


def pcm(audio):
    return (audio * 32767).round().astype("<i2").tobytes()


def words_of(script):
    return [f"w{item}" for item in script if not isinstance(item, float)]


def random_script(random, utterances, most_words=8):
    script = [random.choice([0.0, 0.2, 1.0])]
    for _ in range(utterances):
        script += [random.randrange(VOCABULARY) for _ in range(random.randint(1, most_words))]
        script.append(random.choice([0.2, 0.3, 0.6, 1.2]))
    return script


class ToneModel:
    """Takes `batch_s`, and `audio_s` a second of audio. A call waits for `gate`, then runs `hook(rows)`."""

    info = ModelInfo(
        "tones",
        languages=frozenset({"en", "fr"}),
        takes_hints=True,
        exact_times=True,
        max_audio_s=35,
    )

    def __init__(self, batch_s=0.0, audio_s=0.0):
        self.batch_s, self.audio_s = batch_s, audio_s
        self.hook = None
        self.gate = threading.Event()
        self.gate.set()

    def transcribe(self, rows):
        self.gate.wait()
        if self.hook:
            self.hook(rows)
        if wait_s := self.batch_s + self.audio_s * sum(row.seconds for row in rows):
            time.sleep(wait_s)
        return [self._hear(row.audio) for row in rows]

    def _hear(self, audio):
        loud = np.abs(np.pad(audio, (0, -len(audio) % _FRAME))).reshape(-1, _FRAME).max(axis=1) > _LOUD
        edges = np.flatnonzero(np.diff(loud, prepend=False, append=False)) * _FRAME
        words = []
        for start, end in edges.reshape(-1, 2).tolist():
            if end - start >= 5 * _FRAME:
                hertz = np.abs(np.fft.rfft(audio[start:end], 4000)).argmax() * SAMPLE_RATE / 4000
                word = f"w{round((hertz - _LOWEST_HZ) / _STEP_HZ)}"
                words.append(TimedWord(word, start / SAMPLE_RATE, end / SAMPLE_RATE, 0.9))
        return Transcript(" ".join(word.word for word in words), tuple(words))


class LaterModel(ToneModel):
    """A second model, which has Chinese too, and translates into capitals."""

    info = ModelInfo(
        "later",
        languages=frozenset({"en", "fr", "zh", "zh-Hant"}),
        takes_hints=True,
        hint_room_bytes=12,
        identifies_language=True,
        translates=True,
    )

    def transcribe(self, rows):
        return list(map(self._answer, rows, super().transcribe(rows)))

    def _answer(self, row, transcript):
        language = row.language or (*row.languages, "zh")[0]
        if row.task == "translate":
            transcript = Transcript.of([replace(each, word=each.word.upper()) for each in transcript.words])
        transcript = Transcript("") if row.task == "identify" else transcript
        return replace(transcript, language=language, languages=((language, 0.99),))


class ScriptModel(ToneModel):
    """Writes the words that `spoken` has given its tones."""

    def __init__(self):
        super().__init__()
        self.vocabulary = []

    def _hear(self, audio):
        words = super()._hear(audio).words
        return Transcript.of([replace(each, word=self.vocabulary[int(each.word[1:])]) for each in words])


def spoken(model, *parts):
    """Audio that a ScriptModel hears as these texts, with a float for a pause."""
    script = []
    for part in parts:
        if isinstance(part, float):
            script.append(part - GAP_S)
        else:
            script += range(len(model.vocabulary), len(model.vocabulary) + len(part.split()))
            model.vocabulary += part.split()
    return say(script)


class LoudnessVad:
    frame_samples = 320

    def judge(self, frames):
        loud = (np.abs(frames).max(axis=1) > _LOUD).tolist()
        return [Verdict.SPEECH if each else Verdict.SILENCE for each in loud]


VADS["loudness"] = LoudnessVad


def engine_over(*models):
    async def start(settings):
        return engine_of([models], settings.workers or 1)

    return start


if __name__ == "__main__":
    logs.configure_logs()
    settings = Settings(port=int(sys.argv[1]), vad="loudness", max_sessions=500)
    runner.serve(
        settings, lambda url: print(f"Tutti is ready at {url}", flush=True), engine_over(ToneModel())
    )
