"""A session over tones, with no socket and no clock."""

from random import Random

import av
import numpy as np
import pytest

from tests.fakes import GAP_S, WORD_S, LoudnessVad, ToneModel, pcm, random_script, say, words_of
from tests.simulation import TONES, Alone
from tutti.errors import AudioError
from tutti.events import Ack, Done, Error, Final, Finalized, Partial, SpeechEnd, SpeechStart, TurnEnd
from tutti_server.batcher.cost import Cost
from tutti_server.batcher.records import Failure, Kind, ModelInfo, Request, Result, Transcript
from tutti_server.batcher.scheduler import Policy, Scheduler
from tutti_server.session.options import Options
from tutti_server.session.session import Session

STALL_S = Options().stall_ms / 1000


def kinds(run):
    return [event.type for event in run.events if not isinstance(event, Ack | Partial)]


@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 44_100, 48_000, 192_000])
@pytest.mark.parametrize("heard_s", [0.101, 0.117, 0.133])
def test_audio_that_ends_inside_a_word_a_frame_or_the_resamplers_delay_keeps_that_word(rate, heard_s):
    audio = say([1, 2, 3], rate)[: round((2 * (WORD_S + GAP_S) + heard_s) * rate)]
    run = Alone(sample_rate=rate).feed(pcm(audio), 999).end()
    [final] = run.of(Final)
    assert (final.text, final.reason) == ("w1 w2 w3", "end")
    assert final.end == pytest.approx(len(audio) / rate, abs=0.001)


def test_audio_that_stops_during_speech_gets_a_final_after_the_stall_and_the_session_goes_on():
    run = Alone().feed(pcm(say([1, 2])), 640)
    assert not run.route(run.session.tick(run.now + STALL_S - 0.1)).of(Final)
    [final] = run.route(run.session.tick(run.now + STALL_S + 0.1)).of(Final)
    assert (final.text, final.reason) == ("w1 w2", "stall")
    assert run.feed(pcm(say([3]))).end().words == ["w1", "w2", "w3"]


def test_a_shorter_stall_inside_a_word_gives_a_partial_and_then_changes_nothing():
    data, run = pcm(say([1, 2, 3, 3.0])), Alone(turns=True)
    run.feed(data[:18_000], 600).route(run.session.tick(run.now + STALL_S - 0.1))
    assert run.of(Partial)[-1].end == pytest.approx(18_000 / 32_000, abs=0.001)
    run.feed(data[18_000:], 600).end()
    assert run.of(Final | TurnEnd) == Alone(turns=True).feed(data).end().of(Final | TurnEnd)


def test_a_client_that_sends_long_messages_at_real_pace_is_not_stalled():
    run = Alone().feed(pcm(say([1] * 13))[: 4 * 32_000])
    assert not run.route(run.session.tick(run.now + 4)).of(Final)


def test_each_finalize_is_answered_once_and_in_order_with_or_without_text():
    run = Alone()
    run.route(run.session.finalize()).feed(pcm(say([1.0]))).route(run.session.finalize())
    run.feed(pcm(say([7]))).route(run.session.finalize()).route(run.session.finalize()).end()
    speech = ["speech_start", "speech_end", "final"]
    assert kinds(run) == ["finalized", "finalized", *speech, "finalized", "finalized", "done"]
    assert run.of(Final)[0].reason == "finalize"


def test_finalized_and_done_wait_for_finals_that_are_still_with_the_model():
    session = Session("s", Options(partial_ms=0), [TONES.info], LoudnessVad)
    outputs = session.feed(pcm(say([1, 1.0])), 0) + session.finalize() + session.end()
    assert not any(isinstance(output, Finalized | Done) for output in outputs)
    [request] = [output for output in outputs if isinstance(output, Request)]
    error, *answers = session.take(Result(request, Failure("it broke")))
    assert (type(error), error.segment, error.fatal, answers) == (Error, 0, False, [Finalized(), Done()])


def test_a_segment_that_had_a_partial_and_decodes_to_nothing_gets_an_empty_final():
    run = Alone(ToneModel()).feed(pcm(say([1, 2, 3])), 640)
    run.model.transcribe = lambda rows: [Transcript("")]
    assert run.of(Partial)
    assert [(final.segment, final.text, final.words) for final in run.end().of(Final)] == [(0, "", ())]


