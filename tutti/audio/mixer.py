"""Mixes channels to one without losing a voice, with the same result however the audio is cut."""

import numpy as np
from numpy.typing import NDArray

_BLOCK_S = 0.032
#: The share of the covariance that outlives a block: it follows about a quarter of a second.
_KEPT = 0.88
#: A channel is inverted when its correlation with the others falls below this.
_OPPOSED = -0.3
#: A channel holds only steady noise while its power stays within this ratio, for this many blocks.
_STEADY_RATIO, _STEADY_BLOCKS = 3, 48
#: Steady noise is lowered towards this share of a voice's amplitude, but no further than by this gain.
_NOISE_SHARE, _LEAST_GAIN = 0.03, 0.01
#: A channel is alone once it has this many times the power of all others, and until one is louder.
_ALONE_RATIO = 10
#: It is then raised towards this share of the loudest channel's amplitude, by at most this gain.
_RAISED_SHARE, _MOST_GAIN = 0.5, 16
#: In a block. A loud voice starts softly too, and must not be raised into clipping.
_MOST_RISE = 1.4
_TINY = 1e-14


class Mixer:
    """An average, but for four cases in which an average loses a voice.

    A channel that would cancel the others is inverted. Silent channels do not dilute the rest. Hum or hiss on
    one channel is lowered if it would cover another. A quiet channel is raised while it sounds alone, or the
    model would skip it beside a loud one. The weights come from earlier blocks, so nothing waits.
    """

    def __init__(self, channels: int, sample_rate: int) -> None:
        self._block = np.empty((channels, round(_BLOCK_S * sample_rate)), np.float32)
        self._filled = 0
        self._ramp = np.linspace(0, 1, self._block.shape[1], dtype=np.float32)
        self._covariance = np.zeros((channels, channels))
        self._powers = np.zeros((_STEADY_BLOCKS, channels))
        self._blocks = 0
        self._loudest = np.full(channels, _TINY)
        self._signs, self._gains, self._raised = np.ones((3, channels))
        self._alone: int | None = None
        self._weights = np.full((channels, 1), 1 / channels, np.float32)
        self._change = np.zeros_like(self._weights)

    def mix(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        """From [sample, channel] to [sample, 1]."""
        channels, size = self._block.shape
        if channels == 1:
            return samples
        # Float input can hold anything, and one NaN would spoil the weights for good.
        samples = np.where(np.abs(samples) < 1e6, samples, 0)
        mixed = np.empty((len(samples), 1), np.float32)
        at = 0
        while count := min(len(samples) - at, size - self._filled):
            span = slice(self._filled, self._filled + count)
            self._block[:, span] = samples[at : at + count].T
            first, *others = self._block[:, span] * (self._weights + self._change * self._ramp[span])
            mixed[at : at + count, 0] = sum(others, first)
            at, self._filled = at + count, span.stop % size
            if not self._filled:
                self._adapt()
        return mixed

    def _adapt(self) -> None:
        centred = self._block - self._block.mean(axis=1, keepdims=True)
        covariance = np.einsum("is,js->ij", centred, centred) / centred.shape[1]
        self._covariance = _KEPT * self._covariance + covariance
        self._invert_opposed()
        self._lower_noise(covariance.diagonal())
        levels = self._gains * np.sqrt(self._loudest)
        weights = self._signs * self._gains * (levels.max() / levels.sum())
        self._raise_quiet(weights, covariance.diagonal())
        self._weights += self._change
        self._change = weights[:, None].astype(np.float32) - self._weights

    def _invert_opposed(self) -> None:
        signed = self._covariance * self._signs * self._signs[:, None]
        own = signed.diagonal()
        with_others = signed.sum(axis=1) - own
        others = signed.sum() - 2 * with_others - own
        opposed = np.flatnonzero(with_others < _OPPOSED * np.sqrt(np.abs(own * others)) - _TINY)
        if len(opposed):
            # One at a time, or both of a pair would turn.
            self._signs[opposed[own[opposed].argmin()]] *= -1

    def _lower_noise(self, powers: NDArray[np.float32]) -> None:
        self._powers[self._blocks % _STEADY_BLOCKS] = powers
        self._blocks += 1
        np.maximum(self._loudest, powers, out=self._loudest)
        most = self._powers.max(axis=0)
        steady = most < _STEADY_RATIO * self._powers.min(axis=0)
        self._gains[~steady] = 1
        if steady.any() and (voices := self._loudest[~steady & (most > _TINY)]).size:
            self._gains[steady] = (_NOISE_SHARE * np.sqrt(voices.max() / most[steady])).clip(_LEAST_GAIN, 1)

    def _raise_quiet(self, weights: NDArray[np.float64], powers: NDArray[np.float32]) -> None:
        top = int(powers.argmax())
        others, floor = powers.sum() - powers[top], self._powers[:, top].min()
        if powers[top] > _ALONE_RATIO * max(others, floor, _TINY):
            self._alone = top
        elif self._alone != top:
            self._alone = None
        if self._alone is not None:
            gain = _RAISED_SHARE * (self._loudest.max() / self._loudest[top]) ** 0.5
            self._raised[top] = min(max(1, gain), _MOST_GAIN, _MOST_RISE * self._raised[top])
            weights[top] *= self._raised[top]
