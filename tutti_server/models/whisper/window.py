"""Turns one row's audio into the encoder's input.

Whisper was trained on windows of 30 s, padded with silence. If the padding is cut off, the decoder does
not find the end of the speech, and writes the sentence again. So the padding stays, but only a sample of
its frames is computed, and attention counts each of those for the neighbours that were left out.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tutti_server.batcher.records import SAMPLE_RATE, Audio, Floats
from tutti_server.models.common.mel import mel_filters

WINDOW_S = 30
FRAME_SAMPLES = 320
WINDOW_FRAMES = WINDOW_S * SAMPLE_RATE // FRAME_SAMPLES
#: This much of the padding is computed in full.
_FULL_PADDING_FRAMES = 25
_FFT_SAMPLES, _HOP_SAMPLES = 400, 160
_TAPER = np.hanning(_FFT_SAMPLES + 1)[:-1].astype(np.float32)
#: Past the audio by this many mel frames, the last three are pure padding.
_SPARE_MEL_FRAMES = 6


class Window(NamedTuple):
    #: The first convolution's input: each mel frame between its two neighbours, (mel frames, 3 * bins).
    mel: Floats
    #: For each frame, the three lines of that convolution's output which the second takes. -1 is zeros.
    taps: NDArray[np.intp]
    #: Each frame's place in the whole window.
    positions: NDArray[np.intp]
    #: The log of how many frames each stands for.
    log_counts: Floats
    #: The first so many frames hold the audio.
    audio_frames: int


def window_of(audio: Audio, bins: int, stride: int) -> Window:
    """For audio of at most `WINDOW_S`. One frame in `stride` of the padding is computed."""
    audio_frames = -(-len(audio) // FRAME_SAMPLES)
    positions, counts = _sample_frames(audio_frames, stride)
    mel = log_mel(audio, bins, min(2 * audio_frames + _SPARE_MEL_FRAMES, 2 * WINDOW_FRAMES))
    # All the padding convolves alike, but for the window's last frame.
    wanted = 2 * positions[:, None] + np.arange(-1, 2)
    taps = np.where(wanted == 2 * WINDOW_FRAMES - 1, len(mel) - 1, np.minimum(wanted, len(mel) - 2))
    padded = np.pad(mel, ((1, 1), (0, 0)))
    triples = np.concatenate([padded[:-2], mel, padded[2:]], axis=1)
    return Window(triples, taps, positions, np.log(counts, dtype=np.float32), audio_frames)


def _sample_frames(audio_frames: int, stride: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The positions to compute, and how many frames each stands for."""
    full = min(audio_frames + _FULL_PADDING_FRAMES, WINDOW_FRAMES)
    starts = np.r_[:full, full:WINDOW_FRAMES:stride]
    counts = np.diff(starts, append=WINDOW_FRAMES)
    return starts + counts // 2, counts


def log_mel(audio: Audio, bins: int, frames: int) -> Floats:
    """The window's first frames, as (frames, bins)."""
    signal = np.pad(np.pad(audio, (0, frames * _HOP_SAMPLES - len(audio))), _FFT_SAMPLES // 2, "reflect")
    spectrum = np.fft.rfft(sliding_window_view(signal, _FFT_SAMPLES)[::_HOP_SAMPLES][:frames] * _TAPER)
    # Not a matmul: that would wake BLAS's own pool of spinning threads.
    power = np.einsum("tf,bf->tb", spectrum.real**2 + spectrum.imag**2, mel_filters(bins, _FFT_SAMPLES))
    mel = np.log10(np.maximum(power, 1e-10))
    return np.asarray((np.maximum(mel, mel.max() - 8) + 4) / 4, np.float32)
