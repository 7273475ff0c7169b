"""Prints Whisper's CPU time and character errors for each language, beside faster-whisper and another Tutti.

Each engine has a process of its own and one thread, is told the language, and decodes greedily. They take
each clip in turn, so that all meet the same load. docs/models.md has the set-up.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import time
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

#: Takes pairs of audio and language, and gives their texts.
Engine = Callable[[list[tuple[Any, str]]], list[str]]


def tutti(name: str) -> Engine:
    from tutti_server.batcher.records import Row

    try:
        from tutti_server.models.loading import load_model
    except ModuleNotFoundError:  # Where 0.1.0 has it.
        from tutti_server.batcher.models import load_model
    model = load_model(name, "cpu", 1)
    return lambda clips: [each.text for each in model.transcribe([Row(*clip) for clip in clips])]


def faster_whisper(folder: str) -> Engine:
    from faster_whisper import WhisperModel

    model = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=1, local_files_only=True)
    # Its cheapest settings: no beam, no second attempts, and no word times, which Tutti does give.
    options = {"beam_size": 1, "temperature": 0, "without_timestamps": True}
    return lambda clips: [
        "".join(segment.text for segment in model.transcribe(*clip, **options)[0]) for clip in clips
    ]


def serve(engine: Engine) -> None:
    """Answers each batch on standard input with its texts and the CPU time that they took."""
    while sys.stdin.buffer.peek():
        clips, started = pickle.load(sys.stdin.buffer), time.process_time()
        print(json.dumps([engine(clips), time.process_time() - started]), flush=True)


def start(python: str, tree: Path, engine: str, model: str) -> subprocess.Popen[bytes]:
    # -P keeps this folder, whose files are named after libraries, off the path.
    command = [python, "-P", __file__, "--engine", engine, "--model", model]
    environment = os.environ | {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def ask(process: subprocess.Popen[bytes], clips: list[tuple[Any, str]]) -> tuple[list[str], float]:
    assert process.stdin and process.stdout
    pickle.dump(clips, process.stdin)
    process.stdin.flush()
    texts, cpu_s = json.loads(process.stdout.readline() or sys.exit(f"{process.args!r} stopped"))
    return texts, cpu_s


def letters(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(character for character in folded if unicodedata.category(character)[0] in "LMN")


def compare(arguments: argparse.Namespace) -> None:
    import jiwer

    from tutti.audio import read_audio

    listed = defaultdict(list)
    for manifest in arguments.manifests:
        for clip in map(json.loads, manifest.read_text().splitlines()):
            listed[clip.get("language", "en")].append(
                (manifest.parent / clip["audio_filepath"], clip["text"])
            )
    here = Path(__file__).resolve().parents[1]
    commands = {"Tutti": (sys.executable, here, "tutti", arguments.model)}
    if arguments.baseline:
        commands["baseline"] = (sys.executable, arguments.baseline, "tutti", arguments.model)
    if arguments.faster_whisper:
        python, folder = arguments.faster_whisper
        commands["faster-whisper"] = (python, here, "faster-whisper", folder)

    with ExitStack() as stack:
        engines = {name: stack.enter_context(start(*command)) for name, command in commands.items()}
        print("| Language | Seconds a clip | Engine | CPU seconds a clip | CER % |\n|---|---|---|---|---|")
        for language in arguments.languages.split(","):
            chosen = listed[language][-arguments.clips :] or sys.exit(f"the manifests have no {language}")
            clips = [(read_audio(path).astype("f4") / 32768, language) for path, _ in chosen]
            answers = defaultdict(list)
            for clip in clips:
                for name, process in engines.items():
                    answers[name].append(ask(process, [clip]))
            answers["Tutti, in one batch"].append(ask(engines["Tutti"], clips))
            seconds = sum(len(audio) for audio, _ in clips) / 16_000 / len(clips)
            for name, own in answers.items():
                written = [letters(text) for texts, _ in own for text in texts]
                errors = 100 * jiwer.cer([letters(text) for _, text in chosen], written)
                cpu_s = sum(cpu_s for _, cpu_s in own) / len(clips)
                print(f"| {language} | {seconds:.1f} | {name} | {cpu_s:.2f} | {errors:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", type=Path, nargs="*", help="NeMo-style, with `text` and `language`")
    parser.add_argument("--model", default="openai/whisper-small")
    parser.add_argument("--languages", default="ar,hi,ja,tr,vi,zh")
    parser.add_argument("--clips", type=int, default=4, help="take the last so many of each language")
    parser.add_argument("--baseline", type=Path, metavar="CLONE", help="another version of Tutti, built")
    parser.add_argument("--faster-whisper", nargs=2, metavar=("PYTHON", "CONVERTED_MODEL"))
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.engine:
        serve({"tutti": tutti, "faster-whisper": faster_whisper}[arguments.engine](arguments.model))
    else:
        compare(arguments)


if __name__ == "__main__":
    main()
