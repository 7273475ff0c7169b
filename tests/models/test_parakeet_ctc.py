"""A tiny random checkpoint always runs. The real one is 2.4 GB, and runs with TUTTI_TEST_LARGE=1."""

import os
import shutil

import numpy as np
import pytest
import torch
from transformers import ParakeetCTCConfig, ParakeetForCTC

from tests.models.families import alone_and_together, assert_timed, mixed_rows, two_sessions
from tests.wire import text_of, wer
from tutti_server.batcher.records import Row
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.loading import load_model
from tutti_server.models.parakeet.features import log_mel

NAME = "nvidia/parakeet-ctc-0.6b"


@pytest.fixture(scope="module")
def oracle():
    torch.manual_seed(0)
    encoder = Checkpoint(NAME).config["encoder_config"] | {
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "num_hidden_layers": 2,
        "subsampling_conv_channels": 64,
        "initializer_range": 0.1,
    }
    return ParakeetForCTC(ParakeetCTCConfig(encoder_config=encoder)).eval()


@pytest.fixture(scope="module")
def tiny(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parakeet-ctc")
    oracle.save_pretrained(folder)
    for name in ("tokenizer.json", "README.md"):
        shutil.copy(Checkpoint(NAME).file(name), folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUTTI_CACHE", str(folder / "cache"))
        return load_model(str(folder), "cpu", threads=1)


def scores_in(oracle, audio):
    with torch.inference_mode():
        return oracle(torch.from_numpy(log_mel(audio, 80))[None]).logits[0].numpy()


def test_packed_rows_score_as_single_rows_do_in_transformers(tiny, oracle, samples):
    audios = [samples[1].audio, samples[2].audio[:9_000]]
    for audio, logits in zip(audios, tiny.logits(audios), strict=True):
        expected = scores_in(oracle, audio)
        assert logits.shape == expected.shape
        assert np.linalg.norm(logits - expected) < 0.1 * np.linalg.norm(expected)


def test_a_row_is_transcribed_as_if_alone(tiny, samples):
    alone, together = alone_and_together(tiny, mixed_rows(samples))
    assert alone == together
    assert [bool(transcript.text) for transcript in together] == [True, True, True, False, False]


async def test_two_sessions_share_a_batch_and_get_their_own_words(tiny, samples):
    clips = [samples[1], samples[4]]
    forwards, backwards = await two_sessions(tiny, clips), await two_sessions(tiny, clips[::-1])
    assert text_of(forwards[0]) == text_of(backwards[1]) != text_of(forwards[1]) == text_of(backwards[0])
    assert tiny.info.languages == {"en"}


@pytest.mark.skipif(not os.environ.get("TUTTI_TEST_LARGE"), reason="set TUTTI_TEST_LARGE=1 to fetch 2.4 GB")
async def test_the_real_weights_write_what_transformers_writes(samples):
    from transformers import AutoTokenizer

    model, clips = load_model(NAME, "cpu"), [samples[1], samples[4]]
    for clip, finals in zip(clips, await two_sessions(model, clips), strict=True):
        assert wer(clip.text, text_of(finals)) == 0
        assert_timed(finals[0])
    oracle = ParakeetForCTC.from_pretrained(NAME, dtype=torch.float32)
    expected = AutoTokenizer.from_pretrained(NAME).decode(scores_in(oracle, clips[0].audio).argmax(1))
    assert model.transcribe([Row(clips[0].audio)])[0].text == expected.strip()
