"""A model of your own. In this file's folder, run: tutti serve --model own_model:TinyWhisper"""

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

CHECKPOINT = "openai/whisper-tiny"


class TinyWhisper:
    #: A session that asks for another language is refused.
    languages = ("en", "es", "fr")

    def __init__(self, device):
        self.device = device
        self.processor = WhisperProcessor.from_pretrained(CHECKPOINT)
        self.network = WhisperForConditionalGeneration.from_pretrained(CHECKPOINT).to(device)

    @torch.inference_mode()
    def transcribe(self, rows):
        """The rows come from any sessions. Return one text for each, in order."""
        audios = [row.audio for row in rows]  # float32, mono, 16 kHz
        inputs = self.processor(audios, sampling_rate=16_000, return_attention_mask=True, return_tensors="pt")
        tokens = self.network.generate(
            **inputs.to(self.device),
            language=[row.language or "en" for row in rows],
            task="transcribe",
        )
        return self.processor.batch_decode(tokens, skip_special_tokens=True)
