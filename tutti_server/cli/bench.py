"""`tutti bench`."""

import asyncio
import json
import math
import os
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from tutti.bench.settings import Delay, Goal, Load
from tutti.connection import DEFAULT_URL
from tutti.errors import OptionError, TuttiError
from tutti_server.cli.result_file import ResultFile

_LOAD, _GOAL = Load(), Goal()


def _number(meaning: str, least: float = 0, most: float | None = None) -> Any:
    def finite(value: float | None) -> float | None:
        if value is not None and not math.isfinite(value):
            raise typer.BadParameter(f"{value} is not a finite number")
        return value

    return typer.Option(help=meaning, min=least, max=most, callback=finite)


def bench(
    manifest: Annotated[
        Path | None, typer.Argument(help="JSON Lines with audio_filepath and text; by default, the samples.")
    ] = None,
    url: Annotated[str, typer.Option(help="The server.")] = DEFAULT_URL,
    api_key: Annotated[str | None, typer.Option(help="By default, TUTTI_API_KEY.")] = None,
    streams: Annotated[str, typer.Option(help="The stream counts to measure.")] = "1,2,4",
    search: Annotated[bool, typer.Option("--search", help="Go on to find the most streams held.")] = False,
    duration_s: Annotated[float, _number("How long each stream plays.", 1, 7200)] = _LOAD.duration_s,
    gap_s: Annotated[float, _number("The silence after each clip.", 0.1, 600)] = _LOAD.gap_s,
    frame_ms: Annotated[int, _number("The audio in one message.", 10, 1000)] = _LOAD.frame_ms,
    seed: Annotated[int, typer.Option(help="Chooses the clips, their order and the starts.")] = _LOAD.seed,
    partial_ms: Annotated[int | None, typer.Option(help="The session option; 0 is finals only.")] = None,
    endpoint_ms: Annotated[int | None, typer.Option(help="The session option.")] = None,
    turns: Annotated[bool, typer.Option("--turns", help="The session option.")] = False,
    numerals: Annotated[bool, typer.Option("--numerals", help="The session option.")] = False,
    speakers: Annotated[bool, typer.Option("--speakers", help="The session option.")] = False,
    delay: Annotated[
        Delay, typer.Option(help="Judge by the final, or by the last word shown.")
    ] = _GOAL.delay,
    max_p95_s: Annotated[float, _number("The most p95 delay from the end of speech.")] = _GOAL.max_p95_s,
    max_wer: Annotated[float | None, _number("The most word errors, in percent.")] = None,
    max_partial_gap_s: Annotated[float | None, _number("The most p95 gap between partials.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    html: Annotated[Path | None, typer.Option(help="Write a report with plots to this file.")] = None,
    svg: Annotated[Path | None, typer.Option(help="Write the plots to this file.")] = None,
) -> None:
    """Measure how many live streams a server holds, at what delay and word error rate."""
    if not all(map(find_spec, ("jiwer", "matplotlib", "whisper_normalizer"))):
        raise TuttiError('this command needs the bench extra; in the clone, run: pip install ".[bench]"')
    # NumPy, FFmpeg and the scorer are slow to import, and the other commands should not wait for them.
    from rich.console import Console

    from tutti.bench.clips import load_clips
    from tutti.bench.manifest import read_manifest
    from tutti.bench.native import Target
    from tutti.bench.page import page
    from tutti.bench.plot import plot
    from tutti.bench.report import Report, print_table, to_json
    from tutti.bench.schedule import Planner
    from tutti.bench.search import advice
    from tutti.bench.sweep import parse_counts, sweep

    counts = parse_counts(streams)
    load = Load(duration_s, gap_s, frame_ms, seed)
    goal = Goal(delay, max_p95_s, max_wer, max_partial_gap_s)
    switches = {"turns": turns, "numerals": numerals, "speakers": speakers}
    options = {"partial_ms": partial_ms, "endpoint_ms": endpoint_ms}
    target = Target(url, api_key, options | {name: True for name, on in switches.items() if on})
    for path in filter(None, (html, svg)):
        _check_writable(path, manifest)
    rows = read_manifest(manifest or Path(str(files("tutti.samples") / "manifest.jsonl")), seed)
    report = Report("Tutti", asyncio.run(target.describe()), str(manifest or "The samples"), load, goal)
    _check_options(report.server, load, goal)
    planner = Planner(load_clips(rows, seed), load)
    if planner.left_out:
        print(
            f"Clips too long for --duration-s {duration_s:g}, left out: {planner.left_out}", file=sys.stderr
        )
    whole = False
    try:
        sweep(report, target.measure, planner, counts, search=search)
        whole = True
    finally:
        # After Ctrl-C, the runs that had ended are still worth their minutes.
        if report.runs:
            if as_json:
                print(json.dumps(to_json(report) | {"complete": whole}, indent=2))
            else:
                print_table(report, Console())
                print(*advice(report.runs), sep="\n")
            if html:
                _write(html, page([report], advice(report.runs)), whole=whole)
            if svg:
                _write(svg, plot([report]), whole=whole)


def _check_writable(path: Path, manifest: Path | None) -> None:
    if (
        path.is_dir()
        or not path.parent.is_dir()
        or not os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise OptionError(f"cannot write {path}; name a file in a folder that exists and is writable")
    if manifest and path.resolve() == manifest.resolve():
        raise OptionError(f"{path} is the manifest; name another file for the report")


def _check_options(server: dict[str, Any], load: Load, goal: Goal) -> None:
    if server["endpoint_ms"] >= 1000 * load.gap_s:
        raise OptionError(
            f"a gap of {load.gap_s:g} s ends no segment at endpoint_ms {server['endpoint_ms']}; raise --gap-s"
        )
    if goal.max_partial_gap_s is not None and not server["partial_ms"]:
        raise OptionError("--max-partial-gap-s needs partials; set --partial-ms above 0")


def _write(path: Path, text: str, *, whole: bool) -> None:
    file = ResultFile(path)
    file.write(text)
    if whole:
        file.finish()
    else:
        print(f"The benchmark did not finish; its runs so far are in {file.partial}", file=sys.stderr)
