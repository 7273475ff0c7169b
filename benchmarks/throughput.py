"""Times the default model's CPU path beside stock `transformers`, in one run.

    python benchmarks/throughput.py MANIFEST

Prints RTFx (seconds of audio a second) by shape, both WERs on the same clips, the int8 matmul limit and
the share of it reached, and the warm start and memory of `tutti serve`. Needs the `test` extra.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import httpx
import numpy as np
import psutil
import torch
from clips import audio_of, sample, wer
from rich.console import Console
from rich.progress import track
from rich.table import Table
from transformers import AutoProcessor, ParakeetForTDT
from transformers.utils import logging

from tutti.bench.clips import Clip
from tutti.bench.score import words_of
from tutti_server.batcher.records import SAMPLE_RATE, Audio, ModelError, Row
from tutti_server.models.common import int8
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.kernels import bindings
from tutti_server.models.loading import DEFAULT_MODEL, default_threads, load_model
from tutti_server.models.parakeet.backends.loading import read_shape
from tutti_server.models.parakeet.shape import FRAME_S, Shape

Transcribe = Callable[[Sequence[Audio]], list[str]]

#: Seconds and rows. Rows of one length cost stock no padding, which is its best case.
SHAPES = [(1, 1), (1, 8), (2, 1), (2, 4), (2, 8), (3.5, 1), (3, 16), (3, 32), (12, 1), (12, 4)]
LIMIT_TOKENS, LIMIT_INPUTS, LIMIT_OUTPUTS = 1024, 1024, 4096
READY_TIMEOUT_S = 300

progress = partial(track, console=Console(stderr=True), transient=True, auto_refresh=False)


def stock() -> Transcribe:
    logging.set_verbosity_error()
    warnings.filterwarnings("ignore", "Using the model-agnostic default")
    processor = AutoProcessor.from_pretrained(DEFAULT_MODEL)
    model = ParakeetForTDT.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)

    @torch.inference_mode()
    def transcribe(audios: Sequence[Audio]) -> list[str]:
        output = model.generate(**processor(list(audios), sampling_rate=SAMPLE_RATE))
        return list(processor.batch_decode(output.sequences, skip_special_tokens=True))

    return transcribe


def tuned(kernels: str) -> Transcribe:
    with patch.dict(os.environ, TUTTI_KERNELS=kernels):
        model = load_model(DEFAULT_MODEL, "cpu")
    return lambda audios: [transcript.text for transcript in model.transcribe([Row(a) for a in audios])]


def usable_kernels() -> list[str]:
    """The one that a server would use comes first."""
    if asked := os.environ.get("TUTTI_KERNELS"):
        return [asked]
    with suppress(OSError):
        return bindings.working_variants()
    return ["torch"]


def timings(call: Callable[[], object], for_s: float = 0.7) -> list[float]:
    times: list[float] = []
    while sum(times) < for_s:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return times


def by_shape(paths: dict[str, Transcribe], clips: list[Clip]) -> tuple[Table, dict[str, float]]:
    """The table, and each path's best RTFx."""
    table = Table("Rows", *paths, title="RTFx (median ms a batch)")
    best = dict.fromkeys(paths, 0.0)
    for seconds, rows in progress(SHAPES, "Shapes"):
        # Like segments, the rows start where an utterance does.
        starts = islice(cycle(clips), rows)
        audios = [np.resize(audio_of(clip), int(seconds * SAMPLE_RATE)) for clip in starts]
        cells = []
        for name, transcribe in paths.items():
            took_s = statistics.median(timings(partial(transcribe, audios)))
            best[name] = max(best[name], seconds * rows / took_s)
            cells.append(f"{seconds * rows / took_s:.1f} ({took_s * 1000:.0f})")
        table.add_row(f"{seconds} s x {rows}", *cells)
    return table, best


def one_at_a_time(paths: dict[str, Transcribe], clips: list[Clip]) -> dict[str, tuple[float, float]]:
    """Each path's RTFx and WER. The paths take turns, so that a busy moment costs them alike."""
    took_s, heard = dict.fromkeys(paths, 0.0), {name: list[str]() for name in paths}
    for clip in progress(clips, "Clips"):
        for name, transcribe in paths.items():
            started = time.perf_counter()
            (text,) = transcribe([audio_of(clip)])
            took_s[name] += time.perf_counter() - started
            heard[name].append(text)
    audio_s = sum(clip.seconds for clip in clips)
    return {name: (audio_s / took_s[name], wer(clips, heard[name])) for name in paths}


