"""One server's runs, as JSON and as a table."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tutti.bench.score import NEVER
from tutti.bench.search import advice, most_held
from tutti.bench.settings import Goal, Load
from tutti.bench.summary import Run, Spread


@dataclass(frozen=True)
class Report:
    name: str
    #: The model and the options in force.
    server: dict[str, Any]
    manifest: str
    load: Load
    goal: Goal
    runs: list[Run] = field(default_factory=list)

    def setting(self) -> list[str]:
        return [
            ", ".join(f"{name} {value}" for name, value in self.server.items()),
            f"{self.manifest}: {self.load.duration_s:g} s a stream, {self.load.gap_s:g} s between clips, "
            f"{self.load.frame_ms} ms frames, seed {self.load.seed}",
            f"Held means: {self.goal}",
        ]

    def remarks(self) -> list[str]:
        return [
            f"At {run.streams}, {verdict(run)}: {'; '.join(run.reasons)}" for run in self.runs if run.reasons
        ]

    def rows(self) -> list[tuple[str, list[str]]]:
        """A figure a row and a run a column, without the figures that no run has."""
        runs = sorted(self.runs, key=lambda run: run.streams)
        rows = [(label, [cell(run) for run in runs]) for label, cell in _FIGURES]
        return [(label, [cell or "-" for cell in cells]) for label, cells in rows if any(cells)]


def verdict(run: Run) -> str:
    return "held" if run.held else "not held" if run.valid else "invalid"


def to_json(report: Report) -> dict[str, Any]:
    plain: dict[str, Any] = _plain(asdict(report))
    return plain | {"most_held": most_held(report.runs), "advice": advice(report.runs)}


def _plain(value: Any) -> Any:
    """JSON has no infinity, so a delay that never ended is null."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return round(value, 4) if math.isfinite(value) else None
    return value


def print_table(report: Report, console: Console) -> None:
    for line in report.setting():
        console.print(Text(line), soft_wrap=True)
    (title, counts), *rows = report.rows()
    label_width = max(len(label) for label, _ in rows) + 2
    cell_width = max(len(cell) for _, cells in rows for cell in cells) + 2
    step = max(1, (console.width - label_width) // cell_width)
    for first in range(0, len(counts), step):
        table = Table(title, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
        for count in counts[first : first + step]:
            table.add_column(count, justify="right")
        for label, cells in rows:
            table.add_row(label, *cells[first : first + step])
        console.print("", table)
    console.print()
    for line in report.remarks():
        console.print(Text(line), soft_wrap=True)


def seconds(value: float) -> str:
    return "never" if value == NEVER else f"{value:.2f}"


def _percent(percent: float | None, words: int) -> str | None:
    return None if percent is None else f"{percent:.2f} ({words})"


def _ranks(spread: Spread | None) -> str | None:
    return spread and "/".join(seconds(value) for value in (spread.p50, spread.p95, spread.p99))


_FIGURES: list[tuple[str, Callable[[Run], str | None]]] = [
    ("Streams", lambda run: str(run.streams)),
    ("Admitted", lambda run: str(run.admitted)),
    ("Verdict", verdict),
    ("WER % (words)", lambda run: _percent(run.wer_percent, run.words)),
    ("Partial error % (words)", lambda run: _percent(run.partial_error_percent, run.partial_words)),
    ("Final, s p50/p95/p99", lambda run: _ranks(run.final_s)),
    ("Last word shown, s", lambda run: _ranks(run.shown_s)),
    ("First partial, s", lambda run: _ranks(run.first_partial_s)),
    ("Gap between partials, s", lambda run: _ranks(run.partial_gap_s)),
    ("Utterances (missing)", lambda run: run.final_s and f"{run.final_s.count} ({run.final_s.missing})"),
    ("Distinct texts", lambda run: str(run.distinct_texts)),
    (
        "Rows a batch (most)",
        lambda run: run.batches and f"{run.batches.mean_rows:.2f} ({max(run.batches.sizes)})",
    ),
    ("Multi-session batches", lambda run: run.batches and f"{run.batches.multi_session_share:.0%}"),
    ("Mean queue time, ms", lambda run: run.batches and f"{run.batches.mean_queue_s * 1000:.0f}"),
    (
        "Refused/failed/errors",
        lambda run: "/".join(str(sum(each.values())) for each in (run.refusals, run.failures, run.errors)),
    ),
    ("Time to refuse, s", lambda run: _ranks(run.refusal_s)),
    ("Rate offered/achieved", lambda run: f"{run.offered_rate:.1f}/{run.achieved_rate:.1f}"),
    ("Speech share", lambda run: f"{run.speech_share:.0%}"),
    (
        "Own lateness, ms p99/max",
        lambda run: run.lateness_s and f"{run.lateness_s.p99 * 1000:.0f}/{run.lateness_s.max * 1000:.0f}",
    ),
]
