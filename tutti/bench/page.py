"""The HTML report: one file that loads nothing and runs nothing."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from tutti.bench.plot import KEY, separate_plots
from tutti.bench.report import Report
from tutti.bench.search import finding

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Tutti bench</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
.advice { background: #eef5fd; border-left: 4px solid #0b62c4; padding: .75rem 1rem; margin: 1rem 0 }
.advice p { margin: .2rem 0 } .advice p:first-child { font-size: 1.15rem; font-weight: 600 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)); gap: 1rem }
svg { width: 100%; height: auto } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; font-size: 14px }
th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #e2e6ea }
th:first-child { text-align: left; padding-left: 0; position: sticky; left: 0; background: #fff;
                 white-space: normal; overflow-wrap: normal; min-width: 6rem }
tbody th { font-weight: 400 }
.quiet { color: #59636e; font-size: 14px } .quiet p { margin: .2rem 0 }
</style>
<h1>Tutti bench</h1>"""

_METHOD = (
    "Three figures in a cell are p50, p95 and p99. Final and last word shown run from the end of speech, "
    "and first partial from its start; both come from the audio's energy. A missing final counts as never.",
    "Delays and WER are those of the admitted streams; refused ones are counted apart.",
    "Rates are seconds of audio a second. Audio is sent on a fixed schedule that never waits for the server. "
    "A run is invalid when the generator itself was late.",
)


def page(reports: Sequence[Report], headline: Iterable[str]) -> str:
    findings = [f"{report.name}: {finding(report.runs)}" for report in reports]
    parts = [_HEAD, _paragraphs("advice", [*findings, *headline])]
    parts += ['<div class="plots">', *separate_plots(reports), "</div>", _paragraphs("quiet", [KEY])]
    for report in reports:
        parts += [f"<h2>{escape(report.name)}</h2>", _paragraphs("quiet", report.setting()), *_table(report)]
        parts += ["<ul>", *(f"<li>{escape(remark)}</li>" for remark in report.remarks()), "</ul>"]
    return "\n".join([*parts, _paragraphs("quiet", _METHOD), "</html>\n"])


def _paragraphs(kind: str, lines: Iterable[str]) -> str:
    return f'<div class="{kind}">{_each("p", lines)}</div>'


def _table(report: Report) -> Iterator[str]:
    (title, counts), *rows = report.rows()
    yield f'<div class="wide"><table><thead><tr>{_each("th", [title, *counts])}</tr></thead><tbody>'
    for label, cells in rows:
        yield f'<tr><th scope="row">{escape(label)}</th>{_each("td", cells)}</tr>'
    yield "</tbody></table></div>"


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
