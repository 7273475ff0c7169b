"""Every CPU back end against `transformers`, on a small random model."""

import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import ParakeetFeatureExtractor

from tests.built import LIBRARIES
from tests.models.tiny_parakeet import BLANK, MEL_BINS, save_tiny_parakeet
from tutti_server.batcher.records import ModelError, Row
from tutti_server.models.common import int8
from tutti_server.models.common.cache import aligned_copy
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.common.reader import Reader
from tutti_server.models.kernels import bindings
from tutti_server.models.loading import load_model
from tutti_server.models.parakeet.backends.loading import read_shape
from tutti_server.models.parakeet.backends.torch_network import TorchNetwork
from tutti_server.models.parakeet.features import at_tempo, log_mel
from tutti_server.models.parakeet.network import KEEP_STATE
from tutti_server.models.parakeet.shape import MAX_FRAMES, encoder_frames
from tutti_server.models.parakeet.weights import fold

BACK_ENDS = [*bindings.VARIANTS, "torch-onednn", "torch-portable"]
PLAINEST = bindings.VARIANTS[-1]
#: Around the edges of a tile, a panel and each halving, and the longest row.
MEL_FRAMES = [2, 7, 8, 9, 41, 50, 127, 130, 264, 8 * MAX_FRAMES]
TOKENS = [BLANK, 3, 40, 3, 17]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUTTI_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TUTTI_KERNELS", raising=False)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        yield folder, save_tiny_parakeet(folder)
        torch.set_num_threads(threads)


@pytest.fixture
def load(saved, monkeypatch):
    def load(back_end, threads=1):
        if back_end in bindings.VARIANTS:
            skip_unless_usable(back_end)
        elif back_end == "torch-portable":
            monkeypatch.setattr(int8, "onednn_works", lambda: False)
        elif not int8.onednn_works():
            pytest.skip("this torch has no working int8 operators")
        monkeypatch.setenv("TUTTI_KERNELS", back_end if back_end in bindings.VARIANTS else "torch")
        model = load_model(str(saved[0]), "cpu", threads)
        assert model.network.kernels == back_end
        return model

    return load


def skip_unless_usable(variant):
    if f"_{variant.replace('-', '_')}" not in LIBRARIES:
        pytest.skip(f"setup.py does not build {variant} on this platform")
    try:
        bindings.library(variant)
    except OSError as error:
        if "this CPU lacks" not in str(error):
            raise
        pytest.skip(f"{variant}: {error}")


def random_features(lengths):
    return [np.random.default_rng(n).standard_normal((n, MEL_BINS), np.float32) for n in lengths]


@pytest.fixture(scope="module")
def expected(saved):
    """For each of `MEL_FRAMES`: the encoder's frames, and the last one's logits after each of `TOKENS`."""
    tokens = torch.tensor([TOKENS])
    outputs = [
        saved[1](torch.from_numpy(mel)[None], decoder_input_ids=tokens) for mel in random_features(MEL_FRAMES)
    ]
    return [(output.pooler_output[0].numpy(), output.logits[0, -1].numpy()) for output in outputs]


def run(network, features):
    """What `expected` holds, from one batch."""
    encoded = network.encode(features)
    ends = np.cumsum([encoder_frames(len(mel)) for mel in features])
    stepper, logits = network.stepper(encoded, len(features)), []
    for token in TOKENS:
        stepper.step([(row, 0, token) for row in range(len(features))])
        scores, choices = stepper.step([(row, end - 1, KEEP_STATE) for row, end in enumerate(ends.tolist())])
        for line, choice in zip(scores, choices, strict=True):
            if np.isfinite(line).all():
                tokens, durations = np.split(line, [BLANK + 1])
                probability = 1 / np.exp(tokens - tokens.max()).sum()
                assert choice == pytest.approx((tokens.argmax(), probability, durations.argmax()), rel=1e-4)
        logits.append(scores.copy())
    return list(zip(np.split(encoded, ends[:-1]), np.stack(logits, 1), strict=True))


