"""Steers the decoder by a row's language and hints."""
