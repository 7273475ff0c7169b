import json
import re
from dataclasses import replace
from io import StringIO
from xml.etree import ElementTree

import pytest
from rich.console import Console

from tests.bench.made_up import answered, refused, run_of
from tutti.bench.native import batches_between
from tutti.bench.page import page
from tutti.bench.plot import plot, separate_plots
from tutti.bench.report import Report, print_table, to_json
from tutti.bench.search import advice, finding, most_held
from tutti.bench.settings import Goal, Load
from tutti.bench.summary import Batches
from tutti.bench.sweep import sweep

HELD = replace(run_of([answered(0.5)] * 100), streams=1, admitted=1)
HOSTILE = "<script>[/red]&$^$"


def searched(capacity=10**6, limit=10**6, late_from=10**6, counts=(1, 2, 4)):
    class CountsAlone:
        def scripts(self, count):
            return count

    async def measure(count, goal, on_progress):
        refusals = {"overloaded": count - limit} if count > limit else {}
        held, valid = count <= min(capacity, limit), count < late_from
        return replace(
            HELD,
            streams=count,
            admitted=min(count, limit),
            refusals=refusals,
            held=held and valid,
            admitted_held=valid and min(count, limit) <= capacity,
            valid=valid,
        )

    report = Report("Tutti", {}, "m", Load(), Goal())
    sweep(report, measure, CountsAlone(), counts, search=True)
    return report.runs


@pytest.mark.parametrize("capacity", [0, 1, 3, 11, 16, 700])
def test_a_search_finds_the_capacity_in_few_runs(capacity):
    runs = searched(capacity)
    assert 0.95 * capacity <= (most_held(runs) or 0) <= capacity
    assert len({run.streams for run in runs}) == len(runs) <= 2 * capacity.bit_length() + 1


def test_a_search_that_starts_too_high_comes_down():
    assert advice(searched(5, counts=[32])) == ["Recommended: tutti serve --max-sessions 5"]


def test_a_search_stops_at_the_servers_own_limit_and_says_to_raise_it():
    runs = searched(limit=11)
    assert [run.streams for run in runs] == [1, 2, 4, 8, 16]
    assert "--max-sessions 11" in advice(runs)[0] and "raise its own limit" in advice(runs)[1]


def test_the_streams_that_a_full_server_admitted_count_as_held_only_if_they_met_the_goal():
    def runs(delay_s):
        return [run_of([answered(0.5)] * 4), run_of([answered(delay_s)] * 8 + [refused()] * 4)]

    assert finding(runs(0.5)) == "8 streams were held; 12 failed (refused: 4 overloaded)."
    assert "--max-sessions 8" in advice(runs(0.5))[0] and "raise its own limit" in advice(runs(0.5))[1]
    assert "--max-sessions 4" in advice(runs(3.0))[0] and "between 4 and 8" in advice(runs(3.0))[1]


def test_a_search_below_the_servers_own_limit_finds_the_capacity():
    assert advice(searched(9, limit=11)) == ["Recommended: tutti serve --max-sessions 9"]


def test_an_invalid_run_ends_a_search_and_proves_no_limit():
    runs = searched(late_from=8)
    assert [run.streams for run in runs] == [1, 2, 4, 8]
    assert "may hold more" in advice(runs)[1]


def test_a_recommendation_from_few_utterances_says_so():
    assert "few utterances (3)" in advice([run_of([answered(0.5)] * 3)])[-1]


def test_the_page_first_says_how_many_streams_were_held_and_why_the_next_count_failed():
    runs = [run_of([answered(0.5)] * 4), run_of([answered(3.0)] * 6), run_of([refused()] * 8)]
    html = page([Report("Tutti", {}, "m", Load(), Goal(), runs)], advice(runs))
    first = html.split("<p>")[1].partition("</p>")[0]
    assert first == "Tutti: 4 streams were held; 6 failed (final p95 3.00 s is over 1.5 s)."
    assert finding(runs[:1]) == "4 streams were held, and no higher count was tried."
    assert finding(runs[2:]).startswith("no stream count was held; 8 failed (refused: 8 overloaded")
    late = run_of([answered(0.5)] * 5, lateness_s=[1.0])
    assert "5 could not be measured (the generator was late" in finding([runs[0], late])


def test_a_plot_does_not_pass_refused_streams_off_as_served(report):
    assert ">(1)<" in plot([replace(report, runs=[run_of([answered(0.5), refused(), refused()])])])


def test_batches_are_the_difference_of_two_statuses():
    before = {"total": 2, "rows": 2, "multi_session": 0, "queue_s": 1, "sizes": {"1": 2}}
    after = {"total": 6, "rows": 14, "multi_session": 3, "queue_s": 4, "sizes": {"1": 2, "3": 4}}
    assert batches_between(before, after) == Batches(4, 3, 0.75, 0.25, {3: 4})
    for unusable in ((None, after), (after, after), (after, before), ({}, {})):
        assert batches_between(*unusable) is None


@pytest.fixture
def report():
    runs = [HELD, run_of([answered(0, heard=None)] * 2), run_of([refused()] * 3)]
    runs.append(replace(HELD, streams=4, held=False, admitted_held=False, reasons=(HOSTILE,)))
    return Report(HOSTILE, {"model": HOSTILE}, HOSTILE, Load(), Goal(), runs)


def test_json_is_strict_and_a_delay_that_never_ended_is_null(report):
    result = json.loads(json.dumps(to_json(report), allow_nan=False))
    assert result["most_held"] == 1
    assert result["runs"][1]["final_s"] == dict.fromkeys(["p50", "p95", "p99", "max"]) | {
        "count": 2,
        "missing": 2,
    }


def test_a_narrow_table_loses_no_figure_and_keeps_text_as_text(report):
    console = Console(file=StringIO(), width=60)
    print_table(report, console)
    text = console.file.getvalue()
    assert text.count("0.50/0.50/0.50") == 4 and "never/never/never" in text and "…" not in text
    assert text.count(HOSTILE) == 3


@pytest.mark.parametrize("servers", [1, 2])
def test_the_page_holds_its_plot_loads_nothing_and_keeps_text_as_text(report, servers):
    reports = [report] * servers
    texts = {each.text for each in ElementTree.fromstring(plot(reports)).findall(".//{*}text")}
    assert {"Word error rate, %", "goal 1.5", "p99" if servers == 1 else HOSTILE} <= texts
    html = page(reports, [HOSTILE])
    assert separate_plots(reports)[0] in html and "&lt;script&gt;" in html
    assert not re.search(r'<script|src=|href="[^#]|url\([^#]', html)


def test_a_report_with_nothing_measured_is_still_drawn(report):
    assert "not held" in page([replace(report, runs=[run_of([refused()])])], [])
