import numpy as np
import pytest

from tutti_server.batcher.cost import Cost
from tutti_server.batcher.queue import Rank
from tutti_server.batcher.records import SAMPLE_RATE, Cache, Failure, Kind, Request, Row, Transcript
from tutti_server.batcher.scheduler import BULK_SHARE, Policy, Scheduler

#: A second of audio costs a tenth of a second, and a batch may take one.
COST = Cost(per_batch_s=0.0, per_row_s=0.0, per_audio_s=0.1)


def scheduler_of(sources, **policy):
    scheduler = Scheduler([COST], Policy(**{"budget_s": 1.0} | policy))
    for source in sources:
        scheduler.open(source)
    return scheduler


def request(source, segment=0, kind=Kind.FINAL, seconds=1, bulk=False, row=None, urgent=True):
    row = row or Row(np.zeros(seconds * SAMPLE_RATE, np.float32))
    return Request(source, segment, kind, row, bulk=bulk, urgent=urgent)


def submit(scheduler, *requests, now=0.0):
    for each in requests:
        scheduler.submit(each, now)


def names(batch):
    return [f"{entry.request.source}{entry.request.segment}" for entry in batch.entries]


def finish(scheduler, batch):
    results = scheduler.finish(batch, [Transcript(name) for name in names(batch)])
    return [result.outcome.text for result in results]


def test_finals_go_before_partials_and_partials_before_bulk():
    scheduler = scheduler_of("abc")
    submit(scheduler, request("c", bulk=True))
    scheduler.next_batch(0)  # Bulk has had its share.
    submit(scheduler, request("c", 1, bulk=True), request("b", kind=Kind.PARTIAL), request("a"))
    assert names(scheduler.next_batch(0)) == ["a0", "b0", "c1"]


def test_sources_take_turns():
    scheduler = scheduler_of("ab")
    submit(scheduler, *(request("a", number) for number in range(3)), request("b"))
    assert names(scheduler.next_batch(0)) == ["a0", "b0", "a1", "a2"]


def test_a_batch_is_limited_by_cost_but_a_long_row_still_runs():
    scheduler = scheduler_of("abcd")
    submit(
        scheduler, request("a", seconds=4), request("b", seconds=4), request("c", seconds=25), request("d")
    )
    assert [names(scheduler.next_batch(0)) for _ in range(2)] == [["d0", "a0", "b0"], ["c0"]]


def test_a_newer_partial_takes_the_older_ones_place_and_a_final_cancels_it():
    scheduler = scheduler_of("abc")
    newer = request("a", kind=Kind.PARTIAL, seconds=2)
    submit(scheduler, *(request(source, kind=Kind.PARTIAL) for source in "abc"), newer, request("c"))
    batch = scheduler.next_batch(0)
    assert names(batch) == ["c0", "a0", "b0"]
    assert batch.entries[1].request is newer
    assert (scheduler.skipped_partials, scheduler.next_batch(0)) == (2, None)


def test_past_capacity_partials_thin_out_evenly():
    scheduler, served = scheduler_of("abcde", max_rows=2), []
    for now in range(50):
        submit(scheduler, *(request(source, kind=Kind.PARTIAL) for source in "abcde"), now=now)
        served.append(names(scheduler.next_batch(now)))
    # Five sources at two a batch: each is served in any three batches in a row.
    assert {len({*served[n], *served[n + 1], *served[n + 2]}) for n in range(48)} == {5}


def test_bulk_gets_its_share_and_no_more_under_endless_live_work():
    scheduler, now, bulk_s = scheduler_of("bcdefghijk"), 0.0, 0.0
    submit(scheduler, *(request("b", number, seconds=5, bulk=True) for number in range(100)))
    for number in range(200):
        submit(scheduler, request("cdefghijk"[number % 9], number, seconds=10), now=now)
        batch = scheduler.next_batch(now)
        bulk_s += 0.5 * sum(entry.rank is Rank.BULK for entry in batch.entries)
        now += batch.cost_s
    assert bulk_s / now == pytest.approx(BULK_SHARE, abs=0.02)


def test_the_window_waits_for_more_but_not_once_the_batch_is_full():
    scheduler = scheduler_of("abc", window_s=0.05, max_rows=2)
    submit(scheduler, request("a"))
    assert (scheduler.next_batch(0.01), scheduler.window_closes_at()) == (None, 0.05)
    submit(scheduler, request("b"), request("c"), now=0.02)
    assert names(scheduler.next_batch(0.02)) == ["a0", "b0"]
    assert scheduler.next_batch(0.06) is None
    assert names(scheduler.next_batch(0.071)) == ["c0"]


def test_a_final_whose_row_is_running_takes_that_result_and_one_with_other_audio_does_not():
    scheduler, guesses = scheduler_of("ab"), [request(name, kind=Kind.SPECULATIVE) for name in "ab"]
    submit(scheduler, *guesses)
    batch = scheduler.next_batch(0)
    submit(scheduler, final := request("a", row=guesses[0].row), request("b"))
    assert [result.request for result in scheduler.finish(batch, [Transcript("")] * 2)] == [final, guesses[1]]
    assert names(scheduler.next_batch(0)) == ["b0"]


