"""The entity model: against transformers on random weights, and with its real ones."""

import numpy as np
import pytest

from tests.fakes import ToneModel
from tutti_server.batcher.records import ModelError
from tutti_server.models import loading
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.entities import network
from tutti_server.models.entities.model import EntityModel


@pytest.fixture(scope="module")
def real():
    return EntityModel(Checkpoint(loading.DEFAULT_ENTITY_MODEL), 1)


@pytest.mark.slow
@pytest.mark.parametrize(("has_kernels", "tolerance"), [(True, 0.03), (False, 0.001)])
def test_the_network_agrees_with_transformers(tmp_path, monkeypatch, has_kernels, tolerance):
    import torch
    from transformers import BertConfig, BertForTokenClassification

    monkeypatch.setenv("TUTTI_CACHE", str(tmp_path))
    if not has_kernels:
        monkeypatch.setattr(network, "_variant", lambda widths: None)
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = BertConfig(vocab_size=50, num_labels=5, initializer_range=0.1, **sizes)
    reference = BertForTokenClassification(config).eval()
    reference.save_pretrained(tmp_path)
    texts = [[1, 7, 9, 2], list(range(3, 30))]
    found = network.Bert(tmp_path / "model.safetensors", config.to_dict(), 1).probabilities(texts)
    for text, own in zip(texts, found, strict=True):
        expected = reference(torch.tensor([text])).logits[0].softmax(1).detach().numpy()
        np.testing.assert_allclose(own, expected, atol=tolerance)


def test_it_finds_people_and_places_with_or_without_capitals_whatever_shares_the_batch(real):
    texts = [
        ["And", "Oluwaseun", "says", "Acme", "Bank", "is", "in", "Ohio."],
        ["tell", "mary", "that", "it", "is", "in", "ohio"],
        [],
        ["\u200b", *["word"] * 300, "x" * 5000, "said", "Mary."],
    ]
    labels = real.label(texts)
    assert labels[0] == (None, "person", None, "organisation", "organisation", None, None, "place")
    assert labels[1] == (None, "person", None, None, None, None, "place")
    assert (list(map(len, labels)), labels[3][-1]) == (list(map(len, texts)), "person")
    assert labels[:2] == [real.label([text])[0] for text in texts[:2]]


def test_it_is_loaded_only_where_it_is_asked_for_or_has_been_downloaded(monkeypatch, tmp_path):
    model = ToneModel()
    assert loading.with_entities(model, "none", 1) is model
    monkeypatch.setattr(loading, "is_downloaded", lambda name, filename: False)
    assert loading.with_entities(model, "auto", 1) is model
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    with pytest.raises(ModelError, match="cannot find names; give --entity-model"):
        loading.with_entities(model, str(tmp_path), 1)