def matmul_limits(kernels: str) -> dict[str, float]:
    """The best GOP/s of each int8 product here. Ours counts too, lest a slow rival flatter the share."""
    x = torch.randint(-63, 64, (LIMIT_TOKENS, LIMIT_INPUTS), dtype=torch.int8)
    matrix = torch.randint(-63, 64, (LIMIT_OUTPUTS, LIMIT_INPUTS), dtype=torch.int8)
    products: dict[str, Callable[[], object]] = {"torch._int_mm": partial(torch._int_mm, x, matrix.T)}
    if int8.onednn_works():
        products["oneDNN"] = partial(int8.onednn_product(matrix), x.float())
    if kernels != "torch":
        team = bindings.Team(bindings.library(kernels), default_threads())
        arrays = bindings.pack(
            team.kernels, "limit", matrix.float().numpy(), np.zeros(LIMIT_OUTPUTS, np.float32)
        )
        products[kernels] = partial(team.multiply, bindings.bind(arrays, "limit"), x.float().numpy())
    operations = 2 * LIMIT_TOKENS * LIMIT_INPUTS * LIMIT_OUTPUTS
    return {name: operations / min(timings(product)) / 1e9 for name, product in products.items()}


def encoder_gop(shape: Shape) -> float:
    """In the encoder's int8 products, for one second of audio."""
    block = 4 * shape.width * shape.inner_width + 7 * shape.width**2
    bins = shape.mel_bins // 8
    subsampling = 5 * bins * shape.channels**2 + bins * shape.channels * shape.width
    return 2 * (shape.layers * block + subsampling) / FRAME_S / 1e9


def warm_start() -> tuple[float, int]:
    """Seconds from launching `tutti serve` until it is ready, and its resident bytes then."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(Path(sys.executable).with_name("tutti")), "serve", "--device", "cpu", "--port", str(port)]
    started = time.perf_counter()
    with (
        httpx.Client(trust_env=False) as client,
        psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            while server.poll() is None and time.perf_counter() - started < READY_TIMEOUT_S:
                with suppress(httpx.TransportError):
                    if client.get(f"http://127.0.0.1:{port}/readyz").is_success:
                        return time.perf_counter() - started, server.memory_info().rss
                time.sleep(0.1)
        finally:
            with suppress(psutil.NoSuchProcess):
                server.terminate()
    sys.exit(f"`{' '.join(command)}` did not become ready; run it to see why")


def run(manifest: Path, audio_s: float) -> None:
    clips, kernels, console = sample(manifest, audio_s), usable_kernels(), Console()
    torch.set_num_threads(default_threads())
    paths = {name: tuned(name) for name in kernels}
    ours = kernels[0]
    ready_s, resident_bytes = warm_start()
    paths = {"stock": stock(), **paths}
    for transcribe in paths.values():
        transcribe([audio_of(clips[0])[: 2 * SAMPLE_RATE]])

    print(f"{DEFAULT_MODEL}, {default_threads()} threads, torch {torch.__version__}, kernels {ours}")
    shapes, best = by_shape(paths, clips)
    console.print(shapes)
    limits, gop = matmul_limits(ours), encoder_gop(read_shape(Checkpoint(DEFAULT_MODEL)))
    singly = one_at_a_time({name: paths[name] for name in ("stock", ours)}, clips)
    (stock_rtfx, stock_wer), (rtfx, our_wer) = singly.values()

    table = Table("", "stock", ours, "Result", "Target")
    singles = f"RTFx, {len(clips)} clips one at a time"
    table.add_row(singles, f"{stock_rtfx:.1f}", f"{rtfx:.1f}", f"{rtfx / stock_rtfx:.1f}x", "4x")
    words = sum(len(words_of(clip.text, clip.language)) for clip in clips)
    table.add_row(
        f"WER, {words} words", f"{stock_wer:.2f}", f"{our_wer:.2f}", f"{our_wer - stock_wer:+.2f}", "+0.3"
    )
    gain = best[ours] / best["stock"]
    table.add_row("RTFx, best shape", f"{best['stock']:.1f}", f"{best[ours]:.1f}", f"{gain:.1f}x", "5x")
    reached = best[ours] * gop
    share = f"{reached / max(limits.values()):.0%} of limit"
    table.add_row(f"GOP/s, at {gop:.1f} a second of audio", "", f"{reached:.0f}", share, "70%")
    table.add_row("Warm start to ready", "", "", f"{ready_s:.1f} s", "10 s")
    table.add_row("Resident memory when ready", "", "", f"{resident_bytes / 1e9:.2f} GB", "1.5 GB")
    console.print(table)
    print("int8 matmul limit, GOP/s:", ", ".join(f"{name} {rate:.0f}" for name, rate in limits.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path, help="a NeMo-style manifest of speech with its text")
    parser.add_argument("--audio-s", type=float, default=400, help="how much of it to score (default 400)")
    arguments = parser.parse_args()
    try:
        run(arguments.manifest, arguments.audio_s)
    except ModelError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
