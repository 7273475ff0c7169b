"""Joins a row's tokens into words, and times them by where the decoder looked."""

import codecs
import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tutti_server.batcher.records import SAMPLE_RATE, Audio, Floats, TimedWord
from tutti_server.models.whisper.chinese import TRADITIONAL, in_script
from tutti_server.models.whisper.decoding import Token
from tutti_server.models.whisper.vocabulary import Vocabulary
from tutti_server.models.whisper.window import FRAME_SAMPLES

#: Written without spaces, so each token that completes a character stands for a word.
_UNSPACED = frozenset({"bo", "ja", "km", "lo", "my", "th", "yue", "zh", TRADITIONAL})
_SMOOTH_FRAMES = 7
#: Attention rests on the first frames, whatever they hold.
_RESTING_FRAMES = 3


class _Piece(NamedTuple):
    """Whole characters, and the tokens that wrote them."""

    text: str
    tokens: range

    @property
    def spoken(self) -> bool:
        return any(unicodedata.category(character)[0] in "LMN" for character in self.text)


def timed_words(
    tokens: Sequence[Token], language: str, vocabulary: Vocabulary, audio: Audio
) -> list[TimedWord]:
    """Each word keeps the space before it, if it has one."""
    pieces = _pieces([vocabulary.bytes_of(token.id) for token in tokens[:-1]])
    if not any(piece.spoken for piece in pieces):
        return []
    frames = first_frames(np.stack([token.attention for token in tokens], axis=1))
    row_s, count = len(audio) / SAMPLE_RATE, tokens[0].attention.shape[1]
    loudness = np.add.reduceat(np.abs(audio), np.arange(count) * FRAME_SAMPLES)
    groups, words = _groups(pieces, language in _UNSPACED), []
    texts = in_script(["".join(piece.text for piece in group) for group in groups], language)
    for group, text in zip(groups, texts, strict=True):
        # Punctuation lies in the pause, and says nothing of how the word was said.
        spoken = [index for piece in group if piece.spoken for index in piece.tokens]
        confidence = round(math.exp(min(tokens[index].log_probability for index in spoken)), 4)
        first = spoken[0]
        onset = _onset(tokens[first].attention * loudness, frames[first], frames[first + 1])
        edges = onset, frames[spoken[-1] + 1]
        start, end = (min(round(frame * FRAME_SAMPLES / SAMPLE_RATE, 3), row_s) for frame in edges)
        words.append(TimedWord(text, start, end, confidence))
    return words


def _onset(attention: Floats, start: int, end: int) -> int:
    """The path gives a token the silence before it too, where attention times loudness is faint."""
    first = max(start, _RESTING_FRAMES)
    gathered = attention[:, first:end].sum(0).cumsum()
    return first + int(np.searchsorted(gathered, gathered[-1] / 10)) if len(gathered) else start


def _pieces(written: Sequence[bytes]) -> list[_Piece]:
    """A token may hold part of a character. A character that is never completed is left out."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    pieces, first = [], 0
    for index, data in enumerate(written):
        if text := decoder.decode(data).replace("\N{REPLACEMENT CHARACTER}", ""):
            pieces.append(_Piece(text, range(first, index + 1)))
            first = index + 1
    return pieces


def _groups(pieces: Sequence[_Piece], unspaced: bool) -> list[list[_Piece]]:
    """Each group holds something spoken, with the punctuation around it."""
    groups: list[list[_Piece]] = [[]]
    for before, piece in zip([pieces[0], *pieces], pieces, strict=False):
        starts_word = piece.text[0].isspace() or (unspaced and _may_part(before.text[-1], piece.text[0]))
        if starts_word and any(earlier.spoken for earlier in groups[-1]):
            groups.append([])
        groups[-1].append(piece)
    if not any(piece.spoken for piece in groups[-1]):
        trailing = groups.pop()
        groups[-1] += trailing
    return groups


def _may_part(before: str, after: str) -> bool:
    """A mark or a closing sign stays with its letter, and a number or a Latin name stays whole."""
    kind = unicodedata.category(after)
    return (kind[0] in "LN" or kind in ("Ps", "Pi")) and not (before + after).isascii()


def first_frames(attention: Floats) -> list[int]:
    """From (heads, tokens, frames): where each token starts on the path that gathers most attention."""
    standard = (attention - attention.mean(1, keepdims=True)) / (attention.std(1, keepdims=True) + 1e-9)
    padded = np.pad(standard, ((0, 0), (0, 0), (_SMOOTH_FRAMES // 2,) * 2), mode="edge")
    gains = sum(
        np.sort(sliding_window_view(head, _SMOOTH_FRAMES, 1))[..., _SMOOTH_FRAMES // 2] for head in padded
    )
    sums = np.pad(np.cumsum(gains, axis=1, dtype=np.float64), ((0, 0), (1, 0)))
    # best[f] is the most that the tokens so far can gather from the frames before f.
    best, entries = np.zeros(sums.shape[1]), []
    for gathered in sums:
        entries.append(best - gathered)
        best = np.maximum.accumulate(entries[-1]) + gathered
    frames = [len(best) - 1]
    for entry in reversed(entries):
        frames.append(int(entry[: frames[-1] + 1].argmax()))
    return frames[:0:-1]