def test_a_source_that_leaves_loses_its_queued_work_and_its_late_result():
    scheduler = scheduler_of("ab", max_rows=2)
    submit(scheduler, request("a", 0), request("b"), request("a", 1))
    running = scheduler.next_batch(0)
    scheduler.close("a")
    assert (finish(scheduler, running), scheduler.next_batch(0)) == (["b0"], None)


def test_halving_finds_the_one_bad_row_among_many_in_few_batches():
    sources = [f"s{number}-" for number in range(64)]
    scheduler, outcomes, batches = scheduler_of(sources, budget_s=100), {}, 0
    submit(scheduler, *map(request, sources))
    while batch := scheduler.next_batch(0):
        batches += 1
        if "s40-0" in names(batch):
            results = scheduler.fail(batch, Failure("bad row"))
        else:
            results = scheduler.finish(batch, [Transcript("fine")] * len(batch.entries))
        outcomes |= {result.request.source: result.outcome for result in results}
    assert outcomes == dict.fromkeys(sources, Transcript("fine")) | {"s40-": Failure("bad row")}
    assert batches <= 16


@pytest.mark.parametrize("rows", [1, 32])
def test_cost_is_recovered_from_three_timings(rows):
    times = [0.01 + count * (0.002 + 0.03 * seconds) for count, seconds in ((1, 1), (rows, 5), (5 * rows, 1))]
    cost = Cost.fit(*times, rows)
    assert (cost.per_batch_s, cost.per_row_s, cost.per_audio_s) == pytest.approx((0.01, 0.002, 0.03))


def test_the_source_that_has_gone_longest_without_text_gets_the_next_partial():
    scheduler = scheduler_of("abc", max_rows=1)
    for now, source in enumerate("ba"):
        submit(scheduler, request(source, kind=Kind.PARTIAL))
        finish(scheduler, scheduler.next_batch(now))
    submit(scheduler, *(request(source, kind=Kind.PARTIAL) for source in "abc"))
    assert [names(scheduler.next_batch(2.0)) for _ in "abc"] == [["c0"], ["b0"], ["a0"]]


def test_a_row_with_nan_shares_no_batch():
    scheduler, broken = scheduler_of("abcd"), Row(np.full(100, np.nan, np.float32))
    rows = {"a": None, "b": broken, "c": None}
    submit(scheduler, *(request(name, kind=Kind.PARTIAL, row=row) for name, row in rows.items()))
    assert [names(scheduler.next_batch(0.0)) for _ in rows] == [["a0"], ["b0"], ["c0"]]


def test_a_short_final_passes_a_long_one_but_not_for_ever():
    scheduler = scheduler_of("abc", max_rows=1)
    submit(scheduler, request("a", seconds=12))
    submit(scheduler, request("b"), now=0.5)
    submit(scheduler, request("c"), now=1.2)
    assert [names(scheduler.next_batch(1.2)) for _ in "abc"] == [["b0"], ["a0"], ["c0"]]


def test_a_final_cut_from_running_speech_waits_until_its_speaker_stops():
    scheduler = scheduler_of("abc", max_rows=1)
    submit(scheduler, request("a", urgent=False), request("b", urgent=False))
    submit(scheduler, request("b", 1), request("c", seconds=5), now=0.1)
    assert [name for _ in range(4) for name in names(scheduler.next_batch(0.1))] == ["b0", "b1", "c0", "a0"]


def test_a_further_row_for_an_earlier_segment_goes_first_and_leaves_the_open_segments_partial():
    scheduler = scheduler_of("a")
    submit(scheduler, request("a", 1, bulk=True), request("a", 2, Kind.PARTIAL), request("a", 0, bulk=True))
    assert names(scheduler.next_batch(0)) == ["a0", "a2", "a1"]


def test_a_session_that_finalizes_eight_channels_ten_times_a_second_delays_only_itself():
    greedy = [f"greedy/{channel}" for channel in range(8)]
    scheduler = Scheduler([Cost(0.01, 0, 0.04)], Policy())
    for source in [*greedy, "caller", "viewer"]:
        scheduler.open(source)
    free_at, waits = 0.0, {"caller": [], "viewer": []}
    for tick in range(3000):
        now = tick / 100
        if tick % 10 == 0 and sum(1 for _ in scheduler.queues[Rank.BULK]) < 600:
            submit(scheduler, *(request(source, tick, seconds=2) for source in greedy), now=now)
        if tick % 200 == 50:
            submit(
                scheduler, request("caller", tick, seconds=2), request("viewer", kind=Kind.PARTIAL), now=now
            )
        if now >= free_at and (batch := scheduler.next_batch(now)):
            free_at = now + batch.cost_s
            for entry in batch.entries:
                waits.get(entry.request.source, []).append(free_at - entry.queued_at)
            finish(scheduler, batch)
    assert len(waits["caller"]) == 15 and max(waits["caller"]) < 0.8
    # By then the greedy session has spent what it had saved.
    [cost] = scheduler.costs
    assert max(waits["caller"][3:]) < 2 * cost.budget_s + cost.of_row(1), "and the viewer's partial may pass"
    assert max(waits["viewer"][2:]) < 1.0


