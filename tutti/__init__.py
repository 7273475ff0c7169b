"""Tutti's Python client."""
