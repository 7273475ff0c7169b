"""A small random Parakeet TDT, saved as a checkpoint by `transformers`, which is then its oracle."""

import json
from string import ascii_lowercase

import torch
from transformers import ParakeetForTDT, ParakeetTDTConfig

PIECES = [*(f"▁{letter}" for letter in ascii_lowercase), *ascii_lowercase]
BLANK = len(PIECES)
MEL_BINS = 80


def save_tiny_parakeet(folder, seed=0):
    """Unlike the default model it has biases and a scaled input, and every weight is random."""
    encoder = {
        "hidden_size": 192,
        "intermediate_size": 512,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "num_hidden_layers": 2,
        "num_mel_bins": MEL_BINS,
        "subsampling_conv_channels": 64,
    }
    config = ParakeetTDTConfig(
        encoder_config=encoder, vocab_size=BLANK + 1, blank_token_id=BLANK, decoder_hidden_size=128
    )
    torch.manual_seed(seed)
    model = ParakeetForTDT(config).eval().requires_grad_(False)
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var") or (tensor.ndim == 1 and name.endswith("weight")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.2)
    model.save_pretrained(folder)
    vocab = {piece: index for index, piece in enumerate(PIECES)}
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocab}}))
    return model