def test_a_sessions_channels_share_one_turn_for_partials():
    sources = [*(f"many/{channel}" for channel in range(8)), "one"]
    scheduler, served = scheduler_of(sources, max_rows=1), []
    for now in range(32):
        submit(scheduler, *(request(source, kind=Kind.PARTIAL) for source in sources), now=now)
        served += names(scheduler.next_batch(now))
    assert served.count("one0") == 16 and len(set(served)) == 9


def test_long_rows_can_be_kept_out_of_the_batches_of_short_ones():
    scheduler = scheduler_of("abcd", budget_s=10, long_row_s=8)
    submit(scheduler, *(request(name, seconds=s) for name, s in zip("abcd", (2, 15, 3, 12), strict=True)))
    assert [names(scheduler.next_batch(0)) for _ in range(2)] == [["a0", "c0"], ["d0", "b0"]]


@pytest.mark.parametrize(
    ("final_s", "now", "order"), [(3, 0.2, ["b0", "a0"]), (7, 0.2, ["a0", "b0"]), (3, 1.5, ["a0", "b0"])]
)
def test_a_late_partial_passes_a_final_that_has_time_to_spare_but_not_in_overload(final_s, now, order):
    scheduler = scheduler_of("ab")
    submit(scheduler, request("b", kind=Kind.PARTIAL))
    submit(scheduler, request("a", seconds=final_s), now=now)
    assert names(scheduler.next_batch(now)) == order


def test_on_a_machine_that_runs_slower_than_foreseen_batches_shrink_and_no_partial_passes():
    scheduler = scheduler_of("abcd")
    scheduler.slowdowns[0] = 2
    submit(scheduler, *(request(name, kind=Kind.PARTIAL) for name in "bcd"))
    submit(scheduler, request("a", seconds=3), now=0.2)
    assert [names(scheduler.next_batch(0.2)) for _ in range(2)] == [["a0", "b0", "c0"], ["d0"]]


def test_under_load_a_session_speculates_only_while_it_has_enough_left_for_its_finals():
    scheduler, speculated = scheduler_of("a"), []
    for _ in range(4):
        scheduler.submit(request("a", kind=Kind.SPECULATIVE, seconds=9), 0, busy=True)
        speculated.append(scheduler.next_batch(0) is not None)
    assert speculated == [True, True, False, False]
    submit(scheduler, request("a", seconds=30))
    assert scheduler.next_batch(0).entries[0].rank is Rank.FINAL


def test_load_raises_the_tempo_of_partials_and_never_that_of_a_final_or_its_speculation():
    scheduler = scheduler_of("abcd", busy_partial_tempo=2)
    for source, kind in zip("abc", Kind, strict=True):
        scheduler.submit(request(source, kind=kind), 0, busy=True)
    scheduler.submit(request("d", kind=Kind.PARTIAL), 0)
    batch = scheduler.next_batch(0)
    assert {e.request.source: e.row.tempo for e in batch.entries} == {"a": 1, "b": 1, "c": 2, "d": 1}
    assert batch.cost_s == pytest.approx(0.35)


@pytest.mark.parametrize(("busy", "tempo", "seconds"), [(False, 1, 3), (True, 1.25, 0.8)])
def test_only_under_load_does_a_partial_use_its_cache_and_cost_only_its_new_audio(busy, tempo, seconds):
    scheduler, cache = scheduler_of("a", busy_partial_tempo=2, cached_tempo=1.25), Cache()
    cache.paid_sample = 9 * SAMPLE_RATE
    row = Row(np.zeros(3 * SAMPLE_RATE, np.float32), cache=cache, end_sample=10 * SAMPLE_RATE)
    scheduler.submit(request("a", kind=Kind.PARTIAL, row=row), 0, busy=busy)
    [entry] = scheduler.next_batch(0).entries
    assert (entry.row.cache is cache, entry.row.tempo, entry.seconds) == (busy, tempo, seconds)


def test_a_partial_does_not_pass_a_final_while_its_source_has_recent_text():
    scheduler = scheduler_of("ab")
    submit(scheduler, request("b", kind=Kind.PARTIAL))
    finish(scheduler, scheduler.next_batch(0))
    submit(scheduler, request("b", kind=Kind.PARTIAL))
    submit(scheduler, request("a", seconds=3), now=0.2)
    assert names(scheduler.next_batch(0.2)) == ["a0", "b0"]
