"""Steers the decoder by a row's language, its hints, and what is being dictated."""
