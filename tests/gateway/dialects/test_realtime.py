import asyncio
import random
from dataclasses import replace

import pytest

from tests.fakes import random_script, words_of
from tests.gateway.dialects.tools import (
    CLEAR,
    COMMIT,
    COMPLETED,
    DELTA,
    FAILED,
    append,
    dial,
    fail_on,
    record_rows,
    send,
    tones,
    update,
)
from tests.servers import local_server, until
from tests.wire import chunks, of_type, read_until
from tutti.events import Final, Finalized, Partial, SpeechEnd, SpeechStart
from tutti_server.gateway.dialects.openai import turns
from tutti_server.gateway.dialects.openai.config import Config
from tutti_server.gateway.settings import Limits

MANUAL = update(turn_detection=None)
LIVE = update(transcription={"model": "gpt-live-transcribe"})
CLEARED = "input_audio_buffer.cleared"


def speak(*script):
    return append(tones(*script, rate=24_000))


async def talk(server, *messages):
    """Every event that the messages bring: a last clear is answered only after them all."""
    async with dial(server, "/v1/realtime") as socket:
        await send(socket, *messages, CLEAR)
        events = []
        for _ in range(messages.count(CLEAR) + 1):
            events += await read_until(socket, CLEARED)
        return events[:-1]


def completed(events):
    return [event["transcript"] for event in of_type(events, COMPLETED)]


def joined_deltas(events):
    return [
        "".join(delta["delta"] for delta in of_type(events, DELTA) if delta["item_id"] == event["item_id"])
        for event in of_type(events, COMPLETED)
    ]


async def test_server_vad_makes_an_item_of_each_turn(fake):
    created, *events = await talk(fake, speak(0.5, 1, 2, 1.0, 3, 1.0))
    assert created["type"] == "session.created"
    assert created["session"]["audio"]["input"]["turn_detection"]["type"] == "server_vad"
    steps = ["speech_started", "speech_stopped", "committed", "added", "done", "delta", "completed"]
    assert [event["type"].rpartition(".")[2] for event in events] == 2 * steps
    assert completed(events) == joined_deltas(events) == ["w1 w2", "w3"]
    assert (events[0]["audio_start_ms"], events[1]["audio_end_ms"]) == pytest.approx((500, 1120), abs=30)
    assert events[6]["usage"] == {"type": "duration", "seconds": pytest.approx(0.62, abs=0.05)}
    assert (events[2]["previous_item_id"], events[9]["previous_item_id"]) == (None, events[0]["item_id"])
    assert len({event["event_id"] for event in events}) == len(events)


async def test_semantic_vad_keeps_a_turn_whole_across_its_pauses(fake):
    semantic = update(turn_detection={"type": "semantic_vad", "eagerness": "low"})
    first, then = speak(0.5, 1, 0.6, 2, 5.0), [speak(3, 0.6, 4), COMMIT, speak(5), CLEAR, speak(6, 5.0)]
    events = await talk(fake, MANUAL, speak(7, 1.0), semantic, first, *then)
    in_force = of_type(events, "session.updated")[-1]["session"]["audio"]["input"]["turn_detection"]
    assert in_force == {"type": "semantic_vad", "eagerness": "low"}
    assert completed(events) == joined_deltas(events) == ["w7", "w1 w2", "w3 w4", "w6"]
    marks = [event["type"].rpartition("_")[2] for event in events if "speech_" in event["type"]]
    assert marks == ["started", "stopped"] * 4


async def test_without_turn_detection_only_a_commit_makes_an_item(fake):
    events = await talk(fake, MANUAL, speak(1, 2.0, 2, 2.0), COMMIT, speak(1.0), COMMIT, speak(3, 2.0))
    assert events[1]["type"] == "session.updated"
    assert events[1]["session"]["audio"]["input"]["turn_detection"] is None
    assert completed(events) == joined_deltas(events) == ["w1 w2", ""]
    assert [event["usage"]["seconds"] for event in of_type(events, COMPLETED)] == [4.76, 1.0]
    assert not of_type(events, "input_audio_buffer.speech_started")


