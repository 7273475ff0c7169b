"""Prepares a row's audio, so that its padding and its bandwidth cost no words.

Parakeet normalises each mel bin over the whole row, so padding rescales the speech, and some framings of
a short row make it emit nothing at all.
"""

from dataclasses import replace

import numpy as np

from tutti_server.batcher.records import SAMPLE_RATE, Audio, Floats, Row, TimedWord, Transcript
from tutti_server.recognition.records import Steps

#: No model makes a word of less.
MIN_SAMPLES = 320
STEP_SAMPLES = 320
_MEAN = np.full(STEP_SAMPLES, 1 / STEP_SAMPLES, np.float32)
#: The shorter the sound, the more its framing matters. Up to this length it counts as a lone word.
LONE_WORD_S = 1.5
#: Hiss lies 25 dB under the loudest sound.
HISS_DEPTH = 300

#: In a step's spectrum, 2 to 3.4 kHz and 4.3 to 7 kHz. In wideband speech they are less than 25 dB apart.
_BELOW_4_KHZ, _ABOVE_4_KHZ, _NARROWBAND_DEPTH = slice(40, 68), slice(86, 140), 300
_WINDOW = np.hanning(STEP_SAMPLES)

#: A lone word that starts at once is often lost or misheard, and far less often after faint hiss.
RUN_UP_STEPS = 8
#: To be scaled by the row's level: 50 dB under it.
RUN_UP = np.random.RandomState(0).normal(0, 0.003, RUN_UP_STEPS * STEP_SAMPLES).astype(np.float32)

RETRY_PAD_SAMPLES = int(0.4 * SAMPLE_RATE)
#: Only short rows come back empty by mistake, and a second try at a long stretch of noise is dear.
RETRY_LONGEST_S = 4.0
#: Speech rises and falls by at least 10 dB.
RETRY_SWING = 10
#: A second try can coax an "Uh" out of noise, so it counts only if one word is this sure.
RETRY_CONFIDENCE = 0.6


def decode_framed(row: Row) -> Steps[Transcript]:
    """Decode a row without its padding."""
    start, end = sound_span(row.audio)
    if end - start < MIN_SAMPLES:
        return Transcript("")
    audio = row.audio[start:end]
    is_brief = (end - max(start, row.context_s * SAMPLE_RATE)) / SAMPLE_RATE < LONE_WORD_S
    if not row.draft and (row.expect or is_brief) and _is_narrowband(audio):
        audio = with_images(audio)
    if len(run_up := _run_up(audio)):
        audio = np.concatenate([run_up, audio])
    return (yield from _decode_at(row, audio, start - len(run_up)))


def retry_empty(row: Row, heard: Transcript) -> Steps[Transcript]:
    """Decode a short row that gave nothing once more, between silences."""
    if heard.text:
        return heard
    start, end = sound_span(row.audio)
    if end - start < MIN_SAMPLES or not _may_be_speech(audio := row.audio[start:end]):
        return heard
    padded = np.pad(audio, RETRY_PAD_SAMPLES)
    again = yield from _decode_at(replace(row, cache=None), padded, start - RETRY_PAD_SAMPLES)
    return again if any(word.confidence >= RETRY_CONFIDENCE for word in again.words) else heard


def sound_span(audio: Audio) -> tuple[int, int]:
    """The samples that are left without the zeros at each end."""
    start, end = 0, len(audio)
    if not (end and audio[0] and audio[-1]):
        sounding = (audio != 0).tobytes()
        start, end = max(0, sounding.find(1)), sounding.rfind(1) + 1
    return start, end


def step_power(audio: Audio) -> Floats:
    steps = audio[: len(audio) // STEP_SAMPLES * STEP_SAMPLES].reshape(-1, STEP_SAMPLES)
    offset = np.vecdot(steps, _MEAN) ** 2
    power = np.vecdot(steps, steps) / STEP_SAMPLES - offset
    # That is their variance at a fraction of `var`'s cost, unless a DC offset leaves it few digits.
    return np.asarray(steps.var(axis=1) if (1000 * power < offset).any() else power, np.float32)


def _is_narrowband(audio: Audio) -> bool:
    """Whether the audio was once at 8 kHz, at whatever rate it came."""
    steps = audio[: len(audio) // STEP_SAMPLES * STEP_SAMPLES].reshape(-1, STEP_SAMPLES)
    power = (abs(np.fft.rfft(steps * _WINDOW)) ** 2).sum(axis=0)
    return bool(power[_ABOVE_4_KHZ].mean() * _NARROWBAND_DEPTH < power[_BELOW_4_KHZ].mean())


def with_images(audio: Audio) -> Audio:
    """Audio that was once at 8 kHz, as linear interpolation would have raised it: mirrored in the upper band.

    A clean filter leaves that band empty, and the model then mishears more lone words.
    """
    rough = audio.copy()
    rough[1:-1:2] = (audio[:-2:2] + audio[2::2]) / 2
    return rough


def _run_up(audio: Audio) -> Audio:
    if len(audio) > LONE_WORD_S * SAMPLE_RATE:
        return RUN_UP[:0]
    power = step_power(audio)
    starts_at_once = power[:RUN_UP_STEPS].max() > power.max() / HISS_DEPTH
    return RUN_UP * audio.std() if starts_at_once else RUN_UP[:0]


def _may_be_speech(audio: Audio) -> bool:
    power = step_power(audio)
    return len(audio) <= RETRY_LONGEST_S * SAMPLE_RATE and bool(power.max() > RETRY_SWING * power.min())


def _decode_at(row: Row, audio: Audio, start_sample: int) -> Steps[Transcript]:
    """Decode `audio` in the row's place. It begins at `start_sample` of the row."""
    end_sample = row.end_sample - len(row.audio) + start_sample + len(audio)
    return moved((yield replace(row, audio=audio, end_sample=end_sample)), start_sample, row.seconds)


def moved(transcript: Transcript, by_samples: int, row_s: float) -> Transcript:
    if not by_samples:
        return transcript
    by_ms = by_samples * 1000 / SAMPLE_RATE

    def move(time_s: float) -> float:
        time_s = round(time_s * 1000 + by_ms) / 1000
        return 0.0 if time_s < 0 else row_s if time_s > row_s else time_s

    # Not `replace`, which takes three times as long.
    words = [
        TimedWord(w.word, move(w.start), move(w.end), w.confidence, w.embedding) for w in transcript.words
    ]
    return Transcript(transcript.text, tuple(words), transcript.repairs)