@pytest.mark.parametrize(("silence_s", "start_s"), [(0.0, 0.0), (0.2, 0.0), (1.0, 0.7)])
def test_a_segment_starts_before_its_onset(silence_s, start_s):
    run = Alone().feed(pcm(say([silence_s, 5, 1.0])), 320)
    assert run.of(SpeechStart)[0].time == pytest.approx(silence_s, abs=0.02)
    assert run.of(SpeechEnd)[0].time == pytest.approx(silence_s + WORD_S, abs=0.02)
    assert (run.of(Final)[0].start, run.words) == (pytest.approx(start_s, abs=0.02), ["w5"])


def test_one_message_with_the_end_of_one_utterance_and_the_start_of_the_next_gives_two_finals():
    run = Alone().feed(pcm(say([1, 2, 0.8, 3, 4]))).end()
    assert [(final.text, final.reason) for final in run.of(Final)] == [("w1 w2", "pause"), ("w3 w4", "end")]


@pytest.mark.parametrize("max_segment_s", [2, 15, 30])
def test_two_minutes_without_a_pause_are_cut_between_words(max_segment_s):
    script = Random(1).choices(range(80), k=320)
    run = Alone(max_segment_s=max_segment_s, partial_ms=0).feed(pcm(say(script)), 6400).end()
    finals = run.of(Final)
    assert run.words == words_of(script)
    assert max(final.end - final.start for final in finals) <= max_segment_s + 0.001
    assert [final.start for final in finals[1:]] == [final.end for final in finals[:-1]]


@pytest.mark.parametrize("quiet_ms", range(0, 160, 10))
def test_a_word_under_a_forced_cut_is_written_once_even_if_the_client_then_moves(quiet_ms):
    # Gaps too short to cut in, and one word that is the quietest stretch.
    words = [say([number])[:4400] for number in range(16)]
    words[8][quiet_ms * 16 : quiet_ms * 16 + 1920] *= 0.1
    audio = pcm(np.concatenate(words) + np.random.default_rng(0).uniform(-0.015, 0.015, 16 * 4400))
    assert Alone(max_segment_s=4).feed(audio).end().words == words_of(range(16))

    first = Alone(max_segment_s=4).feed(audio, 640)
    first.route(first.session.hand_over(Done()))
    resent_s = max(first.of(Final)[-1].end, first.of(Ack)[-1].settled)
    rest = Alone(max_segment_s=4).feed(audio[round(resent_s * 16_000) * 2 :]).end()
    assert "w8" in first.words or resent_s - 8 * 0.275 <= 0.161, "most of a word that is left out is resent"
    assert set(first.words + rest.words) == set(words_of(range(16)))


def test_a_word_that_is_really_repeated_is_kept_in_finals_and_in_partials():
    script = [9] * 14 + [0.7, 9, 0.7, 9, 9, 1.0]
    run = Alone(partial_ms=200).feed(pcm(say(script)), 640).end()
    assert run.words == words_of(script)
    assert [partial for partial in run.of(Partial) if partial.segment == 0][-1].text == " ".join(["w9"] * 14)


