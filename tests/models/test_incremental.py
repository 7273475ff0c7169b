"""Partials that go on from a cache, on real weights."""

import gc
import weakref
from collections import deque
from dataclasses import replace

import pytest

from tutti.bench.score import words_of
from tutti.events import Final, Partial
from tutti_server.batcher.queue import work_seconds
from tutti_server.batcher.records import SAMPLE_RATE, Cache, Kind, Request, Result, Row
from tutti_server.gateway.engine import BUSY_CACHED_TEMPO
from tutti_server.models.parakeet.backends import incremental
from tutti_server.session.options import Options
from tutti_server.session.session import Session
from tutti_server.session.vad.detectors import SileroVad


@pytest.fixture(scope="module")
def train(samples):
    return next(clip for clip in samples if clip.path.stem == "train")


def play(model, clip, before=lambda row: None, **options):
    """The events, and each partial's cost beside its row's length."""
    session = Session("s", Options(language="en", **options), [model.info], SileroVad)
    events, costs, pcm = [], [], clip.pcm
    for at in range(0, len(pcm) + 3200, 3200):
        waiting = deque(session.feed(pcm[at : at + 3200], at / 32_000) if at < len(pcm) else session.end())
        while waiting:
            if not isinstance(output := waiting.popleft(), Request):
                events.append(output)
            elif output.kind is not Kind.SPECULATIVE:
                row = output.row
                if output.kind is Kind.PARTIAL:
                    before(row)
                    costs.append((work_seconds(row, cached=True), row.seconds))
                    row = replace(row, tempo=BUSY_CACHED_TEMPO)
                else:
                    assert row.cache is None
                waiting += session.take(Result(output, model.transcribe([row])[0]))
    return events, costs


def last_partial(events):
    return words_of([event for event in events if isinstance(event, Partial)][-1].text, "en")


def finals(events):
    return [(event.text, event.words) for event in events if isinstance(event, Final)]


def draft(clip, end_s, cache):
    end = round(end_s * SAMPLE_RATE)
    return Row(clip.audio[:end], draft=True, cache=cache, end_sample=end)


def test_partials_from_a_cache_have_the_words_and_cost_their_new_audio_and_a_look_ahead(model, train):
    events, costs = play(model, train)
    assert last_partial(events)[:14] == words_of(train.text, "en")[:14]
    assert all(cost_s < min(0.5 + 0.7, whole_s) for cost_s, whole_s in costs[4:]) and len(costs) > 8


def test_a_cache_that_is_lost_costs_no_word_and_changes_no_final(model, train):
    count = iter(range(100))
    events, _ = play(model, train, lambda row: row.cache and next(count) % 4 == 3 and row.cache.state.clear())
    assert last_partial(events)[:14] == words_of(train.text, "en")[:14]
    assert finals(events) == finals(play(model, train, partial_ms=0)[0])


def test_a_cache_is_freed_with_its_segment(model, train):
    states = []
    gc.disable()
    try:
        play(model, train, lambda row: row.cache and states.extend(map(weakref.ref, row.cache.state)))
        assert states and not any(state() for state in states)
    finally:
        gc.enable()


def test_partials_with_hints_are_decoded_whole(model, train):
    rows = []
    play(model, train, rows.append, hint=("ticket",), partial_ms=3000)
    assert rows and not any(row.cache for row in rows)


def test_rows_with_caches_and_rows_with_none_do_not_change_each_other(model, train, hello):
    final = Row(hello.audio[:40_000])
    alone, shared, other = Cache(), Cache(), Cache()
    for end_s in (2, 3):
        [expected] = model.transcribe([draft(train, end_s, alone)])
        *_, whole, found = model.transcribe([draft(hello, end_s, other), final, draft(train, end_s, shared)])
        assert found == expected and expected.text.startswith("Our train leaves")
    assert [whole] == model.transcribe([final])


def test_a_row_that_is_older_than_its_cache_or_at_another_tempo_starts_again(model, train):
    for row in (draft(train, 1.5, Cache()), replace(draft(train, 3.2, Cache()), tempo=1.3)):
        model.transcribe([draft(train, 3, row.cache)])
        assert model.transcribe([row]) == model.transcribe([replace(row, cache=None)])


def test_past_the_limit_of_caches_a_partial_is_decoded_whole(model, train, monkeypatch):
    monkeypatch.setattr(incremental, "CACHES_PER_THREAD", 1)
    decoder = incremental.IncrementalDecoder(model.network, model.shape, model.decoding, threads=1)
    monkeypatch.setattr(model, "_incremental", decoder)
    rows = [draft(train, 2, Cache()) for _ in range(2)]
    first, second = model.transcribe(rows)
    assert first == second and first.text
    assert [len(row.cache.state) for row in rows] == [1, 0]
