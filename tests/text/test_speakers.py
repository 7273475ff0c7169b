"""Clustering, on made-up embeddings: a voice is a point, and its words scatter around it."""

import pickle
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from tutti.events import Word, main_speaker
from tutti_server.batcher.records import TimedWord
from tutti_server.text.speakers.labels import Speakers

VOICES = dict(zip("abcdefghijklmnop", np.eye(16, 64, dtype=np.float32), strict=True))
#: The first voice, raised.
VOICES["A"] = VOICES["a"] + VOICES["p"]
#: Much like the first voice.
VOICES["z"] = VOICES["a"] + 0.62 * VOICES["p"]
#: The first voice, in another room.
VOICES["r"] = VOICES["a"] + np.eye(64, dtype=np.float32)[-1]
#: Halfway between the first two.
VOICES["~"] = (VOICES["a"] + VOICES["b"]) / 2
WORD_S = 0.3


class Talk:
    def __init__(self, max_speakers=16, seed=0, keep_words=False, noise=0.1):
        self.speakers, self.rng = Speakers(max_speakers, keep_words), np.random.default_rng(seed)
        self.now, self.noise = 0.0, noise

    def final(self, voices, context=(), mark=""):
        """The labels for a final with one word for each letter. Its row may begin with other words."""
        heard = [
            TimedWord("word", n * WORD_S, (n + 1) * WORD_S, 1.0, embedding)
            for n, embedding in enumerate([*context, *map(self.embedding, voices)])
        ]
        words = [Word("word", self.now + w.start, self.now + w.end, 1.0) for w in heard[len(context) :]]
        words[-1:] = [replace(word, word=word.word + mark) for word in words[-1:]]
        labelled = self.speakers.label(words, heard, self.now)
        assert [replace(word, speaker=None) for word in labelled] == words
        self.now += len(heard) * WORD_S + 1
        return "".join(f"{word.speaker:x}" for word in labelled)

    def embedding(self, voice):
        return VOICES[voice] + self.rng.normal(0, self.noise, 64).astype(np.float32)


def test_labels_count_from_0_in_order_of_first_speech_and_a_voice_that_returns_has_its_own():
    talk = Talk()
    assert [talk.final(6 * voice) for voice in "cabca"] == [6 * label for label in "01201"]


def test_the_speaker_may_change_inside_a_final_with_no_pause():
    assert Talk().final("bbbbbbaaaaaaaaaabbbbb") == "000000111111111100000"


def test_a_known_voice_is_told_by_one_word():
    talk = Talk()
    talk.final("aaaaaaaabbbbbbbb")
    assert [talk.final(voice) for voice in "abba"] == list("0110")


def test_one_odd_word_gets_no_label_of_its_own():
    talk = Talk()
    assert [talk.final(voices) for voices in ("aaaaaaaa", "b", "aaaacaaaa")] == ["0" * 8, "0", "0" * 9]


def test_a_voice_first_taken_for_another_gets_its_own_label_once_it_says_more():
    talk = Talk()
    assert [talk.final(voices) for voices in ("aaaaaa", "bb", "bbbbbb", "aaa")] == [
        "000000",
        "00",
        "111111",
        "000",
    ]


@pytest.mark.parametrize("most", [1, 2, 3])
def test_no_more_labels_are_given_than_max_speakers(most):
    talk = Talk(most)
    labels = [talk.final(8 * voice) for voice in "abcdeab"]
    assert set("".join(labels)) == set("012"[:most])


def test_at_max_speakers_the_two_closest_voices_share_a_label_to_make_room_for_another():
    talk = Talk(2)
    assert [talk.final(20 * voice)[0] for voice in "aaAbaAb"] == list("0011001")


def test_the_words_of_a_rows_context_do_not_count():
    talk = Talk()
    talk.final("aaaaaaaabbbbbbbb")
    assert talk.final("aa", context=[None, *5 * [VOICES["b"]]]) == "00"


