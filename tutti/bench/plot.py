"""Plots figures against the stream count, as SVG that stands alone or inside a page."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import StringIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tutti.bench.report import Report
from tutti.bench.settings import Delay
from tutti.bench.summary import Run, Spread

KEY = "Filled: held. Hollow: not held, or invalid. Triangle: off the scale, or never. (N): streams admitted."
#: At this size, a panel's text can be read on a phone.
_WIDTH_INCHES, _HEIGHT_INCHES = 4.4, 3
#: One overloaded run must not flatten the rest: a value this many times the goal goes off the scale.
_MOST_OVER_GOAL = 8

_Value = Callable[[Run], float | None]


@dataclass(frozen=True)
class _Panel:
    title: str
    #: Each is a name, and its points.
    lines: list[tuple[str, list[tuple[Run, float]]]]
    goal: float | None


def plot(reports: Sequence[Report]) -> str:
    """All panels in one picture. The reports share a goal. With several, each is one line in a panel."""
    return _svg(reports, [panel for panel in _panels(reports) if panel.lines], 2, KEY)


def separate_plots(reports: Sequence[Report]) -> list[str]:
    """A picture for each panel, so that a page can fit them to its width."""
    return [_svg(reports, [panel], 1) for panel in _panels(reports) if panel.lines]


def _panels(reports: Sequence[Report]) -> Iterator[_Panel]:
    goal, alone = reports[0].goal, len(reports) == 1

    def panel(title: str, values: dict[str, _Value], limit: float | None = None) -> _Panel:
        lines = []
        for report in reports:
            runs = sorted(report.runs, key=lambda run: run.streams)
            for name, value in values.items():
                if points := [(run, y) for run in runs if (y := value(run)) is not None]:
                    lines.append((name if alone else report.name, points))
        return _Panel(title, lines, limit)

    def ranks(title: str, spread: Callable[[Run], Spread | None], limit: float | None) -> _Panel:
        def rank(name: str) -> _Value:
            return lambda run: getattr(spread(run), name, None)

        names, unit = (("p95", "p50", "p99"), "s") if alone else (("p95",), "p95, s")
        return panel(f"{title}, {unit}", {name: rank(name) for name in names}, limit)

    what = "final" if goal.delay is Delay.FINAL else "last word shown"
    yield ranks(f"End of speech to {what}", lambda run: run.delay_s(goal.delay), goal.max_p95_s)
    yield panel("Word error rate, %", {"": lambda run: run.wer_percent}, goal.max_wer_percent)
    if alone:
        yield ranks("Gap between partials", lambda run: run.partial_gap_s, goal.max_partial_gap_s)
        yield panel("Mean rows a batch", {"": lambda run: run.batches and run.batches.mean_rows})


def _svg(reports: Sequence[Report], panels: list[_Panel], columns: int, key: str = "") -> str:
    counts = sorted({run.streams for report in reports for run in report.runs})
    rows, file = max(1, math.ceil(len(panels) / columns)), StringIO()
    # Text stays text, even between dollar signs, and the same runs give the same file.
    with rc_context({"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "tutti"}):
        figure = Figure((columns * _WIDTH_INCHES, rows * _HEIGHT_INCHES), layout="constrained")
        for number, panel in enumerate(panels, 1):
            _draw(figure.add_subplot(rows, columns, number), panel, counts)
        if key:
            figure.supxlabel(key, fontsize="small")
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + file.getvalue().partition("<svg")[2]


def _draw(axes: Axes, panel: _Panel, counts: list[int]) -> None:
    highest = max((y for _, points in panel.lines for _, y in points if math.isfinite(y)), default=0)
    if panel.goal:
        highest = min(max(highest, panel.goal), _MOST_OVER_GOAL * panel.goal)
    top = 1.1 * (highest or 1)
    for number, (name, points) in enumerate(panel.lines):
        # The first line matters most, so it lies on top.
        colour, layer = f"C{number}", 20 - number
        xs, ys = [run.streams for run, _ in points], [min(y, top) for _, y in points]
        axes.plot(xs, ys, color=colour, label=name, zorder=layer)
        for run, y in points:
            at, fill = (run.streams, min(y, top)), colour if run.held else "white"
            axes.plot(*at, "^" if y > top else "o", color=colour, mfc=fill, zorder=layer, clip_on=False)
            if run.refusals and not number:
                axes.annotate(f"({run.admitted})", at, (6, -3), textcoords="offset points")
    if panel.goal is not None:
        axes.axhline(panel.goal, color="grey", linestyle="--", label=f"goal {panel.goal:g}")
    axes.set_xscale("log", base=2)
    # A search ends on counts that lie too close together for a label each.
    ticks = counts[:1]
    for count in counts[1:]:
        if count / ticks[-1] > (counts[-1] / counts[0]) ** 0.1:
            ticks.append(count)
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set(title=panel.title, xlabel="streams", ylim=(0, top))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    if axes.get_legend_handles_labels()[1]:
        axes.legend(fontsize="small", ncols=2, frameon=False)
