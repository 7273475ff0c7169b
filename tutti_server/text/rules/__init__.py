"""The rules behind `fillers`, `numerals` and `redact`."""
