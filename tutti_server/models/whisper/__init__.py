"""Whisper, from a checkpoint in the transformers format."""
