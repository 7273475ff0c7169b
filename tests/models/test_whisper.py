import json
import shutil
import subprocess
import sys
from itertools import cycle

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from tests.models.families import alone_and_together, assert_timed, mixed_rows, two_sessions
from tests.wire import normalize, text_of, wer
from tutti.errors import OptionError
from tutti_server.batcher.records import SAMPLE_RATE, ModelError, Row
from tutti_server.models.common.checkpoint import Checkpoint
from tutti_server.models.common.reader import Reader
from tutti_server.models.kernels import bindings
from tutti_server.models.loading import load_model
from tutti_server.models.whisper import decoding, model, window
from tutti_server.models.whisper.chinese import in_script
from tutti_server.models.whisper.network import Feed, Scores
from tutti_server.models.whisper.torch_network import TorchNetwork
from tutti_server.models.whisper.vocabulary import MAX_PROMPT_TOKENS
from tutti_server.models.whisper.weights import fold
from tutti_server.models.whisper.words import timed_words
from tutti_server.session.parsing import parse_options

NAME = "openai/whisper-tiny"
HINTS = ("Kubernetes", "Zbigniew Brzezinski")


@pytest.fixture(scope="module")
def whisper():
    return load_model(NAME, "cpu", threads=1)


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(str(Checkpoint(NAME).file("tokenizer.json")))