@pytest.mark.parametrize("embedding", [None, np.full(64, np.nan, np.float32)])
def test_words_with_no_usable_embedding_go_to_the_last_speaker_and_harm_no_others(embedding):
    talk = Talk()
    talk.final("aaaaaaaabbbbbbbb")
    [word] = talk.speakers.label([Word("so", 0, 1, 1.0)], [TimedWord("so", 0, 1, 1.0, embedding)], 0)
    assert (word.speaker, talk.final(""), talk.final("aaa")) == (1, "", "000")


def test_sixteen_voices_keep_their_labels_through_a_long_meeting_in_flat_memory():
    talk, sizes = Talk(), []
    for turn in range(400):
        label = turn if turn < 16 else talk.rng.integers(16)
        assert talk.final(10 * list(VOICES)[label]) == 10 * f"{label:x}"
        sizes.append(len(pickle.dumps(talk.speakers)))
    assert max(sizes[200:]) <= 1.05 * sizes[50]


@pytest.mark.parametrize("seed", range(3))
def test_two_like_voices_that_take_turns_come_apart_within_a_minute_and_wholly_at_the_end(seed):
    talk = Talk(seed=seed, keep_words=True)
    live = [talk.final(12 * voice, mark=".") for voice in 10 * "az"]
    assert live[12:] == 4 * [12 * "0", 12 * "1"]
    assert [label for _, label in talk.speakers.relabel()] == 10 * [0, 1]


def test_a_voice_that_moves_to_another_room_keeps_its_label_but_voices_that_take_turns_from_two_do_not():
    talk = Talk(keep_words=True)
    assert {talk.final(12 * voice) for voice in 10 * "a" + 10 * "r"} == {12 * "0"}
    assert talk.speakers.relabel() == [(0, 0)]
    talk = Talk()
    assert "".join(talk.final(12 * voice)[0] for voice in 5 * "ar").endswith(("0101", "1010"))


@pytest.mark.parametrize(("mark", "label"), [("?", "0"), (".", "1"), ("", "1")])
def test_a_word_that_could_be_either_voice_answers_a_question_and_otherwise_goes_on(mark, label):
    talk = Talk(noise=0)
    talk.final(12 * "a")
    talk.final(12 * "b", mark=mark)
    assert talk.final("~") == label


@pytest.mark.parametrize(("most", "labels"), [(16, [0, 1, 2, 1]), (1, [0])])
def test_the_last_labels_count_by_first_speech_and_change_between_words(most, labels):
    talk = Talk(most, keep_words=True)
    assert talk.speakers.relabel() == []
    for voices in (8 * "a", "c", 8 * "b", 8 * "c"):
        talk.final(voices)
    assert talk.speakers.relabel() == list(zip([0, 2.9, 4.2, 7.6], labels, strict=False))


def test_an_exclamation_in_a_long_recording_gets_no_label_at_the_end_but_a_sentence_does():
    for words, labels in ((5, {0}), (10, {0, 1})):
        talk = Talk(keep_words=True)
        for voices in (*10 * [20 * "a"], words * "b"):
            talk.final(voices)
        assert {label for _, label in talk.speakers.relabel()} == labels


def test_an_odd_phrase_that_a_voice_repeats_over_a_long_recording_does_not_add_up_to_a_person():
    talk = Talk(keep_words=True, noise=0.02)
    labels = {talk.final(voices)[0] for _ in range(20) for voices in (*4 * [40 * "a"], 3 * "A")}
    assert labels == {"0"} and talk.speakers.relabel() == [(0, 0)]


def test_kept_words_take_little_memory_and_thousands_are_labelled_again_alike():
    talk = Talk(keep_words=True)
    turns = [0, 1, 2, *talk.rng.integers(3, size=150)]
    for turn in turns:
        talk.final(30 * "abc"[turn])
    assert len(pickle.dumps(talk.speakers)) < 160 * 30 * len(turns)
    assert [label for _, label in talk.speakers.relabel()] == [turn for turn, _ in groupby(turns)]


@pytest.mark.parametrize(("labels", "main"), [([], None), ([None], None), ([0, 1, 1], 1), ([2, 0], 2)])
def test_a_finals_speaker_is_that_of_most_of_its_words(labels, main):
    assert main_speaker([Word("word", 0, 0, 1.0, label) for label in labels]) == main
