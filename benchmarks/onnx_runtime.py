"""Times the default model under Tutti and under ONNX Runtime int8, on the same clips, in one run.

    python benchmarks/onnx_runtime.py MANIFEST FOLDER

FOLDER is from benchmarks/onnx_export.py. Prints RTFx (seconds of audio a second) and WER.
To serve the export for `tutti bench`, in this folder:

    ONNX_FOLDER=FOLDER tutti serve --model onnx_runtime:OnnxParakeet
"""

import argparse
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from clips import audio_of, sample, wer

from tutti.bench.clips import Clip
from tutti_server.batcher.records import Floats, Model, ModelInfo, Row, Transcript
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.loading import DEFAULT_MODEL, default_threads, load_model
from tutti_server.models.parakeet.features import MIN_SAMPLES, log_mel
from tutti_server.models.parakeet.words import Token, Vocabulary


class OnnxModel:
    """Greedy decoding, a row at a time, with Tutti's features and none of its repairs."""

    info = ModelInfo("ONNX Runtime int8")

    def __init__(self, folder: Path, threads: int) -> None:
        checkpoint = Checkpoint(DEFAULT_MODEL)
        self._config, self._vocabulary = checkpoint.config, Vocabulary(checkpoint.json("tokenizer.json"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Each graph has its own threads, which would spin on the cores that the next graph needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._encoder, self._predictor, self._joint = (
            onnxruntime.InferenceSession(folder / f"{name}.onnx", options, ["CPUExecutionProvider"])
            for name in ("encoder", "predictor", "joint")
        )

    def transcribe(self, rows: Sequence[Row]) -> list[Transcript]:
        return [self._transcript(row) if len(row.audio) >= MIN_SAMPLES else Transcript("") for row in rows]

    def _transcript(self, row: Row) -> Transcript:
        features = log_mel(row.audio, self._config["encoder_config"]["num_mel_bins"])
        (encoded,) = self._encoder.run(None, {"features": features[None]})
        return self._vocabulary.transcript(self._decode(encoded), row.seconds)

    def _decode(self, encoded: Floats) -> list[Token]:
        config, blank = self._config, self._config["blank_token_id"]
        zeros = np.zeros((config["num_decoder_layers"], 1, config["decoder_hidden_size"]), np.float32)
        predicted, *state = self._predict(blank, zeros, zeros)
        tokens: list[Token] = []
        frame = at_frame = 0
        while frame < encoded.shape[1]:
            (logits,) = self._joint.run(None, {"predicted": predicted, "encoded": encoded[:, [frame]]})
            scores, durations = np.split(logits.ravel(), [blank + 1])
            token, jump = int(scores.argmax()), config["durations"][durations.argmax()]
            if token != blank:
                tokens.append(Token(token, frame, jump, float(1 / np.exp(scores - scores[token]).sum())))
                predicted, *state = self._predict(token, *state)
                at_frame += 1
            if jump or token == blank or at_frame >= config["max_symbols_per_step"]:
                frame, at_frame = frame + max(jump, 1), 0
        return tokens

    def _predict(self, token: int, hidden: Floats, cell: Floats) -> Any:
        return self._predictor.run(None, {"token": np.array([[token]]), "hidden": hidden, "cell": cell})


class OnnxParakeet:
    """For `tutti serve --model`. With `--workers`, set ONNX_THREADS to each worker's share of the cores."""

    thread_safe = True

    def __init__(self) -> None:
        threads = int(os.environ.get("ONNX_THREADS", default_threads()))
        self._model = OnnxModel(Path(os.environ["ONNX_FOLDER"]), threads)

    def transcribe(self, rows: Sequence[Any]) -> list[dict[str, Any]]:
        return [asdict(each) for each in self._model.transcribe([Row(row.audio) for row in rows])]


def measure(model: Model, clips: list[Clip], workers: int) -> tuple[float, float]:
    """RTFx and WER."""
    rows = [Row(audio_of(clip)) for clip in clips]
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(model.transcribe, [rows[-1:]] * workers))
        started = time.perf_counter()
        texts = [each.text for (each,) in pool.map(model.transcribe, [[row] for row in rows])]
        took_s = time.perf_counter() - started
    return sum(row.seconds for row in rows) / took_s, wer(clips, texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path, help="a NeMo-style manifest of speech with its text")
    parser.add_argument("folder", type=Path, help="the export")
    parser.add_argument("--audio-s", type=float, default=300, help="how much speech to take (default 300)")
    arguments = parser.parse_args()
    if not (arguments.folder / "encoder.onnx").exists():
        parser.error(f"{arguments.folder} holds no export; make one with benchmarks/onnx_export.py")
    # The longest first, so that no worker is left alone at the end with a long clip.
    clips = sorted(sample(arguments.manifest, arguments.audio_s), key=lambda clip: -clip.seconds)
    audio_s, cores = sum(clip.seconds for clip in clips), default_threads()
    print(f"{DEFAULT_MODEL}, onnxruntime {onnxruntime.__version__}, {len(clips)} clips, {audio_s:.0f} s")
    loaders = {
        "Tutti": lambda threads: load_model(DEFAULT_MODEL, "cpu", threads),
        "ONNX Runtime": lambda threads: OnnxModel(arguments.folder, threads),
    }
    best = dict.fromkeys(loaders, 0.0)
    for workers in sorted({1, cores}):
        for name, load in loaders.items():
            rtfx, errors = measure(load(cores // workers), clips, workers)
            best[name] = max(best[name], rtfx)
            setting = f"{workers} worker(s) of {cores // workers} thread(s)"
            print(f"{name:<13} {setting}: RTFx {rtfx:5.1f}, WER {errors:.2f}%", flush=True)
    print(f"Each at its best: Tutti is {best['Tutti'] / best['ONNX Runtime']:.2f} times as fast")


if __name__ == "__main__":
    main()