async def test_a_live_model_gives_deltas_before_the_commit(fake):
    async with dial(fake, "/v1/realtime") as socket:
        await send(socket, LIVE, *map(append, chunks(tones(*range(8), rate=24_000), 4800)))
        events = await read_until(socket, DELTA)
        await send(socket, COMMIT)
        events += await read_until(socket, COMPLETED)
    assert events[1]["session"]["audio"]["input"]["turn_detection"] is None
    assert completed(events) == joined_deltas(events) == ["w0 w1 w2 w3 w4 w5 w6 w7"]


@pytest.mark.parametrize(
    "final", ["Wreck a nice beach.", "Oh, wreck a nice beach.", "A nice beach.", "Rack the nice beach."]
)
def test_deltas_repeat_and_skip_nothing_when_the_final_corrects_them(final):
    maker = turns.Turns(Config().updated(LIVE["session"]))
    maker.cuts.append(turns.Cut(True, 2))
    script = [
        SpeechStart(segment=0, time=0),
        Partial(segment=0, text="wreck a nice", stable="wreck a", start=0, end=1),
        SpeechEnd(segment=0, time=2),
        Final(segment=0, text=final, start=0, end=2, words=(), reason="finalize"),
        Finalized(),
    ]
    events = [message for event in script for message in maker.take(event)]
    assert (joined_deltas(events), completed(events)) == (["wreck a nice beach."], [final])


async def test_a_turn_longer_than_a_segment_is_one_item_even_from_one_large_message(fake):
    script = [*range(60), 1.0]
    events = await talk(fake, speak(100.0, *script))
    assert completed(events) == [" ".join(words_of(script))]
    assert len(of_type(events, "input_audio_buffer.speech_stopped")) == 1


async def test_text_held_for_a_commit_is_bounded_and_none_is_lost(fake, monkeypatch):
    monkeypatch.setattr(turns, "TURN_CHARS", 4)
    assert completed(await talk(fake, MANUAL, speak(1, 1.0, 2, 1.0, 3), COMMIT)) == ["w1 w2", "w3"]


@pytest.mark.parametrize(("mode", "kept"), [([MANUAL], ["w3"]), ([], ["w1", "w3"])])
async def test_a_clear_drops_what_is_not_committed_and_nothing_else(fake, mode, kept):
    events = await talk(fake, *mode, speak(1, 1.0, 2), CLEAR, speak(3), COMMIT)
    assert completed(events) == kept
    assert "w2" not in str(events)


async def test_updates_take_effect_in_order_with_the_audio_and_need_no_second_slot():
    async with local_server(max_sessions=1) as server:
        rows = record_rows(server)
        french = {"language": "fr", "keywords": ["oboe"]}
        other = update(format={"type": "audio/pcm", "rate": 8000}, transcription=french)
        detect = update(turn_detection={"type": "server_vad", "silence_duration_ms": 2000, "threshold": 0.9})
        slow = append(tones(3, 1.0, 4, 3.0, rate=8000))
        events = await talk(
            server, MANUAL, speak(1), other, append(tones(2, rate=8000)), COMMIT, detect, slow
        )
        assert completed(events) == ["w1 w2", "w3 w4"]
        [started] = of_type(events, "input_audio_buffer.speech_started")
        assert started["audio_start_ms"] == pytest.approx(760, abs=30)
        assert [(row.language, row.hints) for row in (rows[0], rows[-1])] == [(None, ()), ("fr", ("oboe",))]
        await until(lambda: not server.service.holding_slots())
        assert (await server.status())["sessions"]["total"] == 1


async def test_an_update_keeps_its_place_when_the_limit_has_fallen_below_the_open_sessions():
    async with local_server() as server, dial(server, "/v1/stream"), dial(server, "/v1/realtime") as socket:
        server.service.settings = replace(server.service.settings, max_sessions=1)
        await send(socket, MANUAL, speak(1), COMMIT)
        assert completed(await read_until(socket, COMPLETED)) == ["w1"]


