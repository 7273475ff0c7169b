"""Counters, /v1/status and /metrics."""
