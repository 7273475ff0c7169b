"""Whisper in plain torch, from a checkpoint in the transformers format."""