@pytest.mark.parametrize("exact_times", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_partials_keep_their_stable_prefix_and_grow_towards_the_final(seed, exact_times):
    model = ToneModel()
    model.info = ModelInfo("tones", exact_times=exact_times)
    run = Alone(model, partial_ms=300).feed(pcm(say(random_script(Random(seed), 4, 20))), 640).end()
    for final in run.of(Final):
        stable = ""
        for partial in (each for each in run.of(Partial) if each.segment == final.segment):
            assert partial.text.startswith(partial.stable) and partial.stable.startswith(stable)
            assert final.text.startswith(stable := partial.stable)
    assert any(partial.stable for partial in run.of(Partial))


def test_a_partials_cost_does_not_grow_with_its_segment():
    run = Alone(max_segment_s=30).feed(pcm(say(list(range(70)))), 640)
    lengths_s = [request.row.seconds for request in run.requests if request.kind is Kind.PARTIAL]
    assert len(lengths_s) > 20 and max(lengths_s) < 3.5
    assert run.of(Partial)[-1].text.startswith(" ".join(words_of(range(66))))


def test_the_final_is_asked_for_while_the_endpoint_timer_runs():
    run = Alone(partial_ms=0).feed(pcm(say([1, 2, 1.0])), 640)
    assert ([request.kind for request in run.requests], run.words) == ([Kind.SPECULATIVE], ["w1", "w2"])


@pytest.mark.parametrize("answered", [(0, 1), (1, 0), (1,)], ids=["late", "twice", "passed over"])
def test_a_speculation_with_no_result_at_the_endpoint_is_asked_for_again_and_gives_one_final(answered):
    session, data = Session("s", Options(partial_ms=0), [TONES.info], LoudnessVad), pcm(say([1, 2, 1.0]))
    outputs = [out for at in range(0, len(data), 640) for out in session.feed(data[at : at + 640], 0)]
    guess, final = requests = [output for output in outputs if isinstance(output, Request)]
    assert (guess.kind, final.kind, final.row) == (Kind.SPECULATIVE, Kind.FINAL, guess.row)
    [words] = TONES.transcribe([final.row])
    assert [out.text for n in answered for out in session.take(Result(requests[n], words))] == ["w1 w2"]


@pytest.mark.parametrize(("partial_ms", "decoded"), [(0, []), (5000, [Kind.SPECULATIVE])])
def test_a_waiting_speculation_is_cancelled_when_speech_resumes_unless_it_gives_a_partial(
    partial_ms, decoded
):
    session = Session("s", Options(partial_ms=partial_ms), [TONES.info], LoudnessVad)
    scheduler, data = Scheduler([Cost(0, 0, 0.01)], Policy()), pcm(say([1, 2, 0.25, 3, 4]))
    outputs = [out for at in range(0, len(data), 640) for out in session.feed(data[at : at + 640], 0)]
    [guess] = [output for output in outputs if isinstance(output, Request)]
    scheduler.open(guess.source)
    scheduler.submit(guess, 0)
    batch = scheduler.next_batch(0)
    assert [entry.request.kind for entry in (batch.entries if batch else [])] == decoded
    [final] = [output for output in session.end() if isinstance(output, Request)]
    assert not final.cancelled
    outputs = session.take(Result(final, *TONES.transcribe([final.row])))
    assert [output.text for output in outputs if isinstance(output, Final)] == ["w1 w2 w3 w4"]


def test_a_session_that_runs_ahead_of_real_time_is_bulk_until_it_is_live_again():
    run, utterance = Alone(), pcm(say([1, 2, 1.24]))
    for _ in range(10):
        run.route(run.session.feed(utterance, 0.0))
    assert [request.bulk for request in run.requests] == [False] * 4 + [True] * 6
    assert not run.feed(utterance * 2, 640).requests[-1].bulk


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_times_do_not_drift_over_long_pauses_and_many_flushes(rate):
    run, pause = Alone(sample_rate=rate, partial_ms=0), pcm(np.zeros(rate + 1))
    for _ in range(600):
        run.feed(pause).route(run.session.finalize())
    [final] = run.feed(pcm(say([4], rate))).end().of(Final)
    assert final.words[0].start == pytest.approx(600 * (rate + 1) / rate, abs=0.011)


def g711(audio, law):
    codec = av.CodecContext.create(f"pcm_{law}", "w")
    codec.sample_rate, codec.layout, codec.format = 8000, "mono", "s16"
    frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm(audio), "<i2")[None], "s16", "mono")
    frame.sample_rate = 8000
    return b"".join(map(bytes, codec.encode(frame)))


@pytest.mark.parametrize("encoding", ["pcm_s16le", "pcm_f32le", "mulaw", "alaw"])
def test_every_raw_encoding_gives_the_same_words_in_messages_that_split_samples(encoding):
    audio = say([0.5, 10, 20, 30], 8000)
    data = {"pcm_s16le": pcm(audio), "pcm_f32le": audio.tobytes()}.get(encoding) or g711(audio, encoding)
    assert Alone(encoding=encoding, sample_rate=8000).feed(data, 77).end().words == ["w10", "w20", "w30"]


def test_channels_are_mixed_or_are_sources_of_their_own():
    left, right = say([1, 1.0, 1.0, 0.38, 3]), say([1.0, 0.38, 2, 1.0, 0.38])
    data = pcm(np.stack([left, right], axis=1))
    assert Alone(channels=2).feed(data, 1001).end().words == ["w1", "w2", "w3"]
    finals = Alone(channels=2, split_channels=True).feed(data, 1001).end().of(Final)
    assert [(f.channel, f.segment, f.text) for f in finals] == [(0, 0, "w1"), (1, 0, "w2"), (0, 1, "w3")]


