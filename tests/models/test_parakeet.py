"""The default model, with its real weights."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoProcessor, ParakeetForTDT

from tests.simulation import repaired
from tests.wire import wer
from tutti_server.batcher.records import SAMPLE_RATE, Row, Transcript
from tutti_server.models.loading import DEFAULT_MODEL
from tutti_server.models.parakeet.shape import MAX_AUDIO_S


def padded(audio, before_s, after_s, hiss=0.0):
    noise = np.random.default_rng(0).normal(0, hiss, 2 * SAMPLE_RATE).astype(np.float32)
    return np.concatenate(
        [noise[: int(before_s * SAMPLE_RATE)], audio, noise[::-1][: int(after_s * SAMPLE_RATE)]]
    )


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
def test_text_and_times_are_those_of_transformers(model, samples):
    audio = np.trim_zeros(samples[4].audio)
    processor = AutoProcessor.from_pretrained(DEFAULT_MODEL)
    with torch.inference_mode():
        oracle = ParakeetForTDT.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
        output = oracle.generate(**processor([audio], sampling_rate=SAMPLE_RATE))
    (text,), (tokens,) = processor.decode(
        output.sequences, durations=output.durations, skip_special_tokens=True
    )
    starts = [token["start"] for token in tokens if token is tokens[0] or token["token"].startswith(" ")]
    (ours,) = model.transcribe([Row(audio)])
    assert ours.text == text
    assert [word.start for word in ours.words] == pytest.approx(starts, abs=0.17)


def test_real_speech_is_heard_well(model, speech):
    clips = [clip for clip in speech("read-clean") if clip.row["duration"] < 12][::10]
    heard = model.transcribe([Row(clip.audio) for clip in clips])
    assert wer(" ".join(clip.text for clip in clips), " ".join(each.text for each in heard)) <= 5


def test_a_row_is_the_same_beside_longer_louder_and_emptier_ones(model, samples):
    long = np.concatenate([clip.audio for clip in samples])[: 25 * SAMPLE_RATE]
    short = [samples[1].audio[: SAMPLE_RATE // 2], samples[2].audio / 100, np.sign(samples[3].audio[:20_000])]
    rows = [Row(audio) for audio in short]
    together = model.transcribe([rows[0], Row(long), rows[1], Row(long[:0]), rows[2]])
    assert together[::2] == [model.transcribe([row])[0] for row in rows]
    assert wer(samples[2].text, together[2].text) == 0


def test_zeros_or_hiss_around_an_utterance_change_only_its_times(model, samples):
    audio = samples[4].audio
    paddings = [(0, 0, 0), (1, 1, 0), (0.013, 0.4, 0), (1, 1, 1e-4), (0.6, 1, 2e-3)]
    plain, *others = (repaired(model, Row(padded(audio, *padding))) for padding in paddings)
    for (before_s, _, hiss), other in zip(paddings[1:], others, strict=True):
        assert wer(samples[4].text, other.text) == 0
        starts = [word.start - before_s for word in other.words]
        assert starts == pytest.approx([word.start for word in plain.words], abs=0.45 if hiss else 0.002)


def test_zeros_around_a_lone_word_never_change_it(model, speech):
    clips = speech("digits")[::3]
    plain = [repaired(model, Row(clip.audio)).text for clip in clips]
    assert all(plain)
    for padding in [(0, 0.5), (1, 1)]:
        assert [repaired(model, Row(padded(clip.audio, *padding))).text for clip in clips] == plain


def test_a_short_row_for_which_the_bare_model_says_nothing_gets_its_words(model, speech):
    clip = next(clip for clip in speech("read-hard") if "BEEN IN THE WORKHOUSE" in clip.text)
    assert "in the workhouse" in repaired(model, Row(clip.audio[24_000:44_500])).text


@pytest.mark.parametrize("samples", [0, 1, 319, 320, 16_000])
def test_silence_of_any_length_has_no_words(model, samples):
    rows = [Row(np.full(samples, level, np.float32)) for level in (0, 8 / 32768)]
    assert model.transcribe(rows) == [Transcript("")] * 2


@pytest.mark.parametrize(
    ("audio", "message"),
    [(np.full(8000, np.nan), "NaN"), (np.ones(int(MAX_AUDIO_S * SAMPLE_RATE) + 1), "past the limit of 35 s")],
)
def test_a_row_that_cannot_be_run_is_refused(model, audio, message):
    with pytest.raises(ValueError, match=message):
        model.transcribe([Row(audio.astype(np.float32))])


def test_a_warm_start_on_the_kernels_needs_no_torch(model):
    script = f"""
import sys
sys.modules["torch"] = None
from tutti_server.models.loading import load_model
load_model({DEFAULT_MODEL!r}, "cpu")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_faster_tempo_keeps_the_words_and_their_times(model, samples):
    usual, fast = model.transcribe([Row(samples[1].audio), Row(samples[1].audio, tempo=1.5)])
    assert wer(usual.text, fast.text) == 0
    assert [word.start for word in fast.words] == pytest.approx(
        [word.start for word in usual.words], abs=0.35
    )
