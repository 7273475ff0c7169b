"""Made-up scripts, logs and manifests whose right answers are known."""

import json
import wave

from tests.fakes import pcm, say
from tutti.bench.drive import RunLog, StreamLog, Text
from tutti.bench.schedule import Script, Utterance
from tutti.bench.settings import Goal
from tutti.bench.summary import summarize


def stream_log(utterances, texts, language="en", **more):
    """20 s of audio. Each utterance is (text, start_s, end_s)."""
    spoken = [Utterance(text, ((start_s, end_s),)) for text, start_s, end_s in utterances]
    return StreamLog(Script(0, 0.1, [b""] * 200, spoken, language), texts, **more)


def final(at_s, segment, text, start_s, end_s):
    return Text(at_s, segment, text, start_s, end_s, True)


def partial(at_s, segment, text, start_s=0.0):
    return Text(at_s, segment, text, start_s, at_s, False)


def answered(delay_s, heard="good morning"):
    texts = [final(3 + delay_s, 0, heard, 1, 3)] if heard else []
    return stream_log([("good morning", 1, 3)], texts, sent_s=20, sent_by_s=20)


def refused():
    return stream_log([("good morning", 1, 3)], [], refusal="overloaded")


def run_of(streams, lateness_s=(0.001,), **goal):
    return summarize(RunLog(streams, lateness_s), Goal(**goal), partials=True)


def write_tones(path, script, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm(say(script, rate)))


def write_manifest(folder, *rows):
    path = folder / "manifest.jsonl"
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path
