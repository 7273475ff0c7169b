"""Speaker embeddings, from the real weights."""

import numpy as np
import pytest

from tests.models.tiny_parakeet import MEL_BINS, save_tiny_parakeet
from tutti_server.batcher.records import Row, TimedWord
from tutti_server.models.loading import load_model
from tutti_server.models.parakeet.voices import phrases


@pytest.fixture(scope="module")
def audios(samples):
    return [clip.audio[:40_000] for clip in samples[1:3]]


def embeddings(transcript):
    return [None if word.embedding is None else word.embedding.tolist() for word in transcript.words]


def test_embedding_leaves_the_words_as_they_are_and_the_batch_changes_no_bit(model, audios):
    plain = model.transcribe([Row(audio) for audio in audios])
    rows = [Row(audio, task="embed", words=each.words) for audio, each in zip(audios, plain, strict=True)]
    _, between, together = model.transcribe([rows[1], Row(audios[0]), rows[0]])
    [alone] = model.transcribe(rows[:1])
    assert plain[0] == between == together == alone
    assert embeddings(between) == [None] * len(between.words)
    assert embeddings(together) == embeddings(alone)
    assert np.isfinite(embeddings(alone)).all() and alone.words


@pytest.mark.parametrize("samples_in_row", [320, 5000, 16_000])
def test_words_of_no_length_at_a_rows_edges_or_in_silence_have_embeddings(model, samples_in_row):
    end_s = samples_in_row / 16_000
    words = tuple(TimedWord("a", time, time, 1.0) for time in (0, 0, end_s, end_s))
    [transcript] = model.transcribe([Row(np.zeros(samples_in_row, np.float32), task="embed", words=words)])
    assert np.isfinite(embeddings(transcript)).all()


def test_phrases_part_at_pauses_and_long_ones_at_a_sentences_end():
    texts = ["so", "we", "left.", "Did", "you", "all", "go", "home?", "Yes"]
    starts = [0.4 * n for n in range(8)] + [3.8]
    words = [TimedWord(text, start, start + 0.4, 1.0) for text, start in zip(texts, starts, strict=True)]
    assert list(phrases(words)) == [words[:3], words[3:8], words[8:]]


@pytest.mark.parametrize("kernels", ["", "torch"])
def test_another_checkpoint_embeds_no_speakers_but_its_early_blocks_are_right(kernels, tmp_path, monkeypatch):
    import torch

    monkeypatch.setenv("TUTTI_KERNELS", kernels)
    monkeypatch.setenv("TUTTI_CACHE", str(tmp_path / "cache"))
    oracle, outputs = save_tiny_parakeet(tmp_path).encoder, []
    oracle.layers[0].register_forward_hook(lambda layer, inputs, output: outputs.append(output[0].numpy()))
    # More than the C kernels take in one call.
    features = [np.random.default_rng(n).standard_normal((n, MEL_BINS), np.float32) for n in (2000, 33, 1700)]
    for mel in features:
        oracle(torch.from_numpy(mel)[None])
    tiny, expected = load_model(str(tmp_path), "cpu", 1), np.concatenate(outputs)
    errors = np.linalg.norm(tiny.network.hidden_states(features, 1) - expected, axis=1)
    assert (errors < 0.1 * np.linalg.norm(expected, axis=1)).all()
    assert not tiny.info.embeds_speakers
