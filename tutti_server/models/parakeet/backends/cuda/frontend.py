"""Finds the rows in lanes of audio and computes their log-mel frames, on the device, in fp32."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tutti_server.models.common.mel import mel_filters
from tutti_server.models.parakeet import features
from tutti_server.models.parakeet.backends.cuda.layout import FRAME_SAMPLES, MELS_PER_FRAME

_WINDOW_SAMPLES = 400


class Lanes(NamedTuple):
    #: (lanes, mel frames, bins), zero outside the rows.
    mel: Tensor
    #: (lanes, mel frames): which belong to a row.
    filled: Tensor
    #: (lanes, frames, frames): which pairs belong to one row. A lane's empty frames count as one more
    #: row, so that no softmax is over nothing.
    together: Tensor


class Frontend:
    def __init__(self, bins: int, device: torch.device) -> None:
        # The Fourier transform as a matrix: cheap beside the encoder, and no graph then depends on a
        # cuFFT plan staying in torch's cache.
        margin = (features.FFT_SAMPLES - _WINDOW_SAMPLES) // 2
        waves = np.fft.rfft(np.diag(features.WINDOW.astype(np.float64)))[margin:-margin]
        self._waves = torch.from_numpy(np.hstack([waves.real, waves.imag])).to(device, torch.float32)
        self._filters = torch.from_numpy(mel_filters(bins, features.FFT_SAMPLES).T).repeat(2, 1).to(device)

    def __call__(self, audio: Tensor, starts: Tensor, samples: Tensor) -> Lanes:
        """`audio` is (lanes, frames, samples). Whatever it holds outside the rows has no effect.

        `starts` and `samples` give each row's first frame and its length, which is 0 for an unused row.
        """
        lanes, width, _ = audio.shape
        offsets = torch.arange(lanes * width, device=audio.device)[:, None] - starts
        # For each frame: how much of its row's audio lies from there on, and which row that is.
        left, owner = ((samples - offsets * FRAME_SAMPLES) * (offsets >= 0)).max(1)
        within = torch.arange(FRAME_SAMPLES, device=audio.device)
        heard = (within < left[:, None]).view(lanes, -1)
        filled = heard[:, features.HOP_SAMPLES - 1 :: features.HOP_SAMPLES]
        owner = owner.view(lanes, width).masked_fill(~filled[:, ::MELS_PER_FRAME], -1)
        together = owner[:, :, None] == owner[:, None, :]
        mel = self._log_mel(audio.flatten(1), ~heard)
        return Lanes(_normalise(mel, filled, together), filled, together)

    def _log_mel(self, audio: Tensor, silent: Tensor) -> Tensor:
        audio = audio.masked_fill(silent, 0)
        signal = (audio - features.PREEMPHASIS * functional.pad(audio[:, :-1], (1, 0))).masked_fill(silent, 0)
        padded = functional.pad(signal, (_WINDOW_SAMPLES // 2, _WINDOW_SAMPLES // 2))
        windows = padded.unfold(1, _WINDOW_SAMPLES, features.HOP_SAMPLES)[:, :-1].contiguous()
        mel = ((windows @ self._waves).square_() @ self._filters).add_(features.LOG_FLOOR).log_()
        # Rows share products from here on, where a mask cannot stop the NaN of absurdly loud audio.
        return mel.nan_to_num_(0, 0, 0)


def _normalise(mel: Tensor, filled: Tensor, together: Tensor) -> Tensor:
    # In doubles, so that a constant bin becomes zeros and not magnified rounding error.
    members = together.double()

    def row_total(x: Tensor) -> Tensor:
        return (members @ x.sum(2, dtype=torch.float64))[:, :, None]

    weight = filled.unflatten(1, (-1, MELS_PER_FRAME))[..., None].float()
    mel = mel.unflatten(1, (-1, MELS_PER_FRAME)) * weight
    count = row_total(weight).clamp(min=2)
    mel = (mel - (row_total(mel) / count).float()) * weight
    deviation = (row_total(mel.square()) / (count - 1)).sqrt().float()
    return (mel / (deviation + features.STD_FLOOR)).flatten(1, 2)