async def test_a_flood_of_updates_meets_the_limit_on_controls():
    async with local_server(limits=Limits(control_burst=10, controls_per_s=1)) as server:
        async with dial(server, "/v1/realtime") as socket:
            await send(socket, *[MANUAL, update(turn_detection={"type": "server_vad"})] * 50)
            events = await read_until(socket)
        assert events[-1]["error"]["code"] == "limit"
        await until(lambda: not server.service.holding_slots())


async def test_an_update_that_keeps_the_format_and_the_turn_detection_cuts_no_word(fake):
    rows = record_rows(fake)
    first, second = chunks(tones(7, 0.0, rate=24_000)[:11_520], 5760)
    same = update(
        transcription={"model": "whisper-1", "keywords": ["oboe"]}, noise_reduction={"type": "near_field"}
    )
    assert completed(await talk(fake, append(first), same, append(second), COMMIT)) == ["w7"]
    assert rows[-1].hints == ("oboe",)


@pytest.mark.parametrize("seed", range(6))
async def test_any_mix_of_commits_clears_and_updates_keeps_each_word_once(fake, seed):
    rng, messages, wanted, held = random.Random(seed), [MANUAL], [], []
    for _ in range(12):
        script = [*random_script(rng, rng.randint(0, 3)), 0.4]
        held += words_of(script)
        language = update(transcription={"language": rng.choice(["en", "fr"])})
        step = rng.choice([COMMIT, COMMIT, CLEAR, language])
        messages += [*map(append, chunks(tones(*script, rate=24_000), rng.choice([4801, 10**6]))), step]
        wanted += [" ".join(held)] if step is COMMIT else []
        held = held if step is language else []
    events = await talk(fake, *messages)
    assert completed(events) == joined_deltas(events) == wanted


@pytest.mark.parametrize(
    ("message", "named"),
    [
        (COMMIT, "empty"),
        ({"type": "response.create"}, "response.create"),
        ({"type": "input_audio_buffer.append", "audio": "not base64!"}, "base64"),
        ({"type": "session.update", "session": {"type": "realtime"}}, "never replies"),
        ({"type": "transcription_session.update", "session": {}}, "takes session.update"),
        ({"type": "session.update", "session": {"input_audio_format": "g711_ulaw"}}, "session.audio.input"),
        (update(format={"type": "audio/opus"}), "audio.input.format.type"),
        (update(transcription={"language": "ja"}, turn_detection=None), "'ja'"),
    ],
)
async def test_an_event_that_cannot_be_honoured_is_an_error_and_changes_nothing(fake, message, named):
    events = await talk(fake, message | {"event_id": "mine"}, speak(1, 1.0))
    error = events[1]["error"]
    assert (error["type"], error["event_id"]) == ("invalid_request_error", "mine")
    assert named in error["message"]
    assert completed(events) == ["w1"]


async def test_logprobs_come_when_they_are_included(fake):
    asking = {"type": "session.update", "session": {"include": ["item.input_audio_transcription.logprobs"]}}
    [done] = of_type(await talk(fake, asking, speak(1, 1.0)), COMPLETED)
    assert done["logprobs"] == [{"token": "w1", "logprob": -0.1054, "bytes": [119, 49]}]


async def test_a_turn_with_a_lost_segment_fails_and_the_next_is_whole(fake):
    fail_on(fake, "w2")
    events = await talk(fake, MANUAL, speak(2), COMMIT, speak(*range(10, 20)), COMMIT)
    assert [event["error"]["code"] for event in of_type(events, FAILED)] == ["model_error"]
    assert completed(events) == [" ".join(words_of(range(10, 20)))]


async def test_a_draining_server_gives_up_uncommitted_words_before_it_closes(fake):
    async with dial(fake, "/v1/realtime") as socket:
        await send(socket, LIVE, speak(1, 2, 1.0))
        await read_until(socket, DELTA)
        events, _ = await asyncio.gather(read_until(socket), fake.service.drain())
    assert completed(events) == ["w1 w2"]
    # LiveKit gives up for good at any `error` event, and retries a close.
    assert not of_type(events, "error")
    assert (socket.close_code, socket.close_reason) == (1012, "draining")