def worst_error(results, expected):
    """Of any one frame or line of logits, as a share of its length."""
    return max(
        (np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max()
        for row in zip(results, expected, strict=True)
        for ours, theirs in zip(*row, strict=True)
    )


def bits(results):
    return [[array.tobytes() for array in row] for row in results]


@pytest.mark.parametrize("bins", [80, 128])
def test_features_match_the_oracle(hello, bins):
    audio = hello.audio[:40_123]
    theirs = ParakeetFeatureExtractor(bins)(audio, sampling_rate=16_000, return_tensors="np")
    frames = theirs["input_features"][theirs["attention_mask"].astype(bool)]
    np.testing.assert_allclose(log_mel(audio, bins), frames, atol=2e-3)


@pytest.mark.parametrize("tempo", [1.1, 1.15, 1.3, 1.4, 1.7, 2])
def test_any_length_can_be_played_at_any_tempo(tempo):
    for frames in range(2, 1000):
        faster = at_tempo(np.arange(frames, dtype=np.float32)[:, None], tempo)[:, 0]
        np.testing.assert_allclose(faster, np.arange(len(faster)) * tempo, rtol=1e-5)
        assert abs(len(faster) - frames / tempo) <= 1


def test_the_folded_weights_in_fp32_match_the_oracle(saved, expected):
    shape = read_shape(Checkpoint(str(saved[0])))
    folded = fold(saved[0] / "model.safetensors", shape)
    network = TorchNetwork({name: torch.from_numpy(array) for name, array in folded}, shape, 1)
    assert worst_error(run(network, random_features(MEL_FRAMES)), expected) < 1e-4


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_int8_stays_near_the_oracle_at_every_frame(load, expected, back_end):
    assert worst_error(run(load(back_end).network, random_features(MEL_FRAMES)), expected) < 0.06


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_no_neighbour_or_thread_count_changes_a_bit_of_a_row(load, back_end):
    features = random_features(MEL_FRAMES[:-1])
    alone = load(back_end).network
    expected = [bits(run(alone, [mel]))[0] for mel in features]
    poison = np.full((300, MEL_BINS), np.nan, np.float32)
    for threads in (1, 3):
        network = load(back_end, threads).network
        assert bits(run(network, [poison, *features[::-1], features[5] * 1e4]))[-2:0:-1] == expected


@pytest.mark.parametrize("variant", bindings.VARIANTS)
@pytest.mark.parametrize("before", [1, 3, 16, 21, 39])
def test_frames_behind_a_cache_of_the_earlier_ones_get_the_bits_of_the_whole_row(load, variant, before):
    model = load(variant)
    network, blocks = model.network, range(model.shape.layers)
    whole = network.embed_frames(random_features([8 * 40]))
    tail = aligned_copy(whole[before:])
    lines = np.full((len(blocks), 45, 3 * model.shape.width), np.nan, np.float32)
    network.run_blocks(whole, [40], blocks, [(lines, 0)])
    assert np.array_equal(whole, network.hidden_states(random_features([8 * 40]), len(blocks)))
    lines[:, before:] = np.nan
    network.run_blocks(tail, [len(tail)], blocks, [(lines, before)])
    assert np.array_equal(tail, whole[before:])
    with pytest.raises(ValueError, match="no room"):
        network.run_blocks(whole, [40], blocks, [(lines, 6)])


def test_every_build_of_the_kernels_gives_the_same_bits(load):
    skip_unless_usable(PLAINEST)
    features = random_features(MEL_FRAMES)
    first, *others = [bits(run(load(variant).network, features)) for variant in bindings.working_variants()]
    assert all(other == first for other in others)


@pytest.mark.parametrize("back_end", BACK_ENDS[:-1])
def test_threads_that_share_a_model_get_what_one_thread_gets(load, samples, back_end):
    model = load(back_end, threads=2)
    batches = [[Row(clip.audio[:8000]) for clip in samples[start : start + 2]] for start in range(4)]
    expected = [model.transcribe(batch) for batch in batches]
    assert all(transcript.text for batch in expected for transcript in batch)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.transcribe, batches * 2)) == expected * 2


def test_a_thread_that_ends_takes_its_helpers_with_it(load, hello):
    process = pytest.importorskip("psutil").Process()
    model = load(PLAINEST, threads=4)
    helpers = set()

    def work():
        before = {thread.id for thread in process.threads()}
        model.transcribe([Row(hello.audio)])
        helpers.update({thread.id for thread in process.threads()} - before)

    worker = threading.Thread(target=work)
    worker.start()
    worker.join()
    assert len(helpers) >= 3
    assert len(helpers & {thread.id for thread in process.threads()}) <= len(helpers) - 3


