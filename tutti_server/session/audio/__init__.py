"""Bytes to samples at 16 kHz, and a source's recent audio."""
