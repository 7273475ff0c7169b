import shutil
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
from tutti_server.models.loading import load_model
from tutti_server.models.whisper import decoding
from tutti_server.models.whisper.network import Feed, Network, Scores
from tutti_server.models.whisper.vocabulary import MAX_PROMPT_TOKENS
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


def test_a_row_is_transcribed_as_if_alone(whisper, samples):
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
    assert detected == whisper.transcribe([Row(clip.audio, clip.row["language"]) for clip in clips])
    assert all(len(transcript.words) > 5 for transcript in detected)


def test_packed_steps_score_as_transformers_does(whisper, samples):
    checkpoint, audio = Checkpoint(NAME), samples[1].audio
    openings = [whisper.vocabulary.opening("en", hints) for hints in ((), HINTS)]
    oracle = WhisperForConditionalGeneration.from_pretrained(NAME)
    network = Network(Reader(checkpoint.file("model.safetensors")), checkpoint.config, "cpu", int8=False)
    with torch.inference_mode():
        memories = [network.listen(audio) for _ in openings]
        network.step(memories, [Feed(tokens[:-1]) for tokens in openings])
        scored = network.step(memories, [Feed(tokens[-1:], len(tokens) - 1) for tokens in openings])
        features = WhisperFeatureExtractor()(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        encoded = oracle.model.encoder(features.input_features)
        for tokens, scores in zip(openings, scored, strict=True):
            expected = oracle(encoder_outputs=encoded, decoder_input_ids=torch.tensor([tokens])).logits
            np.testing.assert_allclose(scores.logits, expected[0, -1], atol=0.01)


def test_words_lie_where_they_were_said(whisper, samples):
    first, second = samples[1], samples[3]
    audio = np.concatenate([silence(1), first.audio, silence(1.5), second.audio])
    words = whisper.transcribe([Row(audio)])[0].words
    last = next(index for index, word in enumerate(words) if word.word.startswith("dry"))
    loud_s = np.flatnonzero(np.abs(audio) > 0.05) / SAMPLE_RATE
    pause = np.diff(loud_s).argmax()
    heard = [words[0].start, words[last].end, words[last + 1].start, words[-1].end]
    assert heard == pytest.approx(loud_s[[0, pause, pause + 1, -1]], abs=0.35)


def test_silence_gives_no_text_and_never_the_hints(whisper):
    hiss = np.random.default_rng(0).standard_normal(2 * SAMPLE_RATE).astype(np.float32)
    rows = [Row(audio, "en", HINTS) for audio in (silence(2), hiss / 10_000, hiss / 10)]
    assert {transcript.text for transcript in whisper.transcribe([*rows, Row(hiss / 300)])} == {""}


def test_real_repeats_are_kept(whisper, samples):
    hello = samples[0].audio[: round(0.75 * SAMPLE_RATE)]
    text = whisper.transcribe([Row(np.concatenate([hello, silence(0.2)] * 3), "en")])[0].text
    assert normalize(text).split() == ["hello"] * 3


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
    assert [word.word for word in timed_words(decoded, whisper.vocabulary, 2)] == [" no"] * 5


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
        words = timed_words(decoding.Decoded(tokens[:count], language), whisper.vocabulary, 1)
        assert text.startswith("".join(word.word for word in words))
    assert "".join(word.word for word in words) == text
    assert len(words) >= 5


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
    options = parse_options([("hint", hint) for hint in hints], whisper.info)
    prompt = whisper.vocabulary.opening("en", options.hint)[1:-4]
    assert b"".join(map(whisper.vocabulary.bytes_of, prompt)).decode() == f" {', '.join(hints)}."
    with pytest.raises(OptionError, match=r"cannot use hint 'Zoë'.* 221 bytes"):
        parse_options([("hint", hint) for hint in (*hints, "Zoë")], whisper.info)


def test_an_english_only_checkpoint_takes_english_alone(whisper, samples):
    english = load_model(f"{NAME}.en", "cpu", threads=1)
    assert (english.info.languages, len(whisper.info.languages)) == ({"en"}, 99)
    rows = [Row(samples[1].audio), Row(samples[3].audio, "en", HINTS)]
    assert wer([samples[1].text, samples[3].text], [each.text for each in english.transcribe(rows)]) < 10


def test_a_folder_with_damaged_weights_is_named(tmp_path):
    for name in ("config.json", "generation_config.json", "tokenizer.json"):
        shutil.copy(Checkpoint(NAME).file(name), tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match=r"cannot use .*model.safetensors.*download it again"):
        load_model(str(tmp_path), "cpu")