@pytest.mark.parametrize("variant", bindings.VARIANTS)
def test_no_input_makes_the_integer_sums_saturate(variant):
    skip_unless_usable(variant)
    # Lines that the rotation turns into the worst cases: all alike, one spike, one pair, one full span.
    rotated = np.zeros((8, 512), np.float32)
    rotated[0], rotated[1, 0], rotated[2, :2], rotated[3, :64] = 1, 1, 1, 1
    rotated[4, :64:4], rotated[5, :8], rotated[6, :4], rotated[7, ::2] = 1, 1, 1, 1
    hadamard = np.ones((1, 1), np.float32)
    while len(hadamard) < 512:
        hadamard = np.block([[hadamard, hadamard], [hadamard, -hadamard]])
    team, zeros = bindings.Team(bindings.library(variant), 1), np.zeros(16, np.float32)
    signs = bindings.pack(team.kernels, "x", rotated, zeros[:8])["x.signs"]
    lines = np.vstack([rotated, -rotated]) @ hadamard * signs
    arrays = bindings.pack(team.kernels, "x", lines, zeros)
    product = team.multiply(bindings.bind(arrays, "x"), lines)[:, :16]
    np.testing.assert_allclose(product, lines @ lines.T, rtol=0.04, atol=1)


@pytest.mark.skipif(
    sys.platform not in ("linux", "darwin") or not shutil.which("cc"),
    reason="the kernels cannot be built here",
)
def test_installing_with_a_compiler_builds_the_kernels():
    assert bindings.find_spec(f"{bindings.__package__}._{PLAINEST.replace('-', '_')}")


def test_without_the_kernels_the_model_runs_in_torch_and_says_so(saved, monkeypatch, caplog, hello):
    monkeypatch.setattr(bindings, "find_spec", lambda name: name == "torch" or None)
    monkeypatch.setattr(bindings, "library", bindings.library.__wrapped__)
    model = load_model(str(saved[0]), "cpu", 1)
    assert model.network.kernels.startswith("torch")
    assert model.transcribe([Row(hello.audio[:16_000])])[0].text
    assert "C compiler" in caplog.text


def test_with_neither_kernels_nor_torch_both_ways_out_are_named(saved, monkeypatch):
    monkeypatch.setattr(bindings, "find_spec", lambda name: None)
    monkeypatch.setattr(bindings, "library", bindings.library.__wrapped__)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModelError, match=r"install a C compiler.*pip install .*\[server\]"):
        load_model(str(saved[0]), "cpu", 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_weights_of_any_float_type_are_read_as_torch_reads_them(tmp_path, dtype):
    tensors = {"a": torch.randn(3, 5).to(dtype), "b": torch.randn(7).to(dtype)}
    save_file(tensors, tmp_path / "weights")
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(Reader(tmp_path / "weights")(name), tensor.float().numpy(), strict=True)


def test_kernels_that_compute_wrongly_are_not_used(saved, monkeypatch, caplog):
    skip_unless_usable(PLAINEST)
    multiply = bindings.Team.multiply
    monkeypatch.setattr(bindings.Team, "multiply", lambda *arguments: multiply(*arguments).clip(-200, 200))
    monkeypatch.setattr(bindings, "library", bindings.library.__wrapped__)
    assert load_model(str(saved[0]), "cpu", 1).network.kernels.startswith("torch")
    assert "disagree with fp32" in caplog.text


@pytest.mark.parametrize("fault", ["missing", "saturating"])
def test_torch_operators_that_are_missing_or_wrong_are_not_used(monkeypatch, fault):
    def product(matrix):
        if fault == "missing":
            return torch.ops.onednn.no_such_operator
        return lambda x: (x @ matrix.float().T).clamp(-32768, 32767)

    monkeypatch.setattr(int8, "onednn_product", product)
    assert not int8.onednn_works.__wrapped__()


def test_unknown_kernels_are_refused_with_the_choices(saved, monkeypatch):
    monkeypatch.setenv("TUTTI_KERNELS", "avx9")
    with pytest.raises(ModelError, match=r"TUTTI_KERNELS=avx9 .* torch"):
        load_model(str(saved[0]), "cpu")


@pytest.mark.parametrize(
    "change",
    [
        {"hidden_size": 256},
        {"num_hidden_layers": 1},
        {"num_hidden_layers": 3},
        {"num_mel_bins": 128},
        {"conv_kernel_size": 31},
        {"hidden_act": "gelu"},
    ],
)
def test_a_config_that_is_not_the_weights_own_is_refused(saved, tmp_path, change):
    shutil.copytree(saved[0], tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    config["encoder_config"].update(change)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match=r"config\.json"):
        load_model(str(tmp_path), "cpu")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_file_that_is_cut_short_or_missing_is_named(saved, tmp_path, name):
    shutil.copytree(saved[0], tmp_path, dirs_exist_ok=True)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(ModelError, match=f"{name}.*download it again"):
        load_model(str(tmp_path), "cpu")
    (tmp_path / name).unlink()
    with pytest.raises(ModelError, match=f"has no {name}"):
        load_model(str(tmp_path), "cpu")
