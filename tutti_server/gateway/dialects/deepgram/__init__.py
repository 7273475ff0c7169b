"""Deepgram's /v1/listen, and Flux at /v2/listen."""