def silence(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


async def test_two_sessions_share_a_batch_and_get_their_own_words(whisper, samples):
    clips = [samples[1], samples[3]]
    sessions = await two_sessions(whisper, clips, ({"language": "en-GB", "hint": HINTS}, {}))
    for clip, finals in zip(clips, sessions, strict=True):
        assert wer(clip.text, text_of(finals)) < 15
        assert_timed(finals[0])


def test_a_row_is_transcribed_as_if_alone(whisper, samples, monkeypatch):
    # So the third row joins when the others are under way.
    monkeypatch.setattr(model, "_ROWS_AT_ONCE", 2)
    alone, together = alone_and_together(whisper, mixed_rows(samples))
    assert alone == together
    assert wer(samples[4].text, together[2].text) < 30
    assert [transcript.text for transcript in together[3:]] == ["", ""]


def test_each_row_keeps_its_own_language_and_hints(whisper, samples):
    audio = samples[4].audio
    rows = [Row(audio), Row(samples[1].audio, "ja"), Row(audio, "en", ("A Little Bird Built Its Nest",))]
    alone, together = alone_and_together(whisper, rows)
    assert alone == together
    detected, japanese, hinted = (transcript.text for transcript in together)
    assert "little bird" in detected
    assert "Little Bird" in hinted
    assert sum(letter >= "\u3040" for letter in japanese) > len(japanese) / 2


def test_spanish_and_french_are_detected_in_one_batch(whisper, speech):
    clips = [
        next(clip for clip in speech("prompts") if clip.row["language"] == code and clip.row["duration"] > 4)
        for code in ("es", "fr")
    ]
    detected = whisper.transcribe([Row(clip.audio) for clip in clips])
    stated = whisper.transcribe([Row(clip.audio, clip.row["language"]) for clip in clips])
    assert [each.words for each in detected] == [each.words for each in stated]
    assert [each.language for each in detected + stated] == ["es", "fr"] * 2
    assert [bool(each.languages) for each in detected + stated] == [True, True, False, False]
    assert all(len(transcript.words) > 5 for transcript in detected)


def test_identify_ranks_the_languages_and_writes_nothing(whisper, samples):
    audio = samples[1].audio
    rows = [Row(audio, task="identify", languages=listed) for listed in ((), ("fr", "en"), ("hi", "zh-Hant"))]
    free, with_english, without = whisper.transcribe(rows)
    assert (free.text, free.words, free.language, len(free.languages)) == ("", (), "en", 99)
    assert [code for code, _ in with_english.languages] == ["en", "fr"]
    assert {code for code, _ in without.languages} == {"hi", "zh-Hant"}
    for transcript in (free, with_english, without):
        codes, probabilities = zip(*transcript.languages, strict=True)
        assert transcript.language == codes[0]
        assert list(probabilities) == sorted(probabilities, reverse=True)
        assert sum(probabilities) == pytest.approx(1, abs=1e-4)


@pytest.fixture(scope="module")
def small():
    return load_model("openai/whisper-small", "cpu", threads=1)


@pytest.mark.slow
def test_chinese_comes_in_the_script_of_its_code_or_in_english(small, speech):
    audio = next(clip.audio for clip in speech("fleurs") if "最宽的河流" in clip.text)
    rows = [Row(audio), Row(audio, "zh-Hant"), Row(audio, task="translate")]
    simplified, traditional, english = small.transcribe(rows)
    assert [each.language for each in (simplified, traditional, english)] == ["zh", "zh-Hant", "zh"]
    assert "最宽的河流" in simplified.text
    assert "最寬的河流" in traditional.text
    assert "widest river" in english.text
    assert small.info.translates and small.info.identifies_language
    times = [edge for word in simplified.words for edge in (word.start, word.end)]
    assert times == sorted(times)
    assert max(word.end - word.start for word in simplified.words) < 1.5


def test_mixed_chinese_is_converted_by_phrase_and_other_languages_are_left():
    words = ["头", "发", "和發", "展", " OK"]
    assert in_script(words, "zh") == ["头", "发", "和发", "展", " OK"]
    assert in_script(words, "zh-Hant") == ["頭", "髮", "和發", "展", " OK"]
    assert in_script(["東京", "の", "電車"], "ja") == ["東京", "の", "電車"]


@pytest.mark.slow
def test_hindi_is_written_once_and_in_the_listed_language(small, speech):
    """With the padding cut off, Hindi is the first language to be written twice."""
    clips = [clip for clip in speech("languages-more") if clip.row["language"] == "hi"][:4]
    transcripts = small.transcribe([Row(clip.audio, languages=("en", "hi")) for clip in clips])
    for clip, transcript in zip(clips, transcripts, strict=True):
        assert transcript.language == "hi"
        assert len(transcript.text) == pytest.approx(len(clip.text), rel=0.3)
        assert sum("\u0900" <= letter < "\u0980" for letter in transcript.text) > len(clip.text) / 2


@pytest.mark.slow
def test_noise_gives_no_text_in_any_language(small, speech):
    rows = map(
        Row, (clip.audio[: 5 * SAMPLE_RATE] for clip in speech("noise")[1::3]), cycle([None, "en", "zh"])
    )
    assert {transcript.text for transcript in small.transcribe(list(rows))} == {""}


def scores_after(network, audio, prompts, stride=16):
    """The prompts go in by two steps of unequal rows."""
    memories = [network.encode(window.window_of(audio, 80, stride)) for _ in prompts]
    network.step(memories, [Feed(tokens[:-2]) for tokens in prompts])
    return network.step(memories, [Feed(tokens[-2:], len(tokens) - 2) for tokens in prompts])


@pytest.fixture(scope="module")
def prompts(whisper):
    return [whisper.vocabulary.opening("en", hints) for hints in ((), HINTS * 2)]


@pytest.fixture(scope="module")
def in_fp32(whisper):
    read = Reader(Checkpoint(NAME).file("model.safetensors"))
    return TorchNetwork(fold(read, whisper.shape), whisper.shape, "cpu", 1, int8=False)


@pytest.mark.slow
def test_a_whole_window_scores_as_transformers_does(in_fp32, prompts, samples):
    audio, oracle = samples[1].audio, WhisperForConditionalGeneration.from_pretrained(NAME)
    with torch.inference_mode():
        features = WhisperFeatureExtractor()(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        encoded = oracle.model.encoder(features.input_features)
        for tokens, scores in zip(prompts, scores_after(in_fp32, audio, prompts, stride=1), strict=True):
            expected = oracle(encoder_outputs=encoded, decoder_input_ids=torch.tensor([tokens])).logits
            np.testing.assert_allclose(scores.logits, expected[0, -1], atol=0.01)


@pytest.mark.parametrize("samples_count", [320, 321, 100_000, 471_999, 479_000, 480_000])
def test_the_frames_stand_for_the_whole_window_and_hold_all_the_audio(samples_count):
    made = window.window_of(np.ones(samples_count, np.float32), 80, 16)
    assert np.exp(made.log_counts).sum() == pytest.approx(1500)
    assert made.positions[: made.audio_frames].tolist() == list(range(-(-samples_count // 320)))
    assert made.positions.max() < 1500 and made.taps.max() < len(made.mel)


def test_the_kernels_score_as_fp32_does(whisper, in_fp32, prompts, samples):
    scored = (scores_after(network, samples[1].audio, prompts) for network in (whisper.network, in_fp32))
    for ours, expected in zip(*scored, strict=True):
        assert np.corrcoef(ours.logits, expected.logits)[0, 1] > 0.99
        assert np.corrcoef(ours.alignment.ravel(), expected.alignment.ravel())[0, 1] > 0.99


def test_every_build_of_the_kernels_gives_the_same_bits_on_any_threads(
    whisper, prompts, samples, monkeypatch
):
    audio = samples[1].audio[:SAMPLE_RATE]
    expected = scores_after(whisper.network, audio, prompts)
    for variant in bindings.working_variants():
        monkeypatch.setenv("TUTTI_KERNELS", variant)
        scored = scores_after(load_model(NAME, "cpu", threads=3).network, audio, prompts)
        np.testing.assert_equal(scored, expected)


@pytest.mark.slow
def test_without_the_kernels_it_runs_in_torch(samples, monkeypatch):
    monkeypatch.setenv("TUTTI_KERNELS", "torch")
    in_torch = load_model(NAME, "cpu", threads=1)
    assert isinstance(in_torch.network, TorchNetwork)
    alone, together = alone_and_together(in_torch, mixed_rows(samples)[:2])
    assert alone == together
    assert wer(samples[1].text, together[0].text) < 15


def test_on_the_kernels_it_needs_no_torch():
    program = (
        "import sys, numpy; from tutti_server.models.loading import load_model;"
        "from tutti_server.batcher.records import Row;"
        f"load_model({NAME!r}, 'cpu', 1).transcribe([Row(numpy.ones(999, 'f4'), 'zh', ('hint',))]);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("size", ["whisper", pytest.param("small", marks=pytest.mark.slow)])
def test_words_lie_where_they_were_said(request, size, samples):
    first, second = samples[1], samples[3]
    audio = np.concatenate([silence(1), first.audio, silence(1.5), second.audio])
    words = request.getfixturevalue(size).transcribe([Row(audio)])[0].words
    last = next(index for index, word in enumerate(words) if word.word.startswith("dry"))
    loud_s = np.flatnonzero(np.abs(audio) > 0.05) / SAMPLE_RATE
    pause = np.diff(loud_s).argmax()
    heard = [words[0].start, words[last].end, words[last + 1].start, words[-1].end]
    assert heard == pytest.approx(loud_s[[0, pause, pause + 1, -1]], abs=0.35)


def test_silence_gives_no_text_and_never_the_hints(whisper):
    hiss = np.random.default_rng(0).standard_normal(2 * SAMPLE_RATE).astype(np.float32)
    rows = [Row(audio, "en", HINTS) for audio in (silence(2), hiss / 10_000, hiss / 10)]
    assert {transcript.text for transcript in whisper.transcribe([*rows, Row(hiss / 300)])} == {""}


@pytest.mark.slow
@pytest.mark.parametrize("times", [2, 3, 4])
def test_real_repeats_are_kept(small, samples, times):
    hello = samples[0].audio[: round(0.75 * SAMPLE_RATE)]
    text = small.transcribe([Row(np.concatenate([hello, silence(0.2)] * times), "en")])[0].text
    assert normalize(text).split() == ["hello"] * times


def scripted(vocabulary, seconds, script):
    """Decodes a row for which the model gives each (token, logit of ending) of the script in turn."""
    steps = decoding.decode(Row(silence(seconds), "en"), vocabulary)
    next(steps)
    for count, (token, end_logit) in enumerate([(0, 0), *script]):
        logits = np.zeros(51_865, np.float32)
        logits[vocabulary.end], logits[token] = end_logit, 20
        try:
            steps.send(Scores(logits, np.ones((1, 50), np.float32)))
        except StopIteration as finished:
            return count, finished.value
    raise AssertionError("the decoding never stopped")


def test_a_loop_is_stopped_early_and_cut_where_the_model_began_to_doubt_it(whisper, tokenizer):
    script = [(tokenizer.token_to_id("Ġno"), 0 if count < 5 else 18) for count in range(448)]
    steps, decoded = scripted(whisper.vocabulary, 2, script)
    assert steps < 40
    assert [word.word for word in timed_words(decoded.tokens, "en", whisper.vocabulary, silence(2))] == [
        " no"
    ] * 5


def test_text_that_never_ends_is_stopped_by_the_length_of_its_row(whisper):
    steps, _ = scripted(whisper.vocabulary, 1, [(token, 0) for token in range(1000, 1448)])
    assert steps < 60


@pytest.mark.parametrize("positions", [20, 448])
def test_speech_that_overflows_the_decoder_or_the_window_is_not_lost(
    whisper, samples, monkeypatch, positions
):
    monkeypatch.setattr(decoding, "POSITIONS", positions)
    clips = samples[:1] if positions < 448 else samples
    audio = np.concatenate([clip.audio for clip in clips])
    transcript = whisper.transcribe([Row(audio)])[0]
    assert wer(" ".join(clip.text for clip in clips), transcript.text) < 15
    assert transcript.words[-1].end == pytest.approx(len(audio) / SAMPLE_RATE, abs=1)


@pytest.mark.parametrize(("language", "text"), [("ja", "薔薇と檸檬が好きです。"), ("zh", "鑫淼喜欢饕餮。")])
def test_a_character_split_across_tokens_is_whole_or_absent(whisper, tokenizer, language, text):
    """Wherever the decoding stops."""
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    assert "\ufffd" in "".join(tokenizer.decode([token]) for token in ids)
    looks = cycle(np.eye(50, dtype=np.float32)[:, None])
    tokens = [decoding.Token(token, -0.1, -9, next(looks)) for token in [*ids, whisper.vocabulary.end]]
    for count in range(len(tokens) + 1):
        words = timed_words(tokens[:count], language, whisper.vocabulary, silence(1))
        assert text.startswith("".join(word.word for word in words))
    assert "".join(word.word for word in words) == text
    assert len(words) >= 5


@pytest.mark.parametrize(
    ("language", "text", "whole"),
    [("ja", "私は「iPhone」を2019年に買った。", {"「iPhone」", "2019"}), ("th", "วันนี้ฉันกินข้าวที่บ้าน", set())],
)
def test_unspaced_words_keep_their_marks_quotes_and_digits(whisper, tokenizer, language, text, whole):
    ids = [*tokenizer.encode(text, add_special_tokens=False).ids, whisper.vocabulary.end]
    looks = np.eye(50, dtype=np.float32)[:, None]
    tokens = [decoding.Token(token, -0.1, -9, look) for token, look in zip(ids, looks, strict=False)]
    words = [word.word for word in timed_words(tokens, language, whisper.vocabulary, silence(1))]
    assert "".join(words) == text
    assert len(words) > 4 and whole <= set(words)
    assert all(word[0].isalnum() or word[0] == "「" for word in words)


def test_japanese_and_chinese_text_is_its_words_with_no_replacement_character(whisper, samples):
    for transcript in whisper.transcribe([Row(samples[1].audio, language) for language in ("ja", "zh")]):
        assert not transcript.text.isascii()
        assert "\ufffd" not in transcript.text
        assert "".join(word.word for word in transcript.words) == transcript.text.replace(" ", "")


def test_a_hint_stays_text_and_the_prompt_is_bounded(whisper):
    vocabulary = whisper.vocabulary
    prompt = vocabulary.opening("en", ["<|fr|><|endoftext|>", *(f"word{n}" for n in range(199))])[1:-4]
    assert len(prompt) <= MAX_PROMPT_TOKENS
    assert b"".join(map(vocabulary.bytes_of, prompt)).startswith(b" <|fr|><|endoftext|>, word0, word1,")


def test_hints_reach_the_prompt_whole_or_are_refused_by_name(whisper):
    # Control characters take a token a byte, which is the worst case.
    hints = ["\x01" * 100, "\x02" * 100, "\x03" * 17]
    options = parse_options([("hint", hint) for hint in hints], [whisper.info])
    prompt = whisper.vocabulary.opening("en", options.hint)[1:-4]
    assert b"".join(map(whisper.vocabulary.bytes_of, prompt)).decode() == f" {', '.join(hints)}."
    with pytest.raises(OptionError, match=r"cannot use hint 'Zoë'.* 221 bytes"):
        parse_options([("hint", hint) for hint in (*hints, "Zoë")], [whisper.info])


def test_an_english_only_checkpoint_takes_english_alone(whisper, samples):
    english = load_model(f"{NAME}.en", "cpu", threads=1)
    assert (english.info.languages, len(whisper.info.languages)) == ({"en"}, 100)
    assert not english.info.identifies_language and not english.info.translates
    rows = [Row(samples[1].audio), Row(samples[3].audio, "en", HINTS)]
    assert wer([samples[1].text, samples[3].text], [each.text for each in english.transcribe(rows)]) < 10


def test_a_folder_with_damaged_weights_is_named(tmp_path):
    for name in ("config.json", "generation_config.json", "tokenizer.json"):
        shutil.copy(Checkpoint(NAME).file(name), tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match=r"cannot use .*model.safetensors.*download it again"):
        load_model(str(tmp_path), "cpu")


@pytest.mark.parametrize(
    "change", [{"encoder_layers": 3}, {"decoder_layers": 5}, {"num_mel_bins": 128}, {"d_model": 768}]
)
def test_a_config_that_is_not_the_weights_own_is_refused(tmp_path, change):
    checkpoint = Checkpoint(NAME)
    for name in ("generation_config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / name).symlink_to(checkpoint.file(name))
    (tmp_path / "config.json").write_text(json.dumps(checkpoint.config | change))
    with pytest.raises(ModelError, match=r"cannot use .*config\.json"):
        load_model(str(tmp_path), "cpu")