@pytest.mark.parametrize(
    ("header", "name"),
    [
        (b"RIFF\0\0\0\0WAVE", "WAV"),
        (b"\x1aE\xdf\xa3", "WebM"),
        (b"OggS\0", "Ogg"),
        (b"\0\0\0 ftypisom", "MP4"),
    ],
)
def test_a_container_where_pcm_was_declared_is_named_even_byte_by_byte(header, name):
    with pytest.raises(AudioError, match=name):
        Alone().feed(header + bytes(20), 1)


@pytest.mark.parametrize("gains", [(1, -1), (0, 0, 0, 0.2, 0, 0)])
def test_a_voice_survives_channels_in_opposite_phase_and_being_on_one_of_six(gains):
    data = pcm(say([0.5, 1, 2, 3])[:, None] * np.array(gains))
    assert Alone(channels=len(gains)).feed(data, 1001).end().words == ["w1", "w2", "w3"]


def test_a_partials_row_stays_short_when_earlier_partials_were_skipped():
    session = Session("s", Options(max_segment_s=30), [TONES.info], LoudnessVad)
    data = pcm(say(list(range(60))))
    outputs = [
        out for at in range(0, len(data), 3200) for out in session.feed(data[at : at + 3200], at / 32_000)
    ]
    requests = [output for output in outputs if isinstance(output, Request)]
    assert len(requests) > 30 and max(request.row.seconds for request in requests) < 4.8


def test_a_model_without_exact_times_is_given_no_context():
    model = ToneModel()
    model.info = ModelInfo("tones")
    run = Alone(model).feed(pcm(say([1, 2, 0.8, *range(20), 0.8, 3])), 640).end()
    assert run.words == words_of([1, 2, *range(20), 3])
    assert {request.row.context_s for request in run.requests} == {0}


def test_a_long_endpoint_is_not_undone_by_a_cut_at_a_breath():
    script = [part for group in range(6) for part in (*range(4 * group, 4 * group + 4), 0.6)]
    [final] = Alone(endpoint_ms=2000).feed(pcm(say(script)), 6400).end().of(Final)
    assert final.text.split() == words_of(script)
    run = Alone(endpoint_ms=2000, partial_ms=0).feed(pcm(say(script * 3)), 6400).end()
    assert run.words == words_of(script * 3)
    assert all(len(final.words) % 4 == 0 for final in run.of(Final)), "the limit cuts in a pause"


@pytest.mark.parametrize("seed", range(30))
def test_audio_is_held_for_a_later_message_only_where_that_delays_and_changes_nothing(seed):
    random = Random(seed)
    rate, channels = random.choice([8000, 16_000, 16_000, 44_100]), random.choice([1, 1, 2])
    options = {
        "sample_rate": rate,
        "channels": channels,
        "split_channels": random.random() < 0.5,
        "turns": random.random() < 0.5,
        "partial_ms": random.choice([0, 100, 500]),
        "endpoint_ms": random.choice([100, 500, 1000]),
        "max_segment_s": random.choice([2, 15]),
    }
    sides = [say([*random_script(random, 4), 2.5], rate) for _ in range(channels)]
    data = pcm(np.stack([side[: min(map(len, sides))] for side in sides], axis=1))
    holding, eager, messages, held = Alone(**options), Alone(**options), 0, 0
    while data:
        size, chance = (
            random.choice([77, 2 * channels * rate // 50, 2 * channels * rate // 10]),
            random.random(),
        )
        eager.session._hold_until_byte = 0
        for run in (holding, eager):
            run.feed(data[:size])
            if chance < 0.01:
                run.route(run.session.finalize())
            elif chance < 0.02:
                run.route(run.session.configure({"endpoint_ms": 100 + size % 700}))
            elif chance < 0.03:
                run.now += 500 * chance - 9.7
                run.route(run.session.tick(run.now))
        assert (holding.events, len(holding.requests)) == (eager.events, len(eager.requests))
        data, messages, held = data[size:], messages + 1, held + bool(holding.session._held)
    assert holding.end().events == eager.end().events
    assert held > messages / 10 or rate != 16_000
