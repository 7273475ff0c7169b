"""Plots figures against the stream count, as one SVG that stands alone or inside a page."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape

from tutti.bench.report import Report
from tutti.bench.settings import Delay
from tutti.bench.summary import Run, Spread

_WIDTH, _HEIGHT, _FOOT = 480, 300, 24
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 456, 62, 254
_COLOURS = ("#0b62c4", "#d1550a", "#1a7f4b", "#7a3fb5")
_GREY = "#59636e"
#: One overloaded run must not flatten the rest: a value this many times the goal goes off the scale.
_MOST_OVER_GOAL = 8


@dataclass(frozen=True)
class _Line:
    name: str
    points: list[tuple[Run, float]]


@dataclass(frozen=True)
class _Panel:
    title: str
    lines: list[_Line]
    goal: float | None = None


_Figure = Callable[[Run], float | None]


def plot(reports: Sequence[Report]) -> str:
    """The reports share a goal. With several, each is one line in a panel."""
    panels = [panel for panel in _panels(reports) if panel.lines]
    counts = sorted({run.streams for report in reports for run in report.runs})
    width, height = 2 * _WIDTH, _HEIGHT * math.ceil(len(panels) / 2) + _FOOT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img" '
        'font-family="system-ui, sans-serif" font-size="12">',
        "<title>Delay and word error rate by the number of streams</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for index, panel in enumerate(panels):
        place = f"translate({index % 2 * _WIDTH} {index // 2 * _HEIGHT})"
        parts += [f'<g transform="{place}">', *_draw(panel, counts), "</g>"]
    key = "Filled: held. Hollow: not held, or invalid. Triangle: off the scale, or never."
    if any(run.refusals for report in reports for run in report.runs):
        key += " In brackets: the streams admitted."
    return "\n".join([*parts, _text(width / 2, height - 10, key), "</svg>\n"])


def _panels(reports: Sequence[Report]) -> Iterator[_Panel]:
    goal, alone = reports[0].goal, len(reports) == 1

    def lines(figures: dict[str, _Figure]) -> list[_Line]:
        found = [
            _Line(
                name if alone else report.name,
                [
                    (run, value)
                    for run in sorted(report.runs, key=lambda run: run.streams)
                    if (value := figure(run)) is not None
                ],
            )
            for report in reports
            for name, figure in figures.items()
        ]
        return [line for line in found if line.points]

    def ranks(title: str, figure: Callable[[Run], Spread | None], limit: float | None) -> _Panel:
        def rank(name: str) -> _Figure:
            return lambda run: getattr(figure(run), name, None)

        names = ("p95", "p50", "p99") if alone else ("p95",)
        unit = "s" if alone else "p95, s"
        return _Panel(f"{title}, {unit}", lines({name: rank(name) for name in names}), limit)

    what = "final" if goal.delay is Delay.FINAL else "last word shown"
    yield ranks(f"End of speech to {what}", lambda run: run.delay_s(goal.delay), goal.max_p95_s)
    yield _Panel("Word error rate, %", lines({"": lambda run: run.wer_percent}), goal.max_wer_percent)
    if alone:
        yield ranks("Gap between partials", lambda run: run.partial_gap_s, goal.max_partial_gap_s)
        yield _Panel("Mean rows a batch", lines({"": lambda run: run.batches and run.batches.mean_rows}))


def _draw(panel: _Panel, counts: list[int]) -> Iterator[str]:
    values = [value for line in panel.lines for _, value in line.points if math.isfinite(value)]
    highest = max(values, default=0)
    if panel.goal:
        highest = min(max(highest, panel.goal), _MOST_OVER_GOAL * panel.goal)
    step = _round_step(1.05 * (highest or 1) / 5)
    steps = math.ceil(1.05 * (highest or 1) / step)

    def x(count: int) -> float:
        octaves = math.log2(counts[-1] / counts[0])
        return (
            _LEFT + 16 + (_RIGHT - _LEFT - 32) * (math.log2(count / counts[0]) / octaves if octaves else 0.5)
        )

    def y(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * min(value / (steps * step), 1)

    yield f'<text x="{_LEFT}" y="24" font-size="14" font-weight="600" fill="#1f2328">'
    yield f"{escape(panel.title)}</text>"
    for index in range(steps + 1):
        yield f'<path d="M{_LEFT} {y(index * step):.1f}H{_RIGHT}" stroke="#e2e6ea"/>'
        yield _text(_LEFT - 8, y(index * step) + 4, f"{index * step:g}", "end")
    free_x = 0.0
    for count in counts:
        if x(count) - (half := 4 * len(str(count)) + 2) >= free_x:
            free_x = x(count) + half
            yield _text(x(count), _BOTTOM + 18, str(count))
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 36, "streams")
    if panel.goal is not None:
        yield f'<path d="M{_LEFT} {y(panel.goal):.1f}H{_RIGHT}" stroke="{_GREY}" stroke-dasharray="5 4"/>'
        yield _text(_RIGHT, y(panel.goal) - 5, f"goal {panel.goal:g}", "end")
    key_x = _LEFT
    for line, colour in zip(panel.lines, _COLOURS, strict=False):
        if line.name:
            yield f'<path d="M{key_x} 41h14" stroke="{colour}" stroke-width="3"/>'
            yield _text(key_x + 19, 45, line.name, "start")
            key_x += 36 + 7 * len(line.name)
    # The first line matters most, so it is drawn last.
    for line, colour in reversed(list(zip(panel.lines, _COLOURS, strict=False))):
        points = " ".join(f"{x(run.streams):.1f},{y(value):.1f}" for run, value in line.points)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for run, value in line.points:
            shape = "m0 -6l6 10h-12z" if value > steps * step else "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0"
            paint = f'fill="{colour if run.held else "#fff"}" stroke="{colour}" stroke-width="1.5"'
            yield f'<path d="M{x(run.streams):.1f} {y(value):.1f}{shape}" {paint}/>'
            if run.refusals:
                yield _text(x(run.streams) + 8, y(value) + 4, f"({run.admitted})", "start")


def _round_step(least: float) -> float:
    decade = 10.0 ** math.floor(math.log10(least))
    return next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{_GREY}">{escape(text)}</text>'
