"""The sizes of a FastConformer encoder, read from its config."""

from dataclasses import dataclass
from typing import Any, Self

FRAME_S = 0.08
MAX_AUDIO_S = 35.0
#: Relative positions are precomputed for rows of up to this many encoder frames.
MAX_FRAMES = 448


@dataclass(frozen=True)
class Shape:
    mel_bins: int
    channels: int
    width: int
    inner_width: int
    heads: int
    layers: int
    taps: int
    input_scale: float

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Raises `KeyError` or `ValueError` for an encoder that this code would run wrongly."""
        encoder = config["encoder_config"]
        fixed = {
            "hidden_act": "silu",
            "subsampling_factor": 8,
            "subsampling_conv_kernel_size": 3,
            "subsampling_conv_stride": 2,
            "num_key_value_heads": encoder["num_attention_heads"],
        }
        for key, value in fixed.items():
            if encoder.get(key, value) != value:
                raise ValueError(f"{key} is {encoder[key]!r}, and only {value!r} is supported")
        return cls(
            mel_bins=encoder["num_mel_bins"],
            channels=encoder["subsampling_conv_channels"],
            width=encoder["hidden_size"],
            inner_width=encoder["intermediate_size"],
            heads=encoder["num_attention_heads"],
            layers=encoder["num_hidden_layers"],
            taps=encoder["conv_kernel_size"],
            input_scale=encoder["hidden_size"] ** 0.5 if encoder.get("scale_input", True) else 1.0,
        )


def encoder_frames(mel_frames: int) -> int:
    return -(-mel_frames // 8)
