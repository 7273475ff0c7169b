import json
import shutil
import sys

import numpy as np
import pytest
import torch
from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC

from tests.models.families import alone_and_together, assert_timed, mixed_rows, two_sessions
from tests.wire import text_of, wer
from tutti_server.batcher.records import ModelError
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.common.ctc import best_path
from tutti_server.models.loading import load_model
from tutti_server.models.wav2vec2.hub import take_apart
from tutti_server.models.wav2vec2.network import Network

NAME = "facebook/wav2vec2-base-960h"


@pytest.fixture(scope="module")
def wav2vec2():
    return load_model(NAME, "cpu", threads=1)


def tiny(**more):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    return Wav2Vec2ForCTC(Wav2Vec2Config(conv_dim=[16] * 7, initializer_range=0.3, **sizes, **more)).eval()


@pytest.fixture
def folder(tmp_path):
    tiny().save_pretrained(tmp_path)
    for name in ("vocab.json", "preprocessor_config.json"):
        shutil.copy(Checkpoint(NAME).file(name), tmp_path)
    return tmp_path


async def test_two_sessions_share_a_batch_and_get_their_own_words(wav2vec2, samples):
    clips = [samples[1], samples[4]]
    for clip, finals in zip(
        clips, await two_sessions(wav2vec2, clips, ({"language": "en"}, {})), strict=True
    ):
        assert wer(clip.text, text_of(finals)) < 30
        assert text_of(finals).islower()
        assert_timed(finals[0])


def test_a_row_is_transcribed_as_if_alone(wav2vec2, samples):
    alone, together = alone_and_together(wav2vec2, mixed_rows(samples))
    assert alone == together
    assert wer(samples[4].text, together[2].text) < 10
    assert [transcript.text for transcript in together[3:]] == ["", ""]


@pytest.mark.parametrize("settings", [{}, {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}])
def test_packed_rows_score_as_single_rows_do_in_transformers(settings, samples):
    oracle, audios = tiny(**settings), [samples[1].audio[:16_000], samples[2].audio[:5_000]]
    inputs = [
        Wav2Vec2FeatureExtractor()(audio, sampling_rate=16_000, return_tensors="pt") for audio in audios
    ]
    with torch.inference_mode():
        expected = [oracle(**own).logits[0] for own in inputs]
    network = Network(take_apart(oracle, normalise=True), "cpu", 1, int8=False)
    torch.testing.assert_close(network.logits(audios), expected, atol=1e-3, rtol=0)


def test_a_token_is_doubled_only_across_a_blank():
    logits = 20 * np.eye(3, dtype=np.float32)[[1, 1, 0, 1, 2, 2, 0]]
    assert [run[:3] for run in best_path(logits, blank=0)] == [(1, 0, 2), (1, 3, 1), (2, 4, 2)]


@pytest.mark.parametrize(
    ("model_card", "languages"),
    [(None, set()), ("language: sv-SE", {"sv"}), ("language: [de]", {"de"}), ("language: [de, fr]", set())],
)
def test_a_folder_takes_only_the_one_language_that_its_model_card_names(folder, model_card, languages):
    if model_card:
        (folder / "README.md").write_text(f"---\n{model_card}\n---\n")
    assert load_model(str(folder), "cpu").info.languages == languages


def test_weights_in_the_older_format_give_the_same_words(folder, samples):
    rows = mixed_rows(samples)[1:2]
    expected = load_model(str(folder), "cpu", threads=1).transcribe(rows)
    (folder / "model.safetensors").unlink()
    torch.save(tiny().state_dict(), folder / "pytorch_model.bin")
    assert expected[0].words
    assert load_model(str(folder), "cpu", threads=1).transcribe(rows) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["Wav2Vec2ForPreTraining"]}, "has no CTC head"),
        ({"adapter_attn_dim": 16}, "has adapter_attn_dim 16"),
        ({"num_hidden_layers": 3}, "it lacks wav2vec2.encoder.layers.2"),
    ],
)
def test_a_checkpoint_that_would_run_wrongly_is_refused(folder, change, message):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        load_model(str(folder), "cpu")


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [
        (NAME, "transformers", "wav2vec2"),
        ("torchaudio.pipelines:WAV2VEC2_ASR_BASE_960H", "torchaudio", "torchaudio"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(name, library, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "tutti_server.models.wav2vec2.hub")
    with pytest.raises(ModelError, match=rf'needs {library}; .*pip install "\.\[{extra}\]"'):
        load_model(name, "cpu")
