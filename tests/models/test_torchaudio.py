"""The torchaudio extra. scripts/test-torchaudio makes an environment in which these run."""

from unittest.mock import patch

import pytest
import torch

from tests.models.families import alone_and_together, assert_timed, mixed_rows, two_sessions
from tests.wire import text_of, wer
from tutti_server.batcher.records import ModelError, Row
from tutti_server.models.loading import load_model
from tutti_server.models.wav2vec2 import pipelines
from tutti_server.models.wav2vec2.model import FRAME_S
from tutti_server.models.wav2vec2.network import Network

torchaudio = pytest.importorskip("torchaudio", reason="run scripts/test-torchaudio")

NAME = "torchaudio.pipelines:WAV2VEC2_ASR_BASE_960H"
BUNDLE = torchaudio.pipelines.WAV2VEC2_ASR_BASE_960H


@pytest.fixture(scope="module", autouse=True)
def no_downloads():
    with patch.object(torch.hub, "download_url_to_file", side_effect=OSError("no network")):
        yield


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """The real pipeline, which finds the hub's copy of the same model in its download cache."""
    from torchaudio.models.wav2vec2.utils import import_huggingface_model
    from transformers import Wav2Vec2ForCTC

    home = tmp_path_factory.mktemp("torch")
    (home / "hub/checkpoints").mkdir(parents=True)
    weights = import_huggingface_model(Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"))
    torch.save(weights.state_dict(), home / "hub/checkpoints" / BUNDLE._path)
    with patch.dict("os.environ", TORCH_HOME=str(home)):
        yield load_model(NAME, "cpu", threads=1)


async def test_two_sessions_share_a_batch_and_get_their_own_words(pipeline, samples):
    clips = [samples[1], samples[4]]
    for clip, finals in zip(
        clips, await two_sessions(pipeline, clips, ({"language": "en"}, {})), strict=True
    ):
        assert wer(clip.text, text_of(finals)) < 30
        assert_timed(finals[0])


def test_a_row_is_transcribed_as_if_alone(pipeline, samples):
    """M1"""
    alone, together = alone_and_together(pipeline, mixed_rows(samples))
    assert alone == together


def test_word_times_agree_with_forced_alignment_of_the_known_text(pipeline, samples):
    clip, labels = samples[4], BUNDLE.get_labels()
    with torch.inference_mode():
        scores = BUNDLE.get_model()(torch.from_numpy(clip.audio)[None])[0].log_softmax(2)
    targets = [labels.index(letter) for letter in clip.text.upper().rstrip(".").replace(" ", "|")]
    path, path_scores = torchaudio.functional.forced_align(scores, torch.tensor([targets]))
    spans = iter(torchaudio.functional.merge_tokens(path[0], path_scores[0]))
    words = pipeline.transcribe([Row(clip.audio)])[0].words
    for word, known in zip(words, clip.text.rstrip(".").split(), strict=True):
        letters = [next(spans) for _ in known]
        next(spans, None)
        assert word.start == pytest.approx(letters[0].start * FRAME_S, abs=0.05)
        assert word.end == pytest.approx(letters[-1].end * FRAME_S, abs=0.05)


@pytest.mark.parametrize(
    "bundle", ["WAV2VEC2_ASR_LARGE_LV60K_960H", "HUBERT_ASR_LARGE", "VOXPOPULI_ASR_BASE_10K_DE"]
)
def test_the_other_kinds_of_pipeline_score_as_in_torchaudio(bundle, samples, monkeypatch):
    """With two layers of random weights."""
    bundle = getattr(torchaudio.pipelines, bundle)
    torch.manual_seed(0)
    small = {"encoder_num_layers": 2, "encoder_embed_dim": 64, "encoder_ff_interm_features": 64}
    monkeypatch.setattr(bundle, "_params", bundle._params | small | {"encoder_num_heads": 4})
    weights = torchaudio.models.wav2vec2_model(**bundle._params).state_dict()
    monkeypatch.setattr(bundle, "_get_state_dict", lambda _: weights)
    audios = [samples[1].audio[:16_000], samples[2].audio[:5_000]]
    with torch.inference_mode():
        expected = [bundle.get_model()(torch.from_numpy(audio)[None])[0][0] for audio in audios]
    network = Network(pipelines.take_apart(bundle.get_model()), "cpu", 1, int8=False)
    torch.testing.assert_close(network.logits(audios), expected, atol=1e-4, rtol=0)


def test_an_unknown_pipeline_is_refused_with_the_known_ones():
    with pytest.raises(ModelError, match=r"no recognition pipeline 'MMS_FA'; use one of .*HUBERT_ASR_LARGE"):
        load_model("torchaudio.pipelines:MMS_FA", "cpu")


def test_a_failed_download_is_named_and_leaves_stdout_clean(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with pytest.raises(ModelError, match=r"weights of WAV2VEC2_ASR_BASE_960H .*no network.*TORCH_HOME"):
        load_model(NAME, "cpu")
    assert capsys.readouterr().out == ""
