"""wav2vec2 with a CTC head, loaded by transformers or by torchaudio."""
