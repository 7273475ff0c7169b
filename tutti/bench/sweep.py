"""Measures one stream count after another, and shows the progress."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from tutti.bench.report import Report, seconds, verdict
from tutti.bench.schedule import Planner, Script
from tutti.bench.search import MOST_STREAMS, next_count
from tutti.bench.settings import Goal
from tutti.bench.summary import Run
from tutti.errors import OptionError

Measure = Callable[[list[Script], Goal, Callable[[float], None]], Awaitable[Run]]


def parse_counts(text: str) -> list[int]:
    try:
        counts = sorted({int(part) for part in text.replace(",", " ").split()})
    except ValueError:
        counts = []
    if not counts or counts[0] < 1 or counts[-1] > MOST_STREAMS:
        raise OptionError(f"--streams is {text!r}; give counts from 1 to {MOST_STREAMS}, such as 1,2,4")
    return counts


def sweep(report: Report, measure: Measure, planner: Planner, counts: Sequence[int], *, search: bool) -> None:
    """Each run joins `report.runs` as it ends, so an interrupted sweep keeps what it has."""
    console = Console(stderr=True)

    def run(count: int) -> None:
        title = f"{report.name} at {count}"
        columns = TextColumn(title, markup=False), BarColumn(), TimeRemainingColumn()
        # Redrawn from the pacing loop: a thread of its own would compete with it.
        with Progress(
            *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
        ) as progress:
            task = progress.add_task("", total=1)

            async def measured() -> Run:
                return await measure(
                    planner.scripts(count),
                    report.goal,
                    lambda share: progress.update(task, completed=share, refresh=True),
                )

            report.runs.append(result := asyncio.run(measured()))
        delay = result.delay_s(report.goal.delay)
        detail = f", {report.goal.delay} p95 {seconds(delay.p95)}" if delay else ""
        console.print(Text(f"{title}: {verdict(result)}{detail}"))

    for count in counts:
        run(count)
        if search and not report.runs[-1].held:
            break
    while search and (following := next_count(report.runs)):
        run(following)
